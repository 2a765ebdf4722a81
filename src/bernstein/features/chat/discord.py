"""Discord's API and gateway. Direct messages and mentions need no privileged intent."""

import re
from collections.abc import Callable

import discord
from discord.gateway import DiscordWebSocket
from discord.http import Route
from yarl import URL

from bernstein.errors import BernsteinError
from bernstein.features.chat.connector import GatedConnector
from bernstein.features.chat.platform import Hear, Links, Message

_FENCE = "```\n{}\n```"
_BAD_TOKEN = 4004


class Link:
    size, prefix = 2000 - len(_FENCE.format("")), ""

    def __init__(self, links: Links) -> None:
        self._links = links
        self._client: discord.Client | None = None
        Route.BASE = links.url
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False

    def quoted(self, text: str) -> str:
        """Nothing can be escaped within a fence, and three backticks end it."""
        return re.sub("(?<=``)`", "\u2039U+0060\u203a", text)

    async def listen(self, hear: Hear, ready: Callable[[], None]) -> None:
        intents = discord.Intents(guilds=True, messages=True)
        client = discord.Client(intents=intents, connector=GatedConnector(self._links), max_messages=None)

        @client.event
        async def on_connect() -> None:
            self._client = client
            ready()

        @client.event
        async def on_message(said: discord.Message) -> None:
            mention = client.user and re.match(rf"\s*<@!?{client.user.id}>", said.content)
            theirs = not (said.author.bot or said.webhook_id or said.is_system())
            if theirs and said.content and (mention or isinstance(said.channel, discord.DMChannel)):
                where = (str(said.author.id), str(said.channel.id), str(said.id))
                await hear(Message(*where, said.content[mention.end() if mention else 0 :]))

        try:
            async with client:
                await client.login(self._links.tokens[0])
                DiscordWebSocket.DEFAULT_GATEWAY = URL((await client.http.get_bot_gateway())[1])
                await client.connect()
        except (discord.LoginFailure, discord.ConnectionClosed) as error:
            if getattr(error, "code", _BAD_TOKEN) == _BAD_TOKEN:
                raise self._links.refused from None
            raise
        finally:
            self._client = None

    async def send(self, channel: str, text: str) -> None:
        if self._client is None:
            raise BernsteinError("there is no connection")
        await self._client.get_partial_messageable(int(channel)).send(
            _FENCE.format(text), allowed_mentions=discord.AllowedMentions.none(), suppress_embeds=True
        )
