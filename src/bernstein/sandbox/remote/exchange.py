"""The engine's end of the stream to one container, for one command. All that comes back is untrusted."""

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Literal

from pydantic import ValidationError

from bernstein.evidence.records.base import Frozen
from bernstein.evidence.records.text import one_line
from bernstein.git.packs import history_to_send
from bernstein.sandbox.awake import sleep_awake
from bernstein.sandbox.process import Lines, Output, base_env, make_home, met_limit
from bernstein.sandbox.protocol import Command, Host, Result, SandboxError
from bernstein.sandbox.remote import inside, link, parcel
from bernstein.sandbox.toolchains import own_programs

ENDING_S = 600
"""How long a container may take to stop its command and send its files."""
REFUSED = 125


class _Report(Frozen):
    unfit: str = ""
    started: bool = False
    code: int = REFUSED
    met: tuple[Literal["processes", "memory_mb"], ...] = ()
    refused: str = ""


def pack(sink: IO[bytes], host: Host, command: Command, *, counts_processes: bool) -> None:
    """The order, and then the files."""
    most, tree, objects = host.quota.file_mb * 2**20, command.tree, command.scratch / "objects"
    env = base_env(inside.HOME, "")
    del env["PATH"]
    parcel.say(
        sink,
        argv=list(command.argv),
        env=env | dict(command.env),
        path=[str(folder) for folder in own_programs(Path(inside.TREE), command.shared_dirs)],
        port=command.door and command.door.port,
        shared=list(command.shared_dirs),
        read_only=command.read_only,
        returns=command.keeps_writes and not command.read_only,
        mirror=command.live_file,
        file_bytes=most,
        rlimits={"RLIMIT_CORE": 0, "RLIMIT_FSIZE": most}
        | ({} if counts_processes else {"RLIMIT_NPROC": host.quota.processes}),
    )
    places = {"tree": tree, "home": make_home(command)}
    if command.history:
        places["objects"] = history_to_send(tree / ".git", command.history, command.other_commits, objects)
    places |= {f"tree/{name}": source for name, source in command.shared_dirs.items()}
    for place, folder in places.items():
        parcel.say(sink, name=place, kind="folder")
        try:
            for name, status in parcel.walk(str(folder)):
                if sink.tell() + status.st_size > most:
                    raise parcel.RefusedError(f"with {one_line(name)} they hold more than `limits.file_mb`. Raise that")
                parcel.put(sink, f"{place}/{name}", f"{folder}/{name}", status)
        except parcel.RefusedError as error:
            raise SandboxError(f"the files cannot be sent to the container: {error}.") from error
    parcel.say(sink, name="stdin", kind="file", size=len(command.stdin), mode=0o600, time=0)
    sink.write(command.stdin)


class _DoorWriter(asyncio.StreamWriter):
    """Looks to the gateway like a connection to its port."""

    port = 0

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return ("127.0.0.1", self.port) if name == "sockname" else super().get_extra_info(name, default)


class Exchange:
    def __init__(self, command: Command, most_bytes: int) -> None:
        self._command, self._most = command, most_bytes
        self.output = Output()
        self._connections: set[asyncio.Task[None]] = set()
        self._handlers: set[asyncio.Future[None]] = set()
        self._mirror: inside.Mirror | None = None
        self._ending: Literal["exited", "timeout", "stopped"] = "exited"
        self._exit, self._refused = _Report(), ""

    def accept(self, channel: link.Channel) -> None:
        task = asyncio.ensure_future(self._connect(channel))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)

    async def _connect(self, channel: link.Channel) -> None:
        if not (door := self._command.door):
            return channel.drop()
        loop, reader, (near, far) = asyncio.get_running_loop(), asyncio.StreamReader(), socket.socketpair()
        transport, protocol = await loop.create_connection(lambda: asyncio.StreamReaderProtocol(reader), sock=far)
        writer = _DoorWriter(transport, protocol, reader, loop)
        writer.port = door.port
        # It is never cancelled, since it has calls to record. It sees its connection close.
        self._handlers.add(handler := asyncio.ensure_future(door.handler(reader, writer)))
        handler.add_done_callback(self._handlers.discard)
        # The gateway may refuse a refresh because it has just put newer tokens in the file. Those must arrive first.
        first = self._mirror.tell if self._mirror else None
        return await link.bridge(channel, *await asyncio.open_connection(sock=near), first)

    async def run(self, stream: link.Link, sent: IO[bytes], returned: IO[bytes]) -> Result:
        command = self._command
        try:
            await stream.carry(self._talk(stream.channels, sent, returned))
        finally:
            for task in self._connections:
                task.cancel()
        for key in self._exit.met:
            self.output.add(met_limit(key))
        code = self._exit.code
        wanted = command.keeps_writes and not command.read_only
        if wanted and (refused := self._refused or await asyncio.to_thread(_take, returned, command.tree)):
            self.output.add(f"\n[The sandbox's files were not taken: {one_line(refused)}.]\n".encode())
            return Result("exited", REFUSED, self.output.kept())
        return Result(self._ending, code if self._ending == "exited" else None, self.output.kept())

    async def _talk(self, channels: dict[int, link.Channel], sent: IO[bytes], returned: IO[bytes]) -> None:
        command, files, reports = self._command, channels[link.PARCEL], channels[link.REPORTS]
        if command.live_file:
            self._mirror = inside.Mirror(channels[link.MIRROR], str(command.scratch / "home" / command.live_file))

        async def upload() -> None:
            sent.seek(0)
            while data := sent.read(link.CHUNK):
                await files.write(data)
            files.end()
            await asyncio.Future()

        async def begin() -> None:
            if not (first := await _report(reports)).started:
                raise SandboxError(f"the container cannot take the files: {one_line(first.unfit)}. See `limits`.")

        async def finish() -> None:
            await link.first_of(
                asyncio.gather(
                    self._print(channels[link.STDOUT], command.on_line),
                    self._print(channels[link.STDERR], command.on_error_line),
                )
            )
            self._exit = await _report(reports)
            exited.set()
            while data := await files.read():
                if returned.tell() > self._most + parcel.MAX_ENTRIES * 2**8:
                    self._refused = "they hold more than `limits.file_mb`"
                    return
                returned.write(data)
            self._refused = (await _report(reports)).refused

        async def end_in_time() -> None:
            await link.first_of(exited.wait(), command.stop.wait(), sleep_awake(command.timeout_s))
            if not exited.is_set():
                self._ending = "stopped" if command.stop.is_set() else "timeout"
                channels[link.ORDERS].end()
            await overdue()

        async def overdue() -> None:
            await sleep_awake(ENDING_S)
            raise link.BrokenError(f"the files took more than {ENDING_S} seconds to travel")

        async def mirror() -> None:
            if self._mirror:
                await self._mirror.keep()
            await asyncio.Future()

        exited = asyncio.Event()
        await link.first_of(begin(), upload(), overdue())
        await link.first_of(finish(), end_in_time(), mirror())

    async def _print(self, channel: link.Channel, on_line: Callable[[bytes], None] | None) -> None:
        with contextlib.closing(Lines(self.output, on_line)) as lines:
            while data := await channel.read():
                lines.add(data)


async def _report(channel: link.Channel) -> _Report:
    try:
        report = _Report.model_validate_json(await channel.line())
    except ValidationError as error:
        raise link.BrokenError("the other end sent a malformed report") from error
    return report.model_copy(update={"code": report.code % 256})


def _take(returned: IO[bytes], tree: Path) -> str:
    """Why the files were refused, if they were."""
    returned.seek(0)
    try:
        parcel.unpack(returned, str(tree), trusted=False)
    except parcel.RefusedError as error:
        return str(error)
    except OSError as error:
        if error.errno not in (errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL, errno.ENOENT):
            raise
        return f"this machine cannot store a name or link ({os.strerror(error.errno)})"
    return ""
