"""The logins of Claude Code, Codex and Gemini CLI, as credentials that the gateway holds and refreshes.

A refresh token may work only once, and the user's own program shares the file. So the file is read again before each
refresh, under a lock, and the new tokens are on disk before they are used.
"""

import abc
import asyncio
import contextlib
import math
import os
import re
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from bernstein.agents import logins
from bernstein.agents.logins import Document, value_at
from bernstein.evidence.records.manifest import Login
from bernstein.gateway.accounts.credentials import CredentialError, RenewableCredential, TokenServices, bearer
from bernstein.system import locks
from bernstein.system.programs import find_program
from bernstein.text.display import one_line

_SHORTEST_USABLE_S = 60
_LOCK_WAIT_S = 90
_STALE_LOCK_S = 60


class Subscription(RenewableCredential):
    """One vendor's login file."""

    _token_path: str
    """The path of the token service, on the login's `refresh_host`."""
    _takes_json = True
    _access_field: str
    _lock_folder = ""
    """The folder beside the file that the vendor's own program makes while it refreshes, if it makes one."""

    def __init__(self, login: Login, document: Document) -> None:
        self._path = logins.login_path(login)
        super().__init__(str(self._path), "subscription")
        self._login, self._document = login, document

    @classmethod
    def find(cls, login: Login) -> Self | None:
        """Return the user's subscription, if they are logged in and the gateway is to hold the login."""
        document = logins.read_user_login(login) if login.at_gateway else None
        return cls(login, document) if document else None

    @property
    def secrets(self) -> list[str]:
        return logins.login_secrets(self._login, self._document)

    @abc.abstractmethod
    def _expiry(self, document: Document) -> object:
        """Return when the file's access token expires, in seconds since 1970, if the file says."""

    @abc.abstractmethod
    def _client_fields(self, document: Document) -> dict[str, str]:
        """Return the fields of a refresh request that identify the vendor's program."""

    @abc.abstractmethod
    def _new_fields(self, reply: dict[str, Any], expires_at_ms: int) -> dict[str, Any]:
        """Return the file's new values, by their dotted paths. A field whose value is None stays as it was."""

    def _further_headers(self, document: Document) -> dict[str, str]:
        return {}

    def _read(self) -> Document:
        if (document := logins.read_user_login(self._login)) is None:
            raise CredentialError("it holds no login any more. Log in again")
        return document

    def _expiry_time(self, document: Document) -> float:
        expiry = self._expiry(document)
        return expiry if isinstance(expiry, int | float) else math.inf

    async def _renew(self, services: TokenServices, *, was_rejected: bool) -> float:
        rejected = value_at(self._document, self._access_field) if was_rejected else None

        def is_usable(document: Document) -> bool:
            token = value_at(document, self._access_field)
            lasts = self._expiry_time(document) > time.time() + _SHORTEST_USABLE_S
            return logins.is_token(token) and token != rejected and lasts

        if not is_usable(document := self._read()):
            async with self._locked():
                if not is_usable(document := self._read()):
                    document = await self._refresh(services, document)
        self._document = document
        self._headers = bearer(value_at(document, self._access_field)) | self._further_headers(document)
        return self._expiry_time(document)

    async def _refresh(self, services: TokenServices, document: Document) -> Document:
        """Exchange the refresh token, save the new tokens, and return the file as it then is."""
        refresh_token = value_at(document, self._login.refresh_token)
        request = {"grant_type": "refresh_token", "refresh_token": refresh_token}
        request |= await asyncio.to_thread(self._client_fields, document)
        url = f"https://{self._login.refresh_host.removesuffix(':443')}{self._token_path}"
        # The permit to save comes first, since tokens that could not be saved would sign the user out.
        async with services.keeping_login() as permit:
            status, reply = await services.post(url, request, as_json=self._takes_json)
            if status != 200 or not logins.is_token(reply.get("access_token")):
                if value_at(latest := self._read(), self._login.refresh_token) != refresh_token:
                    return latest  # the user's own program has refreshed meanwhile
                if status in (408, 429) or status >= 500:
                    raise CredentialError(f"its token service answered {status}", is_outage=True)
                reason = one_line(str(reply.get("error", "")), 200)
                raise CredentialError(f"the vendor refused to refresh it ({status} {reason}). Log in again")
            lifetime_s = reply["expires_in"] if isinstance(reply.get("expires_in"), int) else 3600
            fields = self._new_fields(reply, int((time.time() + lifetime_s) * 1000))
            changed = {name: value for name, value in fields.items() if value}
            await asyncio.to_thread(logins.save_refreshed_tokens, permit, self._login, document, changed)
        return self._read()

    @contextlib.asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        """Hold the login against other runs on this machine, and against the vendor's program if that has a lock."""
        folder = self._path.parent
        if not (os.access(folder, os.W_OK) and os.access(self._path, os.W_OK)):
            raise CredentialError("it has expired, and new tokens could not be saved, since it is read-only")
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            deadline = time.monotonic() + _LOCK_WAIT_S
            while not (locks.try_lock(descriptor) and self._take_programs_lock(stack)):
                if time.monotonic() > deadline:
                    raise CredentialError("another program is still refreshing it", is_outage=True)
                await asyncio.sleep(0.1)
            yield

    def _take_programs_lock(self, stack: contextlib.ExitStack) -> bool:
        if not self._lock_folder:
            return True
        lock = self._path.parent / self._lock_folder
        with contextlib.suppress(OSError):
            if time.time() - lock.stat().st_mtime > _STALE_LOCK_S:
                lock.rmdir()
        try:
            lock.mkdir()
        except FileExistsError:
            return False
        stack.callback(_remove_lock, lock)
        return True


def _remove_lock(lock: Path) -> None:
    with contextlib.suppress(OSError):
        lock.rmdir()


def _seconds(milliseconds: object) -> float | None:
    return milliseconds / 1000 if isinstance(milliseconds, int | float) else None


class ClaudeSubscription(Subscription):
    """A login to Claude."""

    _token_path = "/v1/oauth/token"  # noqa: S105 - a path
    _access_field = "claudeAiOauth.accessToken"
    _lock_folder = ".oauth_refresh.lock"

    @property
    def plan_variables(self) -> dict[str, str]:
        """The variables that tell Claude Code the user's plan, on which its default model depends."""
        names = {"CLAUDE_CODE_SUBSCRIPTION_TYPE": "subscriptionType", "CLAUDE_CODE_RATE_LIMIT_TIER": "rateLimitTier"}
        values = {variable: value_at(self._document, f"claudeAiOauth.{field}") for variable, field in names.items()}
        return {variable: value for variable, value in values.items() if logins.is_token(value)}

    def _expiry(self, document: Document) -> object:
        return _seconds(value_at(document, "claudeAiOauth.expiresAt"))

    def _client_fields(self, document: Document) -> dict[str, str]:
        scopes = value_at(document, "claudeAiOauth.scopes")
        client = str(value_at(document, "claudeAiOauth.clientId") or "9d1c250a-e61b-44d9-88ed-5944d1962f5e")
        return {"client_id": client} | ({"scope": " ".join(map(str, scopes))} if isinstance(scopes, list) else {})

    def _new_fields(self, reply: dict[str, Any], expires_at_ms: int) -> dict[str, Any]:
        return {
            self._access_field: reply["access_token"],
            "claudeAiOauth.refreshToken": reply.get("refresh_token"),
            "claudeAiOauth.expiresAt": expires_at_ms,
        }


class ChatGptSubscription(Subscription):
    """Codex's login to ChatGPT."""

    _token_path = "/oauth/token"  # noqa: S105
    _access_field = "tokens.access_token"

    def _expiry(self, document: Document) -> object:
        return logins.jwt_claims(value_at(document, self._access_field)).get("exp")

    def _client_fields(self, document: Document) -> dict[str, str]:
        return {"client_id": "app_EMoamEEZ73f0CkXaXp7hrann"}

    def _new_fields(self, reply: dict[str, Any], expires_at_ms: int) -> dict[str, Any]:
        tokens = {f"tokens.{name}": reply.get(name) for name in ("access_token", "id_token", "refresh_token")}
        return tokens | {"last_refresh": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}

    def _further_headers(self, document: Document) -> dict[str, str]:
        account = value_at(document, "tokens.account_id")
        return {"chatgpt-account-id": account} if logins.is_token(account) else {}


class GoogleSubscription(Subscription):
    """Gemini CLI's login to Google."""

    _token_path = "/token"  # noqa: S105
    _takes_json = False
    _access_field = "access_token"

    def _expiry(self, document: Document) -> object:
        return _seconds(document.get("expiry_date"))

    def _client_fields(self, document: Document) -> dict[str, str]:
        """Google wants the id and the secret of Gemini CLI itself, so they are read from the installed program."""
        program = find_program("gemini")
        folder = Path(os.path.realpath(program)).parent if program else None
        patterns = ("*.js", "../node_modules/@google/gemini-cli-core/dist/src/code_assist/oauth2.js")
        for script in (script for pattern in patterns for script in (folder.glob(pattern) if folder else ())):
            found = dict(re.findall(rb"OAUTH_CLIENT_(ID|SECRET) =\s*[\"']([\w.-]+)[\"']", script.read_bytes()))
            if len(found) == 2:
                return {"client_id": found[b"ID"].decode(), "client_secret": found[b"SECRET"].decode()}
        raise CredentialError("it has expired, and only an installed Gemini CLI can refresh it. Run `gemini` once")

    def _new_fields(self, reply: dict[str, Any], expires_at_ms: int) -> dict[str, Any]:
        tokens = {name: reply.get(name) for name in ("access_token", "id_token", "refresh_token")}
        return tokens | {"expiry_date": expires_at_ms}
