"""Ends a sandbox that is still starting when Bernstein is killed.

`--die-with-parent` holds only once bubblewrap has set the sandbox up. If the outer `bwrap` dies before that, the inner
one waits for it for ever, or goes on to run the command with nobody to end it.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

# Standard input ends when Bernstein does. A folder of /proc belongs to one process and is empty once that has gone, so
# an id that has been given to another process is not signalled.
_SCRIPT = """
read -r pid && cd "/proc/$pid" && first=$pid
read -r _
[ -n "$first" ] && [ -e stat ] && kill -KILL "$first"
kill -KILL 0
"""


@dataclass(frozen=True)
class Watchdog:
    group: int
    """The process group that it kills. The sandbox must start in it."""
    orders: int

    def watch(self, pid: int) -> None:
        """Have it kill this process too, which is about to leave the group."""
        with contextlib.suppress(BrokenPipeError):
            os.write(self.orders, b"%d\n" % pid)


@contextlib.asynccontextmanager
async def watchdog(held: Sequence[int]) -> AsyncIterator[Watchdog]:
    """Start a shell that outlives Bernstein just long enough. It keeps the descriptors in `held` open until then."""
    source, orders = os.pipe()
    process = None
    try:
        with open(source, "rb") as stdin:  # noqa: ASYNC230 - a pipe that is open already
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _SCRIPT),
                env={},
                cwd="/",
                stdin=stdin,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.DEVNULL,
                pass_fds=held,
                process_group=0,
            )
        yield Watchdog(process.pid, orders)
    finally:
        os.close(orders)
        if process:
            await asyncio.shield(process.wait())
