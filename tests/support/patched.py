"""Runs the real command with a change to its code, as a dishonest engineer or a later release would have it."""

from contextlib import contextmanager


@contextmanager
def patched(project, code):
    """`code` runs before each command in the block."""
    real = project.command
    project.patch(code)
    try:
        yield
    finally:
        project.command = real
