"""The panel of running tasks that stays at the foot of a terminal."""

import time
from collections import Counter

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from bernstein.evidence.records.money import dollars
from bernstein.evidence.records.text import printable
from bernstein.evidence.state import RunState
from bernstein.reports.statuses import task_status


class Panel:
    def __init__(self) -> None:
        self.state: RunState | None = None
        self._since: dict[tuple[str, int, str], float] = {}
        self._spinner = Spinner("dots", style="cyan")
        self._live = Live(
            console=Console(stderr=True),
            get_renderable=self._draw,
            refresh_per_second=6,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def say(self, line: str, *, trouble: bool) -> None:
        self._live.start()
        # As Text, so that brackets in a title are not read as markup.
        self._live.console.print(Text(printable(line), style="yellow" if trouble else ""), soft_wrap=True)

    def close(self) -> None:
        self._live.stop()

    def _draw(self) -> RenderableType:
        if (state := self.state) is None:
            return Text()
        table = Table.grid(padding=(0, 2))
        for _ in range(4):
            table.add_column(no_wrap=True)
        table.add_column(ratio=1, no_wrap=True)
        table.expand = True
        active = [task for task in state.tasks.values() if not task.settled and task_status(task) != "pending"]
        # What only waits comes last, and the line below counts whatever does not fit.
        active.sort(key=lambda task: task.phase == "queued")
        for task in active[: max(self._live.console.height // 2, 3)]:
            status = task_status(task)
            seconds = int(
                time.monotonic() - self._since.setdefault((task.spec.id, len(task.attempts), status), time.monotonic())
            )
            cells = (task.spec.id, status, f"{seconds // 60}:{seconds % 60:02d}", task.spec.title)
            table.add_row(self._spinner, *map(Text, cells))
        counts = Counter(task_status(task).replace("_", " ") for task in state.tasks.values())
        spent = f"; {dollars(state.spent)} spent" if state.spent else ""
        return Group(
            Text(), table, Text(", ".join(f"{n} {status}" for status, n in counts.items()) + spent, style="dim")
        )
