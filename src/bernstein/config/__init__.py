"""Plans and settings as people write them, into the model."""
