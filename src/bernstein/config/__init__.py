"""Reads settings and plans as declarative models, and resolves them into the options of a run."""
