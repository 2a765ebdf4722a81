"""Reads a ticket from GitHub Issues, Jira or Linear."""
