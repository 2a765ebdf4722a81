"""The Cedar gate, and the permits that only it can issue."""
