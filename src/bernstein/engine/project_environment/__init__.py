"""Applies the settings `env` and `services` to the commands that run in sandboxes."""
