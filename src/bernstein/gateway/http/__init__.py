"""The HTTP server that a sandbox talks to."""
