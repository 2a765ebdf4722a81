"""The protocol for a chat platform's adapter, and the connections that an adapter may use."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Protocol

from bernstein.engine.operator.connections import Connections
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.operator_actions import ContactService
from bernstein.net.client import Service
from bernstein.net.outbound import Proxy, tls_context
from bernstein.text.display import one_line


@dataclass(frozen=True)
class PlatformInfo:
    """The fixed facts about a platform: the modules of its SDK, its API's URL, and the tokens that it needs."""

    modules: tuple[str, ...]
    url: str
    user_id_pattern: str
    """People are identified by id because, unlike a name, an id cannot be changed or taken over."""
    example_user_id: str
    token_names: tuple[str, ...] = ("TOKEN",)


PLATFORMS = {
    "telegram": PlatformInfo(("telegram",), "https://api.telegram.org", "[1-9][0-9]{0,19}", "123456789"),
    "slack": PlatformInfo(
        ("slack_sdk", "aiohttp"), "https://slack.com/api", "[UW][A-Z0-9]{2,30}", "U012AB3CD", ("TOKEN", "APP_TOKEN")
    ),
    "discord": PlatformInfo(("discord",), "https://discord.com/api/v10", "[1-9][0-9]{14,19}", "80351110224678912"),
}


@dataclass(frozen=True)
class Message:
    """A message that a person addressed to the bot. `person` is the sender's id."""

    person: str
    channel: str
    id: str
    """This is unique only within its channel."""
    text: str
    """The text without the mention or the prefix that addressed it to the bot."""


MessageHandler = Callable[[Message], Awaitable[None]]


class Platform(Protocol):
    """An adapter for one chat platform. Its module defines it under the name `Adapter`."""

    max_message_length: int
    """The limit on one message's text, in UTF-16 code units."""
    prefix: str
    """What a command begins with, when it is sent to the bot directly."""

    def escape(self, text: str) -> str:
        """Escape anything that the platform would interpret as markup even inside a code block."""

    async def listen(self, on_message: MessageHandler, on_connected: Callable[[], None]) -> None:
        """Pass on messages until the connection is lost. A UsageError means that reconnecting would not help."""

    async def send(self, channel: str, text: str) -> None:
        """Send the text as a code block, with no mentions and no link previews. Wait out any rate limit."""


class PlatformAccess(AsyncExitStack):
    """The tokens and the network access of a platform's SDK.

    Each host that the SDK connects to first needs a permit from the policy gate, which is held until the bot stops.
    """

    def __init__(self, name: str, connections: Connections) -> None:
        """Read the platform's settings without connecting. Raise UsageError if the SDK or a token is missing."""
        super().__init__()
        self.name = name
        self.connections = connections
        info = PLATFORMS[name]
        if not all(map(find_spec, info.modules)):
            raise UsageError(f"{name} needs the extra `{name}`. In Bernstein's checkout, run: pip install '.[{name}]'")
        variables = [f"BERNSTEIN_{name.upper()}_{token_name}" for token_name in info.token_names]
        self.tokens = [os.environ.get(variable, "").strip() for variable in variables]
        for variable, token in zip(variables, self.tokens, strict=True):
            if not re.fullmatch(r"[\w.:+=-]{1,500}", token, re.ASCII):
                raise UsageError(f"{variable} is not set to a token. docs/chat.md says where {name} gives you one.")
        self.token_refused = UsageError(f"{name} refuses the token. Check {' and '.join(variables)}.")
        self._setting = f"BERNSTEIN_{name.upper()}_API_URL"
        self.url = os.environ.get(self._setting, "").strip().rstrip("/") or info.url
        self.api = self._service(self.url, self._setting)
        self.tls = tls_context(client_certificate=False)
        self._admitted: set[ContactService] = set()
        self._admit_lock = asyncio.Lock()
        self.denial: BernsteinError | None = None
        """The policy's denial of a connection. It is saved for the bot to raise, because SDKs retry on any error."""

    def platform(self) -> Platform:
        """Import the platform's SDK, and return its adapter."""
        adapter: Platform = import_module(f"bernstein.features.chat.{self.name}").Adapter(self)
        return adapter

    def _service(self, url: str, setting: str) -> Service:
        return Service(self.name, re.sub("^ws", "http", url), setting, {"authorization": self.tokens[0]})

    async def permit_connection(self, url: str) -> Proxy | None:
        """Get a permit to connect to the URL's host, unless one is held. Return the proxy that the permit names."""
        try:
            service = self._service(url, f"an address that {self._setting} led to")
            contact = service.contact_action("listen", "commands", writes=False)
            async with self._admit_lock:
                if contact not in self._admitted:
                    (await self.enter_async_context(self.connections.effect(contact))).redeem()
                    self._admitted.add(contact)
        except BernsteinError as error:
            # Suggest --allow-chat-host, because --allow-network would open the host to agents too.
            self.denial = type(error)(str(error).replace("--allow-network", "--allow-chat-host"))
            raise self.denial from error
        return service.proxy

    def redacted(self, error: object) -> str:
        """Return an SDK's error message without the tokens, and without the query of a URL, which may hold a secret."""
        text = str(error) or type(error).__name__
        for token in self.tokens:
            text = text.replace(token, "[token]")
        return one_line(re.sub(r"(://[^\s?]*)\?\S*", r"\1", text), 400)
