"""Chooses what a run does next, among the moves that `bernstein.evidence` allows.

The scheduler is pure. It is also free to change between releases, because verification does not depend on it.
"""
