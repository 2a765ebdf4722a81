"""How to start each agent CLI, and how to read what it prints."""
