"""The loop: decide, ask the gate, carry out the permit, record the outcome. It wakes on records and commands."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Awaitable, Callable
from typing import Any

from bernstein.engine import recovery
from bernstein.engine.context import LIVE_BYTES, Site
from bernstein.engine.control import commands
from bernstein.engine.control import socket as control
from bernstein.engine.control.signals import stop_signals
from bernstein.engine.effects import attempts, backlog, containers, hooks, landing, planner_output, spawn
from bernstein.errors import BernsteinError
from bernstein.evidence.action_table import ACTIONS, check_bindings
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.commands import PostTasks
from bernstein.policy.gate import Permit
from bernstein.sandbox.protocol import LostError
from bernstein.scheduler.decide import in_vain
from bernstein.verify.approvals import listed_in

EFFECTS: dict[str, Callable[[Site, Permit[Any]], Awaitable[None]]] = {
    "route": attempts.prepare,
    "wait": attempts.wait,
    "spawn": spawn.spawn,
    "collect": attempts.collect,
    "read": planner_output.read,
    "file_tickets": backlog.file_tickets,
    "merge": landing.merge,
    "foresee": landing.foresee,
    "check": landing.check,
    "hook": hooks.fire,
    "land": landing.land,
    "catch_up": landing.merge,
    "promote": landing.promote,
    "seal": landing.seal,
}
"""The function that carries out each kind of action whose effect, in the table of actions, is `loop`."""

check_bindings("effect", [kind for kind, row in ACTIONS.items() if row.effect == "loop"], EFFECTS)


class Loop:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._effects: set[asyncio.Task[None]] = set()
        self._crash: BaseException | None = None
        self._intake, self._posted = backlog.Intake(site), False
        for number in stop_signals():
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt, number)

    def _interrupt(self, number: int) -> None:
        self._stop(gently=number == signal.SIGINT and not self._site.brake.draining)

    def _stop(self, *, gently: bool) -> None:
        brake = self._site.brake
        (brake.drain if gently else brake.pull)()
        self._site.journal.changed.set()

    async def _obey(self, request: control.Request) -> str:
        site = self._site
        if request.command in ("approve", "reject"):
            return await control.judge(site.journal, request, site.keys.origin, listed_in(site.rules.document))
        if request.given:
            await commands.give(site.journal, request.given, request.token_id)
            self._posted |= isinstance(request.given, PostTasks)
            return "taken"
        if request.command == "output":
            at_work = site.at_work.get(request.task)
            text = await asyncio.to_thread(
                site.gateway.redactor.for_the_record, b"\n".join(at_work.lines if at_work else ())
            )
            return text[-LIVE_BYTES // 4 :].decode(errors="replace")
        site.brake.by = request.by
        self._stop(gently=request.command == "drain")
        return "stopping"

    async def run(self) -> None:
        """Until the run is sealed or paused. However this ends, no sandbox is left."""
        site, journal = self._site, self._site.journal
        try:
            async with control.listening(site.workshop.folder, self._obey):
                while site.state.status == "running" and not self._crash:
                    await self._step()
        finally:
            site.brake.pull()
            await asyncio.gather(*self._effects, return_exceptions=True)
        if problem := journal.failure or self._crash:
            raise problem

    async def _step(self) -> None:
        site, journal = self._site, self._site.journal
        brake, sealing = site.brake, any(isinstance(action, act.Seal) for action in site.state.open.values())
        told = (brake.pulled, brake.draining)
        if site.state.stopping:
            brake.pull()
        elif brake.pulled and not sealing:
            await journal.record(ev.Stopping(reason="signal", by=brake.by))
        elif brake.draining and not (site.state.draining or sealing):
            await journal.record(ev.Draining(by=brake.by))
        else:
            await self._intake.look()
        seen = site.state.records
        for name, at_work in site.at_work.items():
            if site.state.tasks[name].dismisses(at_work.attempt):
                at_work.stop.set()
        for permit in site.early.keys() & in_vain(site.state):
            site.early[permit].set()
        began = time.thread_time()
        verdicts = await journal.ask_due(self._observe)
        if not verdicts and self._posted:
            # Each look is at every waiting task, so during a flood of posts they get only a share of the time.
            self._posted = False
            await asyncio.sleep(min(8 * (time.thread_time() - began), 0.5))
        for verdict in verdicts:
            if isinstance(verdict, Permit) and verdict.action.kind in EFFECTS:
                effect = asyncio.create_task(self._carry_out(verdict))
                self._effects.add(effect)
                effect.add_done_callback(self._ended)
        if (
            not verdicts
            and site.state.status == "running"
            and told == (brake.pulled, brake.draining)
            and seen == site.state.records
            and not self._crash
        ):
            await self._wait()

    async def _wait(self) -> None:
        state, writing = self._site.state, self._site.journal.busy
        if self._intake.is_ending(state) and not writing:
            return
        if state.tasks and not (
            self._effects or writing or any(task.waits_for_a_person for task in state.tasks.values())
        ):
            raise BernsteinError("the scheduler has nothing to do and nothing to wait for. That is a bug.")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(backlog.LOOK_S if state.intake == "open" else None):
                await self._site.journal.changed.wait()

    def _observe(self, action: act.Action) -> act.Facts:
        return {"card_verified": spawn.card_verifies(self._site, action)} if isinstance(action, act.Spawn) else {}

    async def _carry_out(self, permit: Permit[act.Action]) -> None:
        site = self._site
        try:
            await EFFECTS[permit.action.kind](site, permit)
        except LostError as error:
            await site.journal.record(*await containers.loss(site, permit.seq, permit.action, error))
        except (BernsteinError, OSError) as error:
            if site.state.sealed:
                raise
            # The machine failed and not the agent, so the run pauses rather than spend retries.
            await site.journal.record(ev.Stopping(reason="error", detail=await site.keep(str(error))))
            await recovery.settle(site, permit.seq)

    def _ended(self, effect: asyncio.Task[None]) -> None:
        self._effects.discard(effect)
        self._crash = self._crash or effect.exception()
        self._site.journal.changed.set()
