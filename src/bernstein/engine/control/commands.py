"""Turns what a person or a worker sent into task commands, and puts those to the policy gate."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from bernstein.config.sources import requests
from bernstein.config.sources.graph import in_landing_order
from bernstein.crypto.canonical import sha256
from bernstein.engine.journal import Journal
from bernstein.errors import RequestError
from bernstein.evidence import commands
from bernstein.evidence.exposure import untrusted_input
from bernstein.evidence.records.actions import Spawn
from bernstein.evidence.records.commands import (
    Amend,
    AnyTaskCommand,
    Claim,
    Complete,
    PostedTask,
    PostTasks,
    Progress,
    Withdraw,
)
from bernstein.evidence.state import RunState, TaskState
from bernstein.gateway.redaction import Redactor
from bernstein.log.blobs import Blobs
from bernstein.policy.gate import Denial
from bernstein.text.display import one_line


class ClosingError(RequestError):
    """The run is ending and takes no more tasks. The next run can take the task."""


@dataclass(frozen=True)
class Principal:
    """Who sends a command."""

    by: str
    """The channel and the credential that the command came by, for the log."""
    token_id: str = ""
    """The id of the session token, if the sender is a worker."""
    is_trusted_person: bool = True
    """Whether a person, and not a model, wrote what this sender sends."""


def spawn_of(state: RunState, token_id: str) -> Spawn | None:
    """Return the running attempt that holds this session token, if there is one."""
    spawns = (action for action in state.open_permits.values() if isinstance(action, Spawn))
    return next((spawn for spawn in spawns if spawn.token_id == token_id), None)


def _worker_spawn(state: RunState, token_id: str) -> Spawn | None:
    """Return the running attempt that holds this session token, or None if the sender is not a worker.

    Raises:
        RequestError: The token's attempt has ended.
    """
    if not token_id:
        return None
    spawn = spawn_of(state, token_id)
    if spawn is None:
        raise RequestError(401, "this session token's attempt is over.")
    return spawn


def check_applies(state: RunState, command: AnyTaskCommand) -> None:
    """Check that the command applies to the run as it is.

    Raises:
        ClosingError: The run takes no more tasks.
        RequestError: The task is not in a state for this command.
    """
    if reason := commands.why_not_acceptable(state, command):
        subject = "the task cannot be posted" if isinstance(command, PostTasks) else f"task {command.task}"
        error_type = ClosingError if reason == commands.RUN_IS_CLOSING else RequestError
        raise error_type(409, f"{subject}: {reason}.")


def no_such_task(name: str) -> RequestError:
    return RequestError(404, f'there is no task "{one_line(name)}". GET /tasks lists them.')


def require_task(state: RunState, name: str) -> TaskState:
    """Return the named task. Planners and reviewers are internal, and count as not found."""
    if name not in state.tasks or state.tasks[name].spec.job != "work":
        raise no_such_task(name)
    return state.tasks[name]


def as_task(body: requests.NewSubtask, parent: TaskState, state: RunState) -> requests.NewTask:
    """Return a worker's subtask as a full task, with its parent's agent, limits and untrusted input.

    The subtask depends on its parent, and so starts when the parent has landed.
    """
    parent_spec = parent.spec
    retries, deadline = commands.posted_limits(parent)
    inherited: dict[str, Any] = {
        "role": parent_spec.role if body.role == "auto" else body.role,
        "priority": body.priority or parent_spec.priority,
        "scope": body.scope or parent_spec.scope,
        "complexity": body.complexity or parent_spec.complexity,
        "owned_files": body.owned_files or list(parent_spec.files),
        "depends_on": [parent_spec.id, *body.depends_on],
        "approval_required": parent_spec.needs_approval,
        "read_only": True if parent_spec.changes == "forbidden" else None,
        "origins": sorted(untrusted_input(state, parent)),
        "max_retries": retries,
        "deadline": deadline,
    }
    return requests.NewTask.model_construct(**body.model_dump() | parent_spec.choice.model_dump() | inherited)


def subtask_id(run_id: str, body: requests.NewSubtask) -> str:
    """Derive a subtask's id from its text, so that a worker's further attempt does not add the same subtask again."""
    return sha256("\0".join((run_id, body.parent_task_id, body.title, body.description)).encode())[:12]


@dataclass(frozen=True)
class CommandBuilder:
    """Builds and validates the commands of one sender.

    Each method stores the command's texts as blobs, so call it off the event loop. Each raises `RequestError` if the
    command is malformed or does not apply.
    """

    state: RunState
    blobs: Blobs
    redactor: Redactor
    principal: Principal

    def _sender_fields(self) -> dict[str, str | None]:
        spawn = _worker_spawn(self.state, self.principal.token_id)
        return {"by": self.principal.by, "worker": spawn.task if spawn else None}

    def _build(
        self, command_type: type[AnyTaskCommand], task: str, text: str | None = None, **fields: object
    ) -> AnyTaskCommand:
        """Build a command about one task. Its text is redacted, and stored only if the command applies."""
        require_task(self.state, task)
        redacted = None if text is None else self.redactor.for_storage(text.encode())
        text_field = {} if redacted is None else {"text": sha256(redacted)}
        command = command_type.model_validate({**self._sender_fields(), "task": task, **text_field, **fields})
        check_applies(self.state, command)
        if redacted is not None:
            self.blobs.put(redacted)
        return command

    def withdraw(self, task: str, verb: str, reason: str) -> AnyTaskCommand:
        """Build the command that ends a task early. `verb` names the way, such as "cancel" or "fail"."""
        return self._build(Withdraw, task, reason or None, kind=f"{verb}_task")

    def complete(self, task: str, summary: str) -> AnyTaskCommand:
        return self._build(Complete, task, summary, attempt=commands.next_to_complete(require_task(self.state, task)))

    def report(self, task: str, body: requests.Report) -> AnyTaskCommand:
        return self._build(Progress, task, body.message, percent=body.percent)

    def claim(self, task: str) -> AnyTaskCommand:
        return self._build(Claim, task)

    def amend(self, task: str, body: requests.Amendment) -> AnyTaskCommand:
        refuse_secrets(body.model_dump_json(), self.redactor)
        role = None if body.role == "auto" else body.role
        return self._build(Amend, task, role=role, priority=body.priority, model=body.model)

    def post(self, bodies: Sequence[tuple[str, requests.NewTask]], earlier: Collection[str] = ()) -> AnyTaskCommand:
        """Build the command that adds tasks, each given with its id.

        `earlier` are the tasks of other runs whose work is in this run's base. A new task may depend on those.
        """
        posts: list[PostedTask] = []
        texts: list[bytes] = []
        run_tasks = self.state.tasks
        for name, body in bodies:
            post, post_texts = validate_posted_task(
                name, body, self.state.spec.agents, self.redactor, self.principal, self.state.spec.project_folder
            )
            dependencies = post.task.depends_on
            if unknown := [
                dependency for dependency in dependencies if dependency not in run_tasks and dependency not in earlier
            ]:
                raise unknown_dependency(unknown[0])
            task = post.task.model_copy(
                update={"depends_on": tuple(dependency for dependency in dependencies if dependency in run_tasks)}
            )
            if self.principal.token_id and (parent := run_tasks.get(post.parent or "")):
                # Otherwise a worker could pass its checks, and then have a subtask undo what they asked for.
                task = task.model_copy(update={"signals": parent.spec.signals})
            posts.append(
                post.model_copy(update={"task": task, "earlier": tuple(sorted(set(dependencies) - run_tasks.keys()))})
            )
            texts += post_texts
        command = PostTasks.model_validate({**self._sender_fields(), "posts": self._ordered_by_files(posts)})
        if len(command.canonical()) > requests.MAX_RECORD_BYTES:
            raise RequestError(
                422, f"its fields are over the limit of {requests.MAX_RECORD_BYTES} bytes. Shorten them."
            )
        check_applies(self.state, command)
        for text in texts:
            self.blobs.put(text)
        return command

    def _ordered_by_files(self, posts: list[PostedTask]) -> list[PostedTask]:
        """Make each new task wait for the unfinished tasks that own some of the same files."""
        if not any(post.task.files for post in posts):
            return posts
        owners = [task.spec for task in self.state.tasks.values() if task.spec.files and not task.is_finished][-500:]
        independent = [task.model_copy(update={"depends_on": ()}) for task in (*owners, *(post.task for post in posts))]
        return [
            post.model_copy(update={"task": post.task.model_copy(update={"after": ordered.after})})
            for post, ordered in zip(posts, in_landing_order(independent)[len(owners) :], strict=True)
        ]


def unknown_dependency(name: str) -> RequestError:
    return RequestError(422, f'it depends on "{one_line(name)}", which is no task\'s id. Post that task first.')


def refuse_secrets(text: str, redactor: Redactor) -> None:
    """Refuse text that holds a key or a token."""
    if redactor.text(text) != text:
        raise RequestError(422, "it holds a key or a token, which would reach agents and the evidence. Take it out.")


def validate_posted_task(
    name: str,
    body: requests.NewTask,
    agents: Collection[str],
    redactor: Redactor,
    principal: Principal,
    project_folder: str = "",
) -> tuple[PostedTask, list[bytes]]:
    """Validate one posted task, and return it with the texts to store."""
    post, texts = requests.build_posted_task(
        body, name, agents, project_folder, vouched=principal.is_trusted_person and not principal.token_id
    )
    refuse_secrets(b"\n".join([post.canonical(), *texts]).decode(), redactor)
    return post, texts


async def submit_command(journal: Journal, command: AnyTaskCommand, token_id: str = "") -> None:
    """Put a command to the policy gate. The record of the permit is the whole effect, since the loop acts on the state.

    Raises:
        RequestError: The command no longer applies, the worker's attempt has ended, or the policy denies it.
    """

    def must_wait(state: RunState) -> bool:
        """Raise if the command no longer applies to the state in which it is judged. A command never waits."""
        _worker_spawn(state, token_id)
        check_applies(state, command)
        return False

    spawn = _worker_spawn(journal.state, token_id)
    actor = f"agent:{spawn.task}/{spawn.attempt}" if spawn else "operator"
    verdict = await journal.request_permit_unless(must_wait, actor, command, {})
    if isinstance(verdict, Denial):
        message = f"the policy denies this: {verdict.reason}."
        if excesses := ", ".join(commands.worker_violations(journal.state, command)):
            message += f" At fault: {excesses}."
        raise RequestError(403, message)
