"""The App's credentials: its JWT, and the installation tokens that it is traded for."""

import os
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from bernstein.engine.operator.connections import Contacts
from bernstein.errors import UsageError
from bernstein.features.forges.github.api import Repo, github
from bernstein.features.tickets.ticket import as_described, text_of
from bernstein.net.client import Service, ServiceError
from bernstein.system.text import read_text

RENEW_S = 300
T = TypeVar("T")


def _private_key(given: str) -> RSAPrivateKey:
    # The errors show neither the value nor a path: a damaged key would be taken for one.
    try:
        text = given if "PRIVATE KEY-----" in given else read_text(Path(given).expanduser(), "", 2**16, [])
        key = load_pem_private_key(text.replace("\\n", "\n").encode(), password=None)
    except (UsageError, OSError, RuntimeError, ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise UsageError("GITHUB_APP_PRIVATE_KEY must be the App's private key as GitHub made it, or that file's path.")
    return key


class Installation:
    """Of one repository. One caller at a time."""

    def __init__(self, repo: Repo, contacts: Contacts) -> None:
        self.repo, self.contacts, self._id = repo, contacts, os.environ.get("GITHUB_APP_ID", "").strip()
        if not self._id:
            raise UsageError("the App's id or client id is missing. Set GITHUB_APP_ID.")
        self._key = _private_key(os.environ.get("GITHUB_APP_PRIVATE_KEY", "").strip())
        self._tokens: dict[tuple[str, str], tuple[str, float]] = {}

    def _as_app(self) -> Service:
        # GitHub allows ten minutes. A minute at each end is left for its clock and ours to differ.
        claims = {"iss": self._id, "iat": (now := int(time.time())) - 60, "exp": now + 540}
        remedy = "Check GITHUB_APP_ID, GITHUB_APP_PRIVATE_KEY and this machine's clock."
        return github(jwt.encode(claims, self._key, "RS256"), remedy)

    async def find(self) -> int:
        """Asked afresh, since installing the App again changes the number."""
        async with self.contacts.open(self._as_app(), "find_installation", str(self.repo)) as client:
            reply = await client.request("GET", f"{self.repo.path}/installation", accept=(404,))
            if reply.status == 404:
                raise UsageError(f"the App is not installed on {self.repo}. Install it, or mend --repo.")
            with as_described("github"):
                return int(reply.json()["id"])

    async def token(self, permission: str, level: str) -> str:
        token, expires = self._tokens.get((permission, level), ("", 0))
        if expires - time.time() > RENEW_S:
            return token
        path = f"/app/installations/{await self.find()}/access_tokens"
        scope = {"repositories": [self.repo.name], "permissions": {permission: level}}
        async with self.contacts.open(self._as_app(), "make_token", f"{self.repo} {permission}", writes=True) as client:
            # A token whose reply was lost is known to nobody.
            made = (await client.request("POST", path, body=scope, repeatable=True)).json()
            with as_described("github"):
                token, expires = text_of(made["token"]), datetime.fromisoformat(made["expires_at"]).timestamp()
        self._tokens[permission, level] = token, expires
        return token

    async def using(self, permission: str, level: str, work: Callable[[str], Awaitable[T]]) -> T:
        """Once more with a new token, if a kept one may have been revoked. So `work` must be safe to repeat."""
        was_kept = (permission, level) in self._tokens
        try:
            return await work(await self.token(permission, level))
        except ServiceError as error:
            if not (was_kept and error.status == 401):
                raise
        del self._tokens[permission, level]
        return await work(await self.token(permission, level))
