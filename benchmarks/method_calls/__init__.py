"""For each paper, a function that builds inputs of size n and returns the call to time."""
