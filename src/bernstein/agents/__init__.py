"""Knows the agent programs: their manifests, how to start and prompt them, and how to read what they print."""
