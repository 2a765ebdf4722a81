"""The command line. Each command parses its arguments, calls `api` or a feature, and prints the result."""
