"""How commands reach the engine that owns a run: one JSON line each way, on a Unix socket."""

import asyncio
import contextlib
import json
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from bernstein.engine.control.commands import ClosingError
from bernstein.engine.control.ownership import owned
from bernstein.engine.journal import Journal
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.signing import signer_of
from bernstein.errors import BernsteinError, RequestError, UsageError
from bernstein.evidence.facts import is_repeated
from bernstein.evidence.records.actions import Abandon, Judge
from bernstein.evidence.records.base import Frozen
from bernstein.evidence.records.commands import Command
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.evidence.state import RunState, TaskState
from bernstein.identity.allowed_signers import People
from bernstein.lineage import history
from bernstein.log.store import Store
from bernstein.policy.gate import Denial
from bernstein.policy.rules import Rules


class Request(Frozen):
    command: Literal["drain", "kill", "approve", "reject", "give", "output"]
    task: str = ""
    patch_sha256: str = ""
    """Or its beginning. Empty for whichever patch waits."""
    by: str = ""
    reason: str = ""
    signature: str = ""
    via: str = ""
    given: Annotated[Command, Field(discriminator="kind")] | None = None
    token_id: str = ""
    """Of the worker that gave it. The sender has checked the token's signature."""


def awaiting(state: RunState, name: str) -> TaskState:
    task = state.tasks.get(name)
    if state.abandoned:
        raise UsageError(f"run {state.run_id} was given up with --fresh. Judge the change in the run that replaced it.")
    if task and task.judgeable:
        return task
    waiting = [other for other, one in state.tasks.items() if one.phase == "awaiting"]
    remedy = suggestion(name, waiting) if waiting else "Nothing in it does; --run names another run."
    raise UsageError(f'no task "{one_line(name)}" of run {state.run_id} waits for an approval. {remedy}')


async def judge(journal: Journal, request: Request, log: str, people: People | None) -> str:
    """Returns the digest of the patch."""
    task = awaiting(journal.state, request.task)
    patch, signature = waiting_patch(task, request.patch_sha256), None
    if people and request.command == "approve":
        message = journal.state.approval_statement(log, task)
        signature = await asyncio.to_thread(signer_of, message, request.signature, people)
    action = Judge.model_validate(
        {
            "kind": request.command,
            "task": request.task,
            "attempt": len(task.attempts),
            "patch_sha256": patch,
            "by": signature.names[0] if signature else one_line(request.by, 64),
            "reason": one_line(request.reason),
            "signature": signature,
            "via": request.via,
        }
    )

    def stale(state: RunState) -> bool:
        if is_repeated(now := awaiting(state, request.task), action):
            raise UsageError(f"{action.by} has approved this change already. It waits for another person.")
        return len(now.attempts) != action.attempt

    verdict = await journal.ask_unless(stale, "operator", action, {})
    if verdict is None:
        raise UsageError(f"another change has taken its place. Read it: bernstein diff {request.task}")
    if isinstance(verdict, Denial):
        raise RequestError(403, f"the policy denies this: {verdict.reason}.")
    return patch


async def abandon(journal: Journal) -> None:
    if isinstance(verdict := await journal.ask("operator", Abandon()), Denial):
        raise UsageError(f"the policy denies this: {verdict.reason}.")


def waiting_patch(task: TaskState, wanted: str) -> str:
    patch = task.last.collected.patch_sha256 if task.last.collected else None
    if not (patch and patch.startswith(wanted.lower())):
        raise UsageError(f"the patch that waits is {patch}, and not that one. Read it: bernstein diff {task.spec.id}")
    return patch


@contextlib.contextmanager
def _address(folder: Path) -> Iterator[str]:
    """A socket's path may have about 100 bytes, and the run's folder may have more. Only the owner can enter it."""
    if not os.path.isdir("/proc/self/fd"):
        with tempfile.TemporaryDirectory(prefix="bernstein-", dir="/tmp") as short:
            os.symlink(folder, f"{short}/run")
            yield f"{short}/run/control"
        return
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/control"
    finally:
        os.close(descriptor)


def _status(error: BernsteinError) -> int:
    return getattr(error, "status", 409 if isinstance(error, UsageError) else 503)


@contextlib.asynccontextmanager
async def listening(folder: Path, obey: Callable[[Request], Awaitable[str]]) -> AsyncIterator[None]:
    """A request is answered or has no effect, since its sender takes silence for "no engine" and gives it again."""
    obeying: set[asyncio.Task[object]] = set()
    over = False

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, ValidationError):
            reply: dict[str, object]
            request = Request.model_validate_json(await reader.readline())
            if over or (task := asyncio.current_task()) is None:
                return
            obeying.add(task)
            task.add_done_callback(obeying.discard)
            try:
                reply = {"result": await obey(request)}
            except BernsteinError as error:
                reply = {"error": str(error), "status": _status(error), "closing": isinstance(error, ClosingError)}
            writer.write(json.dumps(reply).encode())

    with _address(folder) as address:
        server = await asyncio.start_unix_server(serve, address, limit=2**20, backlog=1024)
        try:
            yield
        finally:
            server.close()
            over = True
            await asyncio.gather(*obeying, return_exceptions=True)


def tell_engine(folder: Path, request: Request) -> str | None:
    """Its answer, or None if no engine listens."""
    try:
        with _address(folder) as address, socket.socket(socket.AF_UNIX) as link:
            link.settimeout(90)
            link.connect(address)
            link.sendall(request.canonical() + b"\n")
            with link.makefile("rb") as source:
                reply = json.loads(source.read() or "{}")
    except (FileNotFoundError, ConnectionError, BlockingIOError):
        return None
    if "error" in reply:
        raise (ClosingError if reply.get("closing") else RequestError)(reply.get("status", 409), reply["error"])
    return str(reply["result"]) if reply else None


@contextlib.contextmanager
def without_engine(store: Store, run_id: str) -> Iterator[Journal]:
    """The way into the log of a run that no engine owns."""
    with owned(store, run_id):
        writer, past = checked_writer(store), history.fold(store, store.own_basis(), run_id)
        writer.run_links[run_id] = past.link
        yield Journal(
            writer, Rules.recorded(store.blobs.get(past.state.policy or "")), past.state, past.trail, lambda *_: None
        )
