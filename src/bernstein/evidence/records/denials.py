"""Defines what counts as a denial. Every view, count and export uses this definition, so that they all agree."""

from typing import TypeGuard

from bernstein.evidence.records.events import Decided, Event


def is_denial(event: Event) -> TypeGuard[Decided]:
    """Return whether the event records that the policy gate denied an action of any kind.

    Each such record is one denial, however many rules denied it. A change that lacks only a person's approval is
    waiting, and does not count as denied.
    """
    return isinstance(event, Decided) and not event.allowed and not event.approvable
