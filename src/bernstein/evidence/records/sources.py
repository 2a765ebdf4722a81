"""What a prompt draws on besides its task: skills, excerpts of the project's files, and a plan."""

from typing import Literal

from bernstein.evidence.records.base import Digest, FrozenModel


class Source(FrozenModel):
    """A skill or a chunk of a file in one attempt's prompt.

    All but shipped skills come from the attempt's base commit.
    """

    kind: Literal["chunk", "skill", "shipped_skill"]
    path: str
    """A chunk's file, or a skill's folder."""
    sha256: Digest
    """The digest of a chunk's lines, or of the list of a skill's files and their digests."""
    file_sha256: Digest
    """The digest of the chunk's whole file, or of the skill's SKILL.md."""
    lines: tuple[int, int] | None = None


class AgentFile(FrozenModel):
    """A file that an attempt's agent could load by itself. Nothing shows whether it did."""

    kind: Literal["instructions", "program", "personal", "managed"]
    """Instructions and trusted programs are in the base commit. The others are the user's and the administrator's."""
    path: str
    sha256: Digest

    @property
    def is_in_repository(self) -> bool:
        return self.kind in ("instructions", "program")


class PlanSource(FrozenModel):
    """The plan file from which a run's tasks came."""

    path: str
    sha256: Digest
    cached_from: str | None = None
    """The run whose planner wrote the plan, if it was reused instead of planning again."""


class FileRead(FrozenModel):
    """A file of the checkout, committed or not, that a run read at its start and that prompts draw on."""

    kind: Literal["settings", "role", "context_file"]
    name: str = ""
    """The role, or the context file's name as the user wrote it."""
    path: str
    """The path after following any symbolic link."""
    sha256: Digest
    """The digest of the file's bytes, which can differ from that of its decoded text."""


class ContextOptions(FrozenModel):
    """Which extra context goes into prompts.

    The defaults here add none, and differ from the defaults of the settings.
    """

    retrieval_bytes: int = 0
    exclude: tuple[str, ...] = ()
    skills: bool = False
    plan_cache: bool = False
