"""The one place where Bernstein connects to a model provider."""

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bernstein.gateway.providers import Account
from bernstein.model.actions import CallModel
from bernstein.model.spec import Provider
from bernstein.policy.gate import Permit, PermitError

if TYPE_CHECKING:
    import httpx2

CONNECT_TIMEOUT_S = 30


class UpstreamError(Exception):
    def __init__(self, message: str, *, sent: bool) -> None:
        super().__init__(message)
        self.sent = sent
        """Whether the request may have reached the provider, and so may be billed."""


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: AsyncIterator[bytes]


class Upstreams:
    def __init__(self, accounts: Mapping[Provider, Account]) -> None:
        self.accounts = accounts
        self._client: httpx2.AsyncClient | None = None

    @asynccontextmanager
    async def call(
        self, permit: Permit[CallModel], query: str, headers: Mapping[str, str], body: bytes
    ) -> AsyncIterator[Reply]:
        import httpx2

        action = permit.redeem()
        account = self.accounts[action.endpoint.provider]
        if account.endpoint != action.endpoint:
            raise PermitError("the permit is for another endpoint")
        # No redirect and no proxy from the environment: either would reach a host that the gate did not judge.
        self._client = self._client or httpx2.AsyncClient(
            trust_env=False,
            follow_redirects=False,
            verify=ssl.create_default_context(),
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
            limits=httpx2.Limits(max_connections=None),
        )
        # A cookie that the provider set for one agent is not another's to send.
        self._client.cookies.clear()
        sent = {**headers, **account.credential(), "content-type": "application/json", "accept-encoding": "identity"}
        try:
            async with self._client.stream(
                "POST", account.url(action.route) + query, headers=sent, content=body
            ) as reply:
                yield Reply(reply.status_code, reply.headers, reply.aiter_bytes())
        except httpx2.HTTPError as error:
            unsent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
            raise UpstreamError(str(error) or type(error).__name__, sent=not unsent) from error

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()
