"""Methods of the society papers."""
