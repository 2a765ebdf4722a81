"""The engine's loop: decide, ask the policy gate, carry out the permit, record the outcome.

The loop sleeps until a record is appended, an effect ends, or a command or a signal arrives.
"""

import asyncio
import contextlib
import signal
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from bernstein.engine import recovery
from bernstein.engine.components import RunComponents
from bernstein.engine.control import commands
from bernstein.engine.control import socket as control
from bernstein.engine.control.signals import stop_signals
from bernstein.engine.effects import (
    backlog,
    checking,
    collection,
    hooks,
    landing,
    merging,
    planner_output,
    preparation,
    provider_wait,
    spawn,
)
from bernstein.engine.effects.containers import LostContainers
from bernstein.engine.intake import POLL_INTERVAL_S, Intake
from bernstein.engine.interactive.choices import SessionChoices
from bernstein.engine.project_environment.errors import ServiceError
from bernstein.engine.session.cards import card_verifies
from bernstein.engine.session.running_agent import MAX_RECENT_BYTES
from bernstein.errors import BernsteinError, SigningError
from bernstein.evidence.action_table import ACTIONS, check_bindings
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.commands import PostTasks
from bernstein.policy.gate import Permit
from bernstein.sandbox.protocol import LostError
from bernstein.scheduler.decide import obsolete_early_checks
from bernstein.verify.approvals import recorded_allowed_signers

Effect = Callable[[Permit[Any]], Awaitable[None]]
"""Carries out one permit, and records its outcome."""

EFFECTS: dict[str, Callable[[RunComponents], Effect]] = {
    "route": lambda run: partial(preparation.prepare, run.preparation),
    "wait": lambda run: partial(provider_wait.wait, run.journal, run.stop_signal),
    "spawn": lambda run: partial(spawn.spawn, run.agents),
    "collect": lambda run: partial(collection.collect, run.recording, run.work_trees),
    "read": lambda run: partial(planner_output.read_answer, run.planning),
    "file_tickets": lambda run: partial(backlog.file_tickets, run.journal, run.work_trees.repo.root),
    "merge": lambda run: partial(merging.merge, run.landing),
    "catch_up": lambda run: partial(merging.merge, run.landing),
    "foresee": lambda run: partial(merging.merge_speculatively, run.landing),
    "check": lambda run: partial(checking.run_check, run.checks),
    "hook": lambda run: partial(hooks.run_hook, run.recording, run.sandboxes, run.rules),
    "land": lambda run: partial(landing.land, run.landing),
    "promote": lambda run: partial(landing.promote, run.landing),
    "seal": lambda run: partial(landing.seal, run.landing),
}
"""For each kind of action whose effect is `loop` in the table of actions: its function, bound to what that needs."""

check_bindings("effect", [kind for kind, row in ACTIONS.items() if row.effect == "loop"], EFFECTS)

_SHOWN_OUTPUT_BYTES = MAX_RECENT_BYTES // 4


class RunLoop:
    """Drives one run until it is sealed or paused. Creating a loop installs the signal handlers that stop the run."""

    def __init__(self, components: RunComponents) -> None:
        self._components = components
        self._journal = components.journal
        self._recording = components.recording
        self._stop_signal = components.stop_signal
        self._intake = Intake(components.recording, components.work_trees, components.warn)
        self._lost_containers = LostContainers(components.recording)
        self._choices = SessionChoices(components.journal, components.stop_signal, components.person)
        self._running_effects: set[asyncio.Task[None]] = set()
        self._agent_effects: set[asyncio.Task[None]] = set()
        self._crash: BaseException | None = None
        self._tasks_were_posted = False
        for number in stop_signals():
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)

    async def run(self) -> None:
        """Take steps until the run is sealed or paused. However this ends, no sandbox is left running."""
        try:
            async with control.serve_control_socket(self._components.work_trees.folder, self._handle_request):
                while self._journal.state.status == "running" and not self._crash:
                    await self._step()
        finally:
            self._stop_signal.stop()
            await asyncio.gather(*self._running_effects, return_exceptions=True)
        if error := self._journal.failure or self._crash:
            raise error

    async def _step(self) -> None:
        """Start the effects that are due, or wait for something to happen if none is."""
        stop_flags = self._stop_flags()
        if not await self._record_stop_request():
            await self._intake.poll()
        records_before = self._journal.state.records
        self._stop_unwanted_work()
        started_at = time.thread_time()
        verdicts = await self._journal.request_due_permits(self._observed_facts, self._choices.holds)
        if not verdicts and self._tasks_were_posted:
            # Each decision looks at every waiting task, so during a flood of posts deciding gets only part of the time.
            self._tasks_were_posted = False
            await asyncio.sleep(min(8 * (time.thread_time() - started_at), 0.5))
        for verdict in verdicts:
            if isinstance(verdict, Permit) and verdict.action.kind in EFFECTS:
                effect = asyncio.create_task(self._carry_out(verdict))
                self._running_effects.add(effect)
                if isinstance(verdict.action, act.Spawn):
                    self._agent_effects.add(effect)
                effect.add_done_callback(self._on_effect_done)
        state = self._journal.state
        has_changed = verdicts or state.records != records_before or self._stop_flags() != stop_flags
        if state.status == "running" and not has_changed and not self._crash:
            await (self._choices.ask() if self._choices.is_due else self._wait_for_change())

    def _stop_flags(self) -> tuple[bool, bool]:
        return self._stop_signal.stopped, self._stop_signal.draining

    async def _record_stop_request(self) -> bool:
        """Make the stop signal and the log agree. Return whether the run is stopping, or has just begun to drain."""
        state = self._journal.state
        stop_signal = self._stop_signal
        if state.stopping:
            stop_signal.stop()
            return True
        if any(isinstance(action, act.Seal) for action in state.open_permits.values()):
            return False
        if stop_signal.stopped:
            await self._journal.record(ev.Stopping(reason="signal", by=stop_signal.by))
            return True
        if stop_signal.draining and not state.draining:
            await self._journal.record(ev.Draining(by=stop_signal.by))
            return True
        return False

    def _stop_unwanted_work(self) -> None:
        """Stop the agents whose attempts a command has ended, and the early checks whose results are of no use."""
        state = self._journal.state
        for task, agent in self._components.agents.running.items():
            if state.tasks[task].must_stop_agent(agent.attempt):
                agent.stop.set()
        early_check_stops = self._components.checks.early_check_stops
        for permit in early_check_stops.keys() & obsolete_early_checks(state):
            early_check_stops[permit].set()

    def _observed_facts(self, action: act.Action) -> act.Facts:
        """Return the facts for the policy gate that cannot be worked out from the records."""
        if isinstance(action, act.Spawn):
            return {"card_verified": card_verifies(self._recording, action)}
        return {}

    async def _wait_for_change(self) -> None:
        state = self._journal.state
        is_writing = self._journal.busy
        if self._intake.is_ready_to_close(state) and not is_writing:
            return
        is_working = self._running_effects or is_writing
        if state.tasks and not is_working and not any(task.waits_for_a_person for task in state.tasks.values()):
            raise BernsteinError("the scheduler has nothing to do and nothing to wait for. That is a bug.")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL_INTERVAL_S if state.intake == "open" else None):
                await self._journal.changed.wait()

    async def _carry_out(self, permit: Permit[Any]) -> None:
        """Run the permit's effect. If the machine fails under it, give the permit an outcome all the same."""
        try:
            effect = EFFECTS[permit.action.kind](self._components)
            try:
                await effect(permit)
            except ServiceError as error:
                await self._components.service_failures.record(permit, error)
        except LostError as error:
            await self._lost_containers.record(permit, error)
        except (BernsteinError, OSError) as error:
            if self._journal.state.sealed:
                raise
            if isinstance(error, SigningError):
                await self._let_agents_finish(error)
            # The machine failed and not the agent, so the run pauses rather than spend retries.
            detail = await self._recording.store_redacted(str(error))
            await self._journal.record(ev.Stopping(reason="error", detail=detail))
            await recovery.recover_permit(self._components.landing, permit.seq)

    async def _let_agents_finish(self, error: SigningError) -> None:
        """Start no further agent, and wait for those at work, so that the pause wastes none of their work."""
        if self._agent_effects:
            self._components.warn(f"the run will pause when its agents have finished, because {error}")
            self._stop_signal.by = "Bernstein"
            self._request_stop(drain=True)
            await asyncio.wait(self._agent_effects)

    def _on_effect_done(self, effect: asyncio.Task[None]) -> None:
        self._running_effects.discard(effect)
        self._agent_effects.discard(effect)
        self._crash = self._crash or effect.exception()
        self._journal.changed.set()

    def _on_signal(self, number: int) -> None:
        """Drain the run at the first Ctrl-C, and stop it at the second or at any other signal."""
        self._request_stop(drain=number == signal.SIGINT and not self._stop_signal.draining)

    def _request_stop(self, *, drain: bool) -> None:
        if drain:
            self._stop_signal.drain()
        else:
            self._stop_signal.stop()
        self._journal.changed.set()

    async def _handle_request(self, request: control.ControlRequest) -> str:
        """Carry out a request from the control socket, and return the answer."""
        if request.command in ("approve", "reject"):
            signers = recorded_allowed_signers(self._components.rules.document)
            return await control.record_review(self._journal, request, self._recording.keys.origin, signers)
        if request.given:
            await commands.submit_command(self._journal, request.given, request.token_id)
            if isinstance(request.given, PostTasks):
                self._tasks_were_posted = True
            return "taken"
        if request.command == "output":
            return await self._recent_output(request.task)
        self._stop_signal.by = request.by
        self._request_stop(drain=request.command == "drain")
        return "stopping"

    async def _recent_output(self, task: str) -> str:
        """Return the end of what the task's agent has printed. It is redacted before it is cut, to split no key."""
        agent = self._components.agents.running.get(task)
        output = b"\n".join(agent.recent_lines) if agent else b""
        redacted = await asyncio.to_thread(self._recording.redactor.for_storage, output)
        return redacted[-_SHOWN_OUTPUT_BYTES:].decode(errors="replace")
