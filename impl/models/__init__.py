"""Language models behind one interface: local checkpoints and endpoints."""
