"""Takes the commands of the task server, MCP and the dashboards to the run that they are for. Each call blocks."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

from bernstein.api.projection import Board
from bernstein.api.run_control import Steering
from bernstein.api.runner import Runner
from bernstein.api.supervisor import Supervisor
from bernstein.config import requests
from bernstein.crypto.canonical import sha256
from bernstein.engine.control import commands
from bernstein.engine.control import socket as control
from bernstein.engine.control.commands import ClosingError, Giver, Orders
from bernstein.engine.control.ownership import OwnedError, run_folder
from bernstein.engine.control.socket import Request
from bernstein.engine.control.task_view import status_of
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import Desk
from bernstein.engine.preflight.credentials import redactor_for
from bernstein.errors import BernsteinError, RequestError, UsageError
from bernstein.evidence.exposure import untrusted_input
from bernstein.evidence.records.commands import Command
from bernstein.evidence.records.operator_actions import Announce, CloseTask
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.records.text import one_line
from bernstein.evidence.state import RunState, TaskState
from bernstein.identity.keyring import origin
from bernstein.net.redaction import Redactor
from bernstein.policy.rules import Rules
from bernstein.verify.approvals import listed_in

Found = tuple[RunState, TaskState]
PATIENCE_S = 60
"""How long a posted task waits for a run that is ending."""
ENDING_S = 20
"""How long a command waits for a paused run's engine to leave, so that another can start."""
_BY_CHOICE = ("signal", "drained", "approval")
"""A run that paused for another reason needs a person's look, so no post starts it again."""


def posted_id(key: str, number: int = 0) -> str:
    return sha256(f"{number}:{key}".encode())[:12]


class Dispatch:
    def __init__(
        self,
        board: Board,
        runner: Runner | None = None,
        rules: Rules | None = None,
        own_secrets: Sequence[str] = (),
        admit: Callable[[RunState, Giver], None] = lambda *_: None,
    ) -> None:
        """With no `runner` it starts no run. `rules` judge what belongs to no run. `admit` raises to turn one away."""
        self._admit = admit
        self.board, self.runner, self._rules, self._secrets = board, runner, rules, own_secrets
        self._steering = Steering(board.store.root)
        self._last_redactor: tuple[str | None, Redactor | None] = (None, None)
        self.supervisor = Supervisor(board, runner)

    @cached_property
    def desk(self) -> Desk:
        return Desk(checked_writer(self.board.store), rules=self._rules)

    def _redactor(self, state: RunState | None) -> Redactor:
        name, (known, redactor) = state.run_id if state else None, self._last_redactor
        if redactor is None or known != name:
            (redactor := redactor_for(state.spec if state else RunSpec(name="", tasks=()))).add(*self._secrets)
            self._last_redactor = (name, redactor)
        return redactor

    def _send(self, state: RunState, request: Request, wakes_from: Sequence[str]) -> None:
        while (answer := self._steering.tell(state.run_id, request)) is None:
            if self._write(state.run_id, request):
                break
        state = self.board.refresh().runs[state.run_id]
        if state.spec.api == "served" and not request.token_id:
            # An engine that has just paused still takes a command, and acts on it no more.
            if answer and state.status == "paused":
                self._steering.wait([state.run_id], ENDING_S)
            self.supervisor.try_afresh()
            # The command is in the log whatever happens here. A failure shows in the health and the alerts.
            with contextlib.suppress(BernsteinError, OSError):
                self.supervisor.wake(wakes_from)

    def _write(self, run_id: str, request: Request) -> bool:
        """Straight into the log, unless an engine has come to own the run."""
        with self.supervisor.alone, contextlib.suppress(OwnedError):
            if (state := self.board.sound().runs[run_id]).sealed or state.abandoned:
                raise ClosingError(409, f"run {run_id} has ended.")
            if not self.board.is_live(state):
                with control.without_engine(self.board.store, run_id) as journal:
                    if request.given:
                        asyncio.run(commands.give(journal, request.given, request.token_id))
                    else:
                        people, log = listed_in(self.board.blobs.get(state.policy or "")), self.board.store.log_id()
                        asyncio.run(control.judge(journal, request, origin(log or ""), people))
                return True
        return False

    def _give(self, state: RunState, giver: Giver, make: Callable[[Orders], Command], *, wakes: bool) -> None:
        self._admit(state, giver)
        command = make(Orders(state, self.board.blobs, self._redactor(state), giver))
        request = Request(command="give", given=command, token_id=giver.token_id)
        self._send(state, request, _BY_CHOICE if wakes else ("approval",))

    def order(
        self, name: str, run: str | None, giver: Giver, make: Callable[[Orders], Command], *, wakes: bool = False
    ) -> Found:
        """One command about one task. With `wakes`, a served run that was stopped goes on."""
        self.board.sound()
        state, _ = self.board.find(name, run)
        self._give(state, giver, make, wakes=wakes)
        return self.board.find(name, state.run_id)

    def claim_next(self, role: str, giver: Giver) -> Found:
        self.board.sound()
        free = [
            (state, task)
            for state in self.board.scope()
            if state.spec.api and not (state.sealed or state.abandoned)
            for task in state.work
            if (task.spec.role, status_of(task)) == (role.lower(), "open")
            and all(state.tasks[need].phase in ("done", "no_changes") for need in task.spec.depends_on)
        ]
        for state, task in sorted(free, key=lambda found: found[1].spec.priority):
            try:
                return self.order(name := task.spec.id, state.run_id, giver, lambda made: made.claim(name))
            except RequestError as error:
                if error.status != 409:
                    raise
        raise RequestError(404, f'no open task of the role "{one_line(role)}" is ready.')

    def post(self, bodies: Sequence[requests.NewTask], giver: Giver, key: str | None = None) -> list[Found]:
        """All or none. The same `key` gives the same tasks again, also after a restart."""
        seed = secrets.token_hex(16) if key is None else key
        names = [posted_id(seed, number) for number in range(len(bodies))]
        return self._post(list(zip(names, bodies, strict=True)), giver, compare=True)

    def subtask(self, body: requests.NewSubtask, giver: Giver, run: str | None = None) -> Found:
        self.board.sound()
        state, parent = self.board.find(body.parent_task_id, run)
        named = (commands.subtask_id(state.run_id, body), commands.as_task(body, parent, state))
        return self._post([named], giver, compare=False, into=state if giver.token_id else None)[0]

    def _post(
        self, named: list[tuple[str, requests.NewTask]], giver: Giver, *, compare: bool, into: RunState | None = None
    ) -> list[Found]:
        deadline, refusal = time.monotonic() + PATIENCE_S, None
        while True:
            self.board.sound()
            # After a refusal too: the same request may have come twice, or its answer may have been lost.
            if self.board.look_for(named[0][0]):
                return self._repeated(named, compare=compare)
            if refusal and (into or self.board.pinned or not isinstance(refusal, ClosingError)):
                raise refusal
            try:
                whole = [(name, self._with_parent(body)) for name, body in named]
                state = into or self._open_run(whole, giver, deadline)
                # The same request may have joined a run that ended while this one waited.
                if self.board.look_for(named[0][0]):
                    continue
                earlier = self._earlier(state, whole)
                self._give(state, giver, lambda made: made.post(whole, earlier), wakes=True)  # noqa: B023
            except RequestError as error:
                refusal = error

    def _repeated(self, named: list[tuple[str, requests.NewTask]], *, compare: bool) -> list[Found]:
        found = [one for name, _ in named if (one := self.board.look_for(name))]
        kept = [task.post and task.post.fingerprint for _, task in found]
        if compare and kept != [requests.fingerprint(body) for _, body in named]:
            raise RequestError(422, "this Idempotency-Key was used for another request. Choose a new one.")
        return found

    def _with_parent(self, body: requests.NewTask) -> requests.NewTask:
        """It takes on the untrusted input of its parent and of what it depends on, whichever run it comes to join."""
        taint: set[str] = {*body.origins}
        for name in (*body.depends_on, *filter(None, [body.parent_task_id])):
            if (found := self.board.look_for(name)) is None:
                raise commands.unknown_dependency(name)
            taint |= untrusted_input(*found)
        return body.model_copy(update={"origins": sorted(taint)})

    def _earlier(self, state: RunState | None, named: list[tuple[str, requests.NewTask]]) -> set[str]:
        names = {need for _, body in named for need in body.depends_on if not (state and need in state.tasks)}
        for name in names:
            run, task = self.board.find(name)
            if not (task.phase == "no_changes" or (task.phase == "done" and run.promotion.phase == "promoted")):
                remedy = "Post that task again, or leave the dependency out"
                raise RequestError(409, f"it depends on {name}, whose work run {run.run_id} did not promote. {remedy}.")
        return names

    def _open_run(self, named: list[tuple[str, requests.NewTask]], giver: Giver, deadline: float) -> RunState:
        while time.monotonic() < deadline:
            self.board.sound()
            state = self.supervisor.unfinished()
            if state and self.runner:
                self.runner.require_fit(state)
            if state and (self.board.pinned or (state.intake == "open" and state.status != "new")):
                return state
            if self.runner is None:
                raise RequestError(409, "no run takes tasks. Start one with `bernstein serve`.")
            if state is None:
                # A request that would be refused begins no run.
                agents = self.runner.agents() if any(body.cli for _, body in named) else ()
                for name, body in named:
                    commands.checked_post(name, body, agents, self._redactor(None), giver)
                self._earlier(None, named)
                self.supervisor.begin()
            elif self.board.is_live(state):
                time.sleep(0.05)
            elif not self.supervisor.wake(_BY_CHOICE) and self.supervisor.unfinished() is state:
                raise RequestError(409, " ".join(self.board.summary(state).halt()))
        raise RequestError(503, "the last run is still ending, and this task was not taken. Post it again.")

    def judge(
        self, name: str, run: str | None, how: Literal["approve", "reject"], verdict: requests.Verdict, giver: Giver
    ) -> Found:
        """It never signs: a signature must come from its owner."""
        self.board.sound(thorough=True)
        state, _ = self.board.find(name, run)
        self._admit(state, giver)
        if how == "approve" and state.start.signature and not verdict.signature:
            raise RequestError(409, f"this run's approvals must be signed. Use: bernstein approve {name} --key KEY")
        commands.refuse_secrets(verdict.reason, self._redactor(state))
        way, _, who = giver.by.partition(":")
        try:
            control.waiting_patch(control.awaiting(state, name), verdict.patch_sha256)
            self._send(state, Request(command=how, task=name, by=who, via=way, **verdict.model_dump()), _BY_CHOICE)
        except UsageError as error:
            raise RequestError(getattr(error, "status", 409), str(error)) from error
        return self.board.find(name, state.run_id)

    def stop(self, giver: Giver, run: str | None = None, *, force: bool = False) -> list[str]:
        """The runs that were going. It is the one command that works while the log does not verify."""
        self.supervisor.let_pause()
        if run and not self.board.view.problem:
            run = self.board.run(run).run_id
        elif run == "latest":
            run = None
        return self._steering.stop(run or self.board.pinned, force=force, by=giver.by)

    def output(self, state: RunState, name: str) -> str:
        """The end of what the task's agent has printed, with no key in it."""
        task = state.tasks[name]
        if task.phase == "running":
            folder = run_folder(self.board.store, state.run_id)
            return control.tell_engine(folder, Request(command="output", task=name)) or ""
        exited = next((attempt.exited for attempt in reversed(task.attempts) if attempt.exited), None)
        return self.board.blobs.text(exited.output if exited else None)

    def _chore(self, action: Announce | CloseTask) -> None:
        async def record() -> None:
            async with self.desk.effect(action) as permit:
                permit.redeem()

        asyncio.run(record())
        self.board.refresh()

    def announce(self, message: requests.Message, giver: Giver) -> None:
        self.board.sound()
        commands.refuse_secrets(text := message.model_dump_json(), self._redactor(self.board.current()))
        self._chore(Announce(by=giver.by, text=self.desk.writer.blobs.put_text(text)))

    def close(self, name: str, run: str | None, giver: Giver) -> Found:
        view = self.board.sound()
        state, task = self.board.find(name, run)
        self._admit(state, giver)
        if status_of(task) != "done" or (state.run_id, name) in view.closed:
            raise RequestError(409, f"task {name}: only one that is done can be closed, and only once.")
        self._chore(CloseTask(by=giver.by, run=state.run_id, task=name))
        return state, task
