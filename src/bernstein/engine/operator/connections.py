"""The way to a forge, a tracker, a chat or a webhook: through the gate, and into the log."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

from bernstein.engine.operator.gate import Desk
from bernstein.evidence.facts import unnamed
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.operator_actions import Contact
from bernstein.net.client import Client, Service
from bernstein.policy.gate import Permit


@dataclass(frozen=True)
class Contacts:
    desk: Callable[[], Desk]
    """Asked each time, since the keys may be rotated while a watcher runs."""
    allow_network: tuple[str, ...]

    def effect(self, action: Contact) -> AbstractAsyncContextManager[Permit[Contact]]:
        """For git and for SDKs, which make their own connections."""
        missing = unnamed(self.allow_network, action) if action.host else []
        facts: Facts = action.model_dump(include={"service", "purpose", "subject", "writes", "host", "port"})
        remedy = " To name it, add:" + "".join(f" --allow-network {name}" for name in missing) if missing else ""
        return self.desk().effect(action, facts | {"named": not missing}, remedy)

    @asynccontextmanager
    async def open(
        self, service: Service, purpose: str, subject: str, *, writes: bool = False
    ) -> AsyncIterator[Client]:
        """A watcher reads under one permit for as long as it likes. Each write takes its own."""
        async with (
            self.effect(service.contact(purpose, subject, writes=writes)) as permit,
            Client(permit, service) as client,
        ):
            yield client
