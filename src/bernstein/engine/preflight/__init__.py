"""Finds problems before a run starts, and so before it spends anything."""
