"""Gives an outcome to a permit whose effect was cut short, by looking at what really happened."""

import asyncio
from collections.abc import Callable
from typing import Any

from bernstein.engine.context import Site
from bernstein.engine.effects import landing
from bernstein.evidence.action_table import ACTIONS, check_bindings
from bernstein.evidence.nested_actions import is_within
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.git import refs


def _void(site: Site, permit: int, action: act.Action) -> list[ev.Event]:
    return [ev.Voided(permit=permit)]


def _run_started(site: Site, permit: int, action: act.StartRun) -> list[ev.Event]:
    return [ev.RunStarted(permit=permit)]


def _agent_exited(site: Site, permit: int, action: act.Spawn) -> list[ev.Event]:
    return [ev.AgentExited(permit=permit, cause="interrupted")]


def _call_cut_off(site: Site, permit: int, action: act.CallModel) -> list[ev.Event]:
    estimate = site.state.dearest
    return [ev.ModelCalled(permit=permit, status=None, model=action.model, complete=False, estimate_micro_usd=estimate)]


def _inspect_branch(site: Site, permit: int, action: act.Land) -> list[ev.Event]:
    if commit := refs.landed(site.workshop.repo, action):
        return landing.landed(site, permit, action, commit)
    return [ev.Voided(permit=permit)]


RECOVERIES: dict[str, Callable[[Site, int, Any], list[ev.Event]]] = {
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


async def settle(site: Site, permit: int) -> None:
    if action := site.state.open.get(permit):
        for inner, other in site.state.open.items():
            if is_within(other, permit, action):
                await settle(site, inner)
        recover = RECOVERIES[ACTIONS[action.kind].recovery]
        await site.journal.record(*await asyncio.to_thread(recover, site, permit, action))


async def settle_all(site: Site) -> None:
    for permit in site.state.open:
        await settle(site, permit)
