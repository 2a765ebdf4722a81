"""Keys and their history, the public trust file, agent cards, tokens, and people's SSH signatures."""
