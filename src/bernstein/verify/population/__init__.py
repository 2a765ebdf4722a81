"""Accounts for every commit that reached a branch in a period, from a clone and its evidence refs alone."""
