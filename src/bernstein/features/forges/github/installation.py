"""The GitHub App's credentials: its JWT, and the installation tokens that the JWT is exchanged for."""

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

from bernstein.engine.operator.connections import Connections
from bernstein.errors import UsageError
from bernstein.features.forges.github.api import GitHubRepo, github_service
from bernstein.features.tickets.ticket import reply_errors, text_of
from bernstein.net.client import Service, ServiceError
from bernstein.system.text import read_text

RENEW_BEFORE_EXPIRY_S = 300
T = TypeVar("T")


def _load_private_key(key_or_path: str) -> RSAPrivateKey:
    """Load the App's RSA key from PEM text, or from the file at that path."""
    # The error never quotes the value, even as a path, because a damaged key would be mistaken for a path and shown.
    try:
        text = (
            key_or_path
            if "PRIVATE KEY-----" in key_or_path
            else read_text(Path(key_or_path).expanduser(), "", 2**16, [])
        )
        key = load_pem_private_key(text.replace("\\n", "\n").encode(), password=None)
    except (UsageError, OSError, RuntimeError, ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise UsageError("GITHUB_APP_PRIVATE_KEY must be the App's private key as GitHub made it, or that file's path.")
    return key


class Installation:
    """The App's installation on one repository. It is not safe for concurrent use."""

    def __init__(self, repo: GitHubRepo, connections: Connections) -> None:
        self.repo = repo
        self.connections = connections
        self._app_id = os.environ.get("GITHUB_APP_ID", "").strip()
        if not self._app_id:
            raise UsageError("the App's id or client id is missing. Set GITHUB_APP_ID.")
        self._key = _load_private_key(os.environ.get("GITHUB_APP_PRIVATE_KEY", "").strip())
        self._tokens: dict[tuple[str, str], tuple[str, float]] = {}

    def _app_service(self) -> Service:
        """Return GitHub's API, authenticated as the App itself with a fresh JWT."""
        now = int(time.time())
        # GitHub allows a lifetime of ten minutes. A minute at each end allows for clock skew.
        claims = {"iss": self._app_id, "iat": now - 60, "exp": now + 540}
        remedy = "Check GITHUB_APP_ID, GITHUB_APP_PRIVATE_KEY and this machine's clock."
        return github_service(jwt.encode(claims, self._key, "RS256"), remedy)

    async def find_id(self) -> int:
        """Ask GitHub for the installation's id. It is not cached, because installing the App again changes it."""
        async with self.connections.open(self._app_service(), "find_installation", str(self.repo)) as client:
            reply = await client.request("GET", f"{self.repo.path}/installation", accept=(404,))
            if reply.status == 404:
                raise UsageError(f"the App is not installed on {self.repo}. Install it, or correct --repo.")
            with reply_errors("github"):
                return int(reply.json()["id"])

    async def token(self, permission: str, level: str) -> str:
        """Return a token for this repository with only the one permission, from the cache unless it expires soon."""
        token, expires = self._tokens.get((permission, level), ("", 0))
        if expires - time.time() > RENEW_BEFORE_EXPIRY_S:
            return token
        path = f"/app/installations/{await self.find_id()}/access_tokens"
        scope = {"repositories": [self.repo.name], "permissions": {permission: level}}
        async with self.connections.open(
            self._app_service(), "make_token", f"{self.repo} {permission}", writes=True
        ) as client:
            # Repeating this request is harmless, because nobody knows a token whose reply was lost.
            issued = (await client.request("POST", path, body=scope, repeatable=True)).json()
            with reply_errors("github"):
                token = text_of(issued["token"])
                expires = datetime.fromisoformat(issued["expires_at"]).timestamp()
        self._tokens[permission, level] = token, expires
        return token

    async def with_token(self, permission: str, level: str, work: Callable[[str], Awaitable[T]]) -> T:
        """Call `work` with a token for this permission.

        A cached token may have been revoked, so after a 401 `work` is called once more with a new one. It must be safe
        to repeat.
        """
        was_cached = (permission, level) in self._tokens
        try:
            return await work(await self.token(permission, level))
        except ServiceError as error:
            if not (was_cached and error.status == 401):
                raise
        del self._tokens[permission, level]
        return await work(await self.token(permission, level))
