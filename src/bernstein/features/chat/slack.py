"""The adapter for Slack. It receives events by Socket Mode, and sends with the Web API."""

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
from bernstein.features.chat.platform import Message, MessageHandler, PlatformAccess
from bernstein.net.client import TIMEOUT_S, TRIES

_TOKEN_ERRORS = (
    "invalid_auth",
    "not_authed",
    "token_revoked",
    "account_inactive",
    "not_allowed_token_type",
    "missing_scope",
)


def as_typed(text: str) -> str:
    """Undo Slack's formatting, which writes a link as <target|label> and escapes three characters."""
    text = re.sub(r"<(?:https?://|mailto:)([^<>|]*)\|\1>", r"\1", text)
    text = re.sub(
        r"<([^<>|]*)(?:\|([^<>]*))?>", lambda match: f"{match[2]} ({match[1]})" if match[2] else match[1], text
    )
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


class Adapter:
    """Slack's implementation of `Platform`. A thread is treated as a channel named CHANNEL/THREAD."""

    max_message_length = 3000
    prefix = ""

    def __init__(self, network: PlatformAccess) -> None:
        self._network = network
        self._connector = GatedConnector(network)
        session = aiohttp.ClientSession(connector=self._connector, timeout=aiohttp.ClientTimeout(TIMEOUT_S))
        network.push_async_callback(session.close)
        rate_limit_handler = AsyncRateLimitErrorRetryHandler(TRIES - 1)
        self._web = AsyncWebClient(
            network.tokens[0], network.url, ssl=network.tls, session=session, retry_handlers=[rate_limit_handler]
        )
        # The SDK has read a proxy from the environment. Clear it, since the connector sets the one in the permit.
        self._web.proxy = None

    def escape(self, text: str) -> str:
        return text

    async def listen(self, handle_message: MessageHandler, on_connected: Callable[[], None]) -> None:
        async def on_request(client: AsyncBaseSocketModeClient, request: SocketModeRequest) -> None:
            await client.send_socket_mode_response(SocketModeResponse(request.envelope_id))
            event = request.payload.get("event", {}) if request.type == "events_api" else {}
            text = event.get("text", "").strip()
            direct = event.get("channel_type") == "im"
            mention = re.match(rf"<@{bot_id}(\|[^>]*)?>", text)
            from_person = event.get("user") and not event.keys() & {"bot_id", "subtype", "edited"}
            if from_person and (
                (event["type"] == "message" and direct) or (event["type"] == "app_mention" and mention)
            ):
                thread = event.get("thread_ts") or ("" if direct else event["ts"])
                channel = f"{event['channel']}/{thread}" if thread else event["channel"]
                command = text[mention.end() :] if mention else text
                await handle_message(Message(event["user"], channel, event["ts"], as_typed(command)))

        # The SDK's own reconnection would retry an expired URL for ever, so `Bot` reconnects instead.
        socket = SocketModeClient(self._network.tokens[1], web_client=self._web, auto_reconnect_enabled=False)
        await socket.aiohttp_client_session.close()
        socket.aiohttp_client_session = aiohttp.ClientSession(connector=self._connector, connector_owner=False)
        socket.proxy = None
        socket.socket_mode_request_listeners.append(on_request)
        try:
            bot_id = (await self._web.auth_test())["user_id"]
            socket.wss_uri = await socket.issue_new_wss_url()
            await asyncio.wait_for(socket.connect(), 20)  # type: ignore[no-untyped-call]
            on_connected()
            # When Slack asks for a fresh connection, the SDK is briefly without one. Allow two seconds for that.
            disconnected_polls = 0
            while disconnected_polls < 4:
                await asyncio.sleep(0.5)
                disconnected_polls = 0 if await socket.is_connected() else disconnected_polls + 1
        except SlackApiError as error:
            if any(code in str(error) for code in _TOKEN_ERRORS):
                raise self._network.token_refused from None
            raise
        finally:
            await socket.close()  # type: ignore[no-untyped-call]

    async def send(self, channel: str, text: str) -> None:
        channel_id, _, thread = channel.partition("/")
        code = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": text}]}
        await self._web.chat_postMessage(
            channel=channel_id,
            thread_ts=thread or None,
            blocks=[{"type": "rich_text", "elements": [code]}],
            text=html.escape(text[:200], quote=False),
            mrkdwn=False,
            parse="none",
            link_names=False,
            unfurl_links=False,
            unfurl_media=False,
        )
