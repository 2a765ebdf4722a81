"""Runs checks in a sandbox and reads their results."""
