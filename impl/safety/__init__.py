"""Methods of the safety papers."""
