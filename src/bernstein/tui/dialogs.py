"""The dialogs that come before a command: a task's diff, the reason for a rejection, and the choice of how to stop."""

from typing import ClassVar, Literal

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Footer, Input, Static

from bernstein.api.formatting import count
from bernstein.tui import styles
from bernstein.tui.client import ChangeForReview
from bernstein.tui.widgets import Pager


def _key_legend(*pairs: tuple[str, str]) -> Static:
    """Return a legend of keys and what each does."""
    return Static(
        Text("\n").join(Text.assemble((f"{key:<7}", f"bold {styles.BLUE}"), description) for key, description in pairs)
    )


class DiffDialog(ModalScreen[Literal["approve", "reject"] | None]):
    """Shows a change, and returns the reviewer's decision.

    A patch that is cut short can be rejected but not approved.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "judge('approve')", "Approve this patch"),
        Binding("r", "judge('reject')", "Reject"),
        Binding("escape,q", "dismiss", "Back"),
    ]
    AUTO_FOCUS = "#patch"

    def __init__(self, change: ChangeForReview) -> None:
        super().__init__()
        self._change = change

    def compose(self) -> ComposeResult:
        yield Pager("about")
        if not self._change.whole:
            command = f"bernstein diff {self._change.task} --run {self._change.state.run_id}"
            warning = f"This change is too large to show whole, so it cannot be approved here. Read it with: {command}"
            yield Static(styles.plain(warning), classes="alarm")
        yield Pager("patch", f"Patch {self._change.digest[:12]}", "cells")
        yield Footer()

    def on_mount(self) -> None:
        self.query_one("#about", Pager).show(self._change.about)
        patch = self.query_one("#patch", Pager)
        patch.show(self._change.lines)
        patch.border_subtitle = count(len(self._change.lines), "line")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "judge" or (self._change.is_reviewable and (self._change.whole or parameters == ("reject",)))

    def action_judge(self, decision: Literal["approve", "reject"]) -> None:
        self.dismiss(decision)


class RejectionDialog(ModalScreen[str | None]):
    """Asks why a change is rejected, and returns the reason, or None if the user goes back."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]
    AUTO_FOCUS = "Input"

    def __init__(self, task: str) -> None:
        super().__init__()
        self._rejected_task_id = task

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(styles.plain(f"Reject {self._rejected_task_id}? It fails, and is not tried again.", "bold"))
            yield Input(placeholder="Why, for the log", max_length=200, compact=True)
            yield _key_legend(("enter", "Reject it"), ("esc", "Go back"))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


class StopDialog(ModalScreen[bool | None]):
    """Asks how to stop a run, and returns whether to end its agents at once, or None to leave it running."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(False)"),
        Binding("f", "dismiss(True)"),
        Binding("escape,n,q", "dismiss"),
    ]

    def __init__(self, run_id: str) -> None:
        super().__init__()
        self._run_id = run_id

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(styles.plain(f"Stop run {self._run_id}? It can be resumed.", "bold"), classes="question")
            yield _key_legend(
                ("y", "Let its agents finish and land, and start no others"),
                ("f", "End every agent now"),
                ("esc", "Leave it running"),
            )
