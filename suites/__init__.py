"""The papers' claims, by area."""
