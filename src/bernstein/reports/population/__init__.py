"""The report on every commit that reached a branch in a period."""
