"""The default sandbox: its own user, processes and network, and an allow-list of files."""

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
from itertools import chain, product
from pathlib import Path
from typing import ClassVar

from bernstein.evidence.records.actions import RunCheck, RunHook, SetUp, Spawn
from bernstein.evidence.records.environment import Confinement, Limits
from bernstein.policy.gate import Permit
from bernstein.sandbox import mounts, own_packages, toolchains
from bernstein.sandbox.limits import Limiter, breaches
from bernstein.sandbox.pidfd import pidfd_kill, pidfd_open
from bernstein.sandbox.process import FIND_ON_PATH, base_env, make_home, supervise
from bernstein.sandbox.protocol import PORT, Capabilities, Command, Door, Handler, Host, Result, SandboxError
from bernstein.sandbox.watchdog import watchdog
from bernstein.system.programs import find_program

_HOME = "/run/bernstein/home"
_IDENTITY = {
    "passwd": f"agent:x:1000:1000:agent:{_HOME}:/bin/bash\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    "group": "agent:x:1000:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}

# Runs first inside the sandbox. It listens on the sandbox's own loopback, hands that socket out to the engine, and
# becomes the agent. So no relay process stays inside, and no socket file of the host's is in reach.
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

_OTHERWISE = (
    "use Docker or Podman (bernstein sandbox build, then --sandbox docker), "
    "or run with no confinement, which the log records: --sandbox worktree"
)
APPARMOR_PROFILE = Path(__file__).with_name("bwrap.apparmor")
_APPARMOR = (
    "On Ubuntu 24.04, AppArmor is the cause, and this mends it:\n"
    f"  sudo install -m 644 {shlex.quote(str(APPARMOR_PROFILE))} /etc/apparmor.d/bernstein-bwrap\n"
    "  sudo apparmor_parser -r /etc/apparmor.d/bernstein-bwrap\n"
    f"Elsewhere, allow unprivileged user namespaces, or {_OTHERWISE}"
)


class Bubblewrap:
    confinement = Confinement(backend="bubblewrap", files=True, network=True, processes=True)
    capabilities: ClassVar[Capabilities] = Capabilities(runs_image=False, mounts_tree=True)
    containers = None
    image_contents = None
    objects_path = "/run/bernstein/objects"

    def __init__(self, host: Host) -> None:
        program = find_program("bwrap")
        if sys.platform != "linux":
            raise SandboxError(f"bubblewrap runs only on Linux. Here, {_OTHERWISE}")
        if program is None:
            remedy = f"Install it (sudo apt-get install bubblewrap), or {_OTHERWISE}"
            raise SandboxError(f"bubblewrap is not installed. {remedy}")
        self._program, self._host, self.tree_path = program, host, str(host.root)
        self._readable = mounts.readable(host)
        self._system = mounts.system(host)
        self._env = toolchains.toolchain_env()
        self._limiter = Limiter(host.quota, groups=False, sized_folders=False)
        self._python = os.path.realpath(sys.executable)
        self._overlay = False
        self._hardening: list[str] = []

    @property
    def limits(self) -> Limits:
        return self._limiter.in_force

    def can_see(self, path: Path) -> bool:
        return any(path.is_relative_to(shown) for shown in (*toolchains.SYSTEM, *self._readable, self._host.root))

    def home_path(self, scratch: Path) -> str:
        return _HOME

    @contextlib.asynccontextmanager
    async def door(self, handler: Handler) -> AsyncIterator[Door]:
        yield Door(PORT, handler)

    async def probe(self) -> None:
        """Try the best first: older bubblewraps lack overlays, and the oldest also three further options."""
        for groups, (overlay, hardening) in product((True, False), ((True, True), (False, True), (False, False))):
            self._overlay, self._hardening = overlay, ["--disable-userns"] * hardening
            self._limiter = Limiter(self._host.quota, groups=groups, sized_folders=hardening)
            try:
                await self._python_says("")
                return
            except (SandboxError, OSError) as error:
                problem = error
        raise SandboxError(f"{problem}\n{_remedy(problem)}")

    async def reaches(self, port: int) -> bool:
        return (
            await self._python_says(f"import socket; print(socket.socket().connect_ex(('127.0.0.1', {port})))") == "0"
        )

    async def ask(self, argv: Sequence[str], timeout_s: float) -> Result:
        """Like the probe: in an empty tree, with no way out."""
        with tempfile.TemporaryDirectory(prefix="bernstein-") as folder:
            (tree := Path(folder, "tree")).mkdir()
            return await self._run(Command(argv, tree, Path(folder), {}, timeout_s, asyncio.Event()))

    async def _python_says(self, code: str) -> str:
        shared = {name: self._host.root / name for name in self._host.shared_dirs}
        with tempfile.TemporaryDirectory(prefix="bernstein-") as folder:
            tree = Path(folder, "tree")
            for name in (".", *shared):
                (tree / name).mkdir(parents=True, exist_ok=True)
            argv = [self._python, "-I", "-S", "-c", code]
            result = await self._run(Command(argv, tree, Path(folder), shared, 60, asyncio.Event()))
        said = result.output.decode(errors="replace").strip()
        if result.exit_code != 0:
            raise SandboxError(f"bubblewrap cannot run Python: {said}")
        return said

    async def run(self, permit: Permit[Spawn | RunCheck | RunHook | SetUp], command: Command) -> Result:
        permit.redeem()
        return await self._run(command)

    def _options(self, command: Command) -> list[str]:
        root = str(self._host.root)
        args = ["--unshare-all", "--unshare-user", *self._hardening, "--uid", "1000", "--gid", "1000"]
        args += ["--cap-drop", "ALL", "--hostname", "sandbox", "--die-with-parent", "--new-session", *self._system]
        # When root runs Bernstein, the sandbox's user owns /proc/sys, and only a read-only mount protects it.
        args += ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
        size = ["--size", str(self.limits.temporary_bytes)] * bool(self.limits.temporary_bytes)
        # bubblewrap 0.4 lacks `--perms`. The folders then belong to the sandbox's only user, which is enough.
        shared_mode = ["--perms", "1777"] if self._hardening else []
        for folder in ("/tmp", "/var/tmp", "/dev/shm"):  # noqa: S108
            args += [*size, *shared_mode, "--tmpfs", folder]
        args += ["--bind", str(make_home(command)), _HOME, *mounts.read_only(self._readable)]
        for name, text in _IDENTITY.items():
            (command.scratch / name).write_text(text)
            args += ["--ro-bind", str(command.scratch / name), f"/etc/{name}"]
        if command.history:
            args += ["--ro-bind", str(command.history), self.objects_path]
        args += ["--ro-bind" if command.read_only else "--bind", str(command.tree), root]
        for name, source in command.shared_dirs.items():
            args += mounts.dependency_folder(source, self._host.root / name, overlay=self._overlay)
        # The command's variables go in here and never into bubblewrap's own environment, where LD_PRELOAD in a
        # repository's settings would run code on the host.
        env = base_env(_HOME, toolchains.search_path(self._host.root, command.shared_dirs)) | self._env
        copied = own_packages.source_folders(self._host.root, command.shared_dirs.values(), editable=False)
        env |= own_packages.python_path(self._host.root, copied)
        for name, value in (env | dict(command.env)).items():
            args += ["--setenv", name, value]
        return [*args, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", root]

    async def _run(self, command: Command) -> Result:
        # From a file, since the options hold the session token and every user can read a command line.
        options = command.scratch / "options"
        words = self._options(command)
        if "\0" in "".join(words):
            raise SandboxError("a variable or path holds a NUL, which bubblewrap would read as the start of an option.")
        options.write_bytes(os.fsencode("\0".join([*words, ""])))
        async with contextlib.AsyncExitStack() as stack:
            source = stack.enter_context(options.open("rb"))
            status, status_inside = (stack.enter_context(end) for end in socket.socketpair())
            link, link_inside = (stack.enter_context(end) for end in socket.socketpair())
            gate, gate_inside = (stack.enter_context(end) for end in socket.socketpair())
            groups = stack.enter_context(self._limiter.groups())
            # bubblewrap takes the gate's closing for leave to start, so the watchdog holds it too.
            guard = await stack.enter_async_context(watchdog([gate.fileno()]))
            passed = [source.fileno(), status_inside.fileno(), gate_inside.fileno()]
            numbers = zip(("--args", "--json-status-fd", "--block-fd"), map(str, passed), strict=True)
            argv = [self._program, *chain(*numbers), "--"]
            if command.door:
                argv += [self._python, "-I", "-S", "-c", _STARTER, str(link_inside.fileno()), str(command.door.port)]
                passed.append(link_inside.fileno())
            reports = bytearray()
            listening = False

            async def started() -> None:
                nonlocal listening
                status_inside.close()
                link_inside.close()
                while b"\n" not in reports and (data := await _receive(status)):
                    reports.extend(data)
                # If bubblewrap has failed already, nothing is let through, and its own message tells why.
                with contextlib.suppress(ValueError, KeyError, ProcessLookupError):
                    first = json.loads(reports.partition(b"\n")[0])["child-pid"]
                    stack.push_async_callback(_end_namespace, pidfd_open(first))
                    guard.watch(first)
                    await asyncio.to_thread(self._limiter.apply, first, groups)
                    gate.send(b".")
                if command.door and (listener := await _receive_socket(link)):
                    stack.callback((await asyncio.start_server(command.door.handler, sock=listener)).close)
                    link.send(b".")
                    listening = True

            result = await supervise([*argv, *FIND_ON_PATH, *command.argv], {}, command, passed, started, guard.group)
            with contextlib.suppress(BlockingIOError):
                reports.extend(status.recv(4096, socket.MSG_DONTWAIT))
            result = replace(result, output=result.output + breaches(groups))
        # bubblewrap reports an exit code only for a command that it really started.
        if result.ending == "exited" and (b"exit-code" not in reports or (command.door and not listening)):
            raise SandboxError(f"bubblewrap cannot start: {result.output[-2000:].decode(errors='replace').strip()}")
        return result


def _remedy(problem: Exception) -> str:
    if "Unknown option" in str(problem):
        return f"Bernstein needs bubblewrap 0.4 or later. Upgrade it, or {_OTHERWISE}"
    if isinstance(problem, OSError) and problem.errno == errno.ENOSYS:
        return f"Bernstein needs Linux 5.3 or later, for its process descriptors. Upgrade it, or {_OTHERWISE}"
    return _APPARMOR


async def _readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


async def _receive(source: socket.socket) -> bytes:
    await _readable(source.fileno())
    return source.recv(4096)


async def _receive_socket(link: socket.socket) -> socket.socket | None:
    await _readable(link.fileno())
    descriptors: Sequence[int] = socket.recv_fds(link, 1, 1)[1]
    return socket.socket(fileno=descriptors[0]) if descriptors else None


async def _end_namespace(first_process: int) -> None:
    """The kernel lets a namespace's first process finish only after all the others, so none can still write."""
    with contextlib.suppress(ProcessLookupError):
        pidfd_kill(first_process)
    await _readable(first_process)
    os.close(first_process)
