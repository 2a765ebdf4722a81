"""The one place where Bernstein connects to a model provider."""

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bernstein.evidence.records.actions import CallModel
from bernstein.evidence.records.environment import Endpoint
from bernstein.evidence.records.operator_actions import Probe
from bernstein.gateway.providers.endpoints import Account
from bernstein.net.outbound import only_through, tls_context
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


def _client(account: Account) -> "httpx2.AsyncClient":
    import httpx2

    secure = account.base_url.lower().startswith("https:")
    return httpx2.AsyncClient(
        **only_through(account.proxy),
        verify=tls_context(identified=True, server=account.server)
        if secure
        else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
        limits=httpx2.Limits(max_connections=None),
    )


class Upstreams:
    def __init__(self, accounts: Mapping[str, Account]) -> None:
        """Connects to nothing yet. Raises UsageError if a certificate cannot be loaded."""
        self.accounts = accounts
        self._clients = {provider: _client(account) for provider, account in accounts.items()}

    def call(
        self, permit: Permit[CallModel], query: str, headers: Mapping[str, str], body: bytes
    ) -> AbstractAsyncContextManager[Reply]:
        action = permit.redeem()
        return self._ask(action.endpoint, action.route + query, {**headers, "content-type": "application/json"}, body)

    def list_models(self, permit: Permit[Probe]) -> AbstractAsyncContextManager[Reply]:
        endpoint = permit.redeem().endpoint
        route = "/v1beta/models" if endpoint.provider == "gemini" else "/v1/models"
        headers = {"anthropic-version": "2023-06-01"} if endpoint.provider == "anthropic" else {}
        headers |= {"anthropic-beta": "oauth-2025-04-20"} if endpoint.pays == "subscription" else {}
        return self._ask(endpoint, route, headers, None)

    @asynccontextmanager
    async def _ask(
        self, endpoint: Endpoint, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> AsyncIterator[Reply]:
        import httpx2

        name = endpoint.account or endpoint.provider
        account, client = self.accounts[name], self._clients[name]
        if account.endpoint != endpoint:
            raise PermitError("the permit is for another endpoint")
        # A cookie that the provider set for one agent is not another's to send.
        client.cookies.clear()
        method, sent = "GET" if body is None else "POST", {**headers, **account.credential()}
        sent["accept-encoding"] = "identity"
        try:
            async with client.stream(method, account.url(target), headers=sent, content=body) as reply:
                yield Reply(reply.status_code, reply.headers, reply.aiter_bytes())
        except (httpx2.HTTPError, ssl.SSLError) as error:
            why = str(error) or type(error).__name__
            # A server that wants a client certificate says so only after the handshake, having read nothing.
            unsent = (
                isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError) or "ALERT" in why
            )
            raise UpstreamError(why + _remedy(why, isinstance(error, httpx2.ProxyError)), sent=not unsent) from error

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()


def _remedy(why: str, from_proxy: bool) -> str:
    if from_proxy:
        return ". That is the proxy's answer; check HTTPS_PROXY"
    if "CERTIFICATE_VERIFY_FAILED" in why:
        return ". For a private certificate authority, set SSL_CERT_FILE"
    return ". For mutual TLS, set BERNSTEIN_CLIENT_CERT and BERNSTEIN_CLIENT_KEY" * ("ALERT" in why)
