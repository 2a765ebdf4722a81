"""`--sandbox docker`: containers with no network, on Docker or on Podman's socket."""

import asyncio
import contextlib
import os
import re
import socket
import struct
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeVar

import docker
from docker.credentials.errors import StoreError
from docker.errors import APIError, DockerException, NotFound

from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.environment import Confinement, Limits, Placement
from bernstein.evidence.records.operator_actions import BuildImage
from bernstein.evidence.records.text import one_line
from bernstein.policy.gate import Permit
from bernstein.sandbox.protocol import Host, LimitError, LostError
from bernstein.sandbox.remote.base import MAIN, RUN_LABEL, WRITABLE, Remote

T = TypeVar("T")

_FRAME = struct.Struct("!B3xI")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CPU_PERIOD = 100_000
_CALLS = 32
"""How many requests the daemon gets at once."""
_REMEDY = "Start Docker or Podman's socket, get the right to use it, or name another with DOCKER_HOST."


def _address() -> str:
    """DOCKER_HOST, else the current context, else the first of the usual sockets that is there."""
    address = os.environ.get("DOCKER_HOST")
    if not address:
        # Left to itself, the client takes the default daemon for a context that it cannot find.
        if not (context := docker.ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))):
            raise LostError("the current Docker context does not exist. See `docker context ls`.", retry=False)
        address = _usual() if context.Name == "default" else context.Host or ""
    # The stream holds the code, and no permit covers sending that to another machine.
    if not re.fullmatch("unix:///.+", address):
        raise LostError(
            "the Docker daemon must be on a Unix socket of this machine, as in DOCKER_HOST=unix:///PATH. Forward "
            "another machine's with `ssh -L`.",
            retry=False,
        )
    return address


def _usual() -> str:
    own = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")
    for path in (
        Path("/var/run/docker.sock"),
        Path.home() / ".docker/run/docker.sock",
        own / "docker.sock",
        own / "podman/podman.sock",
        Path("/run/podman/podman.sock"),
    ):
        if os.access(path, os.W_OK):
            return f"unix://{path}"
    raise LostError(f"there is no socket of Docker or Podman that you may use. {_REMEDY}", retry=False)


def _connect() -> Any:
    return docker.APIClient(_address(), max_pool_size=_CALLS)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise LostError(f"Docker refused: {one_line(str(error.explanation), 400)}.", retry=True) from error
    except (DockerException, OSError) as error:
        said = one_line(str(error), 300)
        raise LostError(f"the Docker daemon does not answer ({said}). {_REMEDY}", retry=True) from error


class _Container:
    def __init__(self, backend: "Docker", name: str, placement: Placement) -> None:
        self._backend, self._name, self.placement = backend, name, placement
        self._complaint = b""

    async def attach(self, plain: socket.socket) -> None:
        self._reader, self._writer = await asyncio.open_connection(sock=plain)

    async def read(self) -> bytes:
        with contextlib.suppress(asyncio.IncompleteReadError):
            while True:
                stream, size = _FRAME.unpack(await self._reader.readexactly(_FRAME.size))
                data = await self._reader.readexactly(size)
                if stream == 1 and data:
                    return data
                self._complaint = (self._complaint + data)[-300:]
        return b""

    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def cause(self) -> LostError | LimitError:
        try:
            state = await self._backend.call(self._backend.last_state, self._name)
        except LostError:
            return LostError("the Docker daemon was stopped or restarted.", retry=True)
        if state is None or state.get("Status") == "removing":
            return LostError("the container was removed.", retry=True)
        if state.get("OOMKilled") and not state["Running"]:
            return LimitError("memory_mb")
        ended = "lost its stream" if state["Running"] else f"ended with code {state['ExitCode']}"
        said = one_line(self._complaint.decode(errors="replace") or state.get("Error", ""), 300)
        why = f": {said}" if said else ", as when it is killed or the daemon restarts"
        return LostError(f"the container {ended}{why.rstrip('.')}.", retry=True)

    def close(self) -> None:
        self._writer.transport.abort()


class Docker(Remote):
    confinement = Confinement(backend="docker", files=True, network=True, processes=True)
    counts_processes = True

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._threads = ThreadPoolExecutor(_CALLS, "docker")
        self._creating: dict[str, asyncio.Future[socket.socket]] = {}

    @cached_property
    def _api(self) -> Any:
        return _connect()

    @cached_property
    def _daemon(self) -> dict[str, Any]:
        return dict(self._api.info())

    async def call(self, work: Callable[..., T], *arguments: object) -> T:
        with _explained():
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    def _find_image(self) -> dict[str, Any]:
        """By its digest once that is known, so that a new build under the same name changes no run midway."""
        # Without control groups a daemon drops the limits, and only warns.
        if self._daemon.get("OSType") != "linux" or not all(
            self._daemon.get(limit) for limit in ("MemoryLimit", "PidsLimit")
        ):
            raise LostError(
                "this daemon cannot limit the memory and processes of Linux containers. Without root it needs "
                "version 2 control groups, with those controllers delegated.",
                retry=False,
            )
        try:
            return dict(self._api.inspect_image(self.digest or self.image))
        except NotFound as error:
            raise LostError(
                f"Docker has no image {self.image}{' any more' * bool(self.digest)}, and Bernstein pulls none. "
                "Get it with `docker pull` or `docker load`, or make one with `bernstein sandbox build`.",
                retry=False,
            ) from error

    @property
    def limits(self) -> Limits:
        return super().limits.model_copy(update={} if self._daemon.get("CpuCfsQuota") else {"cpus": None})

    def _create(self, name: str, labels: Mapping[str, str], image: dict[str, Any]) -> socket.socket:
        limits = self.limits
        # Docker would put a writable folder of no limit at each volume that the image declares, and Podman at /run.
        declared = dict.fromkeys(["/run", *(image["Config"].get("Volumes") or ())], "ro")
        confined = self._api.create_host_config(
            network_mode="none",
            ipc_mode="private",
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            tmpfs=declared | dict.fromkeys(WRITABLE, f"rw,exec,nosuid,nodev,mode=1777,size={limits.temporary_bytes}"),
            shm_size=limits.temporary_bytes,
            mem_limit=limits.memory_bytes,
            memswap_limit=limits.memory_bytes,
            pids_limit=limits.processes,
            cpu_period=limits.cpus and _CPU_PERIOD,
            cpu_quota=limits.cpus and limits.cpus * _CPU_PERIOD,
            # The stream holds the code and the model's answers.
            log_config=docker.types.LogConfig(type="none"),
        )
        # Not `create_container`, which adds the proxies of the user's configuration, and their passwords.
        settings = {
            "Image": image["Id"],
            "Entrypoint": MAIN,
            "Cmd": [],
            "User": "1000:1000",
            "Hostname": "sandbox",
            "WorkingDir": "/",
            "Labels": dict(labels),
            "Healthcheck": {"Test": ["NONE"]},
            **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True),
            "HostConfig": {**confined, "Init": False},
        }
        self._api.create_container_from_config(settings, name)
        # With no keys named, Podman would take Ctrl-P Ctrl-Q within a file for a request to detach.
        wanted = {"stream": 1, "stdin": 1, "stdout": 1, "stderr": 1, "detachKeys": ""}
        attached = self._api.attach_socket(name, wanted)
        with contextlib.closing(attached._response):
            self._api.start(name)
            return socket.socket(fileno=os.dup(attached.fileno()))

    async def start(self, name: str, labels: Mapping[str, str]) -> _Container:
        image = await self.call(self._find_image)
        # A thread cannot be cancelled, so `remove` waits for it.
        self._creating[name] = asyncio.ensure_future(self.call(self._create, name, labels, image))
        container = _Container(self, name, Placement(image=image["Id"], node=one_line(self._daemon["Name"])))
        await container.attach(await asyncio.shield(self._creating[name]))
        return container

    def last_state(self, name: str) -> dict[str, Any] | None:
        try:
            # The stream ends a moment before the daemon knows why.
            with contextlib.suppress(OSError):
                self._api.wait(name, timeout=5)
            return dict(self._api.inspect_container(name)["State"])
        except NotFound:
            return None

    async def remove(self, name: str) -> None:
        def remove() -> None:
            with contextlib.suppress(NotFound):
                self._api.remove_container(name, v=True, force=True)

        if creating := self._creating.pop(name, None):
            await asyncio.gather(creating, return_exceptions=True)
        # Podman refuses if the container exits just as it is being killed, and then needs a moment.
        for pause in (0.1, 0.5, 2):
            with contextlib.suppress(LostError):
                return await self.call(remove)
            await asyncio.sleep(pause)
        return await self.call(remove)

    async def listed(self) -> Mapping[str, str]:
        found = await self.call(lambda: self._api.containers(all=True, filters={"label": RUN_LABEL}))
        return {one["Names"][0].lstrip("/"): one["Labels"][RUN_LABEL] for one in found if one["Names"]}


def build(permit: Permit[BuildImage], context: IO[bytes], say: Callable[[str], None]) -> str:
    """Returns the image's digest."""
    action = permit.redeem()
    with _explained():
        api = _connect()
        if not action.network:
            try:
                api.inspect_image(action.base)
            except NotFound as error:
                raise LostError(f"Docker has no image {action.base}. Load it first.", retry=False) from error
        try:
            steps = api.build(
                fileobj=context,
                custom_context=True,
                tag=action.image,
                network_mode=None if action.network else "none",
                # A proxy's address can hold a password, and the build runs the project's code.
                use_config_proxy=action.network,
                forcerm=True,
                decode=True,
            )
        except StoreError as error:
            raise UsageError(
                f"Docker's credential helper failed ({one_line(str(error), 300)}). Put it on PATH, or take it out of "
                "Docker's config.json."
            ) from error
        for step in steps:
            if "error" in step:
                raise BernsteinError(f"the build failed: {one_line(step['error'], 600)}")
            for line in filter(None, _COLOUR.sub("", step.get("stream", "")).splitlines()):
                say(line)
        return str(api.inspect_image(action.image)["Id"])
