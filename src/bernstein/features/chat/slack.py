"""Slack's Web API, and events by Socket Mode."""

import asyncio
import html
import re
from collections.abc import Callable

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.http_retry.builtin_async_handlers import AsyncRateLimitErrorRetryHandler
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.async_client import AsyncBaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.socket_mode.response import SocketModeResponse
from slack_sdk.web.async_client import AsyncWebClient

from bernstein.features.chat.connector import GatedConnector
from bernstein.features.chat.platform import Hear, Links, Message
from bernstein.net.client import TIMEOUT_S, TRIES

_REFUSALS = (
    "invalid_auth",
    "not_authed",
    "token_revoked",
    "account_inactive",
    "not_allowed_token_type",
    "missing_scope",
)


def as_typed(text: str) -> str:
    """Slack writes a link as <target|label>, and escapes three characters."""
    text = re.sub(r"<(?:https?://|mailto:)([^<>|]*)\|\1>", r"\1", text)
    text = re.sub(
        r"<([^<>|]*)(?:\|([^<>]*))?>", lambda found: f"{found[2]} ({found[1]})" if found[2] else found[1], text
    )
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


class Link:
    size, prefix = 3000, ""

    def __init__(self, links: Links) -> None:
        self._links, self._connector = links, GatedConnector(links)
        session = aiohttp.ClientSession(connector=self._connector, timeout=aiohttp.ClientTimeout(TIMEOUT_S))
        links.push_async_callback(session.close)
        patient = AsyncRateLimitErrorRetryHandler(TRIES - 1)
        self._web = AsyncWebClient(links.tokens[0], links.url, ssl=links.tls, session=session, retry_handlers=[patient])
        # The SDK has read one from the environment. The connector sets the one that the permit names.
        self._web.proxy = None

    def quoted(self, text: str) -> str:
        return text

    async def listen(self, hear: Hear, ready: Callable[[], None]) -> None:
        async def on_request(client: AsyncBaseSocketModeClient, request: SocketModeRequest) -> None:
            await client.send_socket_mode_response(SocketModeResponse(request.envelope_id))
            event = request.payload.get("event", {}) if request.type == "events_api" else {}
            text, direct = event.get("text", "").strip(), event.get("channel_type") == "im"
            mention = re.match(rf"<@{me}(\|[^>]*)?>", text)
            theirs = event.get("user") and not event.keys() & {"bot_id", "subtype", "edited"}
            if theirs and ((event["type"] == "message" and direct) or (event["type"] == "app_mention" and mention)):
                thread = event.get("thread_ts") or ("" if direct else event["ts"])
                where = (event["user"], event["channel"] + f"/{thread}" * bool(thread), event["ts"])
                await hear(Message(*where, as_typed(text[mention.end() if mention else 0 :])))

        # Its own reconnecting would try a spent address for ever, so the core does that.
        socket = SocketModeClient(self._links.tokens[1], web_client=self._web, auto_reconnect_enabled=False)
        await socket.aiohttp_client_session.close()
        socket.aiohttp_client_session = aiohttp.ClientSession(connector=self._connector, connector_owner=False)
        socket.proxy = None
        socket.socket_mode_request_listeners.append(on_request)
        try:
            me = (await self._web.auth_test())["user_id"]
            socket.wss_uri = await socket.issue_new_wss_url()
            await asyncio.wait_for(socket.connect(), 20)  # type: ignore[no-untyped-call]
            ready()
            # When Slack asks for a fresh connection, the SDK makes it, and is without one for a moment.
            looks = 0
            while looks < 4:
                await asyncio.sleep(0.5)
                looks = 0 if await socket.is_connected() else looks + 1
        except SlackApiError as error:
            if any(word in str(error) for word in _REFUSALS):
                raise self._links.refused from None
            raise
        finally:
            await socket.close()  # type: ignore[no-untyped-call]

    async def send(self, channel: str, text: str) -> None:
        place, _, thread = channel.partition("/")
        code = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": text}]}
        await self._web.chat_postMessage(
            channel=place,
            thread_ts=thread or None,
            blocks=[{"type": "rich_text", "elements": [code]}],
            text=html.escape(text[:200], quote=False),
            mrkdwn=False,
            parse="none",
            link_names=False,
            unfurl_links=False,
            unfurl_media=False,
        )
