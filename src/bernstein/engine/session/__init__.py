"""Runs one agent in its sandbox, and serves what that agent may ask for while it runs."""
