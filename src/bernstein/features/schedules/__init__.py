"""Goals and plans that run at set times."""
