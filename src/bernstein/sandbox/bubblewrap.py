"""The default back end: bubblewrap, with its own user, processes and network, and an allow-list of files."""

import asyncio
import contextlib
import errno
import json
import os
import shlex
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, product
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from bernstein.evidence.records.actions import RunCheck, RunHook, SetUp, Spawn
from bernstein.evidence.records.environment import Confinement, Limits
from bernstein.policy.gate import Permit
from bernstein.sandbox import mounts, own_packages, seccomp, toolchains
from bernstein.sandbox.folder_patches import dependency_patches
from bernstein.sandbox.limits import Limiter, limit_notices
from bernstein.sandbox.overlays import Overlays, OverlaySupport
from bernstein.sandbox.pidfd import pidfd_kill, pidfd_open
from bernstein.sandbox.process import FIND_ON_PATH, base_env, make_home, supervise
from bernstein.sandbox.protocol import (
    GATEWAY_PORT,
    CacheMount,
    Capabilities,
    Command,
    ConnectionHandler,
    GatewayPort,
    Result,
    SandboxError,
    SandboxHost,
)
from bernstein.sandbox.watchdog import start_watchdog
from bernstein.system.programs import find_program
from bernstein.text.display import one_line

if TYPE_CHECKING:
    from bernstein.sandbox.unprivileged_user import UnprivilegedUser

_HOME = "/run/bernstein/home"
_ETC_FILES = {
    "passwd": f"agent:x:1000:1000:agent:{_HOME}:/bin/bash\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    "group": "agent:x:1000:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}

# This script runs first inside the sandbox. It listens on the sandbox's own loopback, passes that socket out to the
# engine, and executes the agent. No relay process therefore stays inside, and no socket file of the host is mounted.
_STARTER = """
import _signal, _socket, posix, sys
link, listener = _socket.socket(fileno=int(sys.argv[1])), _socket.socket()
listener.bind(("127.0.0.1", int(sys.argv[2])))
listener.listen(128)
link.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.fileno().to_bytes(4, sys.byteorder))])
if not link.recv(1):
    sys.exit(1)
link.close()
for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
    _signal.signal(number, _signal.SIG_DFL)
posix.execv(sys.argv[3], sys.argv[3:])
"""

_NO_SECCOMP = "prctl(PR_SET_SECCOMP) reported EINVAL"

_ALTERNATIVES = (
    "use Docker or Podman (bernstein sandbox build, then --sandbox docker), "
    "or run with no confinement, which the log records: --sandbox worktree"
)
APPARMOR_PROFILE = Path(__file__).with_name("bwrap.apparmor")
_APPARMOR_REMEDY = (
    "On Ubuntu 24.04, AppArmor is the cause, and this fixes it:\n"
    f"  sudo install -m 644 {shlex.quote(str(APPARMOR_PROFILE))} /etc/apparmor.d/bernstein-bwrap\n"
    "  sudo apparmor_parser -r /etc/apparmor.d/bernstein-bwrap\n"
    f"Elsewhere, allow unprivileged user namespaces, or {_ALTERNATIVES}"
)


class Bubblewrap:
    """Runs each command in new Linux namespaces, with the work tree mounted at the repository's own path."""

    confinement = Confinement(backend="bubblewrap", files=True, network=True, processes=True)
    capabilities: ClassVar[Capabilities] = Capabilities(runs_image=False, mounts_tree=True, gives_terminal=True)
    containers = None
    image_contents = None
    objects_path = "/run/bernstein/objects"

    def __init__(self, host: SandboxHost) -> None:
        program = find_program("bwrap")
        if sys.platform != "linux":
            raise SandboxError(f"bubblewrap runs only on Linux. Here, {_ALTERNATIVES}")
        if program is None:
            remedy = f"Install it (sudo apt-get install bubblewrap), or {_ALTERNATIVES}"
            raise SandboxError(f"bubblewrap is not installed. {remedy}")
        self._program = program
        self._host = host
        self.tree_path = str(host.root)
        self._toolchains = toolchains.Toolchains(host.root, [*host.shared_dirs, *map(str, host.environments)])
        self._readable_paths = mounts.readable_paths(host, self._toolchains.paths)
        self._replacements = self._toolchains.replacements(self._readable_paths, host.credentials, keep=host.mounts)
        self._system_arguments = mounts.system_arguments(host)
        self._limiter = Limiter(host.quota, use_cgroups=False, sized_folders=False, as_root=os.getuid() == 0)
        self._python = os.path.realpath(sys.executable)
        self._overlays = OverlaySupport()
        self._patches_of = lru_cache(partial(dependency_patches, root=host.root))
        self._hardening: list[str] = []
        self._filter = seccomp.filter_program(forbid_set_uid=os.getuid() == 0) if seccomp.is_available() else None
        self._user: UnprivilegedUser | None = None
        self._why_root = ""

    @property
    def limits(self) -> Limits:
        return self._limiter.in_force

    def can_see(self, path: Path) -> bool:
        return any(
            path.is_relative_to(shown) for shown in (*toolchains.SYSTEM_FOLDERS, *self._readable_paths, self._host.root)
        )

    def home_path(self, scratch: Path) -> str:
        return _HOME

    @contextlib.asynccontextmanager
    async def open_gateway_port(self, handler: ConnectionHandler) -> AsyncIterator[GatewayPort]:
        yield GatewayPort(GATEWAY_PORT, handler)

    async def probe(self) -> None:
        """Find the strictest options that work on this machine.

        Older versions of bubblewrap lack overlays. The oldest also lack `--disable-userns`, `--size` and `--perms`.
        """
        native, outer, neither = OverlaySupport(native=True), OverlaySupport(outer=True), OverlaySupport()
        choices = ((native, True), (outer, True), (neither, True), (outer, False), (neither, False))
        user = self._prepare_unprivileged_user()
        users = (user, None) if user else (None,)
        for use_cgroups, (overlays, hardening), self._user in product((True, False), choices, users):
            as_root = os.getuid() == 0 and not self._user
            self._overlays = overlays
            self._hardening = ["--disable-userns"] if hardening else []
            self._limiter = Limiter(self._host.quota, use_cgroups=use_cgroups, sized_folders=hardening, as_root=as_root)
            try:
                await self._probe_start()
            except (SandboxError, OSError) as error:
                problem = error
                if self._user:
                    self._why_root = f"as another user, {error}"
            else:
                why_root = one_line(self._why_root, 300) if as_root else ""
                found = {"seccomp": self._filter is not None, "as_root": as_root, "why_root": why_root}
                self.confinement = self.confinement.model_copy(update=found)
                return await self._probe_overlays_on_disk()
        raise SandboxError(f"{problem}\n{_remedy(problem)}")

    def _prepare_unprivileged_user(self) -> "UnprivilegedUser | None":
        """Return the user that root's sandboxes run as. Other users need none, and some hosts allow none."""
        if os.getuid() != 0:
            return None
        from bernstein.sandbox.unprivileged_user import UnprivilegedUser  # Only root needs ctypes.

        host = self._host
        # The folder that holds the work trees is among the secrets.
        own = [host.root, Path(tempfile.gettempdir()), *host.mounts, *host.outside_dirs.values()]
        own += filter(None, [host.cache_folder, *(path for path in host.secrets if not path.is_file())])
        try:
            return UnprivilegedUser(own, self._readable_paths)
        except OSError as error:
            self._why_root = str(error)
            return None

    async def _probe_start(self) -> None:
        """Start one sandbox. The filter is given up only if the kernel has no seccomp filters at all."""
        try:
            await self._run_python("")
        except SandboxError as error:
            if self._filter is None or _NO_SECCOMP not in str(error):
                raise
            self._filter = None
            await self._run_python("")

    async def _probe_overlays_on_disk(self) -> None:
        """Find out whether an overlay can write to the caches' disk. Network drives and other overlays cannot."""
        if self._host.cache_folder is None:
            return
        in_memory = self._overlays
        self._overlays = replace(in_memory, on_disk=True)
        with tempfile.TemporaryDirectory(prefix=".probe-", dir=self._host.cache_folder) as name:
            folder = Path(name)
            for part in ("tree", "layer/old", "writes"):
                (folder / part).mkdir(parents=True)
            cache = CacheMount("~/cache", [folder / "layer"], writes=folder / "writes")
            argv = [self._python, "-I", "-S", "-c", f"import posix; posix.rmdir('{_HOME}/cache/old')"]
            with contextlib.suppress(SandboxError):
                await self._run(Command(argv, folder / "tree", folder, {}, 60, asyncio.Event(), caches=[cache]))
            if not os.path.lexists(folder / "writes/old"):  # noqa: ASYNC240
                self._overlays = in_memory

    async def reaches_host_port(self, port: int) -> bool:
        return await self._run_python(f"import socket; print(socket.socket().connect_ex(('127.0.0.1', {port})))") == "0"

    async def run_without_project(self, argv: Sequence[str], timeout_s: float) -> Result:
        """Run a command in an empty tree with no gateway. It needs no permit, since it can reach nothing."""
        with tempfile.TemporaryDirectory(prefix="bernstein-") as folder:
            (tree := Path(folder, "tree")).mkdir()
            return await self._run(Command(argv, tree, Path(folder), {}, timeout_s, asyncio.Event()))

    async def _run_python(self, code: str) -> str:
        """Run Python source in a sandbox that has the dependency folders, and return what it prints."""
        shared = {name: self._host.root / name for name in self._host.shared_dirs} | dict(self._host.outside_dirs)
        with tempfile.TemporaryDirectory(prefix="bernstein-") as folder:
            tree = Path(folder, "tree")
            for name in (".", *shared):
                (tree / name).mkdir(parents=True, exist_ok=True)
            argv = [self._python, "-I", "-S", "-c", code]
            # Even with no dependency folder there is one overlay, since a set-up step can make such a folder later.
            (layer := Path(folder, "layer")).mkdir()
            caches = [CacheMount("~/cache", [layer])]
            result = await self._run(Command(argv, tree, Path(folder), shared, 60, asyncio.Event(), caches=caches))
        output = result.output.decode(errors="replace").strip()
        if result.exit_code != 0:
            raise SandboxError(f"bubblewrap cannot run Python: {output}")
        return output

    async def run(self, permit: Permit[Spawn | RunCheck | RunHook | SetUp], command: Command) -> Result:
        permit.redeem()
        return await self._run(command)

    def _options(self, command: Command, overlays: Overlays) -> list[str]:
        """Return bubblewrap's options for a command, and write the files that they mount."""
        root = str(self._host.root)
        args = ["--unshare-all", "--unshare-user", *self._hardening, "--uid", "1000", "--gid", "1000"]
        args += [
            "--cap-drop",
            "ALL",
            "--hostname",
            "sandbox",
            "--die-with-parent",
            "--new-session",
            *self._system_arguments,
        ]
        # If the sandbox's user is root on the host, it owns /proc/sys, and only a read-only mount protects it.
        args += ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
        size = ["--size", str(self.limits.temporary_bytes)] if self.limits.temporary_bytes else []
        # bubblewrap 0.4 lacks `--perms`. The folders then belong to the sandbox's only user, which is enough.
        shared_mode = ["--perms", "1777"] if self._hardening else []
        for folder in ("/tmp", "/var/tmp", "/dev/shm"):  # noqa: S108
            args += [*size, *shared_mode, "--tmpfs", folder]
        home = make_home(self._toolchains.with_home_files(command))
        args += ["--bind", str(home), _HOME, *mounts.read_only_arguments(self._readable_paths)]
        args += mounts.replacement_arguments(self._replacements, command.scratch)
        for python in own_packages.environment_on_path():
            copies = {name: None for name in self._patches_of(python) if "site-packages/" in name}
            if copies and not python.is_relative_to(self._host.root) and self.can_see(python / "lib"):
                args += overlays.covers(python, str(python), copies)
        for name, text in _ETC_FILES.items():
            (command.scratch / name).write_text(text)
            args += ["--ro-bind", str(command.scratch / name), f"/etc/{name}"]
        if command.history:
            args += ["--ro-bind", str(command.history), self.objects_path]
        args += ["--ro-bind" if command.read_only else "--bind", str(command.tree), root]
        for name, source in command.shared_dirs.items():
            args += overlays.dependency_folder(source, self._host.root / name, self._patches_of(source))
        for name, outside in self._host.outside_dirs.items():
            # An environment's scripts name their interpreter by the path at which the environment was made.
            if not self.can_see(outside):
                args += ["--symlink", str(self._host.root / name), str(outside)]
        for cache in command.caches:
            in_home = f"{_HOME}{cache.path[1:]}" if cache.path.startswith("~/") else None
            args += overlays.cache(cache, in_home or os.path.join(root, cache.path))
        # The command's variables go in here and never into bubblewrap's own environment, where LD_PRELOAD in a
        # repository's settings would run code on the host.
        env = base_env(_HOME, toolchains.search_path(self._host.root, command.shared_dirs))
        env |= self._toolchains.env(command.tree, self._host.root)
        copied = own_packages.source_folders(self._host.root, own_packages.folders_with_copies(command), editable=False)
        env |= own_packages.python_path(self._host.root, copied, env)
        for name, value in (env | dict(command.env)).items():
            args += ["--setenv", name, value]
        return [*args, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", root]

    async def _run(self, command: Command) -> Result:
        """Start bubblewrap blocked, apply the limits to its first process, release it, and supervise the command."""
        # The options go in a file, because they hold the session token and every user can read a command line.
        options = command.scratch / "options"
        overlays = Overlays(self._overlays, command.scratch)
        arguments = self._options(command, overlays)
        if "\0" in "".join(arguments):
            raise SandboxError("a variable or path holds a NUL, which bubblewrap would read as the start of an option.")
        options.write_bytes(os.fsencode("\0".join([*arguments, ""])))
        async with contextlib.AsyncExitStack() as stack:
            options_file = stack.enter_context(options.open("rb"))
            status, status_inside = (stack.enter_context(end) for end in socket.socketpair())
            handover, handover_inside = (stack.enter_context(end) for end in socket.socketpair())
            start_signal, start_signal_inside = (stack.enter_context(end) for end in socket.socketpair())
            cgroups = stack.enter_context(self._limiter.create_cgroups())
            # bubblewrap also starts the command if this socket closes, so the watchdog keeps it open should we die.
            watchdog = await stack.enter_async_context(start_watchdog([start_signal.fileno()]))
            passed_fds = [options_file.fileno(), status_inside.fileno(), start_signal_inside.fileno()]
            fd_options = zip(("--args", "--json-status-fd", "--block-fd"), map(str, passed_fds), strict=True)
            layers = chain(command.shared_dirs.values(), *(cache.layers for cache in command.caches))
            argv = self._user.launcher(layers) if self._user else []
            argv += [*overlays.launcher(self._program, self._python), self._program, *chain(*fd_options)]
            filter_source = stack.enter_context(_readable(self._filter or b""))
            if self._filter:
                argv += ["--seccomp", str(filter_source.fileno())]
                passed_fds.append(filter_source.fileno())
            argv.append("--")
            if command.gateway_port:
                argv += [
                    self._python,
                    "-I",
                    "-S",
                    "-c",
                    _STARTER,
                    str(handover_inside.fileno()),
                    str(command.gateway_port.port),
                ]
                passed_fds.append(handover_inside.fileno())
            status_lines = bytearray()
            listening = False

            async def on_started() -> None:
                nonlocal listening
                filter_source.close()
                status_inside.close()
                handover_inside.close()
                while b"\n" not in status_lines and (data := await _receive(status)):
                    status_lines.extend(data)
                # If bubblewrap has already failed, the command is never released, and bubblewrap's message says why.
                with contextlib.suppress(ValueError, KeyError, ProcessLookupError):
                    first_pid = json.loads(status_lines.partition(b"\n")[0])["child-pid"]
                    stack.push_async_callback(_end_namespace, pidfd_open(first_pid))
                    watchdog.watch(first_pid)
                    await asyncio.to_thread(self._prepare_first_process, first_pid, cgroups)
                    start_signal.send(b".")
                if command.gateway_port and (listener := await _receive_socket(handover)):
                    stack.callback((await asyncio.start_server(command.gateway_port.handler, sock=listener)).close)
                    handover.send(b".")
                    listening = True

            result = await supervise(
                [*argv, *FIND_ON_PATH, *command.argv], {}, command, passed_fds, on_started, watchdog.process_group
            )
            with contextlib.suppress(BlockingIOError):
                status_lines.extend(status.recv(4096, socket.MSG_DONTWAIT))
            result = replace(result, output=result.output + limit_notices(cgroups))
        # bubblewrap reports an exit code only for a command that it really started.
        if result.ending == "exited" and (b"exit-code" not in status_lines or (command.gateway_port and not listening)):
            raise SandboxError(f"bubblewrap cannot start: {result.output[-2000:].decode(errors='replace').strip()}")
        return result

    def _prepare_first_process(self, pid: int, cgroups: dict[str, Path]) -> None:
        if self._user:
            self._user.give_standard_streams(pid)
            self._user.call_as_owner(partial(self._limiter.apply, pid, cgroups))
        else:
            self._limiter.apply(pid, cgroups)


def _readable(data: bytes) -> socket.socket:
    """Return a socket from which these few bytes can be read, followed by the end of the stream."""
    reader, writer = socket.socketpair()
    with writer:
        writer.sendall(data)
    return reader


def _remedy(problem: Exception) -> str:
    """Return what to do about the error with which the probe failed."""
    if "Unknown option" in str(problem):
        return f"Bernstein needs bubblewrap 0.4 or later. Upgrade it, or {_ALTERNATIVES}"
    if isinstance(problem, OSError) and problem.errno == errno.ENOSYS:
        return f"Bernstein needs Linux 5.3 or later, for its process descriptors. Upgrade it, or {_ALTERNATIVES}"
    return _APPARMOR_REMEDY


async def _wait_readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


async def _receive(source: socket.socket) -> bytes:
    await _wait_readable(source.fileno())
    return source.recv(4096)


async def _receive_socket(link: socket.socket) -> socket.socket | None:
    """Receive the listening socket from `_STARTER`, or return None if that script died first."""
    await _wait_readable(link.fileno())
    descriptors: Sequence[int] = socket.recv_fds(link, 1, 1)[1]
    return socket.socket(fileno=descriptors[0]) if descriptors else None


async def _end_namespace(pidfd: int) -> None:
    """Kill a PID namespace's first process, and wait until it has exited.

    The kernel lets that process exit only after all the others, so afterwards nothing can still write to the tree.
    """
    with contextlib.suppress(ProcessLookupError):
        pidfd_kill(pidfd)
    await _wait_readable(pidfd)
    os.close(pidfd)
