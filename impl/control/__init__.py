"""Methods of the control papers."""
