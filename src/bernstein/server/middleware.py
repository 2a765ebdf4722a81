"""Checks every HTTP request's Host, Origin, token, rate and size before any route sees it."""

import asyncio
import json
import time
from collections.abc import Callable, Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bernstein.api.serving.access import Authenticator, Caller, is_ip_address
from bernstein.api.serving.command_router import requests
from bernstein.errors import BernsteinError, RequestError

RATES = {"operator": (2000, 10_000), "reviewer": (200, 1000), "worker": (5, 300), "stranger": (50, 500)}
"""For each kind of caller, the requests allowed in a second and the size of a burst. A stranger has no valid token."""
BODY_S = 30
MAX_STRANGER_BODY_BYTES = 2**16
_SECURITY_HEADERS = {
    b"content-security-policy": b"default-src 'none'; frame-ancestors 'none'",
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"no-referrer",
    b"cache-control": b"no-store",
}
_HEADERS_BY_STATUS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "5"}}


def error_response(status: int, detail: object) -> Response:
    """Return a JSON response with this status and `detail`, and any header that the status calls for."""
    return Response(json.dumps({"detail": detail}), status, _HEADERS_BY_STATUS.get(status), "application/json")


class RequestGuard:
    """The ASGI middleware. It leaves the caller in `scope["caller"]`, which is None only on a public path."""

    def __init__(
        self,
        app: ASGIApp,
        access: Authenticator,
        hosts: Collection[str],
        is_public: Callable[[str], bool],
        stranger_body_limit: int = MAX_STRANGER_BODY_BYTES,
    ) -> None:
        self._stranger_body_limit = stranger_body_limit
        self._app = app
        self._access = access
        self._is_public = is_public
        self._hosts = {"localhost", *(host.lower() for host in hosts)}
        self._buckets: dict[str, tuple[float, float]] = {}
        """For each caller, the requests left in its burst and when that was worked out. The latest caller is last."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send) if scope["type"] == "lifespan" else None

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                already_set = {name.lower() for name, _ in message["headers"]}
                message["headers"] = [
                    *message["headers"],
                    *(pair for pair in _SECURITY_HEADERS.items() if pair[0] not in already_set),
                ]
            await send(message)

        try:
            headers = Headers(scope=scope)
            public = self._is_public(scope["path"])
            self._check_host_and_origin(headers, public=public and scope["method"] in ("GET", "HEAD"))
            scope["caller"] = await self._identify(headers, (scope.get("client") or ("",))[0], public=public)
            size_limit = requests.MAX_BODY_BYTES if scope["caller"] else self._stranger_body_limit
            unread = [await _read_body(headers, receive, size_limit)]
        except BernsteinError as error:
            return await error_response(getattr(error, "status", 503), str(error))(scope, receive, send_guarded)

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, receive_again, send_guarded)

    def _check_host_and_origin(self, headers: Headers, *, public: bool) -> None:
        """Refuse a request that a page of another site could have sent.

        Such a page can send requests to this address, and can point a host name of its own at it (DNS rebinding).
        """
        host = headers.get("host", "").lower()
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        if "@" in host or not (name in self._hosts or is_ip_address(name)):
            raise RequestError(421, "this server does not answer to that Host. Start it with --allow-host NAME.")
        foreign = headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}")
        if foreign or (headers.get("sec-fetch-site") in ("cross-site", "same-site") and not public):
            raise RequestError(403, "a page of another origin may not use this server.")

    async def _identify(self, headers: Headers, peer: str, *, public: bool) -> Caller | None:
        """Return the caller that the bearer token names, and charge the request to that caller's rate limit."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        caller = self._access.by_static_token(token) if token else None
        is_session = not caller and token.startswith("eyJ") and token.count(".") == 2
        # Even with authentication off, an expired session token must never pass as the operator.
        if not caller and not is_session:
            caller = self._access.anonymous()
        if not caller:
            self._charge_rate_limit("stranger", peer)
        if is_session:
            caller = await asyncio.to_thread(self._access.by_session_token, token)
        if caller:
            self._charge_rate_limit(caller.kind, caller.principal.token_id)
        elif not public:
            raise RequestError(401, "send a valid bearer token. `bernstein keys token` prints the operator's.")
        return caller

    def _charge_rate_limit(self, kind: str, identity: str) -> None:
        """Take one request from the caller's token bucket, or answer 429 if it is empty."""
        rate, burst = RATES[kind]
        key = f"{kind} {identity}"
        now = time.monotonic()
        left, updated_at = self._buckets.pop(key, (burst, now))
        left = min(left + (now - updated_at) * rate, burst)
        allowed = left >= 1
        self._buckets[key] = (left - 1 if allowed else left, now)
        if len(self._buckets) > 10_000:
            del self._buckets[next(iter(self._buckets))]
        if not allowed:
            raise RequestError(429, f"this is over the limit of {rate} requests a second. Wait, and send it again.")


async def _read_body(headers: Headers, receive: Receive, limit: int) -> Message:
    """Read the whole request body as one message, within `limit` bytes and the time limit."""
    body = bytearray()
    more = True
    declared = headers.get("content-length", "")
    declared_size = int(declared[:20]) if declared.isdecimal() else 0
    try:
        async with asyncio.timeout(BODY_S):
            while max(len(body), declared_size) <= limit:
                if not more:
                    return {"type": "http.request", "body": bytes(body)}
                if (message := await receive())["type"] != "http.request":
                    raise RequestError(400, "the body was cut short.")
                body += message.get("body", b"")
                more = message.get("more_body", False)
    except TimeoutError:
        raise RequestError(408, f"the body did not arrive within {BODY_S} s.") from None
    raise RequestError(413, f"the body is over the limit of {limit // 2**10:,} KiB. Send fewer tasks at once.")
