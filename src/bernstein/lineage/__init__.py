"""Which attempt wrote which file."""
