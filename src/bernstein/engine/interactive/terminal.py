"""Gives a sandboxed command a pseudo-terminal of its own, and relays between that and the user's terminal.

No descriptor of the user's terminal enters the sandbox. The pseudo-terminal is made inside, so that it has a name
there, and its master end is handed out over a socket.
"""

import asyncio
import contextlib
import fcntl
import os
import re
import select
import signal
import socket
import sys
import termios
import time
import tty
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace

from bernstein.engine.interactive.output_filter import OutputFilter
from bernstein.sandbox.process import FIND_ON_PATH
from bernstein.sandbox.protocol import Command

KEYBOARD, SCREEN = 0, 1
"""The descriptors of the user's terminal."""
TERMINAL_VARIABLES = (
    "TERM",
    "COLORTERM",
    "COLORFGBG",
    "NO_COLOR",
    "FORCE_COLOR",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
)

_STARTER = """
import _signal, _socket, fcntl, posix, sys, termios
link = _socket.socket(fileno=int(sys.argv[1]))
master, own = posix.openpty()
link.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, master.to_bytes(4, sys.byteorder))])
if not link.recv(1):
    sys.exit(1)
link.close()
if posix.getsid(0) != posix.getpid():
    posix.setsid()
fcntl.ioctl(own, termios.TIOCSCTTY, 0)
for stream in (0, 1, 2):
    posix.dup2(own, stream)
for number in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGHUP):
    _signal.signal(number, _signal.SIG_DFL)
posix.execv(sys.argv[2], sys.argv[2:])
"""
_ENTER = re.compile(rb"\r|\n|\x1b\[13(?:;1(?::1)?)?u")
_SUSPEND = re.compile(rb"\x1a|\x1b\[122;5(?::1)?u|\x1b\[27;5;122~")
_CONTINUE_AFTER_S = 0.5
_QUIET_S = 0.1
_MAX_LATE_INPUT_S = 2
_CHUNK_BYTES = 2**16
_MAX_LAST_CHUNKS = 64


class Terminal:
    """One agent's time on the user's terminal."""

    def __init__(self, on_hang_up: Callable[[], None]) -> None:
        self.lines_entered = 0
        """How often the person has pressed Enter."""
        self._on_hang_up = on_hang_up
        self._filter = OutputFilter()

    @contextlib.asynccontextmanager
    async def attached(self, command: Command) -> AsyncIterator[Command]:
        """Yield the command changed to run on a terminal. Afterwards the user's terminal is as it was before."""
        link, link_inside = socket.socketpair()
        ended, end = socket.socketpair()
        with link, link_inside, ended, end:
            relaying = asyncio.create_task(self._serve(link, ended))
            variables = {name: os.environ[name] for name in TERMINAL_VARIABLES if name in os.environ}
            try:
                yield replace(
                    command,
                    argv=(*_starter(link_inside), *FIND_ON_PATH, *command.argv),
                    env={**variables, **command.env},
                    stdin=b"",
                    inherited_fds=(link_inside.fileno(),),
                )
            finally:
                end.close()
                await asyncio.shield(relaying)

    async def _serve(self, link: socket.socket, ended: socket.socket) -> None:
        """Take the master end, and relay in a thread, so that a slow terminal never holds up the gateway."""
        if (master := await asyncio.to_thread(_receive_master, link, ended)) is None:
            return
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGWINCH, _copy_size, master)
        try:
            await asyncio.to_thread(self._take_over, master, link, ended)
        except (OSError, EOFError, termios.error):
            self._on_hang_up()
            # Closing the master would end the agent at once, which would look like an exit of its own.
            await asyncio.to_thread(ended.recv, 1)
        finally:
            loop.remove_signal_handler(signal.SIGWINCH)
            os.close(master)

    def _take_over(self, master: int, link: socket.socket, ended: socket.socket) -> None:
        termios.tcsetattr(master, termios.TCSANOW, termios.tcgetattr(KEYBOARD))
        _copy_size(master)
        os.set_blocking(master, False)
        with _raw_mode():
            link.send(b".")
            try:
                self._relay(master, ended.fileno())
            finally:
                _write_to_screen(self._filter.reset())
                _discard_late_input()

    def _relay(self, master: int, ended: int) -> None:
        """Copy keys in and output out, until the sandbox has ended.

        Raises:
            OSError, EOFError: The user's terminal has closed.
        """
        typed = bytearray()
        continue_at = None
        is_open = True
        while True:
            sources = [ended, *([master] if is_open else []), *([KEYBOARD] if len(typed) < _CHUNK_BYTES else [])]
            timeout_s = max(continue_at - time.monotonic(), 0) if continue_at else None
            readable, writable, _ = select.select(sources, [master] if typed and is_open else [], [], timeout_s)
            if ended in readable:
                # This is bounded, because without confinement a stray child can keep writing for ever.
                for _ in range(_MAX_LAST_CHUNKS):
                    if not self._show_output(master):
                        break
                return
            if master in readable:
                is_open = self._show_output(master) is not None
            if KEYBOARD in readable:
                keys = _read_keys()
                typed += keys
                self.lines_entered += len(_ENTER.findall(keys))
                if _SUSPEND.search(keys):
                    continue_at = time.monotonic() + _CONTINUE_AFTER_S
            if writable:
                with contextlib.suppress(OSError):
                    del typed[: os.write(master, typed)]
            if continue_at and time.monotonic() >= continue_at:
                continue_at = None
                _continue_foreground(master)

    def _show_output(self, master: int) -> int | None:
        """Show what the agent has written, and return its length, or None if the agent has closed its terminal."""
        try:
            data = os.read(master, _CHUNK_BYTES)
        except BlockingIOError:
            return 0
        except OSError:
            return None
        _write_to_screen(self._filter.feed(data))
        return len(data) or None


def _starter(link: socket.socket) -> tuple[str, ...]:
    return os.path.realpath(sys.executable), "-I", "-S", "-c", _STARTER, str(link.fileno())


def _receive_master(link: socket.socket, ended: socket.socket) -> int | None:
    """Return the master end that `_STARTER` sends, or None if the sandbox ends first."""
    if link not in select.select([link, ended], [], [])[0]:
        return None
    descriptors = socket.recv_fds(link, 1, 1)[1]
    if descriptors:
        os.set_inheritable(descriptors[0], False)
    return descriptors[0] if descriptors else None


@contextlib.contextmanager
def _raw_mode() -> Iterator[None]:
    """Have the user's terminal pass on every key as it is, Ctrl-C included."""
    usual = termios.tcgetattr(KEYBOARD)
    tty.setraw(KEYBOARD, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(KEYBOARD, termios.TCSAFLUSH, usual)


def _copy_size(master: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.ioctl(master, termios.TIOCSWINSZ, fcntl.ioctl(KEYBOARD, termios.TIOCGWINSZ, bytes(8)))


def _read_keys() -> bytes:
    if keys := os.read(KEYBOARD, _CHUNK_BYTES):
        return keys
    raise EOFError


def _write_to_screen(data: bytes) -> None:
    while data:
        select.select([], [SCREEN], [])
        with contextlib.suppress(BlockingIOError):
            data = data[os.write(SCREEN, data) :]


def _discard_late_input() -> None:
    """Drop the terminal's answers to the agent's last queries, which would otherwise reach the user's shell."""
    deadline = time.monotonic() + _MAX_LATE_INPUT_S
    while time.monotonic() < deadline and select.select([KEYBOARD], [], [], _QUIET_S)[0]:
        _read_keys()


def _continue_foreground(master: int) -> None:
    """Wake an agent that Ctrl-Z has suspended. Its terminal has no shell in which the person could type `fg`."""
    with contextlib.suppress(OSError):
        if (group := os.tcgetpgrp(master)) > 1:
            os.killpg(group, signal.SIGCONT)
