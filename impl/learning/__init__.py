"""Methods of the learning papers."""
