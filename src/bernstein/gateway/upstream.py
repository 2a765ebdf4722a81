"""The one place where Bernstein connects to a model provider."""

import json
import ssl
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bernstein.evidence.records.actions import CallModel, FetchCredential
from bernstein.evidence.records.environment import Endpoint
from bernstein.evidence.records.events import ProviderRefusal
from bernstein.evidence.records.manifest import Server
from bernstein.evidence.records.network import host_and_port
from bernstein.evidence.records.operator_actions import ProbeEndpoint
from bernstein.gateway.accounts.account import Account, ModelAccess
from bernstein.gateway.accounts.credentials import OutgoingRequest
from bernstein.net.outbound import Proxy, httpx_options, tls_context
from bernstein.policy.gate import Permit, PermitError

if TYPE_CHECKING:
    import httpx2

CONNECT_TIMEOUT_S = 30


class UpstreamError(Exception):
    """No whole reply came from the provider."""

    def __init__(self, message: str, *, sent: bool, kind: ProviderRefusal | None = None) -> None:
        super().__init__(message)
        self.sent = sent
        """Whether the request may have reached the provider, and so may be billed."""
        self.kind = kind
        """`outage` if waiting may help, and `provider_auth` if only a person can."""


@dataclass(frozen=True)
class UpstreamReply:
    """A provider's reply, whose body is still arriving."""

    status: int
    headers: Mapping[str, str]
    body: AsyncIterator[bytes]


def _make_client(url: str, proxy: Proxy | None, server: Server | None, *, is_model: bool) -> "httpx2.AsyncClient":
    import httpx2

    if url.lower().startswith("https:"):
        tls = tls_context(client_certificate=is_model, server=server)
    else:
        # This context is never used. It saves httpx the time of loading the system's certificates.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx2.AsyncClient(
        **httpx_options(proxy),
        verify=tls,
        timeout=httpx2.Timeout(None if is_model else CONNECT_TIMEOUT_S, connect=CONNECT_TIMEOUT_S),
        limits=httpx2.Limits(max_connections=None),
    )


class Upstreams:
    """The HTTP clients of a run's accounts. Each request takes a permit, and gets its credential here."""

    def __init__(self, access: Mapping[str, ModelAccess]) -> None:
        """Create a client for each account, without connecting.

        Raises:
            UsageError: A certificate cannot be loaded.
        """
        self.access = access
        """How each agent reaches its models, by the agent's name."""
        accounts = {account for each in access.values() for account in (*each.accounts, *each.optional_accounts)}
        self._clients = {each: _make_client(each.base_url, each.proxy, each.tls, is_model=True) for each in accounts}

    @property
    def secrets(self) -> Iterable[str]:
        """The values that the accounts hold, to mask in replies and in evidence."""
        return (secret for account in self._clients for secret in account.secrets)

    def call(
        self, permit: Permit[CallModel], account: Account, request: OutgoingRequest
    ) -> AbstractAsyncContextManager[UpstreamReply]:
        """Send a model call to the account, which must be the one that its permit names."""
        return self._send(permit.redeem().endpoint, account, request)

    def list_models(
        self, permit: Permit[ProbeEndpoint], account: Account
    ) -> AbstractAsyncContextManager[UpstreamReply]:
        """Ask the account that the permit names for its models, which tests the key at no cost."""
        path, headers = account.api.model_list_request(subscription=account.endpoint.pays == "subscription")
        url = account.url(path.removeprefix(account.api.base_path), "")
        return self._send(permit.redeem().endpoint, account, OutgoingRequest("GET", url, headers, b""))

    @asynccontextmanager
    async def _send(
        self, endpoint: Endpoint, account: Account, request: OutgoingRequest
    ) -> AsyncIterator[UpstreamReply]:
        """Send a request with the account's credential and headers.

        Raises:
            UpstreamError: The connection failed, before or during the reply.
        """
        if account.endpoint != endpoint or host_and_port(request.url) != (endpoint.host, endpoint.port):
            raise PermitError("the permit is for another endpoint")
        client = self._clients[account]
        # A cookie that the provider set for one agent must not be sent for another.
        client.cookies.clear()
        headers = {**request.headers, **account.headers, "accept-encoding": "identity"}
        if request.method == "POST":
            headers["content-type"] = "application/json"
        headers = {**account.credential.headers(request._replace(headers=headers)), **headers}
        with _as_upstream_error():
            async with client.stream(request.method, request.url, headers=headers, content=request.body) as reply:
                yield UpstreamReply(reply.status_code, reply.headers, reply.aiter_bytes())

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()


async def post_to_token_service(
    permit: Permit[FetchCredential], url: str, proxy: Proxy | None, fields: Mapping[str, str], *, as_json: bool
) -> tuple[int, dict[str, Any]]:
    """Post these fields as JSON or as a form. Return the status, and the reply's JSON object or an empty one.

    Raises:
        UpstreamError: The connection failed.
    """
    action = permit.redeem()
    if host_and_port(url) != (action.host, action.port):
        raise PermitError("the permit is for another token service")
    with _as_upstream_error():
        async with _make_client(url, proxy, None, is_model=False) as client:
            reply = await (client.post(url, json=fields) if as_json else client.post(url, data=fields))
    document = None
    with suppress(ValueError, RecursionError):
        document = json.loads(reply.content)
    return reply.status_code, document if isinstance(document, dict) else {}


@contextmanager
def _as_upstream_error() -> Iterator[None]:
    """Turn a failed connection into an UpstreamError, with advice where the set-up is at fault."""
    import httpx2

    try:
        yield
    except (httpx2.HTTPError, ssl.SSLError) as error:
        reason = str(error) or type(error).__name__
        never_connected = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
        remedy = _remedy(reason, from_proxy=isinstance(error, httpx2.ProxyError))
        # A server that wants a client certificate says so only after the handshake, having read nothing.
        sent = not (never_connected or "ALERT" in reason)
        raise UpstreamError(reason + remedy, sent=sent, kind="provider_auth" if remedy else "outage") from error


def _remedy(reason: str, *, from_proxy: bool) -> str:
    """Return advice to append to a connection error's message, or nothing if the error may pass by itself."""
    if from_proxy and not reason.startswith("5"):
        return ". That is the proxy's answer; check HTTPS_PROXY"
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        return ". For a private certificate authority, set SSL_CERT_FILE"
    if "ALERT" in reason:
        return ". For mutual TLS, set BERNSTEIN_CLIENT_CERT and BERNSTEIN_CLIENT_KEY"
    return ""
