"""What every HTTP request must pass: its Host, its Origin, its token, the rate limit and the size limit."""

import asyncio
import json
import time
from collections.abc import Callable, Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bernstein.api.access import Access, Caller
from bernstein.config.requests import MAX_BODY_BYTES
from bernstein.errors import BernsteinError, RequestError
from bernstein.evidence.records.network import literal

RATES = {"operator": (2000, 10_000), "reviewer": (200, 1000), "worker": (5, 300), "stranger": (50, 500)}
"""Requests a second, and how many may come at once."""
BODY_S = 30
STRANGERS_BYTES = 2**16
_HEADERS = {
    b"content-security-policy": b"default-src 'none'; frame-ancestors 'none'",
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"no-referrer",
    b"cache-control": b"no-store",
}
_WITH = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "5"}}


def refusal(status: int, detail: object) -> Response:
    return Response(json.dumps({"detail": detail}), status, _WITH.get(status), "application/json")


class Guard:
    """It leaves the caller in `scope["caller"]`. Only on a public path is that None."""

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        hosts: Collection[str],
        is_public: Callable[[str], bool],
        strangers_bytes: int = STRANGERS_BYTES,
    ) -> None:
        self._strangers_bytes = strangers_bytes
        self._app, self._access, self._is_public = app, access, is_public
        self._hosts = {"localhost", *(host.lower() for host in hosts)}
        self._buckets: dict[str, tuple[float, float]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send) if scope["type"] == "lifespan" else None

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = {name.lower() for name, _ in message["headers"]}
                message["headers"] = [*message["headers"], *(pair for pair in _HEADERS.items() if pair[0] not in own)]
            await send(message)

        try:
            headers, public = Headers(scope=scope), self._is_public(scope["path"])
            self._check_place(headers, public=public and scope["method"] in ("GET", "HEAD"))
            scope["caller"] = await self._identify(headers, (scope.get("client") or ("",))[0], public=public)
            waiting = [await _body(headers, receive, MAX_BODY_BYTES if scope["caller"] else self._strangers_bytes)]
        except BernsteinError as error:
            return await refusal(getattr(error, "status", 503), str(error))(scope, receive, send_guarded)

        async def receive_again() -> Message:
            return waiting.pop() if waiting else await receive()

        return await self._app(scope, receive_again, send_guarded)

    def _check_place(self, headers: Headers, *, public: bool) -> None:
        """A page of another site can send requests here, and can point a name of its own at this address."""
        host = headers.get("host", "").lower()
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        if "@" in host or not (name in self._hosts or literal(name)):
            raise RequestError(421, "this server does not answer to that Host. Start it with --allow-host NAME.")
        foreign = headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}")
        if foreign or (headers.get("sec-fetch-site") in ("cross-site", "same-site") and not public):
            raise RequestError(403, "a page of another origin may not use this server.")

    async def _identify(self, headers: Headers, peer: str, *, public: bool) -> Caller | None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        caller = self._access.by_static_token(token) if token else None
        is_session = not caller and token.startswith("eyJ") and token.count(".") == 2
        # A dead session token is never taken for the operator's.
        if not (caller := caller or (None if is_session else self._access.anonymous())):
            self._spend("stranger", peer)
        if is_session:
            caller = await asyncio.to_thread(self._access.by_session, token)
        if caller:
            self._spend(caller.kind, caller.giver.token_id)
        elif not public:
            raise RequestError(401, "send a valid bearer token. `bernstein keys token` prints the operator's.")
        return caller

    def _spend(self, kind: str, who: str) -> None:
        (rate, burst), now = RATES[kind], time.monotonic()
        left, then = self._buckets.pop(f"{kind} {who}", (burst, now))
        left = min(left + (now - then) * rate, burst)
        self._buckets[f"{kind} {who}"] = (left - (left >= 1), now)
        if len(self._buckets) > 10_000:
            del self._buckets[next(iter(self._buckets))]
        if left < 1:
            raise RequestError(429, f"this is over the limit of {rate} requests a second. Wait, and send it again.")


async def _body(headers: Headers, receive: Receive, limit: int) -> Message:
    body, more = bytearray(), True
    declared = headers.get("content-length", "")
    try:
        async with asyncio.timeout(BODY_S):
            while max(len(body), int(declared[:20]) if declared.isdecimal() else 0) <= limit:
                if not more:
                    return {"type": "http.request", "body": bytes(body)}
                if (message := await receive())["type"] != "http.request":
                    raise RequestError(400, "the body was cut short.")
                body += message.get("body", b"")
                more = message.get("more_body", False)
    except TimeoutError:
        raise RequestError(408, f"the body did not arrive within {BODY_S} s.") from None
    raise RequestError(413, f"the body is over the limit of {limit // 2**10:,} KiB. Send fewer tasks at once.")
