"""Starts a process, keeps a bounded part of its output, and kills it when its time is up."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from bernstein.sandbox.awake import sleep_awake
from bernstein.sandbox.protocol import Command, Result

HEAD_BYTES = 256 * 1024
TAIL_BYTES = 768 * 1024
MAX_LINE_BYTES = 4 * 2**20

FIND_ON_PATH = ("/bin/sh", "-c", 'exec "$@"', "sh")
"""A prefix for a command's arguments, so that a missing program exits with 127 in every back end."""


def limit_notice(key: str) -> bytes:
    """Return the line that is added to a command's output when it hits the limit with this key."""
    return f"\n[The sandbox met the limit that `limits.{key}` sets.]\n".encode()


class BoundedOutput:
    """Collects the start and the end of a command's output, and drops the middle if it is long."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        head_space = HEAD_BYTES - len(self._head)
        self._head += data[:head_space]
        self._tail += data[head_space:]
        if (excess := len(self._tail) - TAIL_BYTES) > 0:
            del self._tail[:excess]
            self._dropped += excess

    def contents(self) -> bytes:
        """Return the output, with a note in place of anything that was dropped."""
        gap = f"\n[{self._dropped} bytes of output were dropped here]\n".encode() if self._dropped else b""
        return bytes(self._head + gap + self._tail)


class LineSplitter:
    """Adds one of a command's streams to its `Output`, and also passes each line to a callback."""

    def __init__(self, output: BoundedOutput, on_line: Callable[[bytes], None] | None) -> None:
        self._output = output
        self._on_line = on_line
        self._line = bytearray()

    def add(self, data: bytes) -> None:
        self._output.add(data)
        if self._on_line:
            *line_ends, rest = data.split(b"\n")
            for end in line_ends:
                self._on_line(bytes(self._line + end))
                self._line.clear()
            if len(self._line) < MAX_LINE_BYTES:
                self._line += rest

    def close(self) -> None:
        """Pass on the last line, if it had no line break."""
        if self._on_line and self._line:
            self._on_line(bytes(self._line))


class _Pipe:
    """A pipe for one of a process's output streams, which is read whenever it has data."""

    def __init__(self, output: BoundedOutput, on_line: Callable[[bytes], None] | None) -> None:
        self._read_end, self.write_end = os.pipe()
        self._lines = LineSplitter(output, on_line)
        os.set_blocking(self._read_end, False)
        asyncio.get_running_loop().add_reader(self._read_end, self._read)

    def _read(self) -> bool:
        """Read what is available, and return whether the pipe was readable."""
        try:
            data = os.read(self._read_end, 2**16)
        except BlockingIOError:
            return False
        self._lines.add(data)
        return True

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._read_end)
        # The draining is bounded, because without confinement a stray child can keep writing for ever.
        for _ in range(64):
            if not self._read():
                break
        self._lines.close()
        os.close(self._read_end)
        os.close(self.write_end)


def make_home(command: Command) -> Path:
    """Create the command's home folder, with its `home_files`, and return the path."""
    home = command.scratch / "home"
    home.mkdir()
    for name, data in command.home_files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(data)
    return home


def base_env(home: str, path: str) -> dict[str, str]:
    """Return the only variables that a command gets by default. It inherits none of Bernstein's."""
    return {"HOME": home, "PATH": path, "LANG": "C.UTF-8", "TERM": "dumb", "USER": "agent", "SHELL": "/bin/bash"}


async def supervise(
    argv: Sequence[str],
    env: Mapping[str, str],
    command: Command,
    pass_fds: Sequence[int] = (),
    on_started: Callable[[], Awaitable[None]] | None = None,
    process_group: int | None = None,
) -> Result:
    """Run `argv`, and kill its process group before returning, however this ends.

    The process joins `process_group`, or else starts a new session. `on_started` is awaited once the process exists.
    """
    output = BoundedOutput()
    (command.scratch / "stdin").write_bytes(command.stdin)
    with contextlib.ExitStack() as stack:
        stdout = stack.enter_context(contextlib.closing(_Pipe(output, command.on_line)))
        stderr = stack.enter_context(contextlib.closing(_Pipe(output, command.on_error_line)))
        process = await asyncio.create_subprocess_exec(
            *argv,
            env=env,
            cwd=command.tree,
            stdin=stack.enter_context((command.scratch / "stdin").open("rb")) if command.stdin else subprocess.DEVNULL,
            stdout=stdout.write_end,
            stderr=stderr.write_end,
            pass_fds=[*pass_fds, *command.inherited_fds],
            start_new_session=process_group is None,
            process_group=process_group,
        )
        exited = asyncio.ensure_future(process.wait())
        stopped = asyncio.ensure_future(command.stop.wait())
        timed_out = asyncio.ensure_future(sleep_awake(command.timeout_s))
        try:
            if on_started:
                await on_started()
            await asyncio.wait([exited, stopped, timed_out], return_when=asyncio.FIRST_COMPLETED)
            ending: Literal["exited", "timeout", "stopped"] = "timeout"
            if exited.done():
                ending = "exited"
            elif stopped.done():
                ending = "stopped"
        finally:
            stopped.cancel()
            timed_out.cancel()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process_group or process.pid, signal.SIGKILL)
            await asyncio.shield(exited)
    return Result(ending, process.returncode if ending == "exited" else None, output.contents())
