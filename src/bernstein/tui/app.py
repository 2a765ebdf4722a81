"""The terminal dashboard's main screen, which keeps the panes up to date and turns keys into commands."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import ClassVar, TypeVar

from rich.text import Text
from textual import work
from textual.app import App, ComposeResult, SuspendNotSupported
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.screen import Screen
from textual.theme import Theme
from textual.widgets import Footer, Input, Static

from bernstein.api.formatting import one_line
from bernstein.errors import BernsteinError
from bernstein.tui import dialogs, styles
from bernstein.tui.client import ChangeForReview, DashboardClient
from bernstein.tui.snapshot import RunSnapshot
from bernstein.tui.widgets import Pager, TaskList

T = TypeVar("T")
RUN_REFRESH_S = 0.3
OUTPUT_REFRESH_S = 0.7
WIDE = (120, 30)
"""The smallest terminal in which every pane is visible at once."""
PANES = {
    "task": "Task",
    "agents": "Agents",
    "queue": "Merge queue",
    "denials": "Denials",
    "notes": "Notes",
    "actions": "Actions",
}
_EXPECTED_ERRORS = (BernsteinError, OSError)
_THEME = Theme(
    "bernstein",
    primary=styles.BLUE,
    accent=styles.BLUE,
    warning=styles.AMBER,
    error=styles.RED,
    success=styles.GREEN,
    foreground=styles.TEXT,
    background=styles.BACK,
    surface="#1a202b",
    panel=styles.FAINT,
    variables={"footer-background": "#1a202b", "scrollbar": styles.FAINT, "scrollbar-background": styles.BACK},
)


def _start_in_thread(call: Callable[[], T]) -> Future[T]:
    """Start a call in a daemon thread. Nothing waits for it at exit, since a suspended engine never answers."""
    future = Future[T]()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except Exception as error:  # noqa: BLE001  the caller that waits gets the error
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


async def _run_in_thread(call: Callable[[], T]) -> T:
    return await asyncio.wrap_future(_start_in_thread(call))


class OverviewScreen(Screen[None]):
    """The main screen: the run's heading, the task list, the chosen task, and the other panes."""

    AUTO_FOCUS = "#tasks"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("d,enter", "diff", "Diff"),
        Binding("a", "approve", "Approve"),
        Binding("r", "reject", "Reject"),
        Binding("s", "stop", "Stop"),
        Binding("slash", "filter", "Filter"),
        Binding("tab", "app.focus_next", "Next pane"),
        Binding("escape", "unfilter", "Show all"),
        Binding("q", "app.quit", "Quit"),
        *(Binding(str(number), f"pane('{name}')", show=False) for number, name in enumerate(PANES, 1)),
    ]

    def __init__(self, client: DashboardClient) -> None:
        super().__init__()
        self._client = client
        self._list = TaskList()
        self._filter = Input(placeholder="id, title or status", compact=True)
        self._snapshot: RunSnapshot | None = None
        self._agent_outputs: dict[str, str] = {}
        self._pane = "task"
        self._problem = ""
        self._shown_selection = ("", "")
        self._selection_changed = asyncio.Event()
        self._command_running = False
        self._available_actions: list[bool] = []
        # The widgets are kept here and never queried for, since a worker may still draw while the screen is closing.
        self._texts = {name: Static(id=name) for name in ("heading", "problem", "empty", "tabs")}
        self._about = Pager("about")
        self._output = Pager("output", tail=True)
        self._pagers = {
            name: Pager(name, fold="cut" if name in ("agents", "queue") else "words") for name in list(PANES)[1:]
        }
        self._detail = Container(self._about, self._output, id="task", classes="pane")
        *in_foot, self._actions = (pager.add_class("pane") for pager in self._pagers.values())
        self._foot = Container(*in_foot, id="foot")

    def compose(self) -> ComposeResult:
        self._detail.border_title = PANES["task"]
        self._detail.border_subtitle = f"{len(PANES)} {PANES['actions']}"
        self._actions.border_title = PANES["actions"]
        yield from (self._texts["heading"], self._texts["problem"].add_class("alarm"), self._texts["empty"])
        yield Container(self._list, self._texts["tabs"], self._detail, self._actions, self._foot, id="panes")
        yield self._filter
        yield Footer()

    def on_mount(self) -> None:
        self._filter.display = False
        self._draw()
        self._follow_run()
        self._follow_output()

    def on_resize(self) -> None:
        self._draw()

    @work
    async def _follow_run(self) -> None:
        """Keep the snapshot of the run up to date, and redraw when it changes."""
        while True:
            before = self._snapshot, self._problem
            try:
                self._snapshot = await _run_in_thread(partial(self._client.snapshot, self._snapshot))
                self._problem = self._client.projection.view.problem or ""
            except _EXPECTED_ERRORS as error:
                self._problem = str(error)
            # A live run's clocks move even when its log does not.
            if before != (self._snapshot, self._problem) or (self._snapshot and self._snapshot.summary.live):
                self._draw()
            await asyncio.sleep(RUN_REFRESH_S)

    @work
    async def _follow_output(self) -> None:
        """Keep the agents' output up to date.

        This is its own worker, so that a slow engine holds up only the output.
        """
        last = None
        while True:
            self._selection_changed.clear()
            if (snapshot := self._snapshot) and (snapshot.at_work or last != (snapshot, self._list.current)):
                last = (snapshot, self._list.current)
                await self._load_task_details(*last)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._selection_changed.wait(), OUTPUT_REFRESH_S)

    async def _load_task_details(self, snapshot: RunSnapshot, name: str | None) -> None:
        """Fetch and show the chosen task's description and output, and fetch every running agent's output."""

        def printed() -> dict[str, str]:
            return {
                task_id: self._client.output_tail(snapshot, task_id)
                for task_id in {*snapshot.at_work, *filter(None, [name])}
            }

        afresh = self._shown_selection != self._selection()
        self._shown_selection = self._selection()
        try:
            about = await _run_in_thread(partial(snapshot.about, name)) if name else [Text("No task.", styles.DIM)]
            self._about.show(about)
            if afresh:
                self._output.show([], afresh=True)
            self._actions.show(await _run_in_thread(partial(self._client.actions, snapshot, name)))
            self._agent_outputs = await _run_in_thread(printed)
            output = (
                await _run_in_thread(partial(self._client.output, snapshot, name, self._agent_outputs[name]))
                if name
                else []
            )
        except _EXPECTED_ERRORS as error:
            output = [styles.plain(f"This cannot be read: {error}", styles.RED)]
        self._output.show(output, afresh=afresh)

    def _selection(self) -> tuple[str, str]:
        """Return the ids of the run and the task that are chosen now."""
        return self._snapshot.state.run_id if self._snapshot else "", self._list.current or ""

    def _draw(self) -> None:
        """Redraw the screen from the current snapshot, and offer the keys that apply."""
        snapshot = self._snapshot
        width, height = self.app.size
        self.set_class(width < WIDE[0] or height < WIDE[1], "narrow")
        self.set_class(snapshot is None, "waiting")
        self._texts["problem"].display = bool(self._problem)
        self._set_text("problem", styles.plain(f"This view is out of date: {one_line(self._problem, 600)}"))
        if snapshot is None:
            hint = "It shows here as soon as it starts. In another terminal:\n\n", styles.DIM
            self._set_text(
                "empty",
                Text.assemble(("Waiting for a run\n\n", "bold"), hint, ("bernstein run plan.yaml", styles.BLUE)),
            )
        else:
            self._draw_run(snapshot, width)
        available = [self.check_action(action, ()) for action in ("diff", "approve", "stop", "filter")]
        if available != self._available_actions:
            self._available_actions = available
            self.refresh_bindings()

    def _set_text(self, name: str, text: Text) -> None:
        """Set one of the fixed texts, unless it is the same already."""
        if (static := self._texts[name]).content != text:
            static.update(text)

    def _draw_run(self, snapshot: RunSnapshot, width: int) -> None:
        """Redraw the heading, the task list, the panes and their tabs."""
        self._set_text("heading", Text("\n").join(snapshot.heading(width - 2)))
        names = snapshot.order
        tasks = snapshot.state.tasks
        if filter_text := self._filter.value.casefold():
            names = [
                task_id
                for task_id in names
                if filter_text in f"{task_id} {tasks[task_id].spec.title} {snapshot.statuses[task_id]}".casefold()
            ]
        self._list.show(names, snapshot.row)
        self._list.border_title = f"Tasks ({len(names)} of {len(tasks)})" if filter_text else f"Tasks ({len(names)})"
        if self._selection() != self._shown_selection:
            self._selection_changed.set()
        panes = {
            "agents": (snapshot.agents(self._agent_outputs), len(snapshot.at_work)),
            "queue": (snapshot.merge_queue(), len(snapshot.queue)),
            "denials": (snapshot.denied(), snapshot.summary.denial_count),
            "notes": (snapshot.notes or [Text("None.", styles.DIM)], len(snapshot.notes)),
        }
        titles = PANES | {name: f"{PANES[name]} ({number})" for name, (_, number) in panes.items() if number}
        for name, (lines, _) in panes.items():
            self._pagers[name].show(lines)
            self._pagers[name].border_title = titles[name]
        tabs = []
        for number, (name, title) in enumerate(titles.items(), 1):
            chosen = name == self._pane
            self._pagers.get(name, self._detail).set_class(chosen, "chosen")
            style = f"bold on {styles.RAISED}" if chosen else styles.DIM
            tabs.append(Text.assemble((f" {number} ", f"bold {styles.BLUE}"), f"{title} ", style=style))
        self._foot.set_class(self._pane not in ("task", "actions"), "chosen")
        self._detail.set_class(self._pane == "actions", "covered")
        self._set_text("tabs", styles.joined(*tabs, by=" "))

    def on_task_list_moved(self) -> None:
        self._draw()

    def on_input_changed(self) -> None:
        self._draw()

    def on_input_submitted(self) -> None:
        self._list.focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Tell Textual whether an action is available now, which also decides whether the footer shows its key."""
        if action == "unfilter":
            return self._filter.display
        if (snapshot := self._snapshot) is None:
            return action not in ("diff", "approve", "reject", "stop", "filter")
        task = snapshot.state.tasks.get(self._list.current or "")
        if action in ("approve", "reject"):
            return bool(task and task.is_reviewable and not (snapshot.state.abandoned or self._problem))
        if action == "diff":
            return bool(task and any(attempt.collected and attempt.collected.files for attempt in task.attempts))
        return snapshot.summary.live or action != "stop"

    def action_pane(self, name: str) -> None:
        self._pane = name
        self._draw()
        (self._list if name == "task" else self._pagers[name]).focus()

    def action_filter(self) -> None:
        self._filter.display = True
        self._filter.focus()

    def action_unfilter(self) -> None:
        self._filter.value = ""
        self._filter.display = False
        self._list.focus()
        self.refresh_bindings()

    def action_diff(self) -> None:
        self._judge(show=True)

    def action_approve(self) -> None:
        """Show the diff first, since nobody should approve a change unseen."""
        self._judge(show=True)

    def action_reject(self) -> None:
        self._judge(show=False)

    @contextlib.contextmanager
    def _command(self) -> Iterator[None]:
        """Mark a command as under way, so that no other starts, and show its failure as a notification."""
        self._command_running = True
        try:
            yield
        except (*_EXPECTED_ERRORS, SuspendNotSupported) as error:
            self.notify(one_line(str(error), 600), severity="error", timeout=20, markup=False)
        finally:
            self._command_running = False

    def _show_message(self, message: str) -> None:
        self.notify(one_line(message), timeout=8, markup=False)

    @work
    async def _judge(self, *, show: bool) -> None:
        """Approve or reject the chosen task. With `show` its diff comes first, and otherwise this is a rejection."""
        if self._command_running or not (self._snapshot and (name := self._list.current)):
            return
        with self._command():
            change = await _run_in_thread(partial(self._client.change, self._snapshot, name))
            decision = await self.app.push_screen_wait(dialogs.DiffDialog(change)) if show else "reject"
            if decision == "approve":
                self._show_message(await self._approve(change))
            elif decision and (reason := await self.app.push_screen_wait(dialogs.RejectionDialog(name))) is not None:
                self._show_message(await asyncio.to_thread(self._client.reject, change, reason))

    async def _approve(self, change: ChangeForReview) -> str:
        if not change.state.start.signature:
            return await asyncio.to_thread(self._client.approve, change)
        # This holds up the event loop, so that nothing is drawn while ssh-keygen has the terminal.
        with self.app.suspend():
            print(one_line(f"Signing patch {change.digest} of {change.task}"), file=sys.stderr, flush=True)
            (signing := _start_in_thread(partial(self._client.approve, change))).exception()
        return signing.result()

    @work
    async def action_stop(self) -> None:
        if self._command_running or not self._snapshot:
            return
        run_id = self._snapshot.state.run_id
        with self._command():
            if (force := await self.app.push_screen_wait(dialogs.StopDialog(run_id))) is not None:
                self._show_message(await _run_in_thread(partial(self._client.stop, run_id, force=force)))


class DashboardApp(App[None]):
    """The Textual application of `bernstein live`."""

    CSS_PATH = "live.tcss"
    TITLE = "Bernstein"
    ENABLE_COMMAND_PALETTE = ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", show=False, priority=True)]

    def __init__(self, client: DashboardClient) -> None:
        super().__init__()
        self._client = client
        self.animation_level = "none"
        self.register_theme(_THEME)
        self.theme = _THEME.name

    def get_default_screen(self) -> OverviewScreen:
        return OverviewScreen(self._client)
