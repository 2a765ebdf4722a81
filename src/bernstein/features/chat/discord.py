"""The adapter for Discord. It reads only direct messages and mentions, which need no privileged intent."""

import re
from collections.abc import Callable

import discord
from discord.gateway import DiscordWebSocket
from discord.http import Route
from yarl import URL

from bernstein.errors import BernsteinError
from bernstein.features.chat.connector import GatedConnector
from bernstein.features.chat.platform import Message, MessageHandler, PlatformAccess

_FENCE = "```\n{}\n```"
_BAD_TOKEN_CLOSE_CODE = 4004


class Adapter:
    """Discord's implementation of `Platform`."""

    max_message_length = 2000 - len(_FENCE.format(""))
    prefix = ""

    def __init__(self, network: PlatformAccess) -> None:
        self._network = network
        self._client: discord.Client | None = None
        Route.BASE = network.url
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False

    def escape(self, text: str) -> str:
        """Spell out every third backtick in a row, which would end the code block. Discord has no escape for it."""
        return re.sub("(?<=``)`", "\u2039U+0060\u203a", text)

    async def listen(self, handle_message: MessageHandler, on_connected: Callable[[], None]) -> None:
        intents = discord.Intents(guilds=True, messages=True)
        client = discord.Client(intents=intents, connector=GatedConnector(self._network), max_messages=None)

        @client.event
        async def on_connect() -> None:
            self._client = client
            on_connected()

        @client.event
        async def on_message(message: discord.Message) -> None:
            mention = client.user and re.match(rf"\s*<@!?{client.user.id}>", message.content)
            from_person = not (message.author.bot or message.webhook_id or message.is_system())
            if from_person and message.content and (mention or isinstance(message.channel, discord.DMChannel)):
                text = message.content[mention.end() :] if mention else message.content
                await handle_message(Message(str(message.author.id), str(message.channel.id), str(message.id), text))

        try:
            async with client:
                await client.login(self._network.tokens[0])
                DiscordWebSocket.DEFAULT_GATEWAY = URL((await client.http.get_bot_gateway())[1])
                await client.connect()
        except (discord.LoginFailure, discord.ConnectionClosed) as error:
            if getattr(error, "code", _BAD_TOKEN_CLOSE_CODE) == _BAD_TOKEN_CLOSE_CODE:
                raise self._network.token_refused from None
            raise
        finally:
            self._client = None

    async def send(self, channel: str, text: str) -> None:
        if self._client is None:
            raise BernsteinError("there is no connection")
        await self._client.get_partial_messageable(int(channel)).send(
            _FENCE.format(text), allowed_mentions=discord.AllowedMentions.none(), suppress_embeds=True
        )
