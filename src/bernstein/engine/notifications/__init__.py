"""Sends a run's events to webhooks and to the desktop."""
