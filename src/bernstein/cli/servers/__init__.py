"""Commands that start a server or a dashboard."""
