"""Starts all untrusted code: one protocol, one file per back end."""
