"""The papers' methods and what they share, usable without pytest."""
