"""The task routes as a worker meets them, at the gateway: its own task, its progress and its subtasks."""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from bernstein.config import requests
from bernstein.engine.context import Site
from bernstein.engine.control import commands
from bernstein.engine.control.commands import Giver, Orders
from bernstein.engine.control.task_view import task_fields
from bernstein.errors import RequestError, UsageError
from bernstein.evidence.records.actions import Spawn
from bernstein.evidence.records.commands import Command
from bernstein.evidence.records.text import one_line
from bernstein.evidence.state import RunState
from bernstein.gateway.caller import Caller
from bernstein.gateway.http.connection import Wire
from bernstein.identity.tokens import session_of
from bernstein.log.store import Store

TOKEN_FILE = ".bernstein/token"  # noqa: S105 - a path
FREE_REQUESTS = 300
"""After this many, an attempt gets one a second."""
_ROUTE = re.compile(r"(?:GET (?:/api/v1)?/tasks/([^/]+)|POST (?:/api/v1)?/tasks/(?:self-create|([^/]+)/(\w+)))")


def is_offered(state: RunState, task: str) -> bool:
    return bool(state.spec.api) and state.tasks[task].spec.job == "work"


def may_read(state: RunState, worker: str, name: str) -> bool:
    post = state.tasks[name].post if name in state.tasks else None
    return name == worker or (post is not None and post.parent == worker)


@contextlib.contextmanager
def token_on_host(site: Site, action: Spawn, token: str) -> Iterator[None]:
    """Where the original's tools look for it. No sandbox sees that folder."""
    store = Store(site.workshop.repo.root)
    store.make_folders("runtime/agent_tokens")
    path = store.runtime / "agent_tokens" / f"{action.task}.{action.attempt}.{site.state.run_id}.token"
    path.unlink(missing_ok=True)
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(token)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


class Worker:
    def __init__(self, site: Site, action: Spawn, caller: Caller) -> None:
        self._site, self._action, self._caller = site, action, caller

    def serves(self, method: str, path: str) -> bool:
        found = _ROUTE.fullmatch(f"{method} {path}")
        return found is not None and found[3] in (None, "progress", "complete", "fail")

    def admits(self, headers: Mapping[str, str]) -> bool:
        token = headers.get("authorization", "").partition(" ")[2].strip()
        return session_of(token, self._site.keys) == (self._site.state.run_id, self._action.token_id)

    async def answer(self, wire: Wire, method: str, path: str) -> None:
        body = await wire.body()
        await self._caller.pace(FREE_REQUESTS)
        found = _ROUTE.fullmatch(f"{method} {path}")
        assert found
        reply: dict[str, Any]
        try:
            if len(body) > requests.MAX_BODY_BYTES:
                raise RequestError(413, f"the body is over the limit of {requests.MAX_BODY_BYTES // 2**20} MiB.")
            status, name = (200, found[1]) if found[1] else await self._obey(found[2], found[3], body or b"{}")
            if not may_read(state := self._site.state, self._action.task, name):
                raise RequestError(403, "a worker reads only its own task and its subtasks.")
            reply = await asyncio.to_thread(task_fields, state, state.tasks[name], self._site.blobs)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()[:10])
            status, reply = 422, {"detail": one_line("; ".join(faults), 1000)}
        except UsageError as error:
            status, reply = getattr(error, "status", 422), {"detail": str(error)}
        await wire.reply(status, json.dumps(reply).encode())

    async def _obey(self, name: str | None, verb: str | None, body: bytes) -> tuple[int, str]:
        site, state, giver = self._site, self._site.state, Giver("worker", self._action.token_id)
        made = Orders(state, site.blobs, site.gateway.redactor, giver)
        if name is None:
            wish = requests.NewSubtask.model_validate_json(body)
            if (name := commands.subtask_id(state.run_id, wish)) in state.tasks:
                return 201, name

        def command() -> Command:
            match verb:
                case "progress":
                    return made.report(name, requests.Report.model_validate_json(body))
                case "complete":
                    return made.complete(name, requests.Result.model_validate_json(body).result_summary)
                case "fail":
                    return made.withdraw(name, "fail", requests.Reason.model_validate_json(body).reason)
            return made.post([(name, commands.as_task(wish, commands.task_in(state, wish.parent_task_id), state))])

        await commands.give(site.journal, await asyncio.to_thread(command), giver.token_id)
        return 200 if verb else 201, name
