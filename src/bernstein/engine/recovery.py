"""Gives an outcome to a permit whose effect was cut short, by looking at what really happened."""

import asyncio
from collections.abc import Callable
from typing import Any

from bernstein.engine.context import LandingContext
from bernstein.engine.effects import landing
from bernstein.evidence.action_table import ACTIONS, check_bindings
from bernstein.evidence.nested_actions import is_within
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.git.landing import refs


def _void(context: LandingContext, permit: int, action: act.Action) -> list[ev.Event]:
    """Void the permit. The effect is safe to repeat, so the scheduler can ask for it again."""
    return [ev.Voided(permit=permit)]


def _run_started(context: LandingContext, permit: int, action: act.StartRun) -> list[ev.Event]:
    """Count the run as started. Resuming makes the run's branch if it is not there."""
    return [ev.RunStarted(permit=permit)]


def _agent_exited(context: LandingContext, permit: int, action: act.Spawn) -> list[ev.Event]:
    return [ev.AgentExited(permit=permit, cause="interrupted")]


def _call_cut_off(context: LandingContext, permit: int, action: act.CallModel) -> list[ev.Event]:
    """Bill a model call whose cost is unknown like the run's most expensive call."""
    estimate = context.recording.state.highest_call_cost
    return [ev.ModelCalled(permit=permit, status=None, model=action.model, complete=False, estimate_micro_usd=estimate)]


def _inspect_branch(context: LandingContext, permit: int, action: act.Land) -> list[ev.Event]:
    """Look at the run's branch to see whether the commit landed."""
    if commit := refs.find_landed_commit(context.work_trees.repo, action):
        return landing.landed_events(context, permit, action, commit)
    return [ev.Voided(permit=permit)]


RECOVERIES: dict[str, Callable[[LandingContext, int, Any], list[ev.Event]]] = {
    "void": _void,
    "run_started": _run_started,
    "agent_exited": _agent_exited,
    "call_cut_off": _call_cut_off,
    "inspect_branch": _inspect_branch,
}
"""The function for each kind of recovery in the table of actions. Each returns the events that close the permit."""

check_bindings(
    "recovery", {row.recovery for row in ACTIONS.values() if row.outcomes and row.scope != "outside"}, RECOVERIES
)


async def recover_permit(context: LandingContext, permit: int) -> None:
    """Record an outcome for the permit if it has none, and first for each open permit that is nested in it."""
    journal = context.recording.journal
    action = journal.state.open_permits.get(permit)
    if action is None:
        return
    for other_permit, other_action in journal.state.open_permits.items():
        if is_within(other_action, permit, action):
            await recover_permit(context, other_permit)
    recover = RECOVERIES[ACTIONS[action.kind].recovery]
    await journal.record(*await asyncio.to_thread(recover, context, permit, action))


async def recover_all(context: LandingContext) -> None:
    """Record an outcome for every permit that a crash left open."""
    for permit in context.recording.state.open_permits:
        await recover_permit(context, permit)
