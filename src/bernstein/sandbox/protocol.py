"""The interface of a sandbox back end: a tree and a command go in, and the changed tree and the output come out.

Code outside this package never tests a back end's type or name. It reads `Sandbox.confinement` and
`Sandbox.capabilities`, and reaches a back end's containers through `Sandbox.containers`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, Protocol

from bernstein.errors import UsageError
from bernstein.evidence.records.actions import RunCheck, RunHook, SetUp, Spawn
from bernstein.evidence.records.environment import Confinement, Limits, Placement
from bernstein.evidence.records.spec import Quota
from bernstein.policy.gate import Permit
from bernstein.sandbox.image_contents import ImageContents

ConnectionHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
"""A function that serves one connection from inside a sandbox."""
GATEWAY_PORT = 18052
"""The gateway's port in a sandbox that has its own loopback interface."""
CONTAINER_TREE_PATH = "/sandbox/tree"
"""Where every container shows the work tree. Images install the project's dependencies for this path."""


class SandboxError(UsageError):
    """The sandbox did not start. Bernstein never falls back to another back end."""


class LostError(SandboxError):
    """The infrastructure under a container failed, which says nothing about the quality of the work."""

    def __init__(self, message: str, *, retry: bool) -> None:
        super().__init__(message)
        self.retry = retry
        """Whether a new container might succeed without anyone fixing anything."""


class LimitError(Exception):
    """A container was killed because its command used too much. The message is the setting's key under `limits`."""


class StreamKilledError(LimitError):
    """A container's command killed the process that carried its stream. The message is a sentence that says so."""


@dataclass(frozen=True)
class Capabilities:
    """What a back end can do, apart from confining. Callers can read this before they create the back end."""

    runs_image: bool
    """Whether commands run in containers of an image, and so cannot use this machine's programs or dependencies."""
    mounts_tree: bool
    """Whether a command sees its tree at `Sandbox.tree_path`. If not, the command runs where the tree is on disk."""
    gives_terminal: bool = False
    """Whether a command gets `Command.inherited_fds` and Bernstein's own Python, with which it opens a terminal."""


@dataclass(frozen=True)
class SandboxHost:
    """What a back end is told about the machine and the project when it is created."""

    root: Path
    """The repository's top folder."""
    shared_dirs: Sequence[str]
    """The dependency folders, such as `.venv`, relative to `root`."""
    mounts: Sequence[Path]
    """Further paths that the operator wants commands to be able to read."""
    secrets: Sequence[Path]
    """Folders and files that must stay out of reach, even if another setting would show them."""
    quota: Quota
    image: str | None = None
    outside_dirs: Mapping[str, Path] = field(default_factory=dict)
    """Those of the `shared_dirs` that the user keeps outside the checkout, such as Poetry's, each with its path."""
    environments: Sequence[Path] = ()
    """Further virtual environments that commands use, whose interpreters they must be able to start."""
    credentials: Sequence[Path] = ()
    """Package managers' credential files. A folder that holds one can be shown, and the file is then covered."""
    cache_folder: Path | None = None
    """If commands will have caches, an existing folder on the disk that their writes go to."""


@dataclass(frozen=True)
class CacheMount:
    """A cache that a command can write to without changing any of its layers. Containers have no caches."""

    path: str
    """Where the command has it: an absolute path, a path that begins with `~/`, or an empty folder of the tree."""
    own_layers: Sequence[Path] = ()
    """What earlier sandboxes wrote and Bernstein kept, the newest first."""
    users_folder: Path | None = None
    patches: Mapping[str, bytes | None] = field(default_factory=dict)
    """What the command sees in place of these paths of the layers. None hides a path."""
    own_artifacts: Sequence[str] = ()
    """Those of the hidden paths in `users_folder` that were built from the project, which every back end must hide."""
    writes: Path | None = None
    """An empty folder on disk for what the command writes. Without one, that goes to memory."""
    keeps_writes: bool = False
    """Whether `writes` must afterwards be usable as a layer."""

    @property
    def layers(self) -> list[Path]:
        return [*self.own_layers, *filter(None, [self.users_folder])]


@dataclass(frozen=True)
class GatewayPort:
    """A loopback port inside the sandbox. Every connection to the port is passed to `handler`."""

    port: int
    handler: ConnectionHandler


@dataclass(frozen=True)
class Command:
    """One command to run in a sandbox, with everything that it may see."""

    argv: Sequence[str]
    tree: Path
    scratch: Path
    """An existing folder for the back end's own use. The caller removes it."""
    shared_dirs: Mapping[str, Path]
    """Maps each empty folder in the tree to the dependency folder that is shown there."""
    timeout_s: float
    stop: asyncio.Event
    env: Mapping[str, str] = field(default_factory=dict)
    caches: Sequence[CacheMount] = ()
    """Each comes after any cache that it lies in."""
    stdin: bytes = b""
    inherited_fds: Sequence[int] = ()
    """Descriptors that the command has under the same numbers, if the back end `gives_terminal`."""
    home_files: Mapping[str, bytes] = field(default_factory=dict)
    gateway_port: GatewayPort | None = None
    on_line: Callable[[bytes], None] | None = None
    on_error_line: Callable[[bytes], None] | None = None
    read_only: bool = False
    keeps_writes: bool = True
    """False if nobody will read the tree afterwards, so that a back end need not copy changes back."""
    history: Path | None = None
    """The git objects that the tree's own git directory borrows. They are shown at `Sandbox.objects_path`."""
    other_commits: Sequence[str] = ()
    """The commits that git must be able to show, besides the tree's own history."""
    live_file: str | None = None
    """One of `home_files` that the engine reads and replaces, under `scratch/home`, while the command runs."""
    on_placed: Callable[[Placement], Awaitable[None]] | None = None
    """A container back end calls this before it sends anything of the project's into a container."""


@dataclass(frozen=True)
class Result:
    """How a command ended, and what it printed."""

    ending: Literal["exited", "timeout", "stopped"]
    exit_code: int | None
    output: bytes
    """Standard output and error, with the middle dropped if they are long."""


class ContainerRuntime(Protocol):
    """The extra operations of a back end whose commands run in containers, which can outlive the engine."""

    run_id: str
    """The label of each new container. Until a run sets it, it is a label for this repository's probes."""
    network_problem: str
    """Why containers may have a network. It is meaningful only if the probe left `confinement.network` false."""

    async def inspect_image(self, programs: Sequence[str]) -> None:
        """Fill in `Sandbox.image_contents`, also looking for these programs by their absolute paths."""

    async def listed(self) -> Mapping[str, str]:
        """Return the run label of each of Bernstein's containers, by the container's name."""

    async def remove(self, name: str) -> None:
        """Remove a container, if it still exists."""

    async def remove_leftovers(self, run_ids: Collection[str]) -> list[str]:
        """Remove the containers that these runs left behind, and return their names."""


class Sandbox(Protocol):
    """A back end that runs untrusted commands."""

    capabilities: ClassVar[Capabilities]
    confinement: Confinement
    """On the class, the most that the back end can offer. On an instance, what `probe` found to hold."""
    tree_path: str
    """Where a command finds its tree, if `capabilities.mounts_tree` is set."""
    objects_path: str
    """Where a command finds its `history`, as a line of git's `alternates`."""

    def __init__(self, host: SandboxHost) -> None: ...

    @property
    def containers(self) -> ContainerRuntime | None:
        """The back end's containers, or None unless `capabilities.runs_image` is set."""

    @property
    def image_contents(self) -> ImageContents | None:
        """What the image has installed, once it has been inspected. None if commands use this machine's programs."""

    @property
    def limits(self) -> Limits:
        """The resource limits that are enforced. They are known once `probe` has returned."""

    async def probe(self) -> None:
        """Check that the back end works, by starting one sandbox with nothing of the project's in it.

        Raises:
            SandboxError: The sandbox did not start. The message lists the remedies.
        """

    async def reaches_host_port(self, port: int) -> bool:
        """Return whether a sandbox can connect to this port on the host's loopback interface."""

    def can_see(self, path: Path) -> bool:
        """Return whether a command can read this path of the host."""

    def home_path(self, scratch: Path) -> str:
        """Return the home folder of a command that has this scratch folder, as the command sees it."""

    def open_gateway_port(self, handler: ConnectionHandler) -> AbstractAsyncContextManager[GatewayPort]:
        """Reserve the port on which a command reaches the gateway, for as long as the context lasts."""

    async def run(self, permit: Permit[Spawn | RunCheck | RunHook | SetUp], command: Command) -> Result:
        """Run a command, and return only when every process that the back end can account for is dead."""
