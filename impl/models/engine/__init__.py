"""Runs token sequences through a transformers network, computing shared prefixes once."""
