"""The base class of container back ends. A subclass only starts, lists and removes containers."""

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
from bernstein.policy.gate import Permit
from bernstein.sandbox.image_contents import LISTING_SCRIPT, ImageContents
from bernstein.sandbox.process import HEAD_BYTES, TAIL_BYTES, limit_notice
from bernstein.sandbox.protocol import (
    GATEWAY_PORT,
    Capabilities,
    Command,
    ConnectionHandler,
    ContainerRuntime,
    GatewayPort,
    LimitError,
    LostError,
    Result,
    SandboxError,
    SandboxHost,
    StreamKilledError,
)
from bernstein.sandbox.remote import container_init, exchange, file_archive, link
from bernstein.text.display import one_line

RUN_LABEL = "bernstein-run"
"""The label whose value says which run a container belongs to."""
WRITABLE = (container_init.TOP, "/tmp", "/var/tmp")  # noqa: S108
"""A back end must mount an empty folder that allows execution at each of these paths."""
START_RETRY_DELAYS_S = (1, 2, 4, 8, 15, 30)
"""The delays between tries to start a container."""
GREETING_TIMEOUT_S = 60

_GREETING = b"bernstein\n"
# These scripts start `container_init` in an image that has nothing of ours. The alarm ends a container that the engine
# never contacts. `_LOAD` then reads the modules' source from the stream, greets the engine, and runs them.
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
package.container_init.main()
"""
# Where the stream comes by exec, the second process passes its standard input and output to the first.
_RECEIVE = """
import socket
server = socket.socket(socket.AF_UNIX); server.bind("/tmp/.join"); server.listen()
joined = server.accept()[0]; server.close(); os.unlink("/tmp/.join")
for number, descriptor in enumerate(socket.recv_fds(joined, 1, 2)[1]):
    os.dup2(descriptor, number); os.close(descriptor)
"""
# The second process stays alive, because a runtime closes the stream when it exits, but it gives up the stream.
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
PYTHON = ("python3", "-I", "-S", "-c")
MAIN = (*PYTHON, _WAIT + _LOAD)
"""The container's command, for a back end that attaches to its standard input and output."""
WAITING, JOIN = (*PYTHON, _WAIT + _RECEIVE + _LOAD), (*PYTHON, _HAND_OVER)
"""The container's command and the one to execute in it, for a back end whose stream is that of a second process."""

# Routes on the loopback interface are ignored, because IPv6 always keeps some there that lead nowhere.
_NETWORK_CHECK = """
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
    """A container that has started, and the stream to its first process."""

    placement: Placement

    async def read(self) -> bytes:
        """Return the next bytes of the process's standard output. At the end, return none or raise OSError."""

    async def write(self, data: bytes) -> None:
        """Write to the process's standard input, waiting while the other end is slow."""

    async def cause(self) -> LostError | LimitError:
        """Return why the stream broke. This is called before the container is removed."""

    def close(self) -> None:
        """Close the stream."""


@functools.cache
def _init_source() -> bytes:
    """Return the source of the modules that run in a container, as the line of JSON that `_LOAD` reads."""
    files = [Path(str(module.__file__)) for module in (link, file_archive, container_init)]
    return json.dumps([(file.stem, file.read_text(encoding="utf-8")) for file in files]).encode() + b"\n"


def _probe_label(root: Path) -> str:
    """Return the label that takes the place of a run's id on containers that start before any run."""
    return "probe-" + sha256(f"{socket.gethostname()} {root!a}".encode())[:24]


class Remote(abc.ABC):
    """A back end whose containers share no disk or network with the engine.

    A subclass sets `confinement` and `counts_processes`, and implements `start`, `remove` and `listed`.
    """

    capabilities: ClassVar[Capabilities] = Capabilities(runs_image=True, mounts_tree=True)
    confinement: Confinement
    """On the class, the most that the back end can offer. On an instance, what the probe has shown."""
    counts_processes: ClassVar[bool]
    """Whether the runtime limits a container's processes. If not, RLIMIT_NPROC does, per user across the machine."""
    network_problem = "a container has a route, or reached a listener of ours"
    """The explanation that is shown if the probe cannot prove that containers have no network."""
    objects_path = container_init.OBJECTS
    tree_path = container_init.TREE

    def __init__(self, host: SandboxHost) -> None:
        self.host = host
        self.image = host.image or ""
        self.confinement = self.confinement.model_copy(update={"network": False})
        self.digest: str | None = None
        """The digest of the first container's image. Every later container must have the same."""
        self.run_id = _probe_label(host.root)
        """The value of each new container's RUN_LABEL."""
        self.image_contents: ImageContents | None = None
        self._unremoved: set[str] = set()

    @property
    def containers(self) -> ContainerRuntime:
        return self

    @abc.abstractmethod
    async def start(self, name: str, labels: Mapping[str, str]) -> Container:
        """Start a container with this name and these labels. `remove` is called afterwards, however this ends.

        Raises:
            LostError: The container did not start.
        """

    @abc.abstractmethod
    async def remove(self, name: str) -> None:
        """Remove a container, and return quietly if it is already gone.

        Raises:
            LostError: The runtime failed.
        """

    @abc.abstractmethod
    async def listed(self) -> Mapping[str, str]:
        """Return the value of RUN_LABEL for each container that has one, by the container's name.

        Raises:
            LostError: The runtime failed.
        """

    async def isolated(self) -> bool:
        """Return whether a container has no network route, and cannot reach a listener on this machine."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return await self._run_python(_NETWORK_CHECK, str(listener.getsockname()[1])) == "closed"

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
        """Fill in `image_contents`, also looking for these programs by their absolute paths."""
        try:
            self.image_contents = ImageContents.model_validate_json(
                await self._run_python(LISTING_SCRIPT, "/bin/bash", *programs)
            )
        except ValidationError as error:
            raise SandboxError(f"the programs of the image {self.image} cannot be listed.") from error
        if "/bin/bash" not in self.image_contents.programs:
            raise SandboxError(f"the image {self.image} has no /bin/bash, which runs the checks. Install bash in it.")

    async def reaches_host_port(self, port: int) -> bool:
        return await self._run_python(f"import socket; print(socket.socket().connect_ex(('127.0.0.1', {port})))") == "0"

    async def _run_python(self, *code: str) -> str:
        """Run Python source, with arguments, in a new container, and return what it prints."""
        result = await self.run_without_project([*PYTHON, *code], 60)
        output = result.output.decode(errors="replace").strip()
        if result.exit_code != 0:
            raise SandboxError(f"the image {self.image} cannot run Python: {one_line(output)}")
        return output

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
        return container_init.HOME

    @contextlib.asynccontextmanager
    async def open_gateway_port(self, handler: ConnectionHandler) -> AsyncIterator[GatewayPort]:
        yield GatewayPort(GATEWAY_PORT, handler)

    async def remove_leftovers(self, run_ids: Collection[str]) -> list[str]:
        """Remove the containers that these runs left behind, and return their names."""
        names = [name for name, run_id in (await self.listed()).items() if run_id in run_ids]
        await asyncio.gather(*map(self.remove, names))
        return names

    async def run_without_project(
        self,
        argv: Sequence[str],
        timeout_s: float,
        on_line: Callable[[bytes], None] | None = None,
        stop: asyncio.Event | None = None,
    ) -> Result:
        """Run a command in an empty tree with no gateway. It needs no permit, since it can see and reach nothing."""
        with tempfile.TemporaryDirectory(prefix="bernstein-") as folder:
            (tree := Path(folder, "tree")).mkdir()
            command = Command(argv, tree, Path(folder), {}, timeout_s, stop or asyncio.Event(), on_line=on_line)
            return await self._run(replace(command, keeps_writes=False))

    async def run(self, permit: Permit[Spawn | RunCheck | RunHook | SetUp], command: Command) -> Result:
        permit.redeem()
        return await self._run(command)

    async def _run(self, command: Command) -> Result:
        """Start a container, retrying if the runtime's failure may pass, and run the command in it."""
        with tempfile.TemporaryFile(dir=command.scratch) as outgoing:
            await asyncio.to_thread(
                exchange.pack_command, outgoing, self.host, command, counts_processes=self.counts_processes
            )
            # The first container is not retried, because a person is waiting to hear what is wrong.
            delays = list(START_RETRY_DELAYS_S if self.digest else ())
            while not command.stop.is_set():
                async with contextlib.AsyncExitStack() as stack:
                    started: list[Container] = []
                    try:
                        await link.first_of(self._start_container(stack, started), command.stop.wait())
                    except LostError as error:
                        if not (error.retry and delays):
                            # Waiting has not helped, so the caller should not retry at once either.
                            raise LostError(str(error), retry=False) from error
                    if started:
                        return await self._run_in_container(started[0], command, outgoing)
                await link.first_of(command.stop.wait(), asyncio.sleep(delays.pop(0) if delays else 0))
        return Result("stopped", None, b"")

    async def _start_container(self, stack: contextlib.AsyncExitStack, started: list[Container]) -> None:
        """Start a container, load `container_init` into it, and append it to `started`. `stack` will remove it."""
        name = f"bernstein-{secrets.token_hex(8)}"
        stack.push_async_callback(self._discard, name)
        container = await self.start(name, {RUN_LABEL: self.run_id})
        stack.callback(container.close)
        if self.digest not in (None, container.placement.image):
            raise LostError(f"the image {self.image} has changed since the run began.", retry=False)
        greeting = b""
        with contextlib.suppress(OSError):
            async with asyncio.timeout(GREETING_TIMEOUT_S):
                await container.write(_init_source())
                while len(greeting) < len(_GREETING) and (data := await container.read()):
                    greeting += data
        if greeting != _GREETING:
            requirements = "" if self.digest else f" The image {self.image} needs python3, 3.9 or later, and bash."
            raise LostError(f"{await container.cause()}{requirements}", retry=True)
        self.digest = container.placement.image
        started.append(container)

    async def _discard(self, name: str) -> None:
        """Remove a container, and any whose removal failed earlier.

        A failure is tolerated, because the container has ended by itself. It is removed along with the next one, or by
        `remove_leftovers`.
        """
        names, self._unremoved = [name, *self._unremoved], set()
        with contextlib.suppress(LostError):
            while names:
                await self.remove(names[0])
                del names[0]
        self._unremoved.update(names)

    async def _run_in_container(self, container: Container, command: Command, outgoing: IO[bytes]) -> Result:
        """Run the command. If the stream breaks, tell a limit that the command hit from a failure of the runtime."""
        if command.on_placed:
            await command.on_placed(container.placement)
        command_exchange = exchange.Exchange(command, self.host.quota.file_mb * 2**20)
        try:
            with tempfile.TemporaryFile(dir=command.scratch) as incoming:
                return await command_exchange.run(
                    link.Link(container.read, container.write, command_exchange.accept), outgoing, incoming
                )
        except link.LinkError as error:
            cause = await container.cause()
            if isinstance(cause, LimitError):
                note = f"\n[{cause}]\n".encode() if isinstance(cause, StreamKilledError) else limit_notice(str(cause))
                return Result("exited", 137, command_exchange.output.contents() + note)
            raise LostError(f"{error}: {cause}", retry=cause.retry) from error
