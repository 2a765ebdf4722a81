"""Gives an attempt a copy of the user's login, and saves the tokens that the agent refreshes.

A refresh token may work only once, so agents take turns at the vendor's refresh host.
"""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator
from pathlib import Path

from bernstein.agents import logins
from bernstein.engine.context import RecordingContext
from bernstein.errors import BernsteinError
from bernstein.evidence.records.actions import KeepLogin, Spawn
from bernstein.evidence.records.events import Done
from bernstein.evidence.records.manifest import Login
from bernstein.evidence.records.network import authority
from bernstein.gateway.caller import Caller
from bernstein.gateway.proxy.connection import Destination, ProxiedConnection, ProxyConnectionError
from bernstein.policy.gate import Permit
from bernstein.system import locks

TURN_S = 30
"""How long one connection to the refresh host may last."""
MAX_TURNS = 20
SAVE_GRACE_S = 1
"""How long an agent has to save its new tokens, once its connection has closed."""


class LoginCopy:
    """One attempt's copy of a login. `home` is the host's path of the sandbox's home folder."""

    def __init__(
        self, recording: RecordingContext, refresh_lock: asyncio.Lock, spawn: Spawn, login: Login, home: Path
    ) -> None:
        self._recording = recording
        self._refresh_lock = refresh_lock
        self._spawn = spawn
        self._login = login
        self._home = home
        self._reached_refresh_host = False
        self._turns = 0
        self._agents_copy = self._read_users_login()
        self.file_name = login.file
        self.home_files = {login.file: json.dumps(self._agents_copy).encode()}

    def _read_users_login(self) -> logins.Document:
        """Return a copy of the user's login as it is now, and have its secrets redacted from here on."""
        document = logins.read_user_login(self._login)
        if document is None:
            raise BernsteinError(f"{logins.login_path(self._login)} holds no login any more. Log in again.")
        self._recording.redactor.add(*logins.login_secrets(self._login, document))
        return logins.sandbox_login_copy(self._login, document)

    def _refreshed_fields(self) -> dict[str, str | int]:
        """Return the fields of the agent's copy that differ from what the agent was given."""
        return logins.refreshed_fields(
            self._login, self._agents_copy, logins.read_json_below(self._home, self._login.file)
        )

    @contextlib.asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        """Hold the login against this run's other agents, and against those of any other run on this machine."""
        async with self._refresh_lock:
            folder = os.open(logins.login_path(self._login).parent, os.O_RDONLY)
            try:
                await asyncio.to_thread(locks.wait_for_lock, folder)
                yield
            finally:
                os.close(folder)

    @contextlib.asynccontextmanager
    async def guard_connection(
        self, destination: Destination, connection: ProxiedConnection, caller: Caller
    ) -> AsyncIterator[None]:
        """Wrap one of the agent's proxied connections. One to the refresh host waits for its turn.

        The connection is refused if the attempt has had too many turns, or if its refresh token has been spent
        meanwhile.
        """
        if authority(destination.host, destination.port) != self._login.refresh_host:
            yield
            return
        self._turns += 1
        if self._turns > MAX_TURNS:
            raise ProxyConnectionError(f"an attempt may reach its refresh host {MAX_TURNS} times")
        async with self._exclusive():
            if caller.closed:
                raise ProxyConnectionError("the agent has ended")
            await self._save_new_tokens()
            latest = self._read_users_login()
            field = self._login.refresh_token
            if logins.value_at(latest, field) != logins.value_at(self._agents_copy, field):
                # A vendor that sees a spent refresh token again may end the whole login.
                logins.write_json_below(self._home, self._login.file, latest)
                self._agents_copy = latest
                raise ProxyConnectionError("the login was refreshed meanwhile, and its file now holds the new tokens")
            saved = None
            try:
                async with asyncio.timeout(TURN_S) as deadline:
                    # The turn ends as soon as the agent has saved new tokens, even if it keeps the connection open.
                    saved = asyncio.ensure_future(self._until_saved())

                    def end_turn(_: object) -> None:
                        with contextlib.suppress(RuntimeError):
                            deadline.reschedule(0)

                    saved.add_done_callback(end_turn)
                    yield
            finally:
                if connection.bytes_received > 0:
                    self._reached_refresh_host = True
                if saved and self._reached_refresh_host:
                    await asyncio.wait([saved], timeout=SAVE_GRACE_S)
                if saved:
                    saved.cancel()
                await self._save_new_tokens()

    async def _until_saved(self) -> None:
        # This has to poll: the connection is encrypted, and the file is in the sandbox.
        while not self._refreshed_fields():  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    async def save_after_exit(self) -> None:
        """Save any tokens that the agent wrote after its last turn. Call this once the agent has ended."""
        if self._reached_refresh_host:
            async with self._exclusive():
                await self._save_new_tokens()

    async def _save_new_tokens(self) -> None:
        """Write the agent's new tokens to the user's login, under a permit.

        An agent that never reached the refresh host has no new token, whatever its file says.
        """
        fields = self._refreshed_fields() if self._reached_refresh_host else {}
        if not fields:
            return
        spawn = self._spawn
        self._recording.redactor.add(
            *(value for name, value in fields.items() if isinstance(value, str) and "token" in name.lower())
        )
        permit = await self._recording.journal.request_permit(
            "scheduler", KeepLogin(task=spawn.task, attempt=spawn.attempt, agent=spawn.agent)
        )
        if isinstance(permit, Permit):
            worked = False
            try:
                worked = await asyncio.to_thread(
                    logins.save_refreshed_tokens, permit, self._login, self._agents_copy, fields
                )
            finally:
                await self._recording.journal.record(Done(permit=permit.seq, worked=worked))
            if worked:
                self._agents_copy = self._read_users_login()
