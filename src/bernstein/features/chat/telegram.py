"""The adapter for Telegram. It receives messages by long polling."""

import asyncio
import re
import warnings
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TypeVar

import httpx
import telegram
from telegram.error import InvalidToken, RetryAfter
from telegram.request import HTTPXRequest
from telegram.warnings import PTBDeprecationWarning

from bernstein.features.chat.platform import Message, MessageHandler, PlatformAccess
from bernstein.net.client import TRIES

T = TypeVar("T")
POLL_S = 30


async def _retry_on_rate_limit(call: Callable[[], Awaitable[T]]) -> T:
    for _ in range(TRIES - 1):
        try:
            return await call()
        except RetryAfter as limit:
            wait = limit.retry_after
            await asyncio.sleep(wait.total_seconds() if isinstance(wait, timedelta) else wait)
    return await call()


class Adapter:
    """Telegram's implementation of `Platform`. A forum topic is treated as a channel named CHAT/TOPIC."""

    max_message_length = 4096
    prefix = "/"

    def __init__(self, network: PlatformAccess) -> None:
        # The SDK warns that `retry_after` will become a timedelta. We accept either type.
        warnings.filterwarnings("ignore", category=PTBDeprecationWarning)
        self._network = network
        proxy = network.api.proxy
        proxy_tls = network.tls if proxy and proxy.secure else None
        request = HTTPXRequest(
            read_timeout=30,
            connect_timeout=30,
            proxy=httpx.Proxy(proxy.url, headers=proxy.headers, ssl_context=proxy_tls) if proxy else None,
            httpx_kwargs={"verify": network.tls, "trust_env": False, "follow_redirects": False},
        )
        network.push_async_callback(request.shutdown)
        self._bot = telegram.Bot(network.tokens[0], f"{network.url}/bot", request=request, get_updates_request=request)
        self._offset: int | None = None

    def escape(self, text: str) -> str:
        return text

    async def listen(self, handle_message: MessageHandler, on_connected: Callable[[], None]) -> None:
        await self._network.permit_connection(self._network.url)
        try:
            bot_user = await _retry_on_rate_limit(self._bot.get_me)
            poll_timeout_s = 0  # the first poll returns at once, so that the connection is reported promptly
            command = re.compile(
                rf"/([a-z]+)(?:@{re.escape(bot_user.username or '')})?(\s.*)?", re.DOTALL | re.IGNORECASE
            )
            while True:
                updates = await _retry_on_rate_limit(
                    lambda: self._bot.get_updates(self._offset, timeout=poll_timeout_s, allowed_updates=["message"])  # noqa: B023
                )
                on_connected()
                for update in updates:
                    if update.message and (parsed := _parse_command(update.message, command, bot_user.id)):
                        await handle_message(parsed)
                    # Telegram delivers an update again until a later offset is asked for.
                    self._offset = update.update_id + 1
                poll_timeout_s = POLL_S
        except InvalidToken:
            raise self._network.token_refused from None

    async def send(self, channel: str, text: str) -> None:
        chat, _, topic = channel.partition("/")
        # Unless the text is marked as code, Telegram finds mentions, links and commands in it.
        code = telegram.MessageEntity("pre", 0, len(text.encode("utf-16-le")) // 2)
        await _retry_on_rate_limit(
            lambda: self._bot.send_message(
                int(chat),
                text,
                entities=[code],
                link_preview_options=telegram.LinkPreviewOptions(is_disabled=True),
                message_thread_id=int(topic) if topic else None,
            )
        )


def _parse_command(message: telegram.Message, pattern: re.Pattern[str], bot_id: int) -> Message | None:
    """Return the command in a message, unless it was forwarded, or was not written by a person under their own id."""
    sender = message.from_user
    if not sender or sender.is_bot or message.forward_origin or message.via_bot or message.sender_chat:
        return None
    match = pattern.fullmatch(message.text or "")
    if not match:
        return None
    channel = f"{message.chat_id}/{message.message_thread_id}" if message.is_topic_message else str(message.chat_id)
    # The id includes the bot's, because with a new bot a private chat keeps its id but numbers its messages anew.
    return Message(str(sender.id), channel, f"{bot_id}.{message.message_id}", match[1] + (match[2] or ""))
