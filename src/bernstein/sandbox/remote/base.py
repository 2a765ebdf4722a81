"""All of a container back end but starting, listing and removing containers."""

import abc
import asyncio
import contextlib
import functools
import json
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, ClassVar, Protocol

from pydantic import ValidationError

from bernstein.crypto.canonical import sha256
from bernstein.evidence.records.actions import RunCheck, RunHook, SetUp, Spawn
from bernstein.evidence.records.environment import Confinement, Limits, Placement
from bernstein.evidence.records.text import one_line
from bernstein.policy.gate import Permit
from bernstein.sandbox.image_contents import LISTING, Contents
from bernstein.sandbox.process import HEAD_BYTES, TAIL_BYTES, met_limit
from bernstein.sandbox.protocol import (
    PORT,
    Capabilities,
    Command,
    ContainerRuntime,
    Door,
    Handler,
    Host,
    LimitError,
    LostError,
    Result,
    SandboxError,
    SeveredError,
)
from bernstein.sandbox.remote import exchange, inside, link, parcel

RUN_LABEL = "bernstein-run"
WRITABLE = (inside.TOP, "/tmp", "/var/tmp")  # noqa: S108
"""A back end puts an empty folder at each, in which programs can run."""
PAUSES_S = (1, 2, 4, 8, 15, 30)
"""Between tries to start a container."""
GREETING_S = 60

_GREETING = b"bernstein\n"
_WAIT = "import os, signal; signal.signal(signal.SIGALRM, lambda *_: os._exit(1)); signal.alarm(120)\n"
_LOAD = """
import json, sys, types
text = b""
while not text.endswith(b"\\n"):
    text += os.read(0, 65536) or os._exit(1)
package = sys.modules["bernstein.sandbox.remote"] = types.ModuleType("remote")
for name, source in json.loads(text):
    module = vars(package)[name] = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(module))
os.write(1, b"bernstein\\n")
package.inside.main()
"""
_RECEIVE = """
import socket
server = socket.socket(socket.AF_UNIX); server.bind("/tmp/.join"); server.listen()
joined = server.accept()[0]; server.close(); os.unlink("/tmp/.join")
for number, descriptor in enumerate(socket.recv_fds(joined, 1, 2)[1]):
    os.dup2(descriptor, number); os.close(descriptor)
"""
# It stays, since a runtime closes the stream when this process ends, but it keeps no hold on the stream.
_HAND_OVER = """
import os, socket, time
first = socket.socket(socket.AF_UNIX)
for _ in range(3000):
    if not first.connect_ex("/tmp/.join"):
        break
    time.sleep(0.01)
socket.send_fds(first, [b"."], [0, 1])
os.dup2(first.fileno(), 0); os.dup2(first.fileno(), 1)
os.execv("/bin/sh", ["sh", "-c", "trap '' HUP INT TERM; read line"])
"""
_PYTHON = ("python3", "-I", "-S", "-c")
MAIN = (*_PYTHON, _WAIT + _LOAD)
"""The container's command, for a back end that attaches to its standard input and output."""
WAITING, JOIN = (*_PYTHON, _WAIT + _RECEIVE + _LOAD), (*_PYTHON, _HAND_OVER)
"""The container's command and the one to execute in it, for a back end whose stream is that of a second process."""

# IPv6 keeps routes that lead nowhere on the loopback, whatever else there is.
_ROUTES = """
import socket, sys
def lines(name):
    try:
        return [line.split() for line in open("/proc/net/" + name)]
    except FileNotFoundError:
        return []
ways = {line[0] for line in lines("route")[1:]} | {line[-1] for line in lines("ipv6_route")}
print("open" if ways - {"lo"} or not socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1]))) else "closed")
"""


class Container(Protocol):
    """One that has started, and the stream to the program in it."""

    placement: Placement

    async def read(self) -> bytes:
        """The program's standard output. At the end it is empty, or raises OSError."""

    async def write(self, data: bytes) -> None:
        """To its standard input. Waits while the other end is slow."""

    async def cause(self) -> LostError | LimitError:
        """Why the stream broke. It is asked before the container is removed."""

    def close(self) -> None: ...


@functools.cache
def _program() -> bytes:
    files = [Path(str(module.__file__)) for module in (link, parcel, inside)]
    return json.dumps([(file.stem, file.read_text(encoding="utf-8")) for file in files]).encode() + b"\n"


def _probe_label(root: Path) -> str:
    """Stands for the run in the containers that come before one."""
    return "probe-" + sha256(f"{socket.gethostname()} {root!a}".encode())[:24]


class Remote(abc.ABC):
    capabilities: ClassVar[Capabilities] = Capabilities(runs_image=True, mounts_tree=True)
    confinement: Confinement
    """On the class, the most that it can offer. On an instance, what the probe has shown."""
    counts_processes: ClassVar[bool]
    """Whether the runtime limits them. If not, RLIMIT_NPROC does, which counts all of one user's on the machine."""
    network_problem = "a container has a route, or reached a listener of ours"
    """For when the probe does not show that containers have no network."""
    objects_path, tree_path = inside.OBJECTS, inside.TREE

    def __init__(self, host: Host) -> None:
        self.host, self.image = host, host.image or ""
        self.confinement = self.confinement.model_copy(update={"network": False})
        self.digest: str | None = None
        """Of the first container's image. Every later one must have the same."""
        self.run_id = _probe_label(host.root)
        """Goes into each container's label."""
        self.image_contents: Contents | None = None
        self._unremoved: set[str] = set()

    @property
    def containers(self) -> ContainerRuntime:
        return self

    @abc.abstractmethod
    async def start(self, name: str, labels: Mapping[str, str]) -> Container:
        """Raises LostError. `remove` follows, however this ends."""

    @abc.abstractmethod
    async def remove(self, name: str) -> None:
        """Returns quietly if it is gone. Raises LostError."""

    @abc.abstractmethod
    async def listed(self) -> Mapping[str, str]:
        """The value of RUN_LABEL, by the name of each container that has it. Raises LostError."""

    async def isolated(self) -> bool:
        """Whether a container has no route, and cannot reach a listener of ours."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return await self._python_says(_ROUTES, str(listener.getsockname()[1])) == "closed"

    async def probe(self) -> None:
        if self.host.mounts:
            raise SandboxError(f"--mount {self.host.mounts[0]}: a container sees no disk. Put the files in the image.")
        if not self.image:
            await self.listed()
            raise SandboxError(
                f"--sandbox {self.confinement.backend} needs an image. Name one with --image, or make one with: "
                "bernstein sandbox build"
            )
        isolated = await self.isolated()
        self.confinement = self.confinement.model_copy(
            update={"network": isolated, "image": self.digest, "image_name": self.image}
        )

    async def inspect_image(self, programs: Sequence[str]) -> None:
        """Learn the image's `contents`, and whether it has these programs."""
        try:
            self.image_contents = Contents.model_validate_json(await self._python_says(LISTING, "/bin/bash", *programs))
        except ValidationError as error:
            raise SandboxError(f"the programs of the image {self.image} cannot be listed.") from error
        if "/bin/bash" not in self.image_contents.programs:
            raise SandboxError(f"the image {self.image} has no /bin/bash, which runs the checks. Install bash in it.")

    async def reaches(self, port: int) -> bool:
        return (
            await self._python_says(f"import socket; print(socket.socket().connect_ex(('127.0.0.1', {port})))") == "0"
        )

    async def _python_says(self, *code: str) -> str:
        result = await self.ask([*_PYTHON, *code], 60)
        said = result.output.decode(errors="replace").strip()
        if result.exit_code != 0:
            raise SandboxError(f"the image {self.image} cannot run Python: {one_line(said)}")
        return said

    @property
    def limits(self) -> Limits:
        quota = self.host.quota
        return Limits(
            cpus=quota.cpus,
            processes=quota.processes,
            memory_bytes=quota.memory_mb * 2**20,
            file_bytes=quota.file_mb * 2**20,
            temporary_bytes=quota.file_mb * 2**20,
            output_bytes=HEAD_BYTES + TAIL_BYTES,
        )

    def can_see(self, path: Path) -> bool:
        return False

    def home_path(self, scratch: Path) -> str:
        return inside.HOME

    @contextlib.asynccontextmanager
    async def door(self, handler: Handler) -> AsyncIterator[Door]:
        yield Door(PORT, handler)

    async def remove_leftovers(self, run_ids: Collection[str]) -> list[str]:
        """Remove what these runs have left. Returns the names."""
        left = [name for name, run in (await self.listed()).items() if run in run_ids]
        await asyncio.gather(*map(self.remove, left))
        return left

    async def ask(
        self,
        argv: Sequence[str],
        timeout_s: float,
        on_line: Callable[[bytes], None] | None = None,
        stop: asyncio.Event | None = None,
    ) -> Result:
        """Like the probe: in an empty tree, with no way out."""
        with tempfile.TemporaryDirectory(prefix="bernstein-") as folder:
            (tree := Path(folder, "tree")).mkdir()
            command = Command(argv, tree, Path(folder), {}, timeout_s, stop or asyncio.Event(), on_line=on_line)
            return await self._run(replace(command, keeps_writes=False))

    async def run(self, permit: Permit[Spawn | RunCheck | RunHook | SetUp], command: Command) -> Result:
        permit.redeem()
        return await self._run(command)

    async def _run(self, command: Command) -> Result:
        with tempfile.TemporaryFile(dir=command.scratch) as sent:
            await asyncio.to_thread(exchange.pack, sent, self.host, command, counts_processes=self.counts_processes)
            # Before a run, a person is waiting to hear what is wrong.
            pauses = list(PAUSES_S if self.digest else ())
            while not command.stop.is_set():
                async with contextlib.AsyncExitStack() as stack:
                    started: list[Container] = []
                    try:
                        await link.first_of(self._begin(stack, started), command.stop.wait())
                    except LostError as error:
                        if not (error.retry and pauses):
                            # Waiting has not helped, so nobody need try again at once.
                            raise LostError(str(error), retry=False) from error
                    if started:
                        return await self._carry_out(started[0], command, sent)
                await link.first_of(command.stop.wait(), asyncio.sleep(pauses.pop(0) if pauses else 0))
        return Result("stopped", None, b"")

    async def _begin(self, stack: contextlib.AsyncExitStack, started: list[Container]) -> None:
        name = f"bernstein-{secrets.token_hex(8)}"
        stack.push_async_callback(self._discard, name)
        container = await self.start(name, {RUN_LABEL: self.run_id})
        stack.callback(container.close)
        if self.digest not in (None, container.placement.image):
            raise LostError(f"the image {self.image} has changed since the run began.", retry=False)
        said = b""
        with contextlib.suppress(OSError):
            async with asyncio.timeout(GREETING_S):
                await container.write(_program())
                while len(said) < len(_GREETING) and (data := await container.read()):
                    said += data
        if said != _GREETING:
            needs = "" if self.digest else f" The image {self.image} needs python3, 3.9 or later, and bash."
            raise LostError(f"{await container.cause()}{needs}", retry=True)
        self.digest = container.placement.image
        started.append(container)

    async def _discard(self, name: str) -> None:
        """One that cannot be removed now has ended by itself. It goes with the next, or `sweep` finds it."""
        names, self._unremoved = [name, *self._unremoved], set()
        with contextlib.suppress(LostError):
            while names:
                await self.remove(names[0])
                del names[0]
        self._unremoved.update(names)

    async def _carry_out(self, container: Container, command: Command, sent: IO[bytes]) -> Result:
        if command.on_placed:
            await command.on_placed(container.placement)
        talk = exchange.Exchange(command, self.host.quota.file_mb * 2**20)
        try:
            with tempfile.TemporaryFile(dir=command.scratch) as returned:
                return await talk.run(link.Link(container.read, container.write, talk.accept), sent, returned)
        except link.BrokenError as error:
            cause = await container.cause()
            if isinstance(cause, LimitError):
                note = f"\n[{cause}]\n".encode() if isinstance(cause, SeveredError) else met_limit(str(cause))
                return Result("exited", 137, talk.output.kept() + note)
            raise LostError(f"{error}: {cause}", retry=cause.retry) from error
