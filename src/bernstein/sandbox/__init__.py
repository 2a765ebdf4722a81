"""Runs all untrusted code. `protocol` defines a back end, `backends` lists them, and each has its own module."""
