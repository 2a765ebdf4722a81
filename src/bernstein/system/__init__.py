"""Thin wrappers around the operating system, which every other package may use."""
