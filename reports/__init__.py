"""The pytest plugin: claims, statistics, verdicts, the gate and the reports."""
