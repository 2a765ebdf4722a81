"""A run's work trees: what each is given, the history that its sandbox sees, and the snapshot of its files."""
