"""What is said in a chat: where a task stands, and a change that waits, cut into messages."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from bernstein.api.dashboard import latest_diff
from bernstein.api.projection import Board
from bernstein.engine.control.task_view import status_of
from bernstein.evidence.records.text import one_line, visible
from bernstein.evidence.state import RunState, TaskState

MAX_PATCH_CHARS = 12_000
MAX_LISTED = 15
HELP = """run WHAT TO DO
status [TASK]
approve TASK [DIGEST]  (with no digest, it shows the change)
reject TASK [WHY]
stop [TASK | now]"""


@dataclass(frozen=True)
class Reply:
    text: str
    patch: str = ""
    then: str = ""
    """The command that approves the patch. It is sent only after all of that."""


def pieces(text: str, size: int, quoted: Callable[[str], str]) -> Iterator[str]:
    """Cut at the ends of lines where it can be. `size` counts UTF-16 units."""
    rest = quoted(visible(text))
    while rest:
        piece = rest[:size].encode("utf-16-le")[: 2 * size].decode("utf-16-le", errors="ignore")
        if len(piece) < len(rest):
            piece = piece[: piece.rfind("\n") + 1] or piece
        rest = rest[len(piece) :]
        if piece.strip():
            yield piece.removesuffix("\n")


def withheld(state: RunState, profiles: Collection[str]) -> str:
    """Why a server under these profiles may neither show nor steer that run's tasks. Empty if it may."""
    for name in sorted(set(state.conditions.profiles).difference(profiles)):
        return f"run {state.run_id} is under the profile {name}, and this chat is not. Serve it with: --profile {name}"
    return ""


def _line(task: TaskState) -> str:
    return f"{task.spec.id} {status_of(task).replace('_', ' ')}: {one_line(task.spec.title, 100)}"


def overview(board: Board, profiles: Collection[str]) -> Reply:
    if (state := board.current()) is None:
        return Reply("There has been no run here.")
    if why := withheld(state, profiles):
        return Reply(f"Not shown: {why}")
    summary = board.summary(state)
    tasks = [task for run in board.scope() if not withheld(run, profiles) for task in run.work]
    latest = sorted(tasks, key=lambda task: not (task.settled or task.withdrawn))[-MAX_LISTED:]
    halt = summary.halt()[-1:] if summary.status in ("paused", "interrupted") else []
    more = [f"and {len(tasks) - len(latest)} more"] * (len(tasks) > len(latest))
    return Reply(
        "\n".join([f"Run {state.run_id}: {summary.status}. Cost: {summary.total}", *map(_line, latest), *more, *halt])
    )


def about(board: Board, state: RunState, task: TaskState) -> Reply:
    summary = board.summary(state)
    why = summary.why(task)
    lines = [_line(task), *([why.headline] if why else []), *summary.flags(task)]
    if task.judgeable and not state.abandoned:
        return _waiting(board, state, task, lines)
    if state.abandoned or state.status == "paused" or (state.sealed and task.commit):
        lines += summary.notes()[-2:]
    elif task.commit:
        lines.append(f"It is on the branch of run {state.run_id}, and is promoted when that ends.")
    return Reply("\n".join(one_line(line, 600) for line in lines[:12]))


def _waiting(board: Board, state: RunState, task: TaskState, lines: list[str]) -> Reply:
    name, diff = task.spec.id, latest_diff(board.store.root, task)
    if state.start.signature:
        lines.append(f"Its approval must be signed. Use: bernstein approve {name} --key KEY")
    elif not diff["whole"] or len(visible(diff["text"])) > MAX_PATCH_CHARS:
        lines.append(f"It is too long for a chat. `bernstein diff {name}` shows it, with the digest to approve it by.")
    else:
        lines.append(f"To let it land, send the command that follows the change. Or send: reject {name} WHY")
        return Reply("\n".join(lines), diff["text"], f"approve {name} {diff['patch_sha256']}")
    return Reply("\n".join(lines))


def news(state: RunState, task: TaskState) -> str | None:
    """A name for what its chat should have heard by now."""
    if task.commit and (state.abandoned or (state.sealed and state.promotion.phase != "promoted")):
        return "unpromoted"
    if task.settled or task.withdrawn or state.abandoned:
        return "ended"
    if task.phase == "awaiting":
        return f"waits {len(task.attempts)}"
    return f"paused {state.resumes}" if state.status == "paused" else None
