"""Draws the panel of running tasks that stays at the bottom of a terminal during a run."""

import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from bernstein.api.formatting import printable
from bernstein.api.money import format_dollars
from bernstein.api.runs.progress import RunState, active_tasks, count_by_status


class Panel:
    """The live panel. Set `state` to the run's latest state, and a background thread redraws from that."""

    def __init__(self) -> None:
        self.state: RunState | None = None
        self._first_seen: dict[tuple[str, int, str], float] = {}
        self._spinner = Spinner("dots", style="cyan")
        self._live = Live(
            console=Console(stderr=True),
            get_renderable=self._draw,
            refresh_per_second=6,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def print_line(self, line: str, *, is_warning: bool) -> None:
        """Print a line above the panel, in yellow if it is a warning."""
        self._live.start()
        # The line is wrapped in Text, so that brackets in a title are not read as markup.
        self._live.console.print(Text(printable(line), style="yellow" if is_warning else ""), soft_wrap=True)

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
        # Tasks that do not fit are still counted in the line below the table.
        max_rows = max(self._live.console.height // 2, 3)
        for task, status in active_tasks(state)[:max_rows]:
            first_seen = self._first_seen.setdefault((task.spec.id, len(task.attempts), status), time.monotonic())
            seconds = int(time.monotonic() - first_seen)
            cells = (task.spec.id, status, f"{seconds // 60}:{seconds % 60:02d}", task.spec.title)
            table.add_row(self._spinner, *map(Text, cells))
        counts = ", ".join(f"{number} {status.replace('_', ' ')}" for status, number in count_by_status(state).items())
        spent = f"; {format_dollars(state.spent)} spent" if state.spent else ""
        return Group(Text(), table, Text(counts + spent, style="dim"))
