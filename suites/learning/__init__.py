"""Claims of the learning papers."""
