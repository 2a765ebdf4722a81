"""What the log is told of containers: where each ran, and why one was lost."""

import asyncio
from collections.abc import Awaitable, Callable

from bernstein import __version__
from bernstein.engine.context import Site
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import Action
from bernstein.evidence.records.environment import Placement
from bernstein.identity.cards import Grant, issue_card
from bernstein.sandbox.protocol import LostError

MAX_LOSSES = 3
"""Of one task's containers, until the run is resumed. More would not be chance."""


def recorder(site: Site, permit: int, grant: Grant | None = None) -> Callable[[Placement], Awaitable[None]]:
    """An agent's card is signed again, now that its node is known, and before the agent starts."""

    async def placed(where: Placement) -> None:
        card = None
        if grant:
            title = site.state.tasks[grant.task].spec.title
            signed = issue_card(grant.model_copy(update=where.plain()), title, __version__, site.keys)
            card = await asyncio.to_thread(site.blobs.put, signed)
        await site.journal.record(ev.Placed(permit=permit, image=where.image, node=where.node, card=card))

    return placed


async def loss(site: Site, permit: int, action: Action, error: LostError) -> list[ev.Event]:
    """The effect's outcome, which costs the task no attempt, and a pause if another try would not help."""
    task = getattr(action, "task", None)
    site.losses[task] += 1
    detail = await site.keep(f"its container was lost: {error}")
    outcome = (
        ev.AgentExited(permit=permit, cause="sandbox", detail=detail)
        if ACTIONS[action.kind].recovery == "agent_exited"
        else ev.Voided(permit=permit, detail=detail)
    )
    if error.retry and site.losses[task] < MAX_LOSSES:
        return [outcome]
    why = f"{MAX_LOSSES} containers were lost, the last one so: " * error.retry + str(error)
    return [outcome, ev.Stopping(reason="error", detail=await site.keep(why))]
