"""What a prompt draws on besides its task: skills, chunks of the project's files, and a plan."""

from typing import Literal

from bernstein.evidence.records.base import Digest, Frozen


class Source(Frozen):
    """A skill or a chunk in one attempt's prompt. All but a shipped skill are in the attempt's base commit."""

    kind: Literal["chunk", "skill", "shipped_skill"]
    path: str
    """A chunk's file, or a skill's folder."""
    sha256: Digest
    """Of a chunk's lines, or of the list of a skill's files and their digests."""
    file_sha256: Digest
    """Of the whole file, or of SKILL.md."""
    lines: tuple[int, int] | None = None


class PlanSource(Frozen):
    """The plan file that a run's tasks are from."""

    path: str
    sha256: Digest
    cached_from: str | None = None
    """The run whose planner made it, if it was taken in place of planning again."""


class FileRead(Frozen):
    """A file of the checkout, committed or not, that a run read at its start and that prompts draw on."""

    kind: Literal["settings", "role", "context_file"]
    name: str = ""
    """The role, or the context file as it was named."""
    path: str
    """With any link followed."""
    sha256: Digest
    """Of its bytes, which need not be those of its text."""


class ContextOptions(Frozen):
    """As they are here, a prompt has none of it. The settings have other defaults."""

    retrieval_bytes: int = 0
    exclude: tuple[str, ...] = ()
    skills: bool = False
    plan_cache: bool = False
