"""The one HTTP client for forges, trackers and webhooks. It reaches only the host that its permit names."""

import asyncio
import contextlib
import json
import math
import ssl
import time
from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import quote, urljoin, urlsplit

from bernstein import __version__
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.network import authority, host_and_port, is_this_machine
from bernstein.evidence.records.operator_actions import ContactService
from bernstein.net.backoff import Backoff
from bernstein.net.outbound import Proxy, httpx_options, proxy_for, tls_context
from bernstein.policy.gate import Permit, PermitError
from bernstein.text.display import one_line

MAX_REPLY_BYTES = 16 * 2**20
MAX_PAGES = 100
MAX_WAIT_S = 60
"""A rate limit that lasts longer is not waited for. It becomes an error that says when to try again."""
TIMEOUT_S = 60
TRIES = 4
_MIN_SECRET_LENGTH = 12
"""A shorter path or query is no secret, and could occur in any message."""
_BACKOFF = Backoff(first_s=0.5)


class ServiceError(BernsteinError):
    """A request to a service failed."""

    def __init__(
        self, message: str, *, status: int | None = None, may_have_applied: bool = False, wait_s: float = 0
    ) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status. None means that no reply came, and 0 that the client itself refused to go on."""
        self.wait_s = wait_s
        """How long a rate limit asks the client to wait, or 0."""
        self.may_have_applied = may_have_applied
        """Whether a write may have taken effect. If so, check its result before sending it again."""


@dataclass(frozen=True)
class Service:
    """A forge, tracker or webhook: where it is, and how to authenticate to it.

    Raises:
        UsageError: The URL is malformed or holds a password, or the token would travel unencrypted or is malformed.
    """

    name: str
    url: str = field(repr=False)
    setting: str
    """The setting that gave the URL. Errors name it in place of the URL, because a webhook's URL is a secret."""
    credential: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The headers that carry the token."""
    auth_remedy: str = ""
    """The advice to add to an error with the status 401 or 403."""
    headers: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            host, _ = host_and_port(self.url)
        except ValueError:
            raise UsageError(f"{self.setting}: this is not a URL. Write one like https://host.example/path") from None
        if urlsplit(self.url).username is not None:
            raise UsageError(f"{self.setting}: take the user name and the password out of the URL.")
        if self.credential and not self.secure and not is_this_machine(host):
            raise UsageError(f"{self.setting}: the token would travel in the clear. Write https://.")
        if not all(value.isascii() and value.isprintable() for value in self.credential.values()):
            raise UsageError(f"the token for {self.name} holds a line break or an odd character. {self.auth_remedy}")

    @property
    def secure(self) -> bool:
        return self.url.lower().startswith("https:")

    @property
    def proxy(self) -> Proxy | None:
        return proxy_for(*host_and_port(self.url), secure=self.secure)

    def without_secrets(self, text: str) -> str:
        """Mask the token in a server's error, which may quote the request. With no token, the URL is the secret."""
        parts = urlsplit(self.url)
        tokens = [word for value in self.credential.values() for word in value.split()[-1:]]
        long_parts = [part for part in (parts.path.strip("/"), parts.query) if len(part) >= _MIN_SECRET_LENGTH]
        for secret in tokens or long_parts:
            text = text.replace(secret, "[token]")
        return text

    def contact_action(self, purpose: str, subject: str, *, writes: bool) -> ContactService:
        """Return the action of contacting this service, for the policy gate to judge."""
        host, port = host_and_port(self.url)
        hop = self.proxy.hop if self.proxy else None
        subject = one_line(subject)[:200]
        return ContactService(
            service=self.name, purpose=purpose, subject=subject, writes=writes, host=host, port=port, proxy=hop
        )


@dataclass(frozen=True)
class Reply:
    """A service's whole reply. `source` names the service for messages, and `next_page` is from the Link header."""

    source: str
    status: int
    headers: Mapping[str, str]
    body: bytes
    next_page: str | None

    def json(self) -> Any:
        """Return the body as JSON, or None if the body is empty."""
        try:
            return json.loads(self.body) if self.body.strip() else None
        except (ValueError, RecursionError):
            raise ServiceError(f"{self.source} did not answer in JSON. Check that the URL is its API's.") from None


def path_segment(text: object) -> str:
    """Quote a value so that it is exactly one segment of a URL's path, whatever it holds."""
    if str(text) in ("", ".", ".."):
        raise UsageError(f'"{text}" cannot be part of a URL. Check the name.')
    return quote(str(text), safe="")


def _rate_limit_wait_s(reply: Reply) -> float | None:
    """Return how long a rate limit asks us to wait, or None if the reply is not a rate limit.

    A request that was rate limited had no effect.
    """
    is_exhausted = reply.headers.get("x-ratelimit-remaining") == "0"
    has_limit_headers = is_exhausted or "retry-after" in reply.headers
    # GitHub may name this limit only in the body, and its docs then ask for a wait of a minute.
    if reply.status in (403, 429) and not has_limit_headers and b"secondary rate limit" in reply.body:
        return 60
    if reply.status != 429 and not (reply.status == 403 and has_limit_headers):
        return None
    try:
        retry_after = reply.headers.get("retry-after")
        wait = float(retry_after) if retry_after else float(reply.headers["x-ratelimit-reset"]) - time.time()
    except (KeyError, ValueError):
        return 1
    return max(wait, 0) if math.isfinite(wait) else 1


class Client:
    """Sends requests to one service under one permit. Use it as an async context manager."""

    def __init__(self, permit: Permit[ContactService], service: Service) -> None:
        import httpx2

        self._action = permit.redeem()
        self._service = service
        if (
            service.contact_action(self._action.purpose, self._action.subject, writes=self._action.writes)
            != self._action
        ):
            raise PermitError("the permit is for another service")
        self._source = f"{service.name} at {authority(self._action.host, self._action.port)}"
        tls = tls_context(client_certificate=False) if service.secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._http = httpx2.AsyncClient(
            **httpx_options(service.proxy),
            verify=tls,
            timeout=None,
            headers={"user-agent": f"bernstein/{__version__}", "accept-encoding": "identity"},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def request(
        self,
        method: str,
        path: str = "",
        *,
        params: Mapping[str, str | int] | None = None,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        accept: Collection[int] = (),
        reads: bool = False,
        repeatable: bool = False,
        tail: bool = False,
        timeout_s: float = TIMEOUT_S,
    ) -> Reply:
        """Send a request, retrying after network errors, server errors and short rate limits.

        `body` is sent as it is if it is bytes, and otherwise as JSON. `reads` marks a POST that only reads. A write is
        sent again only if it certainly had no effect, or is `repeatable`. `tail` keeps the end of a reply that is over
        the size limit, in place of failing.

        Raises:
            ServiceError: No reply came, or its status is neither 2xx nor in `accept`.
            PermitError: The request writes, and the permit is only for reading.
        """
        reads = reads or method in ("GET", "HEAD")
        if not reads and not self._action.writes:
            raise PermitError("the permit is only for reading")
        all_headers = {"content-type": "application/json"} if body is not None else {}
        all_headers |= {**self._service.headers, **(headers or {}), **self._service.credential}
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()

        async def send_once() -> Reply:
            try:
                reply = await self._send(method, self._url(path), params, content, all_headers, tail, timeout_s)
                if 200 <= reply.status < 300 or (reply.status in accept and _rate_limit_wait_s(reply) is None):
                    return reply
                raise self._error_for_reply(reply)
            except ServiceError as error:
                if reads:
                    error.may_have_applied = False
                raise

        def may_retry(error: ServiceError) -> bool:
            is_transient = error.status is None or error.status >= 500 or error.wait_s > 0
            return is_transient and (repeatable or not error.may_have_applied) and error.wait_s <= MAX_WAIT_S

        return await _BACKOFF.retry(
            send_once, tries=TRIES, on=ServiceError, when=may_retry, requested_delay_s=lambda error: error.wait_s
        )

    async def pages(
        self, path: str, *, params: Mapping[str, str | int] | None = None, key: str | None = None
    ) -> AsyncIterator[Any]:
        """Yield each item of a list whose pages Link headers join. `key` names the list if a page is an object."""
        for _ in range(MAX_PAGES):
            reply = await self.request("GET", path, params=params)
            items = reply.json() or []
            if key and isinstance(items, dict):
                items = items.get(key)
            if not isinstance(items, list):
                raise ServiceError(f"{self._source} did not answer with a list. Check {self._service.setting}.")
            for item in items:
                yield item
            if not reply.next_page:
                return
            path, params = reply.next_page, None
        raise ServiceError(f"{self._source} has more than the limit of {MAX_PAGES} pages. Ask for less.")

    def _url(self, path: str) -> str:
        """Return the URL for a path or a full link, refusing a link to another host, port or scheme."""
        base = self._service.url
        url = base.rstrip("/") + path if path.startswith("/") else path or base
        try:
            is_same_origin = host_and_port(url) == host_and_port(base) and urlsplit(url).scheme == urlsplit(base).scheme
        except ValueError:
            is_same_origin = False
        if not is_same_origin:
            raise ServiceError(f"{self._source} points to another host, which is not followed.", status=0)
        return url

    async def _send(
        self,
        method: str,
        url: str,
        params: Mapping[str, str | int] | None,
        content: bytes | None,
        headers: Mapping[str, str],
        tail: bool,
        timeout_s: float,
    ) -> Reply:
        import httpx2

        body = bytearray()
        try:
            async with (
                asyncio.timeout(timeout_s),
                self._http.stream(method, url, params=params, content=content, headers=headers) as reply,
            ):
                async for chunk in reply.aiter_raw():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES and not tail:
                        limit = f"{self._source} sent more than the limit of {MAX_REPLY_BYTES} bytes."
                        raise ServiceError(f"{limit} Check {self._service.setting}.", status=0, may_have_applied=True)
                    del body[:-MAX_REPLY_BYTES]
        except (httpx2.HTTPError, httpx2.InvalidURL, ssl.SSLError, TimeoutError) as error:
            reason = one_line(str(error)) or f"{type(error).__name__} within {timeout_s:g} s"
            remedy = "Set SSL_CERT_FILE" if "CERTIFICATE_VERIFY_FAILED" in reason else f"Check {self._service.setting}"
            never_sent = isinstance(error, httpx2.ConnectError | httpx2.ProxyError | httpx2.InvalidURL)
            message = f"no reply from {self._source} ({reason}). {remedy}, and try again."
            raise ServiceError(message, may_have_applied=not never_sent) from error
        next_page = reply.links.get("next", {}).get("url")
        # A malformed link is kept as it is, and `_url` refuses it if a caller follows it.
        with contextlib.suppress(ValueError):
            next_page = next_page and urljoin(url, next_page)
        return Reply(self._source, reply.status_code, reply.headers, bytes(body), next_page)

    def _error_for_reply(self, reply: Reply) -> ServiceError:
        if (wait := _rate_limit_wait_s(reply)) is not None:
            message = f"{self._source} limits the rate of requests. Try again in {math.ceil(wait) or 1} s."
            return ServiceError(message, status=reply.status, wait_s=max(wait, 0.01))
        detail = self._service.without_secrets(reply.body[:4096].decode(errors="replace"))
        remedy = self._service.auth_remedy if reply.status in (401, 403) else ""
        if 300 <= reply.status < 400:
            remedy = f"Redirects are not followed. Check {self._service.setting}, and whether the name has changed."
        message = f"{self._source} answered {reply.status}: {one_line(detail)[:300] or 'nothing'}. {remedy}".rstrip()
        return ServiceError(message, status=reply.status, may_have_applied=reply.status >= 500)
