"""Permits from the real policy gate, for effects that a test calls in its own process."""

import asyncio
from functools import cache

from bernstein.config.policy_cases import default_facts
from bernstein.evidence.records.record import Record
from bernstein.log.writer import Receipt
from bernstein.policy.gate import PolicyGate
from bernstein.policy.rules import Rules


@cache
def standard():
    return Rules.shipped([])


def permit(action, actor="scheduler"):
    async def append(actor, events):
        return Receipt((Record(0, "", "run", actor, events[0]),), b"")

    return asyncio.run(
        PolicyGate(standard(), "run", append).request(actor, action, default_facts(standard(), action.kind))
    )
