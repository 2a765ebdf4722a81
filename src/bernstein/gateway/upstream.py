"""The one place where Bernstein connects to a model provider."""

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bernstein.evidence.records.actions import CallModel
from bernstein.evidence.records.environment import Endpoint
from bernstein.evidence.records.operator_actions import ProbeEndpoint
from bernstein.gateway.providers.endpoints import Account
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.net.outbound import httpx_options, tls_context
from bernstein.policy.gate import Permit, PermitError

if TYPE_CHECKING:
    import httpx2

CONNECT_TIMEOUT_S = 30


class UpstreamError(Exception):
    """No whole reply came from the provider."""

    def __init__(self, message: str, *, sent: bool) -> None:
        super().__init__(message)
        self.sent = sent
        """Whether the request may have reached the provider, and so may be billed."""


@dataclass(frozen=True)
class UpstreamReply:
    """A provider's reply, whose body is still arriving."""

    status: int
    headers: Mapping[str, str]
    body: AsyncIterator[bytes]


def _make_client(account: Account) -> "httpx2.AsyncClient":
    import httpx2

    if account.base_url.lower().startswith("https:"):
        tls = tls_context(client_certificate=True, server=account.server)
    else:
        # This context is never used. It saves httpx the time of loading the system's certificates.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx2.AsyncClient(
        **httpx_options(account.proxy),
        verify=tls,
        timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
        limits=httpx2.Limits(max_connections=None),
    )


class Upstreams:
    """The HTTP clients of a run's accounts. Each request takes a permit, and gets its credential here."""

    def __init__(self, accounts: Mapping[str, Account]) -> None:
        """Create a client for each account, without connecting.

        Raises:
            UsageError: A certificate cannot be loaded.
        """
        self.accounts = accounts
        self._clients = {name: _make_client(account) for name, account in accounts.items()}

    def call(
        self, permit: Permit[CallModel], query: str, headers: Mapping[str, str], body: bytes
    ) -> AbstractAsyncContextManager[UpstreamReply]:
        """Send a model call to the endpoint and route that its permit names."""
        action = permit.redeem()
        return self._send(action.endpoint, action.route + query, {**headers, "content-type": "application/json"}, body)

    def list_models(self, permit: Permit[ProbeEndpoint]) -> AbstractAsyncContextManager[UpstreamReply]:
        """Ask the endpoint that the permit names for its models, which tests the key at no cost."""
        endpoint = permit.redeem().endpoint
        path, headers = PROVIDERS[endpoint.provider].model_list_request(subscription=endpoint.pays == "subscription")
        return self._send(endpoint, path, headers, None)

    @asynccontextmanager
    async def _send(
        self, endpoint: Endpoint, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> AsyncIterator[UpstreamReply]:
        """Send a POST request, or a GET request if there is no body.

        Raises:
            UpstreamError: The connection failed, before or during the reply.
        """
        import httpx2

        name = endpoint.account or endpoint.provider
        account, client = self.accounts[name], self._clients[name]
        if account.endpoint != endpoint:
            raise PermitError("the permit is for another endpoint")
        # A cookie that the provider set for one agent must not be sent for another.
        client.cookies.clear()
        method = "GET" if body is None else "POST"
        headers = {**headers, **account.credential_headers(), "accept-encoding": "identity"}
        try:
            async with client.stream(method, account.url(target), headers=headers, content=body) as reply:
                yield UpstreamReply(reply.status_code, reply.headers, reply.aiter_bytes())
        except (httpx2.HTTPError, ssl.SSLError) as error:
            reason = str(error) or type(error).__name__
            # A server that wants a client certificate says so only after the handshake, having read nothing.
            never_connected = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            remedy = _remedy(reason, from_proxy=isinstance(error, httpx2.ProxyError))
            raise UpstreamError(reason + remedy, sent=not (never_connected or "ALERT" in reason)) from error

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()


def _remedy(reason: str, *, from_proxy: bool) -> str:
    """Return advice to append to a connection error's message, if there is any."""
    if from_proxy:
        return ". That is the proxy's answer; check HTTPS_PROXY"
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        return ". For a private certificate authority, set SSL_CERT_FILE"
    if "ALERT" in reason:
        return ". For mutual TLS, set BERNSTEIN_CLIENT_CERT and BERNSTEIN_CLIENT_KEY"
    return ""
