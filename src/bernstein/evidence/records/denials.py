"""What counts as a denial. Every view, count and export asks here, so that they all agree."""

from typing import TypeGuard

from bernstein.evidence.records.events import Decided, Event


def is_denial(event: Event) -> TypeGuard[Decided]:
    """Whether the policy gate refused an action of any kind. Each such record is one denial, however many rules agree.

    A change that lacks nothing but a person's approval is waiting, and was not denied.
    """
    return isinstance(event, Decided) and not event.allowed and not event.approvable
