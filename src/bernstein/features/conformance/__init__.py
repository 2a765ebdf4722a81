"""Puts an agent through real runs against a scripted model."""
