"""Telegram's Bot API, by long polling."""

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

from bernstein.features.chat.platform import Hear, Links, Message
from bernstein.net.client import TRIES

T = TypeVar("T")
POLL_S = 30


async def _patiently(call: Callable[[], Awaitable[T]]) -> T:
    for _ in range(TRIES - 1):
        try:
            return await call()
        except RetryAfter as limit:
            wait = limit.retry_after
            await asyncio.sleep(wait.total_seconds() if isinstance(wait, timedelta) else wait)
    return await call()


class Link:
    size, prefix = 4096, "/"

    def __init__(self, links: Links) -> None:
        # It says that `retry_after` will become a timedelta, and either is taken.
        warnings.filterwarnings("ignore", category=PTBDeprecationWarning)
        self._links, proxy = links, links.api.proxy
        outer = links.tls if proxy and proxy.secure else None
        request = HTTPXRequest(
            read_timeout=30,
            connect_timeout=30,
            proxy=httpx.Proxy(proxy.url, headers=proxy.headers, ssl_context=outer) if proxy else None,
            httpx_kwargs={"verify": links.tls, "trust_env": False, "follow_redirects": False},
        )
        links.push_async_callback(request.shutdown)
        self._bot = telegram.Bot(links.tokens[0], f"{links.url}/bot", request=request, get_updates_request=request)
        self._offset: int | None = None

    def quoted(self, text: str) -> str:
        return text

    async def listen(self, hear: Hear, ready: Callable[[], None]) -> None:
        await self._links.admit(self._links.url)
        try:
            me, wait = await _patiently(self._bot.get_me), 0
            command = re.compile(rf"/([a-z]+)(?:@{re.escape(me.username or '')})?(\s.*)?", re.DOTALL | re.IGNORECASE)
            while True:
                updates = await _patiently(
                    lambda: self._bot.get_updates(self._offset, timeout=wait, allowed_updates=["message"])  # noqa: B023
                )
                ready()
                for update in updates:
                    if (said := update.message) and said.from_user and _is_their_own(said):
                        found = command.fullmatch(said.text or "")
                        topic = f"/{said.message_thread_id}" * bool(said.is_topic_message)
                        # With a new bot, a private chat keeps its id and counts its messages from one again.
                        where = (str(said.from_user.id), f"{said.chat_id}{topic}", f"{me.id}.{said.message_id}")
                        if found:
                            await hear(Message(*where, found[1] + (found[2] or "")))
                    # Telegram delivers an update again until a later offset is asked for.
                    self._offset = update.update_id + 1
                wait = POLL_S
        except InvalidToken:
            raise self._links.refused from None

    async def send(self, channel: str, text: str) -> None:
        chat, _, topic = channel.partition("/")
        # Without this, Telegram makes mentions, links and commands of plain text too.
        code = telegram.MessageEntity("pre", 0, len(text.encode("utf-16-le")) // 2)
        await _patiently(
            lambda: self._bot.send_message(
                int(chat),
                text,
                entities=[code],
                link_preview_options=telegram.LinkPreviewOptions(is_disabled=True),
                message_thread_id=int(topic) if topic else None,
            )
        )


def _is_their_own(said: telegram.Message) -> bool:
    return not (said.forward_origin or said.via_bot or said.sender_chat or (said.from_user and said.from_user.is_bot))
