"""Connections to forges, trackers, chats and webhooks. Each needs a permit from the policy gate, and is logged."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

from bernstein.engine.operator.gate import OperatorGate
from bernstein.evidence.facts import unlisted_endpoints
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.operator_actions import ContactService
from bernstein.net.client import Client, Service
from bernstein.policy.gate import Permit


@dataclass(frozen=True)
class Connections:
    """Opens connections to other services, under one policy and one network allowance."""

    operator_gate: Callable[[], OperatorGate]
    """Opens the operator gate. It is called for each connection, since the keys may be rotated while a watcher runs."""
    allow_network: tuple[str, ...]

    def effect(
        self, action: ContactService, *, other_hosts: str = ""
    ) -> AbstractAsyncContextManager[Permit[ContactService]]:
        """Return a context that holds a permit and no client. It is for git and SDKs, which connect by themselves.

        `other_hosts` is for a program that may go on to hosts which nobody can name beforehand. It says what to do if
        the policy needs every host to be named.
        """
        return self.operator_gate().effect(action, *self._facts_and_remedy(action, other_hosts))

    def predict_denial(self, action: ContactService, *, other_hosts: str = "") -> str | None:
        """Return why the policy would deny a later `effect`, with the remedy. This permits and records nothing."""
        facts, remedy = self._facts_and_remedy(action, other_hosts)
        rules = self.operator_gate().rules
        ruling = rules.judge("operator", action.kind, None, facts)
        return None if ruling.allowed else f"{rules.explain([*ruling.rules, *ruling.errors])}.{remedy}"

    def _facts_and_remedy(self, action: ContactService, other_hosts: str) -> tuple[Facts, str]:
        missing = unlisted_endpoints(self.allow_network, action) if action.host else []
        facts: Facts = action.model_dump(include={"service", "purpose", "subject", "writes", "host", "port"})
        flags = " ".join(f"--allow-network {name}" for name in missing)
        remedy = f" To name it, add: {flags}" if missing else ""
        is_named = not (missing or other_hosts)
        return facts | {"named": is_named}, other_hosts or remedy

    @asynccontextmanager
    async def open(
        self, service: Service, purpose: str, subject: str, *, writes: bool = False
    ) -> AsyncIterator[Client]:
        """Yield an HTTP client for the service. One permit covers any number of reads, but each write takes its own."""
        async with (
            self.effect(service.contact_action(purpose, subject, writes=writes)) as permit,
            Client(permit, service) as client,
        ):
            yield client
