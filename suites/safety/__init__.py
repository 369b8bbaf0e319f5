"""Claims of the safety papers."""
