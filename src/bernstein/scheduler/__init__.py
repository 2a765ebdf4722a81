"""Chooses what a run does next, among the moves that `bernstein.evidence` allows. It is pure, and free to change."""
