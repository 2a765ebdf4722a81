"""Records where each container ran, and what it means for the run when a container is lost."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from bernstein import __version__
from bernstein.engine.context import RecordingContext
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import Action
from bernstein.evidence.records.environment import Placement
from bernstein.identity.cards import Grant, issue_card
from bernstein.policy.gate import Permit
from bernstein.sandbox.protocol import LostError

MAX_LOSSES = 3
"""The run pauses when one task has lost this many containers, which is too many for chance. `resume` counts afresh."""


def placement_recorder(
    recording: RecordingContext, permit: int, grant: Grant | None = None
) -> Callable[[Placement], Awaitable[None]]:
    """Return the `on_placed` callback that records a container's image and node.

    For an agent, pass its `grant`. Its card is then signed again with the node, before the agent starts.
    """

    async def record_placement(placement: Placement) -> None:
        card = None
        if grant:
            title = recording.state.tasks[grant.task].spec.title
            signed = issue_card(grant.model_copy(update=placement.as_json_data()), title, __version__, recording.keys)
            card = await asyncio.to_thread(recording.blobs.put, signed)
        await recording.journal.record(ev.Placed(permit=permit, image=placement.image, node=placement.node, card=card))

    return record_placement


class LostContainers:
    """Counts each task's lost containers, and closes the permits of the effects that ran in them."""

    def __init__(self, recording: RecordingContext) -> None:
        self._recording = recording
        self._count_by_task: Counter[str | None] = Counter()

    async def record(self, permit: Permit[Action], error: LostError) -> None:
        """Record an outcome that costs the task no attempt, and pause the run if another try would not help."""
        task = getattr(permit.action, "task", None)
        self._count_by_task[task] += 1
        detail = await self._recording.store_redacted(f"its container was lost: {error}")
        events: list[ev.Event]
        if ACTIONS[permit.action.kind].recovery == "agent_exited":
            events = [ev.AgentExited(permit=permit.seq, cause="sandbox", detail=detail)]
        else:
            events = [ev.Voided(permit=permit.seq, detail=detail)]
        if not error.retry or self._count_by_task[task] >= MAX_LOSSES:
            reason = f"{MAX_LOSSES} containers were lost. The last one: {error}" if error.retry else str(error)
            events.append(ev.Stopping(reason="error", detail=await self._recording.store_redacted(reason)))
        await self._recording.journal.record(*events)
