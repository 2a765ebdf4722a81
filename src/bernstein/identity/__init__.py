"""Keys, the public trust file, agent cards and session tokens."""
