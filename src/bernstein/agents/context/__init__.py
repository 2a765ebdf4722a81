"""Finds what a prompt draws on: skills, chunks of committed code, and an earlier plan. No model is asked."""
