"""Serves the task routes to a worker, at the gateway: its own task, its progress and its subtasks.

A worker is an agent in a run that has the task API turned on.
"""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bernstein.config.sources import requests
from bernstein.engine.context import RecordingContext
from bernstein.engine.control import commands
from bernstein.engine.control.commands import CommandBuilder, Principal
from bernstein.engine.control.task_view import task_fields
from bernstein.errors import RequestError, UsageError
from bernstein.evidence.records.actions import Spawn
from bernstein.evidence.records.commands import AnyTaskCommand
from bernstein.evidence.state import RunState
from bernstein.gateway.caller import Caller
from bernstein.gateway.http.connection import AgentHttpConnection
from bernstein.identity.tokens import session_of
from bernstein.log.store import Store
from bernstein.text.display import one_line

TOKEN_FILE = ".bernstein/token"  # noqa: S105 - a path
FREE_REQUESTS = 300
"""After this many requests, an attempt is slowed to one a second."""
_ROUTE = re.compile(
    r"GET (?:/api/v1)?/tasks/(?P<task_to_read>[^/]+)"
    r"|POST (?:/api/v1)?/tasks/(?:self-create|(?P<task>[^/]+)/(?P<verb>\w+))"
)


def is_offered(state: RunState, task: str) -> bool:
    """Return whether the task's agent gets these routes. Planners and reviewers do not."""
    return bool(state.spec.api) and state.tasks[task].spec.job == "work"


def may_read(state: RunState, worker: str, name: str) -> bool:
    """Return whether the worker on the task `worker` may read the task `name`: its own, or one of its subtasks."""
    post = state.tasks[name].post if name in state.tasks else None
    return name == worker or (post is not None and post.parent == worker)


@contextlib.contextmanager
def token_on_host(root: Path, run_id: str, action: Spawn, token: str) -> Iterator[None]:
    """Keep the session token in the file where the original Bernstein's tools look for it.

    No sandbox sees that file.
    """
    store = Store(root)
    store.make_folders("runtime/agent_tokens")
    path = store.runtime / "agent_tokens" / f"{action.task}.{action.attempt}.{run_id}.token"
    path.unlink(missing_ok=True)
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(token)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


class WorkerRoutes:
    """The task routes of one attempt."""

    def __init__(self, recording: RecordingContext, action: Spawn, caller: Caller) -> None:
        self._recording = recording
        self._action = action
        self._caller = caller

    def serves(self, method: str, path: str) -> bool:
        """Return whether the request is for one of these routes."""
        route = _ROUTE.fullmatch(f"{method} {path}")
        return route is not None and route["verb"] in (None, "progress", "complete", "fail")

    def admits(self, headers: Mapping[str, str]) -> bool:
        """Return whether the request carries this attempt's own session token."""
        token = headers.get("authorization", "").partition(" ")[2].strip()
        return session_of(token, self._recording.keys) == (self._recording.state.run_id, self._action.token_id)

    async def answer(self, connection: AgentHttpConnection, method: str, path: str) -> None:
        """Carry out a request that `serves` and `admits` have accepted, and reply with the task's fields."""
        body = await connection.read_body()
        await self._caller.throttle(FREE_REQUESTS)
        route = _ROUTE.fullmatch(f"{method} {path}")
        assert route
        reply: dict[str, Any]
        try:
            if len(body) > requests.MAX_BODY_BYTES:
                raise RequestError(413, f"the body is over the limit of {requests.MAX_BODY_BYTES // 2**20} MiB.")
            if route["task_to_read"]:
                status, name = 200, route["task_to_read"]
            elif route["task"]:
                status, name = 200, route["task"]
                await self._update_task(name, route["verb"], body or b"{}")
            else:
                status, name = 201, await self._create_subtask(body or b"{}")
            state = self._recording.state
            if not may_read(state, self._action.task, name):
                raise RequestError(403, "a worker reads only its own task and its subtasks.")
            reply = await asyncio.to_thread(task_fields, state, state.tasks[name], self._recording.blobs)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:10])
            status, reply = 422, {"detail": one_line("; ".join(faults), 1000)}
        except UsageError as error:
            status, reply = getattr(error, "status", 422), {"detail": str(error)}
        await connection.send_json(status, json.dumps(reply).encode())

    def _command_builder(self, state: RunState) -> CommandBuilder:
        principal = Principal("worker", self._action.token_id)
        return CommandBuilder(state, self._recording.blobs, self._recording.redactor, principal)

    async def _submit(self, build: Callable[[], AnyTaskCommand]) -> None:
        await commands.submit_command(self._recording.journal, await asyncio.to_thread(build), self._action.token_id)

    async def _update_task(self, name: str, verb: str, body: bytes) -> None:
        """Report progress on a task, complete it or fail it. The policy gate decides which tasks a worker may touch."""
        builder = self._command_builder(self._recording.state)

        def build() -> AnyTaskCommand:
            if verb == "progress":
                return builder.report(name, requests.Report.model_validate_json(body))
            if verb == "complete":
                return builder.complete(name, requests.Result.model_validate_json(body).result_summary)
            return builder.withdraw(name, "fail", requests.Reason.model_validate_json(body).reason)

        await self._submit(build)

    async def _create_subtask(self, body: bytes) -> str:
        """Add the subtask unless the run already has it, and return its id."""
        state = self._recording.state
        subtask = requests.NewSubtask.model_validate_json(body)
        name = commands.subtask_id(state.run_id, subtask)

        def build() -> AnyTaskCommand:
            parent = commands.require_task(state, subtask.parent_task_id)
            return self._command_builder(state).post([(name, commands.as_task(subtask, parent, state))])

        if name not in state.tasks:
            await self._submit(build)
        return name
