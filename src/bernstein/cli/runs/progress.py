"""Shows a run while it goes: as a live panel on a terminal, as plain lines in a file, or as JSON lines."""

import asyncio
import contextlib
import sys
import time
from typing import TYPE_CHECKING

from bernstein.api.project import Project
from bernstein.api.runs.plan_graph import show_graph
from bernstein.api.runs.progress import URGENT, Record, RunSpec, RunState, Update, progress_updates
from bernstein.cli.terminal import flush_stderr, show_json, show_on_stderr
from bernstein.errors import BernsteinError

if TYPE_CHECKING:
    from bernstein.cli.runs.panel import Panel


class Progress:
    """Prints one run's progress. `headless` prints JSON lines, and `quiet` prints only what is urgent."""

    def __init__(self, project: Project, *, headless: bool, quiet: bool, panel: bool = True) -> None:
        self._project = project
        self._headless = headless
        self._quiet = quiet
        self._panel: Panel | None = None
        self._asking = False
        if panel and sys.stderr.isatty() and not (headless or quiet):
            from bernstein.cli.runs import panel as drawing  # it loads rich, which only a terminal needs

            self._panel = drawing.Panel()

    def watch(self, record: Record, before: RunState, state: RunState) -> None:
        """Show what one new record of the run means."""
        # The record is on disk already. Failing to show it is no reason to stop the run.
        with contextlib.suppress(OSError, BernsteinError):
            if self._panel:
                self._panel.state = state
            for update in progress_updates(record, before, state, self._project.store.blobs):
                self._show_update(update, record)

    def _show_update(self, update: Update, record: Record) -> None:
        if self._headless:
            fields = {"event": update.event, "run_id": record.run_id, "task": update.task, "message": update.message}
            show_json({**fields, "seq": record.seq, "timestamp": record.timestamp}, compact=True)
        task_prefix = f"{update.task}: " if update.task else ""
        line = f"{time.strftime('%H:%M:%S')}  {task_prefix}{update.message}"
        if self._panel and not self._asking:
            self._panel.print_line(line, is_warning=update.is_warning)
        elif update.event in URGENT or not (self._quiet or self._headless):
            show_on_stderr(line)

    async def confirm(self, spec: RunSpec, name: str, stop: asyncio.Event) -> bool | None:
        """Show a plan and ask whether to run it. Return None if `stop` is set before the user answers."""
        self.close()
        self._asking = True
        show_graph(spec, show_on_stderr)
        show_on_stderr(f"\nIt is saved as {name}. Run it? [y/N]")
        loop = asyncio.get_running_loop()
        answered = asyncio.Event()
        loop.add_reader(sys.stdin, answered.set)
        waits = [asyncio.ensure_future(event.wait()) for event in (answered, stop)]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._asking = False
            loop.remove_reader(sys.stdin)
            for wait in waits:
                wait.cancel()
        return None if stop.is_set() else sys.stdin.readline().strip().lower() in ("y", "yes")

    def close(self) -> None:
        """Take the panel off the terminal."""
        if self._panel:
            with contextlib.suppress(OSError):
                self._panel.close()
            flush_stderr()
