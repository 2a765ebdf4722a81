"""The back end for `--sandbox docker`: containers with no network, on Docker or on Podman's socket."""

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
from bernstein.policy.gate import Permit
from bernstein.sandbox.protocol import LimitError, LostError, SandboxHost
from bernstein.sandbox.remote.base import MAIN, RUN_LABEL, WRITABLE, Remote
from bernstein.text.display import one_line

T = TypeVar("T")

_FRAME = struct.Struct("!B3xI")
"""The header in an attached stream: 1 for standard output or 2 for standard error, and the length."""
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CPU_PERIOD = 100_000
_MAX_PARALLEL_CALLS = 32
"""How many requests may be sent to the daemon at once."""
_REMEDY = "Start Docker or Podman's socket, get the right to use it, or name another with DOCKER_HOST."


def _daemon_address() -> str:
    """Return the daemon's address: DOCKER_HOST, or else the current context's, or else a default socket."""
    address = os.environ.get("DOCKER_HOST")
    if not address:
        # The client would silently use the default daemon if it could not find the context.
        if not (context := docker.ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))):
            raise LostError("the current Docker context does not exist. See `docker context ls`.", retry=False)
        address = _default_socket() if context.Name == "default" else context.Host or ""
    # The stream carries the project's code, and no permit covers sending that to another machine.
    if not re.fullmatch("unix:///.+", address):
        raise LostError(
            "the Docker daemon must be on a Unix socket of this machine, as in DOCKER_HOST=unix:///PATH. Forward "
            "another machine's with `ssh -L`.",
            retry=False,
        )
    return address


def _default_socket() -> str:
    """Return the first of Docker's and Podman's usual sockets that this user may write to."""
    runtime_dir = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")
    for path in (
        Path("/var/run/docker.sock"),
        Path.home() / ".docker/run/docker.sock",
        runtime_dir / "docker.sock",
        runtime_dir / "podman/podman.sock",
        Path("/run/podman/podman.sock"),
    ):
        if os.access(path, os.W_OK):
            return f"unix://{path}"
    raise LostError(f"there is no socket of Docker or Podman that you may use. {_REMEDY}", retry=False)


def _connect() -> Any:
    return docker.APIClient(_daemon_address(), max_pool_size=_MAX_PARALLEL_CALLS)


@contextlib.contextmanager
def _as_lost_error() -> Iterator[None]:
    """Turn the Docker client's errors into LostError."""
    try:
        yield
    except APIError as error:
        raise LostError(f"Docker refused: {one_line(str(error.explanation), 400)}.", retry=True) from error
    except (DockerException, OSError) as error:
        detail = one_line(str(error), 300)
        raise LostError(f"the Docker daemon does not answer ({detail}). {_REMEDY}", retry=True) from error


class _Container:
    """One attached Docker container. It implements `remote.base.Container`."""

    def __init__(self, backend: "Docker", name: str, placement: Placement) -> None:
        self._backend = backend
        self._name = name
        self.placement = placement
        self._stderr_tail = b""

    async def attach(self, attached: socket.socket) -> None:
        self._reader, self._writer = await asyncio.open_connection(sock=attached)

    async def read(self) -> bytes:
        with contextlib.suppress(asyncio.IncompleteReadError):
            while True:
                stream, size = _FRAME.unpack(await self._reader.readexactly(_FRAME.size))
                data = await self._reader.readexactly(size)
                if stream == 1 and data:
                    return data
                self._stderr_tail = (self._stderr_tail + data)[-300:]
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
        outcome = "lost its stream" if state["Running"] else f"ended with code {state['ExitCode']}"
        detail = one_line(self._stderr_tail.decode(errors="replace") or state.get("Error", ""), 300)
        reason = f": {detail}" if detail else ", as when it is killed or the daemon restarts"
        return LostError(f"the container {outcome}{reason.rstrip('.')}.", retry=True)

    def close(self) -> None:
        self._writer.transport.abort()


class Docker(Remote):
    """Runs each command in a new container of a local daemon."""

    confinement = Confinement(backend="docker", files=True, network=True, processes=True)
    counts_processes = True

    def __init__(self, host: SandboxHost) -> None:
        super().__init__(host)
        self._threads = ThreadPoolExecutor(_MAX_PARALLEL_CALLS, "docker")
        self._creating: dict[str, asyncio.Future[socket.socket]] = {}

    @cached_property
    def _api(self) -> Any:
        return _connect()

    @cached_property
    def _daemon_info(self) -> dict[str, Any]:
        return dict(self._api.info())

    async def call(self, work: Callable[..., T], *arguments: object) -> T:
        """Run a blocking call of the Docker client in a thread, and raise its errors as LostError."""
        with _as_lost_error():
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    def _find_image(self) -> dict[str, Any]:
        """Check that the daemon can enforce limits, and return its description of the image.

        Once the digest is known the image is found by it, so that a rebuild under the same name cannot change a run
        midway.
        """
        # Without control groups a daemon drops the limits, and only warns.
        enforces_limits = self._daemon_info.get("MemoryLimit") and self._daemon_info.get("PidsLimit")
        if self._daemon_info.get("OSType") != "linux" or not enforces_limits:
            raise LostError(
                "this daemon cannot limit the memory and processes of Linux containers. Without root it needs "
                "version 2 control groups, with those controllers delegated.",
                retry=False,
            )
        try:
            return dict(self._api.inspect_image(self.digest or self.image))
        except NotFound as error:
            any_more = " any more" if self.digest else ""
            raise LostError(
                f"Docker has no image {self.image}{any_more}, and Bernstein pulls none. "
                "Get it with `docker pull` or `docker load`, or make one with `bernstein sandbox build`.",
                retry=False,
            ) from error

    @property
    def limits(self) -> Limits:
        return super().limits.model_copy(update={} if self._daemon_info.get("CpuCfsQuota") else {"cpus": None})

    def _create(self, name: str, labels: Mapping[str, str], image: dict[str, Any]) -> socket.socket:
        """Create and start a confined container, and return the socket that is attached to it."""
        limits = self.limits
        # Docker would put an unlimited writable folder at each volume that the image declares, and Podman at /run.
        read_only_mounts = dict.fromkeys(["/run", *(image["Config"].get("Volumes") or ())], "ro")
        host_config = self._api.create_host_config(
            network_mode="none",
            ipc_mode="private",
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            tmpfs=read_only_mounts
            | dict.fromkeys(WRITABLE, f"rw,exec,nosuid,nodev,mode=1777,size={limits.temporary_bytes}"),
            shm_size=limits.temporary_bytes,
            mem_limit=limits.memory_bytes,
            memswap_limit=limits.memory_bytes,
            pids_limit=limits.processes,
            cpu_period=limits.cpus and _CPU_PERIOD,
            cpu_quota=limits.cpus and limits.cpus * _CPU_PERIOD,
            # The daemon must not log the stream, which carries the code and the model's replies.
            log_config=docker.types.LogConfig(type="none"),
        )
        # `create_container` is avoided because it adds the proxies in the user's configuration, with their passwords.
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
            "HostConfig": {**host_config, "Init": False},
        }
        self._api.create_container_from_config(settings, name)
        # With no keys named, Podman would take Ctrl-P Ctrl-Q within a file for a request to detach.
        attach_options = {"stream": 1, "stdin": 1, "stdout": 1, "stderr": 1, "detachKeys": ""}
        attached = self._api.attach_socket(name, attach_options)
        with contextlib.closing(attached._response):
            self._api.start(name)
            return socket.socket(fileno=os.dup(attached.fileno()))

    async def start(self, name: str, labels: Mapping[str, str]) -> _Container:
        image = await self.call(self._find_image)
        # A thread cannot be cancelled, so `remove` waits for it.
        self._creating[name] = asyncio.ensure_future(self.call(self._create, name, labels, image))
        container = _Container(self, name, Placement(image=image["Id"], node=one_line(self._daemon_info["Name"])))
        await container.attach(await asyncio.shield(self._creating[name]))
        return container

    def last_state(self, name: str) -> dict[str, Any] | None:
        """Return the container's final state, or None if the container has been removed."""
        try:
            # The stream ends a moment before the daemon knows the cause.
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
        containers = await self.call(lambda: self._api.containers(all=True, filters={"label": RUN_LABEL}))
        return {
            container["Names"][0].lstrip("/"): container["Labels"][RUN_LABEL]
            for container in containers
            if container["Names"]
        }


def build(permit: Permit[BuildImage], context: IO[bytes], print_line: Callable[[str], None]) -> str:
    """Build the image that the permit names from a tar archive of the context, and return the image's digest."""
    action = permit.redeem()
    with _as_lost_error():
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
                print_line(line)
        return str(api.inspect_image(action.image)["Id"])
