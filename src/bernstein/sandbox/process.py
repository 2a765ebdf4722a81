"""Starts a process, keeps a bounded part of its output, and ends it on time."""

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
"""Goes before a command, so that a missing program exits with 127 in every back end."""


def met_limit(key: str) -> bytes:
    return f"\n[The sandbox met the limit that `limits.{key}` sets.]\n".encode()


class Output:
    def __init__(self) -> None:
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0

    def add(self, data: bytes) -> None:
        room = HEAD_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - TAIL_BYTES) > 0:
            del self._tail[:excess]
            self._dropped += excess

    def kept(self) -> bytes:
        gap = f"\n[{self._dropped} bytes of output were dropped here]\n".encode() if self._dropped else b""
        return bytes(self._head + gap + self._tail)


class Lines:
    """One of a command's outputs, which is kept and also told line by line."""

    def __init__(self, output: Output, on_line: Callable[[bytes], None] | None) -> None:
        self._output, self._on_line, self._line = output, on_line, bytearray()

    def add(self, data: bytes) -> None:
        self._output.add(data)
        if self._on_line:
            *ends, rest = data.split(b"\n")
            for end in ends:
                self._on_line(bytes(self._line + end))
                self._line.clear()
            if len(self._line) < MAX_LINE_BYTES:
                self._line += rest

    def close(self) -> None:
        if self._on_line and self._line:
            self._on_line(bytes(self._line))


class _Pipe:
    """One of a process's outputs, read whenever the loop finds data in it."""

    def __init__(self, output: Output, on_line: Callable[[bytes], None] | None) -> None:
        self._source, self.sink = os.pipe()
        self._lines = Lines(output, on_line)
        os.set_blocking(self._source, False)
        asyncio.get_running_loop().add_reader(self._source, self._read)

    def _read(self) -> bool:
        try:
            data = os.read(self._source, 2**16)
        except BlockingIOError:
            return False
        self._lines.add(data)
        return True

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._source)
        # Bounded, since without a sandbox a stray child can keep writing.
        for _ in range(64):
            if not self._read():
                break
        self._lines.close()
        os.close(self._source)
        os.close(self.sink)


def make_home(command: Command) -> Path:
    home = command.scratch / "home"
    home.mkdir()
    for name, data in command.home_files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(data)
    return home


def base_env(home: str, path: str) -> dict[str, str]:
    """All that a command inherits."""
    return {"HOME": home, "PATH": path, "LANG": "C.UTF-8", "TERM": "dumb", "USER": "agent", "SHELL": "/bin/bash"}


async def supervise(
    argv: Sequence[str],
    env: Mapping[str, str],
    command: Command,
    pass_fds: Sequence[int] = (),
    started: Callable[[], Awaitable[None]] | None = None,
    group: int | None = None,
) -> Result:
    """Run `argv`, and kill its process group before returning, however this ends.

    The group is the given one, or else a new one in a session of its own.
    """
    output = Output()
    (command.scratch / "stdin").write_bytes(command.stdin)
    with contextlib.ExitStack() as stack:
        stdout = stack.enter_context(contextlib.closing(_Pipe(output, command.on_line)))
        stderr = stack.enter_context(contextlib.closing(_Pipe(output, command.on_error_line)))
        process = await asyncio.create_subprocess_exec(
            *argv,
            env=env,
            cwd=command.tree,
            stdin=stack.enter_context((command.scratch / "stdin").open("rb")) if command.stdin else subprocess.DEVNULL,
            stdout=stdout.sink,
            stderr=stderr.sink,
            pass_fds=pass_fds,
            start_new_session=group is None,
            process_group=group,
        )
        exited, stopped = asyncio.ensure_future(process.wait()), asyncio.ensure_future(command.stop.wait())
        overdue = asyncio.ensure_future(sleep_awake(command.timeout_s))
        try:
            if started:
                await started()
            await asyncio.wait([exited, stopped, overdue], return_when=asyncio.FIRST_COMPLETED)
            ending: Literal["exited", "timeout", "stopped"]
            ending = "exited" if exited.done() else "stopped" if stopped.done() else "timeout"
        finally:
            stopped.cancel()
            overdue.cancel()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group or process.pid, signal.SIGKILL)
            await asyncio.shield(exited)
    return Result(ending, process.returncode if ending == "exited" else None, output.kept())
