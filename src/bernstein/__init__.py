"""Bernstein runs CLI coding agents in parallel, lands only checked work, and leaves evidence that verifies offline."""

__version__ = "0.2.0"
__all__ = ["__version__"]
