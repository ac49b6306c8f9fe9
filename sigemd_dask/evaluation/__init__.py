"""The simulator, and the protocols that compare methods."""
