"""The engine's end of the stream to one container, for one command. Everything that comes back is untrusted."""

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Literal

from pydantic import ValidationError

from bernstein.evidence.records.base import FrozenModel
from bernstein.git.workspace.packs import history_to_send
from bernstein.sandbox.awake import sleep_awake
from bernstein.sandbox.process import BoundedOutput, LineSplitter, base_env, limit_notice, make_home
from bernstein.sandbox.protocol import Command, Result, SandboxError, SandboxHost
from bernstein.sandbox.remote import container_init, file_archive, link
from bernstein.sandbox.toolchains import project_bin_folders
from bernstein.text.display import one_line

TRANSFER_TIMEOUT_S = 600
"""How long a container may take to stop its command and send its files."""
FILES_REJECTED_CODE = 125
"""The exit code of a command whose changed files could not be accepted."""


class _Report(FrozenModel):
    """One line on the container's REPORTS channel. Each report sets only some of the fields."""

    unpack_error: str = ""
    started: bool = False
    code: int = FILES_REJECTED_CODE
    limits_hit: tuple[Literal["processes", "memory_mb"], ...] = ()
    pack_error: str = ""


def pack_command(output: IO[bytes], host: SandboxHost, command: Command, *, counts_processes: bool) -> None:
    """Write what a container needs: a line that describes the command, and then an archive of its files.

    Raises:
        SandboxError: The files are over `limits.file_mb`.
    """
    max_bytes = host.quota.file_mb * 2**20
    tree, objects = command.tree, command.scratch / "objects"
    rlimits = {"RLIMIT_CORE": 0, "RLIMIT_FSIZE": max_bytes}
    if not counts_processes:
        rlimits["RLIMIT_NPROC"] = host.quota.processes
    env = base_env(container_init.HOME, "")
    del env["PATH"]
    file_archive.write_header(
        output,
        argv=list(command.argv),
        env=env | dict(command.env),
        path=[str(folder) for folder in project_bin_folders(Path(container_init.TREE), command.shared_dirs)],
        port=command.gateway_port and command.gateway_port.port,
        shared=list(command.shared_dirs),
        read_only=command.read_only,
        return_changes=command.keeps_writes and not command.read_only,
        live_file=command.live_file,
        file_bytes=max_bytes,
        rlimits=rlimits,
    )
    folders = {"tree": tree, "home": make_home(command)}
    if command.history:
        folders["objects"] = history_to_send(tree / ".git", command.history, command.other_commits, objects)
    folders |= {f"tree/{name}": source for name, source in command.shared_dirs.items()}
    for prefix, folder in folders.items():
        file_archive.write_header(output, name=prefix, kind="folder")
        try:
            for name, status in file_archive.walk(str(folder)):
                if output.tell() + status.st_size > max_bytes:
                    raise file_archive.ArchiveError(
                        f"with {one_line(name)} they hold more than `limits.file_mb`. Raise that"
                    )
                file_archive.write_entry(output, f"{prefix}/{name}", f"{folder}/{name}", status)
        except file_archive.ArchiveError as error:
            raise SandboxError(f"the files cannot be sent to the container: {error}.") from error
    file_archive.write_header(output, name="stdin", kind="file", size=len(command.stdin), mode=0o600, time=0)
    output.write(command.stdin)


class _GatewayWriter(asyncio.StreamWriter):
    """A writer on a socket pair, which looks to the gateway like a connection to its port."""

    port = 0

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return ("127.0.0.1", self.port) if name == "sockname" else super().get_extra_info(name, default)


class Exchange:
    """Runs one command in a container that has started, and brings back its output and changed files."""

    def __init__(self, command: Command, max_bytes: int) -> None:
        self._command, self._max_bytes = command, max_bytes
        self.output = BoundedOutput()
        self._connections: set[asyncio.Task[None]] = set()
        self._handlers: set[asyncio.Future[None]] = set()
        self._live_file: container_init.SyncedFile | None = None
        self._ending: Literal["exited", "timeout", "stopped"] = "exited"
        self._exit_report = _Report()
        self._files_problem = ""

    def accept(self, channel: link.Channel) -> None:
        """Connect a channel that the container has opened to the gateway."""
        task = asyncio.ensure_future(self._connect(channel))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)

    async def _connect(self, channel: link.Channel) -> None:
        if not (gateway_port := self._command.gateway_port):
            return channel.drop()
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader()
        channel_end, gateway_end = socket.socketpair()
        transport, protocol = await loop.create_connection(
            lambda: asyncio.StreamReaderProtocol(reader), sock=gateway_end
        )
        writer = _GatewayWriter(transport, protocol, reader, loop)
        writer.port = gateway_port.port
        # The handler is never cancelled, because it has outcomes to record. It sees its connection close instead.
        self._handlers.add(handler := asyncio.ensure_future(gateway_port.handler(reader, writer)))
        handler.add_done_callback(self._handlers.discard)
        # The gateway may refuse a login refresh because the live file has newer tokens. The file must arrive first.
        sync_live_file = self._live_file.send_if_changed if self._live_file else None
        return await link.bridge(channel, *await asyncio.open_connection(sock=channel_end), sync_live_file)

    async def run(self, stream: link.Link, outgoing: IO[bytes], incoming: IO[bytes]) -> Result:
        """Send `outgoing`, wait for the command, and apply its changes to the tree by way of the spool `incoming`.

        Raises:
            LinkError: The stream failed.
            SandboxError: The container could not unpack the files.
        """
        command = self._command
        try:
            await stream.run_with(self._converse(stream.channels, outgoing, incoming))
        finally:
            for task in self._connections:
                task.cancel()
        for key in self._exit_report.limits_hit:
            self.output.add(limit_notice(key))
        code = self._exit_report.code
        wants_changes = command.keeps_writes and not command.read_only
        if wants_changes and (
            problem := self._files_problem or await asyncio.to_thread(_apply_changes, incoming, command.tree)
        ):
            self.output.add(f"\n[The sandbox's files were not taken: {one_line(problem)}.]\n".encode())
            return Result("exited", FILES_REJECTED_CODE, self.output.contents())
        return Result(self._ending, code if self._ending == "exited" else None, self.output.contents())

    async def _converse(self, channels: dict[int, link.Channel], outgoing: IO[bytes], incoming: IO[bytes]) -> None:
        command = self._command
        files, reports = channels[link.FILES], channels[link.REPORTS]
        if command.live_file:
            self._live_file = container_init.SyncedFile(
                channels[link.LIVE_FILE], str(command.scratch / "home" / command.live_file)
            )

        async def upload() -> None:
            outgoing.seek(0)
            while data := outgoing.read(link.CHUNK):
                await files.write(data)
            files.end()
            await asyncio.Future()

        async def wait_for_start() -> None:
            if not (report := await _read_report(reports)).started:
                raise SandboxError(
                    f"the container cannot take the files: {one_line(report.unpack_error)}. See `limits`."
                )

        async def collect_results() -> None:
            await link.first_of(
                asyncio.gather(
                    self._collect_output(channels[link.STDOUT], command.on_line),
                    self._collect_output(channels[link.STDERR], command.on_error_line),
                )
            )
            self._exit_report = await _read_report(reports)
            exited.set()
            while data := await files.read():
                if incoming.tell() > self._max_bytes + file_archive.MAX_ENTRIES * 2**8:
                    self._files_problem = "they hold more than `limits.file_mb`"
                    return
                incoming.write(data)
            self._files_problem = (await _read_report(reports)).pack_error

        async def enforce_timeout() -> None:
            await link.first_of(exited.wait(), command.stop.wait(), sleep_awake(command.timeout_s))
            if not exited.is_set():
                self._ending = "stopped" if command.stop.is_set() else "timeout"
                channels[link.STOP].end()
            await transfer_deadline()

        async def transfer_deadline() -> None:
            await sleep_awake(TRANSFER_TIMEOUT_S)
            raise link.LinkError(f"the files took more than {TRANSFER_TIMEOUT_S} seconds to travel")

        async def sync_live_file() -> None:
            if self._live_file:
                await self._live_file.keep_in_sync()
            await asyncio.Future()

        exited = asyncio.Event()
        await link.first_of(wait_for_start(), upload(), transfer_deadline())
        await link.first_of(collect_results(), enforce_timeout(), sync_live_file())

    async def _collect_output(self, channel: link.Channel, on_line: Callable[[bytes], None] | None) -> None:
        with contextlib.closing(LineSplitter(self.output, on_line)) as lines:
            while data := await channel.read():
                lines.add(data)


async def _read_report(channel: link.Channel) -> _Report:
    try:
        report = _Report.model_validate_json(await channel.read_line())
    except ValidationError as error:
        raise link.LinkError("the other end sent a malformed report") from error
    return report.model_copy(update={"code": report.code % 256})


def _apply_changes(incoming: IO[bytes], tree: Path) -> str:
    """Apply the container's archive to the tree. Return why it was refused, or an empty string."""
    incoming.seek(0)
    try:
        file_archive.unpack(incoming, str(tree), trusted=False)
    except file_archive.ArchiveError as error:
        return str(error)
    except OSError as error:
        if error.errno not in (errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL, errno.ENOENT):
            raise
        return f"this machine cannot store a name or link ({os.strerror(error.errno)})"
    return ""
