"""The model providers and their protocols."""
