"""Shows a run while it goes: a live panel on a terminal, plain lines in a file, or JSON lines."""

import asyncio
import contextlib
import sys
import time
from typing import TYPE_CHECKING

from bernstein.api.project import Project
from bernstein.cli.runs.graph import show_graph
from bernstein.cli.terminal import flush_told, show_json, tell
from bernstein.errors import BernsteinError
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.state import RunState
from bernstein.reports.progress import URGENT, Update, narrate
from bernstein.reports.summary import Summary

if TYPE_CHECKING:
    from bernstein.cli.runs.panel import Panel


class Progress:
    def __init__(self, project: Project, *, headless: bool, quiet: bool, panel: bool = True) -> None:
        self._project, self._headless, self._quiet = project, headless, quiet
        self._panel: Panel | None = None
        self._asking = False
        if panel and sys.stderr.isatty() and not (headless or quiet):
            from bernstein.cli.runs import panel as drawing

            self._panel = drawing.Panel()

    def watch(self, record: Record, before: RunState, state: RunState) -> None:
        # The record is on disk already. Failing to show it is no reason to stop the run.
        with contextlib.suppress(OSError, BernsteinError):
            if self._panel:
                self._panel.state = state
            for update in narrate(record, before, Summary(state, self._project.store.blobs, live=True)):
                self._say(update, record)

    def _say(self, update: Update, record: Record) -> None:
        if self._headless:
            fields = {"event": update.event, "run_id": record.run_id, "task": update.task, "message": update.message}
            show_json({**fields, "seq": record.seq, "timestamp": record.timestamp}, compact=True)
        line = f"{time.strftime('%H:%M:%S')}  {f'{update.task}: ' if update.task else ''}{update.message}"
        if self._panel and not self._asking:
            self._panel.say(line, trouble=update.trouble)
        elif update.event in URGENT or not (self._quiet or self._headless):
            tell(line)

    async def confirm(self, spec: RunSpec, name: str, stop: asyncio.Event) -> bool | None:
        self.close()
        self._asking = True
        show_graph(spec, tell)
        tell(f"\nIt is saved as {name}. Run it? [y/N]")
        loop, answered = asyncio.get_running_loop(), asyncio.Event()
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
        if self._panel:
            with contextlib.suppress(OSError):
                self._panel.close()
            flush_told()
