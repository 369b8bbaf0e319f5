"""Claims of the privacy papers."""
