"""Makes commands of what a person or a worker sent, and puts them to the gate."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from bernstein.config import requests
from bernstein.config.graph import in_landing_order
from bernstein.crypto.canonical import sha256
from bernstein.engine.journal import Journal
from bernstein.errors import RequestError
from bernstein.evidence import commands
from bernstein.evidence.exposure import untrusted_input
from bernstein.evidence.records.actions import Spawn
from bernstein.evidence.records.commands import Amend, Claim, Command, Complete, Post, PostTasks, Progress, Withdraw
from bernstein.evidence.records.text import one_line
from bernstein.evidence.state import RunState, TaskState
from bernstein.log.blobs import Blobs
from bernstein.net.redaction import Redactor
from bernstein.policy.gate import Denial


class ClosingError(RequestError):
    """The run is ending. The next one can take the task."""


@dataclass(frozen=True)
class Giver:
    by: str
    """The way in and the credential, for the log."""
    token_id: str = ""
    """Of a worker's session."""
    vouches: bool = True
    """A person wrote what it sends, and no model."""


def spawn_of(state: RunState, token_id: str) -> Spawn | None:
    return next((one for one in state.open.values() if isinstance(one, Spawn) and one.token_id == token_id), None)


def _worker(state: RunState, token_id: str) -> Spawn | None:
    if token_id and (spawn := spawn_of(state, token_id)) is None:
        raise RequestError(401, "this session token's attempt is over.")
    return spawn if token_id else None


def refuse_misfit(state: RunState, command: Command) -> None:
    if why := commands.misfit(state, command):
        what = "the task cannot be posted" if isinstance(command, PostTasks) else f"task {command.task}"
        raise (ClosingError if why == commands.CLOSING else RequestError)(409, f"{what}: {why}.")


def no_such_task(name: str) -> RequestError:
    return RequestError(404, f'there is no task "{one_line(name)}". GET /tasks lists them.')


def task_in(state: RunState, name: str) -> TaskState:
    if name not in state.tasks or state.tasks[name].spec.job != "work":
        raise no_such_task(name)
    return state.tasks[name]


def as_task(body: requests.NewSubtask, parent: TaskState, state: RunState) -> requests.NewTask:
    """With its parent's agent, limits and untrusted input. It starts when its parent has landed."""
    own, (retries, deadline) = parent.spec, commands.bounds(parent)
    inherited: dict[str, Any] = {
        "role": own.role if body.role == "auto" else body.role,
        "priority": body.priority or own.priority,
        "scope": body.scope or own.scope,
        "complexity": body.complexity or own.complexity,
        "owned_files": body.owned_files or list(own.files),
        "depends_on": [own.id, *body.depends_on],
        "approval_required": own.needs_approval,
        "read_only": True if own.changes == "forbidden" else None,
        "origins": sorted(untrusted_input(state, parent)),
        "max_retries": retries,
        "deadline": deadline,
    }
    return requests.NewTask.model_construct(**body.model_dump() | own.choice.model_dump() | inherited)


def subtask_id(run_id: str, body: requests.NewSubtask) -> str:
    """The same words make the same subtask, so that a worker's further attempt adds no second one."""
    return sha256("\0".join((run_id, body.parent_task_id, body.title, body.description)).encode())[:12]


@dataclass(frozen=True)
class Orders:
    """Each method keeps the command's texts, so call it off the loop."""

    state: RunState
    blobs: Blobs
    redactor: Redactor
    giver: Giver

    def _who(self) -> dict[str, str | None]:
        spawn = _worker(self.state, self.giver.token_id)
        return {"by": self.giver.by, "worker": spawn.task if spawn else None}

    def _made(self, form: type[Command], task: str, text: str | None = None, **fields: object) -> Command:
        task_in(self.state, task)
        kept = None if text is None else self.redactor.for_the_record(text.encode())
        named = {} if kept is None else {"text": sha256(kept)}
        refuse_misfit(self.state, command := form.model_validate({**self._who(), "task": task, **named, **fields}))
        if kept is not None:
            self.blobs.put(kept)
        return command

    def withdraw(self, task: str, how: str, reason: str) -> Command:
        return self._made(Withdraw, task, reason or None, kind=f"{how}_task")

    def complete(self, task: str, summary: str) -> Command:
        return self._made(Complete, task, summary, attempt=commands.next_to_complete(task_in(self.state, task)))

    def report(self, task: str, body: requests.Report) -> Command:
        return self._made(Progress, task, body.message, percent=body.percent)

    def claim(self, task: str) -> Command:
        return self._made(Claim, task)

    def amend(self, task: str, body: requests.Amendment) -> Command:
        refuse_secrets(body.model_dump_json(), self.redactor)
        role = None if body.role == "auto" else body.role
        return self._made(Amend, task, role=role, priority=body.priority, model=body.model)

    def post(self, bodies: Sequence[tuple[str, requests.NewTask]], earlier: Collection[str] = ()) -> Command:
        """Each with its id. `earlier` are tasks of other runs whose work is in this one's base."""
        made, texts, known = list[Post](), list[bytes](), self.state.tasks
        for name, body in bodies:
            post, own_texts = checked_post(name, body, self.state.spec.agents, self.redactor, self.giver)
            needs = post.task.depends_on
            if unknown := [need for need in needs if need not in known and need not in earlier]:
                raise unknown_dependency(unknown[0])
            task = post.task.model_copy(update={"depends_on": tuple(need for need in needs if need in known)})
            if self.giver.token_id and (parent := known.get(post.parent or "")):
                # Or a worker could pass its checks, and have a subtask undo what they asked for.
                task = task.model_copy(update={"signals": parent.spec.signals})
            made.append(post.model_copy(update={"task": task, "earlier": tuple(sorted(set(needs) - known.keys()))}))
            texts += own_texts
        command = PostTasks.model_validate({**self._who(), "posts": self._ordered(made)})
        if len(command.canonical()) > requests.MAX_RECORD_BYTES:
            raise RequestError(
                422, f"its fields are over the limit of {requests.MAX_RECORD_BYTES} bytes. Shorten them."
            )
        refuse_misfit(self.state, command)
        for text in texts:
            self.blobs.put(text)
        return command

    def _ordered(self, made: list[Post]) -> list[Post]:
        """Each waits for the unfinished tasks that own some of the same files."""
        if not any(post.task.files for post in made):
            return made
        owners = [task.spec for task in self.state.tasks.values() if task.spec.files and not task.settled][-500:]
        loose = [task.model_copy(update={"depends_on": ()}) for task in (*owners, *(post.task for post in made))]
        return [
            post.model_copy(update={"task": post.task.model_copy(update={"after": placed.after})})
            for post, placed in zip(made, in_landing_order(loose)[len(owners) :], strict=True)
        ]


def unknown_dependency(name: str) -> RequestError:
    return RequestError(422, f'it depends on "{one_line(name)}", which is no task\'s id. Post that task first.')


def refuse_secrets(text: str, redactor: Redactor) -> None:
    if redactor.text(text) != text:
        raise RequestError(422, "it holds a key or a token, which would reach agents and the evidence. Take it out.")


def checked_post(
    name: str, body: requests.NewTask, agents: Collection[str], redactor: Redactor, giver: Giver
) -> tuple[Post, list[bytes]]:
    post, texts = requests.read_post(body, name, agents, vouched=giver.vouches and not giver.token_id)
    refuse_secrets(b"\n".join([post.canonical(), *texts]).decode(), redactor)
    return post, texts


async def give(journal: Journal, command: Command, token_id: str = "") -> None:
    """Raises unless the gate allowed it. The record is all that happens: the loop acts on the state."""

    def unfit(state: RunState) -> bool:
        _worker(state, token_id)
        refuse_misfit(state, command)
        return False

    spawn = _worker(journal.state, token_id)
    actor = f"agent:{spawn.task}/{spawn.attempt}" if spawn else "operator"
    if isinstance(verdict := await journal.ask_unless(unfit, actor, command, {}), Denial):
        beyond = ", ".join(commands.overreach(journal.state, command))
        raise RequestError(403, f"the policy denies this: {verdict.reason}." + f" At fault: {beyond}." * bool(beyond))
