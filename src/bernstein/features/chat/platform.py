"""What the core needs of a platform, and the gated way out that a platform is given."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Protocol

from bernstein.engine.operator.connections import Contacts
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.operator_actions import Contact
from bernstein.evidence.records.text import one_line
from bernstein.net.client import Service
from bernstein.net.outbound import Proxy, tls_context


@dataclass(frozen=True)
class Kind:
    modules: tuple[str, ...]
    url: str
    person: str
    """The pattern of an id, which unlike a name cannot be changed or taken over."""
    example: str
    tokens: tuple[str, ...] = ("TOKEN",)


KINDS = {
    "telegram": Kind(("telegram",), "https://api.telegram.org", "[1-9][0-9]{0,19}", "123456789"),
    "slack": Kind(
        ("slack_sdk", "aiohttp"), "https://slack.com/api", "[UW][A-Z0-9]{2,30}", "U012AB3CD", ("TOKEN", "APP_TOKEN")
    ),
    "discord": Kind(("discord",), "https://discord.com/api/v10", "[1-9][0-9]{14,19}", "80351110224678912"),
}


@dataclass(frozen=True)
class Message:
    person: str
    channel: str
    id: str
    """Within its channel."""
    text: str
    """Without what addressed it to the bot."""


Hear = Callable[[Message], Awaitable[None]]


class Platform(Protocol):
    size: int
    """Of one message's text, in UTF-16 units."""
    prefix: str
    """What a command begins with, when it is sent to the bot directly."""

    def quoted(self, text: str) -> str:
        """With what would still be markup spelled out."""

    async def listen(self, hear: Hear, ready: Callable[[], None]) -> None:
        """Until the connection is lost. A UsageError means that another try would not help."""

    async def send(self, channel: str, text: str) -> None:
        """As code, with no mention and no preview. It waits out a rate limit."""


class Links(AsyncExitStack):
    """Each host that an SDK connects to takes a permit first, which lasts as long as the server."""

    def __init__(self, name: str, contacts: Contacts) -> None:
        """It raises if something is lacking, and connects to nothing."""
        super().__init__()
        self.name, self.contacts, kind = name, contacts, KINDS[name]
        if not all(map(find_spec, kind.modules)):
            raise UsageError(f"{name} needs the extra `{name}`. In Bernstein's checkout, run: pip install '.[{name}]'")
        variables = [f"BERNSTEIN_{name.upper()}_{what}" for what in kind.tokens]
        self.tokens = [os.environ.get(variable, "").strip() for variable in variables]
        for variable, token in zip(variables, self.tokens, strict=True):
            if not re.fullmatch(r"[\w.:+=-]{1,500}", token, re.ASCII):
                raise UsageError(f"{variable} is not set to a token. docs/chat.md says where {name} gives you one.")
        self.refused = UsageError(f"{name} refuses the token. Check {' and '.join(variables)}.")
        self._setting = f"BERNSTEIN_{name.upper()}_API_URL"
        self.url = os.environ.get(self._setting, "").strip().rstrip("/") or kind.url
        self.api, self.tls = self._service(self.url, self._setting), tls_context(identified=False)
        self._admitted: set[Contact] = set()
        self._turn = asyncio.Lock()
        self.denial: BernsteinError | None = None
        """Kept, since an SDK takes any error for a reason to try again."""

    def platform(self) -> Platform:
        made: Platform = import_module(f"bernstein.features.chat.{self.name}").Link(self)
        return made

    def _service(self, url: str, setting: str) -> Service:
        return Service(self.name, re.sub("^ws", "http", url), setting, {"authorization": self.tokens[0]})

    async def admit(self, url: str) -> Proxy | None:
        """The proxy that the permit names."""
        try:
            service = self._service(url, f"an address that {self._setting} led to")
            contact = service.contact("listen", "commands", writes=False)
            async with self._turn:
                if contact not in self._admitted:
                    (await self.enter_async_context(self.contacts.effect(contact))).redeem()
                    self._admitted.add(contact)
        except BernsteinError as error:
            # That flag would open the host to agents too.
            self.denial = type(error)(str(error).replace("--allow-network", "--allow-chat-host"))
            raise self.denial from error
        return service.proxy

    def safe(self, problem: object) -> str:
        """An SDK's words can hold the token, or a WebSocket's ticket."""
        text = str(problem) or type(problem).__name__
        for token in self.tokens:
            text = text.replace(token, "[token]")
        return one_line(re.sub(r"(://[^\s?]*)\?\S*", r"\1", text), 400)
