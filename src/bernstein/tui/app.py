"""The dashboard's main screen: it keeps the panes up to date, and turns keys into commands."""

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

from bernstein.errors import BernsteinError
from bernstein.evidence.records.text import one_line
from bernstein.tui import dialogs, styles
from bernstein.tui.client import Change, Link
from bernstein.tui.snapshot import Picture
from bernstein.tui.widgets import Pager, TaskList

T = TypeVar("T")
LOOK_S, LISTEN_S = 0.3, 0.7
WIDE = (120, 30)
"""From this size on, every pane is in sight."""
PANES = {"task": "Task", "agents": "Agents", "queue": "Merge queue", "denials": "Denials", "notes": "Notes"}
_TROUBLE = (BernsteinError, OSError)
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


def _begin(call: Callable[[], T]) -> Future[T]:
    """In a thread that nothing waits for at exit, since an engine that was suspended never answers."""
    future = Future[T]()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except Exception as error:  # noqa: BLE001  whoever waits gets it
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


async def _aside(call: Callable[[], T]) -> T:
    return await asyncio.wrap_future(_begin(call))


class Overview(Screen[None]):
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

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link, self._list, self._filter = link, TaskList(), Input(placeholder="id, title or status", compact=True)
        self._picture: Picture | None = None
        self._printed: dict[str, str] = {}
        self._pane, self._problem, self._described = "task", "", ("", "")
        self._moved, self._commanding, self._offered = asyncio.Event(), False, list[bool]()
        # Kept and never queried: a worker may still draw while the screen is taken apart.
        self._texts = {name: Static(id=name) for name in ("heading", "problem", "empty", "tabs")}
        self._about, self._output = Pager("about"), Pager("output", tail=True)
        self._pagers = {
            name: Pager(name, fold="cut" if name in ("agents", "queue") else "words") for name in list(PANES)[1:]
        }
        self._detail = Container(self._about, self._output, id="task", classes="pane")
        self._foot = Container(*(pager.add_class("pane") for pager in self._pagers.values()), id="foot")

    def compose(self) -> ComposeResult:
        self._detail.border_title = PANES["task"]
        yield from (self._texts["heading"], self._texts["problem"].add_class("alarm"), self._texts["empty"])
        yield Container(self._list, self._texts["tabs"], self._detail, self._foot, id="panes")
        yield self._filter
        yield Footer()

    def on_mount(self) -> None:
        self._filter.display = False
        self._draw()
        self._follow()
        self._listen()

    def on_resize(self) -> None:
        self._draw()

    @work
    async def _follow(self) -> None:
        while True:
            before = self._picture, self._problem
            try:
                self._picture = await _aside(partial(self._link.look, self._picture))
                self._problem = self._link.board.view.problem or ""
            except _TROUBLE as error:
                self._problem = str(error)
            # A live run's clocks move even when its log does not.
            if before != (self._picture, self._problem) or (self._picture and self._picture.summary.live):
                self._draw()
            await asyncio.sleep(LOOK_S)

    @work
    async def _listen(self) -> None:
        """Apart from `_follow`, so that an engine that is slow to answer holds up only the output."""
        last = None
        while True:
            self._moved.clear()
            if (picture := self._picture) and (picture.at_work or last != (picture, self._list.current)):
                await self._read(*(last := (picture, self._list.current)))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._moved.wait(), LISTEN_S)

    async def _read(self, picture: Picture, name: str | None) -> None:
        def printed() -> dict[str, str]:
            return {one: self._link.printed(picture, one) for one in {*picture.at_work, *filter(None, [name])}}

        afresh, self._described = self._described != self._subject(), self._subject()
        try:
            about = await _aside(partial(picture.about, name)) if name else [Text("No task.", styles.DIM)]
            self._about.show(about)
            if afresh:
                self._output.show([], afresh=True)
            self._printed = await _aside(printed)
            output = await _aside(partial(self._link.output, picture, name, self._printed[name])) if name else []
        except _TROUBLE as error:
            output = [styles.plain(f"This cannot be read: {error}", styles.RED)]
        self._output.show(output, afresh=afresh)

    def _subject(self) -> tuple[str, str]:
        return self._picture.state.run_id if self._picture else "", self._list.current or ""

    def _draw(self) -> None:
        picture, (width, height) = self._picture, self.app.size
        self.set_class(width < WIDE[0] or height < WIDE[1], "narrow")
        self.set_class(picture is None, "waiting")
        self._texts["problem"].display = bool(self._problem)
        self._put("problem", styles.plain(f"This view is out of date: {one_line(self._problem, 600)}"))
        if picture is None:
            hint = "It shows here as soon as it starts. In another terminal:\n\n", styles.DIM
            self._put(
                "empty",
                Text.assemble(("Waiting for a run\n\n", "bold"), hint, ("bernstein run plan.yaml", styles.BLUE)),
            )
        else:
            self._draw_run(picture, width)
        offered = [self.check_action(action, ()) for action in ("diff", "approve", "stop", "filter")]
        if offered != self._offered:
            self._offered = offered
            self.refresh_bindings()

    def _put(self, name: str, text: Text) -> None:
        if (static := self._texts[name]).content != text:
            static.update(text)

    def _draw_run(self, picture: Picture, width: int) -> None:
        self._put("heading", Text("\n").join(picture.heading(width - 2)))
        names, tasks = picture.order, picture.state.tasks
        if sought := self._filter.value.casefold():
            names = [n for n in names if sought in f"{n} {tasks[n].spec.title} {picture.statuses[n]}".casefold()]
        self._list.show(names, picture.row)
        self._list.border_title = f"Tasks ({len(names)}" + f" of {len(tasks)}" * bool(sought) + ")"
        if self._subject() != self._described:
            self._moved.set()
        panes = {
            "agents": (picture.agents(self._printed), len(picture.at_work)),
            "queue": (picture.merge_queue(), len(picture.queue)),
            "denials": (picture.denied(), picture.summary.denial_count),
            "notes": (picture.notes or [Text("None.", styles.DIM)], len(picture.notes)),
        }
        titles = PANES | {name: f"{PANES[name]} ({number})" for name, (_, number) in panes.items() if number}
        for name, (lines, _) in panes.items():
            self._pagers[name].show(lines)
            self._pagers[name].border_title = titles[name]
        tabs = []
        for number, (name, title) in enumerate(titles.items(), 1):
            self._pagers.get(name, self._detail).set_class(chosen := name == self._pane, "chosen")
            style = f"bold on {styles.RAISED}" if chosen else styles.DIM
            tabs.append(Text.assemble((f" {number} ", f"bold {styles.BLUE}"), f"{title} ", style=style))
        self._foot.set_class(self._pane != "task", "chosen")
        self._put("tabs", styles.joined(*tabs, by=" "))

    def on_task_list_moved(self) -> None:
        self._draw()

    def on_input_changed(self) -> None:
        self._draw()

    def on_input_submitted(self) -> None:
        self._list.focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "unfilter":
            return self._filter.display
        if (picture := self._picture) is None:
            return action not in ("diff", "approve", "reject", "stop", "filter")
        task = picture.state.tasks.get(self._list.current or "")
        if action in ("approve", "reject"):
            return bool(task and task.judgeable and not (picture.state.abandoned or self._problem))
        if action == "diff":
            return bool(task and any(one.collected and one.collected.files for one in task.attempts))
        return picture.summary.live or action != "stop"

    def action_pane(self, name: str) -> None:
        self._pane = name
        self._draw()
        (self._list if name == "task" else self._pagers[name]).focus()

    def action_filter(self) -> None:
        self._filter.display = True
        self._filter.focus()

    def action_unfilter(self) -> None:
        self._filter.value, self._filter.display = "", False
        self._list.focus()
        self.refresh_bindings()

    def action_diff(self) -> None:
        self._judge(show=True)

    def action_approve(self) -> None:
        self._judge(show=True)

    def action_reject(self) -> None:
        self._judge(show=False)

    @contextlib.contextmanager
    def _command(self) -> Iterator[None]:
        """One at a time, and its failure is told."""
        self._commanding = True
        try:
            yield
        except (*_TROUBLE, SuspendNotSupported) as error:
            self.notify(one_line(str(error), 600), severity="error", timeout=20, markup=False)
        finally:
            self._commanding = False

    def _tell(self, said: str) -> None:
        self.notify(one_line(said), timeout=8, markup=False)

    @work
    async def _judge(self, *, show: bool) -> None:
        if self._commanding or not (self._picture and (name := self._list.current)):
            return
        with self._command():
            change = await _aside(partial(self._link.change, self._picture, name))
            how = await self.app.push_screen_wait(dialogs.Diff(change)) if show else "reject"
            if how == "approve":
                self._tell(await self._approve(change))
            elif how and (reason := await self.app.push_screen_wait(dialogs.Reason(name))) is not None:
                self._tell(await asyncio.to_thread(self._link.reject, change, reason))

    async def _approve(self, change: Change) -> str:
        if not change.state.start.signature:
            return await asyncio.to_thread(self._link.approve, change)
        # This holds up the event loop, so that nothing is drawn while ssh-keygen has the terminal.
        with self.app.suspend():
            print(one_line(f"Signing patch {change.digest} of {change.task}"), file=sys.stderr, flush=True)
            (signing := _begin(partial(self._link.approve, change))).exception()
        return signing.result()

    @work
    async def action_stop(self) -> None:
        if self._commanding or not self._picture:
            return
        run_id = self._picture.state.run_id
        with self._command():
            if (force := await self.app.push_screen_wait(dialogs.Stop(run_id))) is not None:
                self._tell(await _aside(partial(self._link.stop, run_id, force=force)))


class Live(App[None]):
    CSS_PATH = "live.tcss"
    TITLE = "Bernstein"
    ENABLE_COMMAND_PALETTE = ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", show=False, priority=True)]

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link, self.animation_level = link, "none"
        self.register_theme(_THEME)
        self.theme = _THEME.name

    def get_default_screen(self) -> Overview:
        return Overview(self._link)
