"""What every sandbox back end does: a tree and a command go in, and the changed tree and its output come out."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from bernstein.errors import UsageError
from bernstein.evidence.records.actions import RunCheck, RunHook, SetUp, Spawn
from bernstein.evidence.records.environment import Confinement, Limits, Placement
from bernstein.evidence.records.spec import Quota
from bernstein.policy.gate import Permit

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
PORT = 18052
"""The gateway's, in a sandbox that has a loopback of its own."""


class SandboxError(UsageError):
    """The sandbox did not start. There is never a fallback."""


class LostError(SandboxError):
    """The machinery under a container failed. That says nothing about the work."""

    def __init__(self, message: str, *, retry: bool) -> None:
        super().__init__(message)
        self.retry = retry
        """Whether another container may fare better, with nothing mended."""


class LimitError(Exception):
    """A container was ended for what its own command used. The text is the key under `limits`."""


class SeveredError(LimitError):
    """A container's own command killed the process that carried its stream. The text says so."""


@dataclass(frozen=True)
class Host:
    """What a back end is told once, about the machine."""

    root: Path
    """The repository."""
    shared_dirs: Sequence[str]
    mounts: Sequence[Path]
    """Further paths that the operator wants readable."""
    secrets: Sequence[Path]
    """Folders and files that must stay out of reach, whatever else asks for them."""
    quota: Quota
    image: str | None = None


@dataclass(frozen=True)
class Door:
    """A loopback port inside the sandbox. Every connection to it is given to `handler`."""

    port: int
    handler: Handler


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    tree: Path
    scratch: Path
    """An existing folder for the back end's own use. The caller removes it."""
    shared_dirs: Mapping[str, Path]
    """Empty folders in the tree, and the dependency folder that is to be shown at each."""
    timeout_s: float
    stop: asyncio.Event
    env: Mapping[str, str] = field(default_factory=dict)
    stdin: bytes = b""
    home_files: Mapping[str, bytes] = field(default_factory=dict)
    door: Door | None = None
    on_line: Callable[[bytes], None] | None = None
    on_error_line: Callable[[bytes], None] | None = None
    read_only: bool = False
    keeps_writes: bool = True
    """If not, nobody will look at the tree again."""
    history: Path | None = None
    """The git objects that the tree's own git directory borrows. They are shown at `objects_path`."""
    other_commits: Sequence[str] = ()
    """What git must be able to show, besides the tree's own history."""
    live_file: str | None = None
    """One of `home_files` that the engine reads and replaces, under `scratch/home`, while the command runs."""
    on_placed: Callable[[Placement], Awaitable[None]] | None = None
    """A back end with containers calls it before anything of the project's goes into one."""


@dataclass(frozen=True)
class Result:
    ending: Literal["exited", "timeout", "stopped"]
    exit_code: int | None
    output: bytes
    """Standard output and error, with the middle dropped if they are long."""


class Sandbox(Protocol):
    confinement: Confinement
    """On the class, the most that it can offer. On an instance, once `probe` has returned, what holds."""
    tree_path: str
    """Where a command finds its tree."""
    objects_path: str
    """Where a command finds its `history`, as a line of git's `alternates`."""

    def __init__(self, host: Host) -> None: ...

    @property
    def limits(self) -> Limits:
        """Known once `probe` has returned."""

    async def probe(self) -> None:
        """Start one sandbox, with nothing of the project's in it. Raises SandboxError with the ways forward."""

    async def reaches(self, port: int) -> bool:
        """Whether a sandbox can connect to this port of the host's loopback."""

    def can_see(self, path: Path) -> bool: ...

    def home_path(self, scratch: Path) -> str: ...

    def door(self, handler: Handler) -> AbstractAsyncContextManager[Door]: ...

    async def run(self, permit: Permit[Spawn | RunCheck | RunHook | SetUp], command: Command) -> Result:
        """Returns only when every process that the back end can account for is dead."""
