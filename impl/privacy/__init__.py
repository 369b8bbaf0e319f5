"""Methods of the privacy papers."""
