"""The terminal dashboard's calls to the API. Every call blocks, so none is made on the screen's thread."""

from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from bernstein.api.formatting import one_line
from bernstein.api.runs.control import RunControl
from bernstein.api.serving.command_router import CommandRouter, local_principal, requests
from bernstein.api.serving.dashboard import latest_diff, subject_of, task_actions
from bernstein.api.serving.projection import RunProjection, RunState
from bernstein.errors import UsageError
from bernstein.tui import styles
from bernstein.tui.snapshot import RunSnapshot

MAX_OUTPUT_CHARS = 64_000
"""How many characters from the end of an output are shown."""


@dataclass(frozen=True)
class ChangeForReview:
    """A task's change as it is shown for review. The patch and its digest always come from the same attempt."""

    state: RunState
    task: str
    digest: str
    about: list[Text]
    lines: list[Text]
    whole: bool
    """Whether `lines` hold the whole patch."""

    @property
    def is_reviewable(self) -> bool:
        """Whether the change can be approved or rejected now."""
        return self.state.tasks[self.task].is_reviewable and not self.state.abandoned


class DashboardClient:
    """Reads and commands runs for the dashboard. `key` is the SSH key for signed approvals."""

    def __init__(self, projection: RunProjection, key: Path | None = None) -> None:
        self.projection = projection
        self._key = key
        self._principal = local_principal("live")
        self._shown_actions: tuple[object, list[Text]] = (None, [])
        """The lines that `actions` last returned, and what they depend on."""
        self._router = CommandRouter(projection)
        self._run_control = RunControl(projection.store.root)

    def snapshot(self, last: RunSnapshot | None) -> RunSnapshot | None:
        """Return a snapshot of the run to show, which is `last` itself if nothing has changed.

        The dashboard stays with a run while that is live, and then turns to the latest run.
        """
        view = self.projection.view
        shown = view.runs.get(last.state.run_id) if last else None
        state = shown if shown and self.projection.is_live(shown) else self.projection.current_run()
        if state is None or state.status == "new":
            return last
        summary = self.projection.summary(state)
        return (
            last if last and last.state is summary.state and last.summary.live == summary.live else RunSnapshot(summary)
        )

    def output_tail(self, snapshot: RunSnapshot, task_id: str) -> str:
        """Return the end of what the task's agent has printed."""
        return self._router.readable_output(snapshot.state, task_id)

    def output(self, snapshot: RunSnapshot, task_id: str, printed: str) -> list[Text]:
        """Return the lines of the agent's output, followed by the output of each check that did not pass."""
        task = snapshot.state.tasks[task_id]
        placeholder = Text("No output." if task.is_finished else "No output yet.", styles.DIM)
        lines = _last_lines(printed, task_id) or [placeholder]
        for result in task.last_attempt.candidate.results if task.attempts and task.last_attempt.candidate else ():
            if result.status != "passed":
                lines.append(styles.plain(f"── check {result.name}: {result.status}", f"bold {styles.RED}"))
                lines += _last_lines(self.projection.blobs.text(result.output), task_id)
        return lines

    def actions(self, snapshot: RunSnapshot, task_id: str | None) -> list[Text]:
        """Return a line for each of the task's latest tool calls."""
        task = snapshot.state.tasks.get(task_id or "")
        if task is None:
            return [Text("No task.", styles.DIM)]
        counts = [attempt.tool_calls for attempt in task.attempts]
        version = (snapshot.state.run_id, task_id, task.phase, task.waiting_call, counts)
        if self._shown_actions[0] != version:
            found = task_actions(self.projection, snapshot.state, task)
            lines = [
                styles.plain(f"Calls may be missing: {why}.", styles.AMBER)
                for why in dict.fromkeys(found["unseen"])
                if why
            ]
            for row in found["calls"]:
                text = f"{row['verdict']:<8}{row['tool']}  {one_line(subject_of(row), 400)}"
                lines.append(styles.plain(text, styles.TEXT if row["allowed"] else styles.RED))
            self._shown_actions = (version, lines or [Text("No tool call was recorded.", styles.DIM)])
        return self._shown_actions[1]

    def change(self, snapshot: RunSnapshot, task_id: str) -> ChangeForReview:
        """Return the task's latest change."""
        diff = latest_diff(self.projection.store.root, snapshot.state.tasks[task_id])
        if not (digest := diff["patch_sha256"]):
            raise UsageError(f"task {task_id} has changed nothing so far.")
        return ChangeForReview(
            snapshot.state, task_id, digest, snapshot.about(task_id), styles.patch_lines(diff["text"]), diff["whole"]
        )

    def approve(self, change: ChangeForReview) -> str:
        """Approve the change, and return a message.

        If the run's approvals are signed, ssh-keygen may use the terminal.
        """
        run_id = change.state.run_id
        self.projection.verified_view(thorough=True)
        if change.state.start.signature:
            self._run_control.review_change(
                run_id, change.task, "approve", patch_sha256=change.digest, key=self._key, via="live"
            )
        else:
            self._router.review_change(
                change.task, run_id, "approve", requests.Verdict(patch_sha256=change.digest), self._principal
            )
        return self._describe_verdict(change, "approved")

    def reject(self, change: ChangeForReview, reason: str) -> str:
        """Reject the change, and return a message for the user."""
        verdict = requests.Verdict(patch_sha256=change.digest, reason=one_line(reason))
        self._router.review_change(change.task, change.state.run_id, "reject", verdict, self._principal)
        return self._describe_verdict(change, "rejected")

    def _describe_verdict(self, change: ChangeForReview, verdict: str) -> str:
        resume = (
            "" if self.projection.is_live(change.state) else f" To continue: bernstein resume {change.state.run_id}"
        )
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
