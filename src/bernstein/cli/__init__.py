"""Thin commands over `service`."""
