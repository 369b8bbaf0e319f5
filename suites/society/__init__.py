"""Claims of the society papers."""
