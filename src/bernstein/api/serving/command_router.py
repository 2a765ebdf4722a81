"""Routes commands from the task server, MCP, chats and the dashboards to the run that they are for.

A command goes to the run's engine if one is alive, and otherwise straight into the log. Every call blocks. `requests`
holds the bodies that these commands take.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

from bernstein.agents.transcript import readable_transcript
from bernstein.api.runs.control import RunControl
from bernstein.api.serving.engine_starter import EngineStarter
from bernstein.api.serving.projection import RunProjection
from bernstein.api.serving.supervisor import Supervisor
from bernstein.config.sources import requests
from bernstein.crypto.canonical import sha256
from bernstein.engine.control import commands
from bernstein.engine.control import socket as control
from bernstein.engine.control.commands import ClosingError, CommandBuilder, Principal
from bernstein.engine.control.ownership import RunOwnedError, run_folder
from bernstein.engine.control.socket import ControlRequest
from bernstein.engine.control.task_view import status_of
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.operator.signing import user_name
from bernstein.engine.preflight.credentials import redactor_for
from bernstein.errors import BernsteinError, RequestError, UsageError
from bernstein.evidence.exposure import untrusted_input
from bernstein.evidence.records.commands import AnyTaskCommand
from bernstein.evidence.records.operator_actions import Announce, CloseTask
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.state import RunState, TaskState
from bernstein.gateway.redaction import Redactor
from bernstein.identity.keyring import origin
from bernstein.policy.rules import Rules
from bernstein.text.display import one_line
from bernstein.verify.approvals import recorded_allowed_signers

__all__ = [
    "AnyTaskCommand",
    "CommandBuilder",
    "CommandRouter",
    "FoundTask",
    "Principal",
    "local_principal",
    "posted_id",
    "requests",
]

FoundTask = tuple[RunState, TaskState]
"""A task and the run that holds it."""
POST_TIMEOUT_S = 60
"""How long a posted task waits for a run that is ending."""
ENGINE_EXIT_TIMEOUT_S = 20
"""How long a command waits for a paused run's engine to leave, so that another can start."""
_RESUMABLE_PAUSES = ("signal", "drained", "approval")
"""The reasons for a pause from which a new command resumes a run. Any other needs a person to look first."""


def posted_id(key: str, number: int = 0) -> str:
    """Return the id of a request's task with this index. The same idempotency key always gives the same ids."""
    return sha256(f"{number}:{key}".encode())[:12]


def local_principal(front_end: str) -> Principal:
    """Return the principal for commands that this process's own user gives through a front end such as `mcp`."""
    return Principal(f"{front_end}:{user_name()}")


class CommandRouter:
    """Delivers commands about tasks and runs, and starts a served run when a posted task needs one."""

    def __init__(
        self,
        projection: RunProjection,
        engine_starter: EngineStarter | None = None,
        rules: Rules | None = None,
        own_secrets: Sequence[str] = (),
        admit: Callable[[RunState, Principal], None] = lambda *_: None,
    ) -> None:
        """Without a `engine_starter`, the router starts no run.

        `rules` judge the actions that belong to no run. `own_secrets` may appear in no command's text. `admit` raises
        an error to keep a principal from commanding a run.
        """
        self._admit = admit
        self.projection = projection
        self.engine_starter = engine_starter
        self._rules = rules
        self._secrets = own_secrets
        self._run_control = RunControl(projection.store.root)
        self._last_redactor: tuple[str | None, Redactor | None] = (None, None)
        self.supervisor = Supervisor(projection, engine_starter)

    @cached_property
    def operator_gate(self) -> OperatorGate:
        """The operator gate, for actions that belong to no run."""
        return OperatorGate(checked_writer(self.projection.store), rules=self._rules)

    def _redactor(self, state: RunState | None) -> Redactor:
        """Return a redactor that knows this run's secrets and the server's own. The last one made is cached."""
        run_id = state.run_id if state else None
        cached_run_id, redactor = self._last_redactor
        if redactor is None or cached_run_id != run_id:
            redactor = redactor_for(state.spec if state else RunSpec(name="", tasks=()))
            redactor.add(*self._secrets)
            self._last_redactor = (run_id, redactor)
        return redactor

    def _send(self, state: RunState, request: ControlRequest, resume_reasons: Sequence[str]) -> None:
        """Deliver a request to the run, and resume the run if it is served and paused for one of `resume_reasons`."""
        while (answer := self._run_control.send_to_engine(state.run_id, request)) is None:
            if self._write_to_log(state.run_id, request):
                break
        state = self.projection.refresh().runs[state.run_id]
        if state.spec.api == "served" and not request.token_id:
            # An engine that has just paused still logs a command but no longer acts on it, so wait for it to exit.
            if answer and state.status == "paused":
                self._run_control.wait([state.run_id], ENGINE_EXIT_TIMEOUT_S)
            self.supervisor.reset_restarts()
            # The command is in the log whatever happens here. A failure shows in the health and the alerts.
            with contextlib.suppress(BernsteinError, OSError):
                self.supervisor.resume_if_stopped(resume_reasons)

    def _write_to_log(self, run_id: str, request: ControlRequest) -> bool:
        """Write the request straight into the log. Return False if an engine has come to own the run meanwhile."""
        with self.supervisor.alone, contextlib.suppress(RunOwnedError):
            if (state := self.projection.verified_view().runs[run_id]).sealed or state.abandoned:
                raise ClosingError(409, f"run {run_id} has ended.")
            if not self.projection.is_live(state):
                with control.without_engine(self.projection.store, run_id) as journal:
                    if request.given:
                        asyncio.run(commands.submit_command(journal, request.given, request.token_id))
                    else:
                        signers = recorded_allowed_signers(self.projection.blobs.get(state.policy or ""))
                        log_id = self.projection.store.log_id()
                        asyncio.run(control.record_review(journal, request, origin(log_id or ""), signers))
                return True
        return False

    def _give(
        self,
        state: RunState,
        principal: Principal,
        build_command: Callable[[CommandBuilder], AnyTaskCommand],
        *,
        wakes: bool,
    ) -> None:
        """Build a command for the run on the principal's behalf, and deliver it."""
        self._admit(state, principal)
        command = build_command(CommandBuilder(state, self.projection.blobs, self._redactor(state), principal))
        request = ControlRequest(command="give", given=command, token_id=principal.token_id)
        self._send(state, request, _RESUMABLE_PAUSES if wakes else ("approval",))

    def send_task_command(
        self,
        task_id: str,
        run: str | None,
        principal: Principal,
        build_command: Callable[[CommandBuilder], AnyTaskCommand],
        *,
        wakes: bool = False,
    ) -> FoundTask:
        """Give one command about one task. With `wakes`, a served run that was stopped is resumed."""
        self.projection.verified_view()
        state, _ = self.projection.require_task(task_id, run)
        self._give(state, principal, build_command, wakes=wakes)
        return self.projection.require_task(task_id, state.run_id)

    def claim_next(self, role: str, principal: Principal) -> FoundTask:
        """Claim the most urgent open task of that role whose dependencies are met."""
        self.projection.verified_view()
        claimable = [
            (state, task)
            for state in self.projection.listed_runs()
            if state.spec.api and not (state.sealed or state.abandoned)
            for task in state.work_tasks
            if (task.spec.role, status_of(task)) == (role.lower(), "open")
            and all(state.tasks[dependency].phase in ("done", "no_changes") for dependency in task.spec.depends_on)
        ]
        for state, task in sorted(claimable, key=lambda found: found[1].spec.priority):
            try:
                task_id = task.spec.id
                return self.send_task_command(task_id, state.run_id, principal, lambda builder: builder.claim(task_id))  # noqa: B023
            except RequestError as error:
                if error.status != 409:
                    raise
        raise RequestError(404, f'no open task of the role "{one_line(role)}" is ready.')

    def post_tasks(
        self, bodies: Sequence[requests.NewTask], principal: Principal, key: str | None = None
    ) -> list[FoundTask]:
        """Add all of the tasks or none. The same idempotency `key` gives the same tasks again, even after a restart."""
        seed = secrets.token_hex(16) if key is None else key
        task_ids = [posted_id(seed, number) for number in range(len(bodies))]
        return self._post(list(zip(task_ids, bodies, strict=True)), principal, compare=True)

    def add_subtask(self, body: requests.NewSubtask, principal: Principal, run: str | None = None) -> FoundTask:
        """Add a task that starts when its parent has landed. A worker's subtask always joins the parent's run."""
        self.projection.verified_view()
        state, parent = self.projection.require_task(body.parent_task_id, run)
        new_tasks = (commands.subtask_id(state.run_id, body), commands.as_task(body, parent, state))
        return self._post([new_tasks], principal, compare=False, into=state if principal.token_id else None)[0]

    def _post(
        self,
        new_tasks: list[tuple[str, requests.NewTask]],
        principal: Principal,
        *,
        compare: bool,
        into: RunState | None = None,
    ) -> list[FoundTask]:
        """Add the tasks to `into`, or else to the served run, trying again if that run ends under the request.

        With `compare`, a repeated request must have the same bodies as the first.
        """
        deadline = time.monotonic() + POST_TIMEOUT_S
        refusal = None
        while True:
            self.projection.verified_view()
            # Look even after a refusal, since the same request may have come twice, or its answer may have been lost.
            if self.projection.find_task(new_tasks[0][0]):
                return self._already_posted(new_tasks, compare=compare)
            if refusal and (into or self.projection.pinned or not isinstance(refusal, ClosingError)):
                raise refusal
            try:
                with_origins = [(task_id, self._with_inherited_origins(body)) for task_id, body in new_tasks]
                state = into or self._open_run(with_origins, principal, deadline)
                # The same request may have joined a run that ended while this one waited.
                if self.projection.find_task(new_tasks[0][0]):
                    continue
                earlier = self._dependencies_in_earlier_runs(state, with_origins)
                self._give(state, principal, lambda builder: builder.post(with_origins, earlier), wakes=True)  # noqa: B023
            except RequestError as error:
                refusal = error

    def _already_posted(self, new_tasks: list[tuple[str, requests.NewTask]], *, compare: bool) -> list[FoundTask]:
        """Return the tasks that an earlier request with the same ids created."""
        found = [match for task_id, _ in new_tasks if (match := self.projection.find_task(task_id))]
        fingerprints = [task.post and task.post.fingerprint for _, task in found]
        if compare and fingerprints != [requests.fingerprint(body) for _, body in new_tasks]:
            raise RequestError(422, "this Idempotency-Key was used for another request. Choose a new one.")
        return found

    def _with_inherited_origins(self, body: requests.NewTask) -> requests.NewTask:
        """Return the body with the untrusted origins of its parent and dependencies, whichever run it joins."""
        origins: set[str] = {*body.origins}
        for task_id in (*body.depends_on, *filter(None, [body.parent_task_id])):
            if (found := self.projection.find_task(task_id)) is None:
                raise commands.unknown_dependency(task_id)
            origins |= untrusted_input(*found)
        return body.model_copy(update={"origins": sorted(origins)})

    def _dependencies_in_earlier_runs(
        self, state: RunState | None, new_tasks: list[tuple[str, requests.NewTask]]
    ) -> set[str]:
        """Return the dependencies that lie in earlier runs, after checking that their work was promoted."""
        task_ids = {
            dependency
            for _, body in new_tasks
            for dependency in body.depends_on
            if not (state and dependency in state.tasks)
        }
        for task_id in task_ids:
            run, task = self.projection.require_task(task_id)
            if not (task.phase == "no_changes" or (task.phase == "done" and run.promotion.phase == "promoted")):
                remedy = "Post that task again, or leave the dependency out"
                raise RequestError(
                    409, f"this task depends on {task_id}, whose work run {run.run_id} did not promote. {remedy}."
                )
        return task_ids

    def _open_run(
        self, new_tasks: list[tuple[str, requests.NewTask]], principal: Principal, deadline: float
    ) -> RunState:
        """Return a run that takes tasks, starting or resuming one if need be, or waiting for the last one to end."""
        while time.monotonic() < deadline:
            self.projection.verified_view()
            state = self.supervisor.unfinished_run()
            if state and self.engine_starter:
                self.engine_starter.check_may_join(state)
            if state and (self.projection.pinned or (state.intake == "open" and state.status != "new")):
                return state
            if self.engine_starter is None:
                raise RequestError(409, "no run takes tasks. Start one with `bernstein serve`.")
            if state is None:
                # A request that would be refused begins no run.
                agents = self.engine_starter.agents() if any(body.cli for _, body in new_tasks) else ()
                folder = self.engine_starter.project_folder
                for task_id, body in new_tasks:
                    commands.validate_posted_task(task_id, body, agents, self._redactor(None), principal, folder)
                self._dependencies_in_earlier_runs(None, new_tasks)
                self.supervisor.start_new_run()
            elif self.projection.is_live(state):
                time.sleep(0.05)
            elif not self.supervisor.resume_if_stopped(_RESUMABLE_PAUSES) and self.supervisor.unfinished_run() is state:
                raise RequestError(409, " ".join(self.projection.summary(state).what_it_waits_for()))
        raise RequestError(503, "the last run is still ending, and this task was not taken. Post it again.")

    def review_change(
        self,
        task_id: str,
        run: str | None,
        decision: Literal["approve", "reject"],
        verdict: requests.Verdict,
        principal: Principal,
    ) -> FoundTask:
        """Approve or reject a change that waits. This never signs, because a signature must come from its owner."""
        self.projection.verified_view(thorough=True)
        state, _ = self.projection.require_task(task_id, run)
        self._admit(state, principal)
        if decision == "approve" and state.start.signature and not verdict.signature:
            raise RequestError(409, f"this run's approvals must be signed. Use: bernstein approve {task_id} --key KEY")
        commands.refuse_secrets(verdict.reason, self._redactor(state))
        front_end, _, user = principal.by.partition(":")
        if user == "operator":
            # The token is that of this process's user. Under another name, a self-approval would pass for another's.
            user = user_name()
        try:
            control.waiting_patch(control.require_waiting_task(state, task_id), verdict.patch_sha256)
            self._send(
                state,
                ControlRequest(command=decision, task=task_id, by=user, via=front_end, **verdict.model_dump()),
                _RESUMABLE_PAUSES,
            )
        except UsageError as error:
            raise RequestError(getattr(error, "status", 409), str(error)) from error
        return self.projection.require_task(task_id, state.run_id)

    def stop(self, principal: Principal, run: str | None = None, *, force: bool = False) -> list[str]:
        """Stop a run, or every live run, and return those that were going.

        This is the one command that works while the log does not verify.
        """
        self.supervisor.cancel_pending_resume()
        if run and not self.projection.view.problem:
            run = self.projection.get_run(run).run_id
        elif run == "latest":
            run = None
        return self._run_control.stop(run or self.projection.pinned, force=force, by=principal.by)

    def output(self, state: RunState, task_id: str) -> str:
        """Return the end of what the task's agent has printed, with secrets redacted."""
        task = state.tasks[task_id]
        if task.phase == "running":
            folder = run_folder(self.projection.store, state.run_id)
            return control.send_to_engine(folder, ControlRequest(command="output", task=task_id)) or ""
        exited = next((attempt.exited for attempt in reversed(task.attempts) if attempt.exited), None)
        return self.projection.blobs.text(exited.output if exited else None)

    def readable_output(self, state: RunState, task_id: str) -> str:
        """Return `output`, with an agent's JSON events turned into text for people."""
        return readable_transcript(self.output(state, task_id))

    def _log_operator_action(self, action: Announce | CloseTask) -> None:
        """Log an operator action whose only effect is its own record."""

        async def record() -> None:
            async with self.operator_gate.effect(action) as permit:
                permit.redeem()

        asyncio.run(record())
        self.projection.refresh()

    def announce(self, message: requests.Message, principal: Principal) -> None:
        """Add a message to the bulletin."""
        self.projection.verified_view()
        text = message.model_dump_json()
        commands.refuse_secrets(text, self._redactor(self.projection.current_run()))
        self._log_operator_action(Announce(by=principal.by, text=self.operator_gate.writer.blobs.put_text(text)))

    def close_task(self, task_id: str, run: str | None, principal: Principal) -> FoundTask:
        """Mark a task that is done as closed, which changes only the status that is reported for it."""
        view = self.projection.verified_view()
        state, task = self.projection.require_task(task_id, run)
        self._admit(state, principal)
        if status_of(task) != "done" or (state.run_id, task_id) in view.closed:
            raise RequestError(409, f"task {task_id}: only a task that is done can be closed, and only once.")
        self._log_operator_action(CloseTask(by=principal.by, run=state.run_id, task=task_id))
        return state, task
