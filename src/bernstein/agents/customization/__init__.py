"""What a repository, the user and an administrator tell an agent's own program: instructions, settings and hooks.

`docs/instructions.md` says what applies, what is held back, and what `bernstein trust` turns on.
"""
