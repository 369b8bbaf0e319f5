"""Claims of the interpretability papers."""
