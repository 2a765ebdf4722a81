"""One attempt's copy of a login. A refresh token may work only once, so refreshes take turns."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator
from pathlib import Path

from bernstein.agents import logins
from bernstein.engine.context import Site
from bernstein.errors import BernsteinError
from bernstein.evidence.records.actions import KeepLogin, Spawn
from bernstein.evidence.records.events import Done
from bernstein.evidence.records.manifest import Login
from bernstein.evidence.records.network import authority
from bernstein.gateway.caller import Caller
from bernstein.gateway.proxy.connection import Destination, Passage, PassageError
from bernstein.policy.gate import Permit
from bernstein.system import locks

TURN_S = 30
MAX_TURNS = 20
WRITE_S = 1
"""How long an agent has to save its new tokens, once its connection has closed."""


class LoginCopy:
    def __init__(self, site: Site, spawn: Spawn, login: Login, home: Path) -> None:
        self._site, self._spawn, self._login, self._home = site, spawn, login, home
        self._had_turn, self._turns = False, 0
        self._given = self._latest()
        self.files = {login.file: json.dumps(self._given).encode()}

    def _latest(self) -> logins.Document:
        document = logins.users_login(self._login)
        if document is None:
            raise BernsteinError(f"{logins.login_path(self._login)} holds no login any more. Log in again.")
        self._site.gateway.redactor.add(*logins.secrets_of(self._login, document))
        return logins.copy_of(self._login, document)

    def _refreshed(self) -> dict[str, str | int]:
        return logins.refreshed_fields(self._login, self._given, logins.read_inside(self._home, self._login.file))

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        """Among this run's agents, and those of any other run on this machine."""
        async with self._site.refreshing:
            folder = os.open(logins.login_path(self._login).parent, os.O_RDONLY)
            try:
                await asyncio.to_thread(locks.wait_for_lock, folder)
                yield
            finally:
                os.close(folder)

    @contextlib.asynccontextmanager
    async def turn(self, to: Destination, passage: Passage, caller: Caller) -> AsyncIterator[None]:
        if authority(to.host, to.port) != self._login.refresh_host:
            yield
            return
        self._turns += 1
        if self._turns > MAX_TURNS:
            raise PassageError(f"an attempt may reach its refresh host {MAX_TURNS} times")
        async with self._alone():
            if caller.closed:
                raise PassageError("the agent has ended")
            await self._keep()
            latest, field = self._latest(), self._login.refresh_token
            if logins.value_at(latest, field) != logins.value_at(self._given, field):
                # A vendor that sees a spent refresh token again may end the whole login.
                logins.write_inside(self._home, self._login.file, latest)
                self._given = latest
                raise PassageError("the login was refreshed meanwhile, and its file now holds the new tokens")
            saved = None
            try:
                async with asyncio.timeout(TURN_S) as deadline:
                    saved = asyncio.ensure_future(self._until_saved())

                    def end(_: object) -> None:
                        with contextlib.suppress(RuntimeError):
                            deadline.reschedule(0)

                    saved.add_done_callback(end)
                    yield
            finally:
                self._had_turn |= passage.received > 0
                if saved and self._had_turn:
                    await asyncio.wait([saved], timeout=WRITE_S)
                if saved:
                    saved.cancel()
                await self._keep()

    async def _until_saved(self) -> None:
        # No event tells of it: the connection is encrypted, and the file is the sandbox's.
        while not self._refreshed():  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    async def settle(self) -> None:
        """Once the agent has ended."""
        if self._had_turn:
            async with self._alone():
                await self._keep()

    async def _keep(self) -> None:
        """An agent that never reached the refresh host has no new token, whatever its file says."""
        fields = self._refreshed() if self._had_turn else {}
        if not fields:
            return
        site, spawn = self._site, self._spawn
        site.gateway.redactor.add(
            *(value for name, value in fields.items() if isinstance(value, str) and "token" in name.lower())
        )
        permit = await site.journal.ask(
            "scheduler", KeepLogin(task=spawn.task, attempt=spawn.attempt, agent=spawn.agent)
        )
        if isinstance(permit, Permit):
            worked = False
            try:
                worked = await asyncio.to_thread(logins.keep_tokens, permit, self._login, self._given, fields)
            finally:
                await site.journal.record(Done(permit=permit.seq, worked=worked))
            self._given = self._latest() if worked else self._given
