"""Methods of the interpretability papers."""
