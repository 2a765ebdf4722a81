"""Commands that start, control and inspect runs."""
