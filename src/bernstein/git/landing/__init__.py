"""The steps from a snapshot to the user's branch: merging a candidate, landing it, and promoting the run."""
