"""The text of the bot's replies: the status of runs and tasks, and changes that wait for an approval."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from bernstein.api.serving.dashboard import latest_diff
from bernstein.api.serving.projection import RunProjection
from bernstein.engine.control.task_view import status_of
from bernstein.evidence.state import RunState, TaskState
from bernstein.text.display import one_line, visible

MAX_PATCH_CHARS = 12_000
MAX_LISTED = 15
HELP = """run WHAT TO DO
status [TASK]
approve TASK [DIGEST]  (with no digest, it shows the change)
reject TASK [WHY]
stop [TASK | now]"""


@dataclass(frozen=True)
class Reply:
    """A reply, with the patch that it asks a person to approve, if any."""

    text: str
    patch: str = ""
    approve_command: str = ""
    """The command that approves the patch. It is sent only after the whole patch has been."""


def split_message(text: str, max_length: int, escape: Callable[[str], str]) -> Iterator[str]:
    """Split the text into messages of at most `max_length` UTF-16 code units, at line ends where possible."""
    rest = escape(visible(text))
    while rest:
        piece = rest[:max_length].encode("utf-16-le")[: 2 * max_length].decode("utf-16-le", errors="ignore")
        if len(piece) < len(rest):
            piece = piece[: piece.rfind("\n") + 1] or piece
        rest = rest[len(piece) :]
        if piece.strip():
            yield piece.removesuffix("\n")


def reason_to_withhold(state: RunState, profiles: Collection[str]) -> str:
    """Return why a bot under these profiles may neither show nor control the run's tasks, or "" if it may."""
    missing = set(state.environment.profiles).difference(profiles)
    if not missing:
        return ""
    name = min(missing)
    return f"run {state.run_id} is under the profile {name}, and this chat is not. Serve it with: --profile {name}"


def _status_line(task: TaskState) -> str:
    return f"{task.spec.id} {status_of(task).replace('_', ' ')}: {one_line(task.spec.title, 100)}"


def overview(projection: RunProjection, profiles: Collection[str]) -> Reply:
    """Return the reply to `status`: the current run and its latest tasks, with the unfinished ones last."""
    if (state := projection.current_run()) is None:
        return Reply("There has been no run here.")
    if reason := reason_to_withhold(state, profiles):
        return Reply(f"Not shown: {reason}")
    summary = projection.summary(state)
    tasks = [
        task for run in projection.listed_runs() if not reason_to_withhold(run, profiles) for task in run.work_tasks
    ]
    latest = sorted(tasks, key=lambda task: not (task.is_finished or task.withdrawn))[-MAX_LISTED:]
    lines = [f"Run {state.run_id}: {summary.status}. Cost: {summary.total}", *map(_status_line, latest)]
    if len(tasks) > len(latest):
        lines.append(f"and {len(tasks) - len(latest)} more")
    if summary.status in ("paused", "interrupted"):
        lines += summary.what_it_waits_for()[-1:]
    return Reply("\n".join(lines))


def describe_task(projection: RunProjection, state: RunState, task: TaskState) -> Reply:
    """Return a task's status, with its change if that waits for an approval."""
    summary = projection.summary(state)
    lines = [_status_line(task)]
    if explanation := summary.why(task):
        lines.append(explanation.headline)
    lines += summary.flags(task)
    if task.is_reviewable and not state.abandoned:
        return _approval_request(projection, state, task, lines)
    if state.abandoned or state.status == "paused" or (state.sealed and task.commit):
        lines += summary.notes()[-2:]
    elif task.commit:
        lines.append(f"The change is on the branch of run {state.run_id}, and is promoted when the run ends.")
    return Reply("\n".join(one_line(line, 600) for line in lines[:12]))


def _approval_request(projection: RunProjection, state: RunState, task: TaskState, lines: list[str]) -> Reply:
    """Return the change and the command that approves it, or say why it cannot be approved in a chat."""
    name = task.spec.id
    diff = latest_diff(projection.store.root, task)
    if state.start.signature:
        lines.append(f"Its approval must be signed. Use: bernstein approve {name} --key KEY")
    elif not diff["whole"] or len(visible(diff["text"])) > MAX_PATCH_CHARS:
        lines.append(f"The change is too long for a chat. To see it and its digest, run: bernstein diff {name}")
    else:
        lines.append(f"To let it land, send the command that follows the change. Or send: reject {name} WHY")
        return Reply("\n".join(lines), diff["text"], f"approve {name} {diff['patch_sha256']}")
    return Reply("\n".join(lines))


def news_key(state: RunState, task: TaskState) -> str | None:
    """Return a key for the latest event that the task's chat should be told of, or None if there is none.

    The key is recorded in the log when the news is sent, so that each event is reported once.
    """
    if task.commit and (state.abandoned or (state.sealed and state.promotion.phase != "promoted")):
        return "unpromoted"
    if task.is_finished or task.withdrawn or state.abandoned:
        return "ended"
    if task.phase == "awaiting":
        return f"waits {len(task.attempts)}"
    return f"paused {state.resumes}" if state.status == "paused" else None
