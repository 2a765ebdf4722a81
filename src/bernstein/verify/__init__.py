"""What a reviewer runs. Nothing here writes, and nothing needs a secret."""
