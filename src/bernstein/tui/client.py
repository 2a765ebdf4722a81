"""The terminal dashboard's calls to the API. Every call blocks, so none is made on the screen's thread."""

from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from bernstein.api.command_router import Dispatch, local_principal, requests
from bernstein.api.dashboard import latest_diff
from bernstein.api.formatting import one_line
from bernstein.api.projection import Board, RunState
from bernstein.api.run_control import Steering
from bernstein.errors import UsageError
from bernstein.tui import styles
from bernstein.tui.snapshot import Picture

MAX_OUTPUT_CHARS = 64_000
"""How many characters from the end of an output are shown."""


@dataclass(frozen=True)
class Change:
    """A task's change as it is shown for review. The patch and its digest always come from the same attempt."""

    state: RunState
    task: str
    digest: str
    about: list[Text]
    lines: list[Text]
    whole: bool
    """Whether `lines` hold the whole patch."""

    @property
    def judgeable(self) -> bool:
        """Whether the change can be approved or rejected now."""
        return self.state.tasks[self.task].judgeable and not self.state.abandoned


class Link:
    """Reads and commands runs for the dashboard. `key` is the SSH key for signed approvals."""

    def __init__(self, projection: Board, key: Path | None = None) -> None:
        self.board = projection
        self._key = key
        self._principal = local_principal("live")
        self._router = Dispatch(projection)
        self._run_control = Steering(projection.store.root)

    def look(self, last: Picture | None) -> Picture | None:
        """Return a snapshot of the run to show, which is `last` itself if nothing has changed.

        The dashboard stays with a run while that is live, and then turns to the latest run.
        """
        view = self.board.view
        shown = view.runs.get(last.state.run_id) if last else None
        state = shown if shown and self.board.is_live(shown) else self.board.current()
        if state is None or state.status == "new":
            return last
        summary = self.board.summary(state)
        return last if last and last.state is summary.state and last.summary.live == summary.live else Picture(summary)

    def printed(self, snapshot: Picture, task_id: str) -> str:
        """Return the end of what the task's agent has printed."""
        return self._router.readable_output(snapshot.state, task_id)

    def output(self, snapshot: Picture, task_id: str, printed: str) -> list[Text]:
        """Return the lines of the agent's output, followed by the output of each check that did not pass."""
        task = snapshot.state.tasks[task_id]
        lines = _last_lines(printed, task_id) or [
            Text("No output yet." if not task.settled else "No output.", styles.DIM)
        ]
        for result in task.last.candidate.results if task.attempts and task.last.candidate else ():
            if result.status != "passed":
                lines.append(styles.plain(f"── check {result.name}: {result.status}", f"bold {styles.RED}"))
                lines += _last_lines(self.board.blobs.text(result.output), task_id)
        return lines

    def change(self, snapshot: Picture, task_id: str) -> Change:
        """Return the task's latest change."""
        diff = latest_diff(self.board.store.root, snapshot.state.tasks[task_id])
        if not (digest := diff["patch_sha256"]):
            raise UsageError(f"task {task_id} has changed nothing so far.")
        return Change(
            snapshot.state, task_id, digest, snapshot.about(task_id), styles.patch_lines(diff["text"]), diff["whole"]
        )

    def approve(self, change: Change) -> str:
        """Approve the change, and return a message.

        If the run's approvals are signed, ssh-keygen may use the terminal.
        """
        run_id = change.state.run_id
        self.board.sound(thorough=True)
        if change.state.start.signature:
            self._run_control.judge(
                run_id, change.task, "approve", patch_sha256=change.digest, key=self._key, via="live"
            )
        else:
            self._router.judge(
                change.task, run_id, "approve", requests.Verdict(patch_sha256=change.digest), self._principal
            )
        return self._describe_verdict(change, "approved")

    def reject(self, change: Change, reason: str) -> str:
        """Reject the change, and return a message for the user."""
        verdict = requests.Verdict(patch_sha256=change.digest, reason=one_line(reason))
        self._router.judge(change.task, change.state.run_id, "reject", verdict, self._principal)
        return self._describe_verdict(change, "rejected")

    def _describe_verdict(self, change: Change, verdict: str) -> str:
        resume = "" if self.board.is_live(change.state) else f" Go on with: bernstein resume {change.state.run_id}"
        return f"{change.task}: patch {change.digest[:12]} is {verdict}.{resume}"

    def stop(self, run_id: str, *, force: bool) -> str:
        """Ask the run to drain, or with `force` to end its agents, and return a message for the user."""
        if not self._router.stop(self._principal, run_id, force=force):
            return "The run had stopped already."
        return "Ending every agent." if force else "The run pauses when its agents have finished."


def _last_lines(text: str, task_id: str) -> list[Text]:
    """Return the last lines of an output, under a note if it was cut."""
    lines = styles.lines(text[-MAX_OUTPUT_CHARS:])
    if len(text) > MAX_OUTPUT_CHARS:
        lines.insert(0, styles.plain(f"[This is the end. For more: bernstein logs --task {task_id}]", styles.DIM))
    return lines
