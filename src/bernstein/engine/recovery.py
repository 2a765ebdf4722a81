"""Gives an outcome to a permit whose effect was cut short, by looking at what really happened."""

import asyncio

from bernstein.engine.context import Site
from bernstein.engine.effects import landing
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.git import refs


def _outcome(site: Site, permit: int, action: act.Action) -> list[ev.Event]:
    match action:
        case act.StartRun():
            # Resuming makes the branch if it is not there.
            return [ev.RunStarted(permit=permit)]
        case act.Spawn():
            return [ev.AgentExited(permit=permit, cause="interrupted")]
        case act.CallModel():
            return [
                ev.ModelCalled(
                    permit=permit,
                    status=None,
                    model=action.model,
                    complete=False,
                    estimate_micro_usd=site.state.dearest,
                )
            ]
        case act.Land():
            if commit := refs.landed(site.workshop.repo, action):
                return landing.landed(site, permit, action, commit)
    # Every other effect is safe to do twice.
    return [ev.Voided(permit=permit)]


def _is_within(inner: act.Action, permit: int, outer: act.Action) -> bool:
    if isinstance(inner, act.SetUp):
        return inner.within == permit
    if isinstance(inner, act.Connect) and inner.set_up is not None:
        return inner.set_up == permit
    of_an_agent = isinstance(inner, act.CallModel | act.Connect | act.KeepLogin)
    return of_an_agent and isinstance(outer, act.Spawn) and getattr(inner, "task", None) == outer.task


async def settle(site: Site, permit: int) -> None:
    if action := site.state.open.get(permit):
        for inner, other in site.state.open.items():
            if _is_within(other, permit, action):
                await settle(site, inner)
        await site.journal.record(*await asyncio.to_thread(_outcome, site, permit, action))


async def settle_all(site: Site) -> None:
    for permit in site.state.open:
        await settle(site, permit)
