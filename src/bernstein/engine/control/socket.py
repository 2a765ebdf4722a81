"""Carries requests to the engine that owns a run: one JSON line each way, on a Unix socket.

It also holds what a request does to the log, because a run with no engine takes the same requests directly.
"""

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
from bernstein.engine.control.ownership import own_run
from bernstein.engine.journal import Journal
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.signing import signer_of
from bernstein.errors import BernsteinError, RequestError, UsageError
from bernstein.evidence.facts import is_repeated_approval
from bernstein.evidence.records.actions import Abandon, ReviewChange
from bernstein.evidence.records.base import FrozenModel
from bernstein.evidence.records.commands import AnyTaskCommand
from bernstein.evidence.state import RunState, TaskState
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.lineage import loading
from bernstein.log.store import Store
from bernstein.policy.gate import Denial
from bernstein.policy.rules import Rules
from bernstein.text.display import one_line, suggestion


class ControlRequest(FrozenModel):
    """One request to a run's engine."""

    command: Literal["drain", "kill", "approve", "reject", "give", "output"]
    task: str = ""
    patch_sha256: str = ""
    """The digest of the patch to approve or reject, or a prefix of it. Empty means whichever patch waits."""
    by: str = ""
    reason: str = ""
    signature: str = ""
    via: str = ""
    given: Annotated[AnyTaskCommand, Field(discriminator="kind")] | None = None
    """The task command, if `command` is "give"."""
    token_id: str = ""
    """The session token of the worker that gave the command. The sender has checked the token's signature."""


def require_waiting_task(state: RunState, name: str) -> TaskState:
    """Return the named task, which must be waiting for an approval.

    Raises:
        UsageError: The task is not waiting, or the run was abandoned.
    """
    task = state.tasks.get(name)
    if state.abandoned:
        raise UsageError(
            f"run {state.run_id} was given up with --fresh. Approve or reject in the run that replaced it."
        )
    if task and (task.is_reviewable or task.waiting_call):
        return task
    waiting = [other.spec.id for other in state.tasks.values() if other.phase == "awaiting" or other.waiting_call]
    remedy = suggestion(name, waiting) if waiting else "None of its tasks does. Name another run with --run."
    raise UsageError(f'no task "{one_line(name)}" of run {state.run_id} waits for an approval. {remedy}')


async def record_review(
    journal: Journal, request: ControlRequest, log_origin: str, signers: AllowedSigners | None
) -> str:
    """Record an approval or a rejection, and return the digest of the patch that was judged.

    If the policy lists `signers`, an approval needs the SSH signature of one of them.

    Raises:
        UsageError: The patch no longer waits, the person has approved it already, or the policy denies the verdict.
    """
    task = require_waiting_task(journal.state, request.task)
    patch = waiting_patch(task, request.patch_sha256)
    signature = None
    if signers and request.command == "approve":
        message = journal.state.approval_statement(log_origin, task)
        signature = await asyncio.to_thread(signer_of, message, request.signature, signers)
    action = ReviewChange.model_validate(
        {
            "kind": request.command,
            "task": request.task,
            "attempt": len(task.attempts),
            "patch_sha256": patch,
            "by": signature.names[0] if signature else one_line(request.by, 64),
            "reason": one_line(request.reason),
            "signature": signature,
            "via": request.via,
            "of_call": task.waiting_call is not None,
        }
    )

    def is_stale(state: RunState) -> bool:
        current = require_waiting_task(state, request.task)
        if is_repeated_approval(current, action):
            raise UsageError(f"{action.by} has approved this change already. It waits for another person.")
        return len(current.attempts) != action.attempt or waiting_patch(current, "") != patch

    verdict = await journal.request_permit_unless(is_stale, "operator", action, {})
    if verdict is None:
        raise UsageError(f"a newer change of this task has replaced that one. Read it: bernstein diff {request.task}")
    if isinstance(verdict, Denial):
        raise RequestError(403, f"the policy denies this: {verdict.reason}.")
    return patch


async def abandon(journal: Journal) -> None:
    """Record that the run is given up and will not be resumed."""
    if isinstance(verdict := await journal.request_permit("operator", Abandon()), Denial):
        raise UsageError(f"the policy denies this: {verdict.reason}.")


def waiting_patch(task: TaskState, expected_prefix: str) -> str:
    """Return the digest of the patch or tool call that waits, after checking that it begins with `expected_prefix`."""
    patch = task.last_attempt.collected.patch_sha256 if task.last_attempt.collected else None
    if held := task.waiting_call:
        patch = held.digest
    if not (patch and patch.startswith(expected_prefix.lower())):
        raise UsageError(f"the waiting patch is {patch}, not the one you named. Read it: bernstein diff {task.spec.id}")
    return patch


@contextlib.contextmanager
def _socket_path(folder: Path) -> Iterator[str]:
    """Yield a short path to the run's control socket.

    A socket's path may have only about 100 bytes, and the run's folder may have more. The socket needs no
    authentication, because only the folder's owner can enter the folder.
    """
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


def _http_status(error: BernsteinError) -> int:
    return getattr(error, "status", 409 if isinstance(error, UsageError) else 503)


@contextlib.asynccontextmanager
async def serve_control_socket(folder: Path, handle: Callable[[ControlRequest], Awaitable[str]]) -> AsyncIterator[None]:
    """Serve the control socket for the duration of the block, passing each request to `handle`.

    A request is either answered or has no effect, because its sender takes silence for "no engine" and sends it again.
    """
    in_progress: set[asyncio.Task[object]] = set()
    closed = False

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, ValidationError):
            reply: dict[str, object]
            request = ControlRequest.model_validate_json(await reader.readline())
            if closed or (task := asyncio.current_task()) is None:
                return
            in_progress.add(task)
            task.add_done_callback(in_progress.discard)
            try:
                reply = {"result": await handle(request)}
            except BernsteinError as error:
                reply = {"error": str(error), "status": _http_status(error), "closing": isinstance(error, ClosingError)}
            writer.write(json.dumps(reply).encode())

    with _socket_path(folder) as address:
        server = await asyncio.start_unix_server(serve, address, limit=2**20, backlog=1024)
        try:
            yield
        finally:
            server.close()
            closed = True
            await asyncio.gather(*in_progress, return_exceptions=True)


def send_to_engine(folder: Path, request: ControlRequest) -> str | None:
    """Send a request to the run's engine and return the answer, or None if no engine listens.

    Raises:
        RequestError: The engine refused the request.
    """
    try:
        with _socket_path(folder) as address, socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(90)
            connection.connect(address)
            connection.sendall(request.canonical() + b"\n")
            with connection.makefile("rb") as source:
                reply = json.loads(source.read() or "{}")
    except (FileNotFoundError, ConnectionError, BlockingIOError):
        return None
    if "error" in reply:
        error_type = ClosingError if reply.get("closing") else RequestError
        raise error_type(reply.get("status", 409), reply["error"])
    return str(reply["result"]) if reply else None


@contextlib.contextmanager
def without_engine(store: Store, run_id: str) -> Iterator[Journal]:
    """Own a run that has no engine, and yield a journal for appending to it.

    Raises:
        RunOwnedError: An engine owns the run after all.
    """
    with own_run(store, run_id):
        writer = checked_writer(store)
        run_history = loading.load_for_resume(store, store.own_trust_root(), run_id)
        writer.run_links[run_id] = run_history.link
        rules = Rules.recorded(store.blobs.get(run_history.state.policy or ""))
        yield Journal(writer, rules, run_history.state, run_history.bundle_contents, lambda *_: None)
