"""Kills a sandbox that is still starting when Bernstein is killed.

`--die-with-parent` works only once bubblewrap has set the sandbox up. If the outer `bwrap` dies before that, the inner
one waits for ever, or goes on to run the command with nobody left to end it.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

# Standard input ends when Bernstein does. The script holds the process's folder in /proc, which becomes empty when that
# process exits. It therefore never signals another process that has been given the same id.
_SCRIPT = """
read -r pid && cd "/proc/$pid" && first=$pid
read -r _
[ -n "$first" ] && [ -e stat ] && kill -KILL "$first"
kill -KILL 0
"""


@dataclass(frozen=True)
class Watchdog:
    """A running shell that kills a sandbox when Bernstein exits."""

    process_group: int
    """The process group that the watchdog kills. The sandbox must start in this group."""
    stdin_fd: int
    """Our end of the watchdog's standard input."""

    def watch(self, pid: int) -> None:
        """Have the watchdog also kill this process, which is about to leave the process group."""
        with contextlib.suppress(BrokenPipeError):
            os.write(self.stdin_fd, b"%d\n" % pid)


@contextlib.asynccontextmanager
async def start_watchdog(held_fds: Sequence[int]) -> AsyncIterator[Watchdog]:
    """Start a watchdog for the length of the context. It keeps `held_fds` open until it has killed the sandbox."""
    read_end, write_end = os.pipe()
    process = None
    try:
        with open(read_end, "rb") as stdin:  # noqa: ASYNC230 - a pipe that is open already
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _SCRIPT),
                env={},
                cwd="/",
                stdin=stdin,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.DEVNULL,
                pass_fds=held_fds,
                process_group=0,
            )
        yield Watchdog(process.pid, write_end)
    finally:
        os.close(write_end)
        if process:
            await asyncio.shield(process.wait())
