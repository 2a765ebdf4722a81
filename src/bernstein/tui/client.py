"""The dashboard's way to a run. Each call blocks, and none is made on the screen's thread."""

from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from bernstein.agents.transcript import readable
from bernstein.api.command_router import Dispatch
from bernstein.api.dashboard import latest_diff
from bernstein.api.projection import Board
from bernstein.api.run_control import Steering
from bernstein.config.requests import Verdict
from bernstein.engine.control.commands import Giver
from bernstein.engine.control.socket import Request
from bernstein.engine.operator.signing import user_name
from bernstein.errors import UsageError
from bernstein.evidence.records.text import one_line
from bernstein.evidence.state import RunState
from bernstein.tui import styles
from bernstein.tui.snapshot import Picture

MAX_OUTPUT = 64_000
"""How many of an output's last characters are shown."""


@dataclass(frozen=True)
class Change:
    """A patch and its digest, of one and the same attempt."""

    state: RunState
    task: str
    digest: str
    about: list[Text]
    lines: list[Text]
    whole: bool

    @property
    def judgeable(self) -> bool:
        return self.state.tasks[self.task].judgeable and not self.state.abandoned


class Link:
    def __init__(self, board: Board, key: Path | None = None) -> None:
        self.board, self._key, self._giver = board, key, Giver(f"live:{user_name()}")
        self._dispatch, self._steering = Dispatch(board), Steering(board.store.root)

    def look(self, last: Picture | None) -> Picture | None:
        """It stays with a run while that is going, and then turns to the latest."""
        view = self.board.view
        shown = view.runs.get(last.state.run_id) if last else None
        state = shown if shown and self.board.is_live(shown) else self.board.current()
        if state is None or state.status == "new":
            return last
        summary = self.board.summary(state)
        return last if last and last.state is summary.state and last.summary.live == summary.live else Picture(summary)

    def printed(self, picture: Picture, name: str) -> str:
        return readable(self._dispatch.output(picture.state, name))

    def output(self, picture: Picture, name: str, printed: str) -> list[Text]:
        """The agent's, and then that of each check that did not pass."""
        task = picture.state.tasks[name]
        found = _end_of(printed, name) or [Text("No output yet." if not task.settled else "No output.", styles.DIM)]
        for result in task.last.candidate.results if task.attempts and task.last.candidate else ():
            if result.status != "passed":
                found.append(styles.plain(f"── check {result.name}: {result.status}", f"bold {styles.RED}"))
                found += _end_of(self.board.blobs.text(result.output), name)
        return found

    def change(self, picture: Picture, name: str) -> Change:
        diff = latest_diff(self.board.store.root, picture.state.tasks[name])
        if not (digest := diff["patch_sha256"]):
            raise UsageError(f"task {name} has changed nothing so far.")
        return Change(picture.state, name, digest, picture.about(name), styles.patch_lines(diff["text"]), diff["whole"])

    def approve(self, change: Change) -> str:
        """Where the run's approvals are signed, ssh-keygen may ask on the terminal."""
        run_id = change.state.run_id
        self.board.sound(thorough=True)
        if change.state.start.signature:
            asked = Request(command="approve", task=change.task, patch_sha256=change.digest, by=user_name(), via="live")
            self._steering.judge(run_id, asked, self._key)
        else:
            self._dispatch.judge(change.task, run_id, "approve", Verdict(patch_sha256=change.digest), self._giver)
        return self._judged(change, "approved")

    def reject(self, change: Change, reason: str) -> str:
        verdict = Verdict(patch_sha256=change.digest, reason=one_line(reason))
        self._dispatch.judge(change.task, change.state.run_id, "reject", verdict, self._giver)
        return self._judged(change, "rejected")

    def _judged(self, change: Change, how: str) -> str:
        resume = f" Go on with: bernstein resume {change.state.run_id}" * (not self.board.is_live(change.state))
        return f"{change.task}: patch {change.digest[:12]} is {how}.{resume}"

    def stop(self, run_id: str, *, force: bool) -> str:
        if not self._dispatch.stop(self._giver, run_id, force=force):
            return "The run had stopped already."
        return "Ending every agent." if force else "The run pauses when its agents have finished."


def _end_of(text: str, name: str) -> list[Text]:
    cut = [styles.plain(f"[This is the end. For more: bernstein logs --task {name}]", styles.DIM)] * (
        len(text) > MAX_OUTPUT
    )
    return cut + styles.lines(text[-MAX_OUTPUT:])
