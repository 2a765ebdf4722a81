"""The container's first process. It unpacks the files, runs the command, and sends back what changed.

The kernel shields PID 1 from the command's signals, and kills every other process when PID 1 exits. When the stream to
the engine ends, for whatever reason, this process exits, so nothing is left running.
"""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import json
import os
import re
import resource
import signal
import stat
import sys
import tempfile
from typing import IO, Any

from bernstein.sandbox.remote import file_archive, link

TOP = "/sandbox"
TREE, HOME, OBJECTS = f"{TOP}/tree", f"{TOP}/home", f"{TOP}/objects"
MAX_SYNCED_BYTES = 2**17
_PR_SET_DUMPABLE = 4
_LIMIT_EVENTS = (
    ("processes", r"max [1-9]", ("pids.events", "pids/pids.events")),
    ("memory_mb", r"oom_kill [1-9]", ("memory.events", "memory/memory.oom_control")),
)
"""For each key under `limits`: what shows that it was hit, and in which files of cgroup versions 2 and 1."""


def read_start(path: str, size: int) -> bytes:
    """Return the first `size` bytes of a regular file, or empty bytes for anything else."""
    with contextlib.suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
        return file.read(size) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    return b""


class SyncedFile:
    """One small file, such as an agent's login, that both ends keep identical while the command runs."""

    def __init__(self, channel: link.Channel, path: str) -> None:
        self._channel = channel
        self._path = path
        self._lock = asyncio.Lock()
        self._last_content = read_start(path, MAX_SYNCED_BYTES)

    async def send_if_changed(self) -> None:
        """Send the file to the other end, if it differs from what was last sent or received."""
        async with self._lock:
            if (content := read_start(self._path, MAX_SYNCED_BYTES)) and content != self._last_content:
                self._last_content = content
                await self._channel.write(content.hex().encode() + b"\n")

    async def keep_in_sync(self) -> None:
        """Send and receive changes until cancelled, or until the other end closes the channel."""
        await link.first_of(self._receive_changes(), self._poll())

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(0.05)
            await self.send_if_changed()

    async def _receive_changes(self) -> None:
        while line := await self._channel.read_line():
            with contextlib.suppress(OSError, ValueError):
                data = bytes.fromhex(line.decode())
                with tempfile.NamedTemporaryFile(dir=os.path.dirname(self._path), delete=False) as temporary:
                    temporary.write(data)
                os.replace(temporary.name, self._path)
                self._last_content = data
            # A backlog of lines must not starve the loop's other tasks.
            await asyncio.sleep(0)


async def _open_reader(descriptor: int) -> asyncio.StreamReader:
    reader, pipe = asyncio.StreamReader(), os.fdopen(descriptor, "rb", 0)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
    return reader


def _snapshot(spec: dict[str, Any]) -> dict[str, os.stat_result]:
    """Return the status of each entry in the tree, apart from dependency folders and git's metadata."""
    os.chmod(TREE, 0o755)  # noqa: S103
    return {
        name: status
        for name, status in file_archive.walk(TREE, spec["shared"], make_readable=True)
        if not file_archive.is_git_metadata(name)
    }


def _unpack_files(spool: IO[bytes], spec: dict[str, Any]) -> dict[str, os.stat_result]:
    """Unpack the engine's archive, and return a snapshot against which to find changes later."""
    file_archive.unpack(spool, TOP, trusted=True)
    if spec["read_only"]:
        for name, status in [*file_archive.walk(TREE), ("", os.stat(TREE))]:
            if not stat.S_ISLNK(status.st_mode):
                os.chmod(f"{TREE}/{name}", status.st_mode & 0o555)
    return _snapshot(spec) if spec["return_changes"] else {}


def _pack_changes(output: IO[bytes], before: dict[str, os.stat_result], spec: dict[str, Any]) -> None:
    """Write an archive of everything that was added, changed or removed since the snapshot `before`."""

    def signature(status: os.stat_result) -> tuple[int, ...]:
        return status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns

    after = _snapshot(spec)
    changed = {
        name: status
        for name, status in after.items()
        if name not in before or signature(before[name]) != signature(status)
    }
    if sum(status.st_size for status in changed.values()) > spec["file_bytes"]:
        raise file_archive.ArchiveError("the new and changed files hold more than `limits.file_mb`")
    for name in reversed(list(before)):
        if name not in after:
            file_archive.write_header(output, name=name, kind="gone")
    for name, status in changed.items():
        file_archive.write_entry(output, name, f"{TREE}/{name}", status)


def _exec_command(spec: dict[str, Any], stdout: int, stderr: int) -> None:
    """Replace the forked child with the command, under its resource limits and environment."""
    os.setsid()
    for number, descriptor in enumerate((os.open(f"{TOP}/stdin", os.O_RDONLY), stdout, stderr)):
        os.dup2(descriptor, number)
    for name, value in spec["rlimits"].items():
        kind = getattr(resource, name)
        soft, hard = (
            value if limit == resource.RLIM_INFINITY else min(limit, value) for limit in resource.getrlimit(kind)
        )
        resource.setrlimit(kind, (soft, hard))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # Keep the image's variables, but not those in which a runtime describes the cluster or a proxy.
    env = {name: value for name, value in os.environ.items() if not re.search("(?i)^kubernetes_|_proxy$", name)}
    env["PATH"] = ":".join([*spec["path"], env.get("PATH", os.defpath)])
    os.chdir(TREE)
    # When memory runs out, the kernel should kill the command and not this program.
    wrapper = '{ echo 1000 > /proc/self/oom_score_adj; } 2> /dev/null; exec "$@"'
    os.execve("/bin/sh", ["/bin/sh", "-c", wrapper, "sh", *spec["argv"]], {**env, **spec["env"]})  # noqa: S606


def _process_ids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def _kill_all_but(spared: set[int]) -> None:
    """Kill every other process, stopping them all first so that none can fork.

    `main` has checked that this is a container's PID 1, so the signals cannot reach anything outside.
    """
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, signal.SIGSTOP)
    for process in _process_ids() - spared:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)


async def _run_command(spec: dict[str, Any], stream: link.Link) -> int:
    """Run the command, and return its exit code once all its processes are dead and their output is sent."""
    loop = asyncio.get_running_loop()
    stdout_read, stdout_write = os.pipe()
    stderr_read, stderr_write = os.pipe()
    exited: asyncio.Future[int] = loop.create_future()
    no_children = asyncio.Event()

    def reap() -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child and not exited.done():
                    code = os.waitstatus_to_exitcode(ended[1])
                    exited.set_result(code if code >= 0 else 128 - code)
        except ChildProcessError:
            no_children.set()

    async def pump(descriptor: int, channel: link.Channel) -> None:
        reader = await _open_reader(descriptor)
        while data := await reader.read(link.CHUNK):
            await channel.write(data)
        channel.end()

    loop.add_signal_handler(signal.SIGCHLD, reap)
    # Existing processes are spared, because a stream that came by exec lasts only as long as the one that brought it.
    spared = _process_ids()
    if not (child := os.fork()):
        try:
            _exec_command(spec, stdout_write, stderr_write)
        except (OSError, ValueError) as error:
            os.write(stderr_write, f"The command cannot start: {error}\n".encode())
        finally:
            os._exit(126)
    os.close(stdout_write)
    os.close(stderr_write)
    pumps = asyncio.gather(
        pump(stdout_read, stream.channels[link.STDOUT]), pump(stderr_read, stream.channels[link.STDERR])
    )
    await link.first_of(asyncio.shield(exited), stream.channels[link.STOP].read())
    while not no_children.is_set():
        _kill_all_but(spared)
        await link.first_of(no_children.wait(), asyncio.sleep(0.05))
    await pumps
    return await exited


class _ChannelFile:
    """Lets a thread write to a channel as if to a file, so that the changes take up no space in the container."""

    def __init__(self, channel: link.Channel) -> None:
        self._channel, self._loop = channel, asyncio.get_running_loop()

    def write(self, data: bytes) -> None:
        asyncio.run_coroutine_threadsafe(self._channel.write(data), self._loop).result()


async def _serve(stream: link.Link) -> None:
    """Carry out one command. The engine gets three reports: the start, the exit, and whether packing failed."""

    async def report(**fields: object) -> None:
        await stream.channels[link.REPORTS].write(json.dumps(fields).encode() + b"\n")

    files = stream.channels[link.FILES]
    try:
        with tempfile.TemporaryFile(dir="/tmp") as spool:
            while data := await files.read():
                spool.write(data)
            spool.seek(0)
            spec = json.loads(spool.readline())
            before = await asyncio.to_thread(_unpack_files, spool, spec)
        if spec["port"]:
            await asyncio.start_server(lambda *streams: link.bridge(stream.open(), *streams), "127.0.0.1", spec["port"])
    except (OSError, file_archive.ArchiveError) as error:
        return await report(unpack_error=str(error))
    live_file = SyncedFile(stream.channels[link.LIVE_FILE], f"{HOME}/{spec['live_file']}")
    syncing = asyncio.ensure_future(live_file.keep_in_sync() if spec["live_file"] else asyncio.sleep(0))
    await report(started=True)
    code = await _run_command(spec, stream)
    await live_file.send_if_changed()
    syncing.cancel()
    limits_hit = [
        key
        for key, pattern, names in _LIMIT_EVENTS
        if any(re.search(pattern.encode(), read_start(f"/sys/fs/cgroup/{name}", 4096)) for name in names)
    ]
    await report(code=code, limits_hit=limits_hit)
    pack_error, sender = "", _ChannelFile(files)
    try:
        if spec["return_changes"]:
            await asyncio.to_thread(_pack_changes, sender, before, spec)  # type: ignore[arg-type]
    except (OSError, file_archive.ArchiveError) as error:
        pack_error = str(error)[:500]
    files.end()
    return await report(pack_error=pack_error)


async def _main() -> None:
    loop, reader = asyncio.get_running_loop(), await _open_reader(0)
    transport, protocol = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, os.fdopen(1, "wb", 0))
    writer = asyncio.StreamWriter(transport, protocol, None, loop)

    async def write(data: bytes) -> None:
        writer.write(data)
        await writer.drain()

    async def serve() -> None:
        await _serve(stream)
        # The engine hangs up once it has read everything.
        await loop.create_future()

    stream = link.Link(lambda: reader.read(2**18), write)
    try:
        await stream.run_with(serve())
    except link.LinkError:
        # The exit code distinguishes a stream that was closed from one that fell silent.
        os._exit(0 if reader.at_eof() or transport.is_closing() else 1)


def main() -> None:
    """Check that this is an unprivileged PID 1, shield it from the command, and serve the engine."""
    if os.getpid() != 1 or os.getuid() == 0:
        sys.exit("This program must be the first process of its container, and not root.")
    # The command runs as the same user. This stops it from reaching the stream through our memory or descriptors.
    if ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
        sys.exit("This program cannot shield itself from the command.")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(0)
    asyncio.run(_main())
