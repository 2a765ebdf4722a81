"""Identifies the installed scheduler, so that `replay` knows which runs it should be able to derive again."""

from functools import cache
from importlib.resources import files

from bernstein import __version__
from bernstein.crypto.canonical import sha256
from bernstein.evidence.versions import with_scheduler


@cache
def scheduler_digest() -> str:
    """Return a digest of the scheduler's source, which changes without anyone having to remember a number."""
    sources = sorted((file for file in files("bernstein.scheduler").iterdir() if file.name.endswith(".py")), key=str)
    return sha256("".join(file.read_text(encoding="utf-8") for file in sources).encode())[:12]


def recorded_version() -> str:
    """Return the version that a run records: the release's number with the scheduler's digest."""
    return with_scheduler(__version__, scheduler_digest())
