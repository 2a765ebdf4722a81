"""The command `session`, and a session's part of `resume`."""

import asyncio
import contextlib
import os
import termios
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from bernstein.api.formatting import one_line, printable
from bernstein.api.project import Project, ResolvedPolicy, RunCallbacks, Summary
from bernstein.api.runs import sessions
from bernstein.api.runs.progress import Record, RunState, progress_updates
from bernstein.api.runs.sessions import NextStep
from bernstein.api.runs.witnessing import witness_run
from bernstein.cli.runs.flags import check_forge, request_from_flags, run_flags
from bernstein.cli.runs.run import finish
from bernstein.cli.terminal import show, show_on_stderr
from bernstein.errors import BernsteinError, UsageError

_LABELS: dict[NextStep, str] = {
    "land": "[l]and it",
    "back": "go [b]ack to the agent",
    "keep": "[k]eep it for later",
    "discard": "[d]iscard it",
}
_PATCH_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_SAID_OTHERWISE = ("attempt.started", "attempt.failed", "run.draining", "run.stopping")


@click.command()
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
@click.option("--yes", "-y", is_flag=True, help="Ask nothing: land work that passes, and keep any other for later.")
@click.option("--with-edits", is_flag=True, help="Start from your uncommitted edits, which stay a commit of yours.")
@click.option("--title", default="Work from an interactive session", metavar="TEXT", help="The commit's subject.")
@click.option("--path", "show_path", is_flag=True, help="Only print where the open session's work tree is.")
@run_flags
def session(args: tuple[str, ...], **flags: Any) -> None:
    """Work with an agent's own interactive program, confined and recorded. ARGS, after --, go to the agent."""
    project = Project(Path.cwd())
    if flags["show_path"]:
        return _show_work_trees(project)
    if not (os.isatty(0) and os.isatty(1)):
        raise UsageError("a session needs a terminal for its input and its output. Without one, use: bernstein -g GOAL")
    if not (title := one_line(flags["title"])):
        raise UsageError("--title is empty. Give the subject of the commit.")
    request = request_from_flags(flags)
    job, options = sessions.read_session(project, request, args, title=title, with_edits=flags["with_edits"])
    console = SessionConsole(project, asks=not flags["yes"])
    for warning in job.warnings:
        console.warn(warning)
    return console.attend(partial(project.run, job, options), options)


def _show_work_trees(project: Project) -> None:
    if not (paths := sessions.work_trees(project)):
        raise UsageError("no session is open here. Start one with `bernstein session`, or use `bernstein resume`.")
    show("\n".join(map(str, paths)))


class SessionConsole:
    """Shows a session between its agent's turns on the terminal, and asks what is to happen with the work."""

    def __init__(self, project: Project, *, asks: bool) -> None:
        self._project = project
        self._asks = asks
        self._waiting_lines: list[str] | None = None
        """What is to be printed once the agent has given the terminal back."""
        self._has_shown_patch = False

    def attend(self, drive: Callable[[RunCallbacks], Summary], policy: ResolvedPolicy | None = None) -> None:
        """Start or resume the session with `drive`, print its summary, and exit with its code."""
        # A session is not `attended`: it pauses for an approval, and so leaves the terminal free for `approve`.
        summary = drive(RunCallbacks(self._watch, self.warn, check_forge=check_forge, person=self))
        for folder in sessions.uncollected_work(self._project, summary.state.run_id):
            self.warn(f"{folder} has work that is in no commit. It stays until you delete it.")
        witness_run(self._project.store, summary, self.warn, policy.organisations if policy else None)
        finish(summary, {"headless": False, "as_json": False})

    def warn(self, message: str) -> None:
        self._say(f"warning: {message}")

    def _say(self, line: str) -> None:
        if self._waiting_lines is None:
            show_on_stderr(line)
        else:
            self._waiting_lines.append(line)

    def _watch(self, record: Record, before: RunState, state: RunState) -> None:
        # The record is on disk already. Failing to show it is no reason to stop the run.
        with contextlib.suppress(OSError, BernsteinError):
            if sessions.has_collected(record, state):
                self._show_patch(state)
            for update in progress_updates(record, before, state, self._project.store.blobs):
                if update.event == "tool.awaiting_approval":
                    _interrupt(f"{update.message} (in another terminal)")
                elif update.event not in _SAID_OTHERWISE:
                    self._say(update.message)

    def _show_patch(self, state: RunState) -> None:
        self._has_shown_patch = True
        for line in printable(sessions.latest_patch(self._project, state)).splitlines():
            colour = None if os.environ.get("NO_COLOR") else _PATCH_COLOURS.get(line[:1])
            click.echo(click.style(line, fg=colour) if colour else line)

    @contextlib.contextmanager
    def terminal_lent(self, work_tree: Path) -> Iterator[None]:
        self._say(f"To edit beside the agent, open {work_tree}")
        self._waiting_lines = []
        try:
            yield
        finally:
            lines, self._waiting_lines = self._waiting_lines, None
            for line in ("", *lines):
                self._say(line)

    async def choose(self, state: RunState, offered: Sequence[NextStep], stop: asyncio.Event) -> NextStep:
        if not self._has_shown_patch:
            with contextlib.suppress(OSError, BernsteinError):
                self._show_patch(state)
        self._say(sessions.verdict(self._project, state))
        if not self._asks:
            return "land" if "land" in offered and not stop.is_set() else "keep"
        # Nothing that was typed, or that the terminal answered, before the question is taken for its answer.
        with contextlib.suppress(termios.error):
            termios.tcflush(0, termios.TCIFLUSH)
        while True:
            self._say(f"What now: {', '.join(_LABELS[step] for step in offered)}?")
            if (answer := await _read_answer(stop)) is None:
                return "keep"
            if step := next((step for step in offered if answer in (step, step[0])), None):
                return step


def _interrupt(message: str) -> None:
    """Ring the bell and write over the agent's screen, which otherwise would not show what the agent waits for."""
    click.echo(f"\a\r\n{click.style(f'bernstein: {one_line(message, 600)}', reverse=True)}\r\n", nl=False)


async def _read_answer(stop: asyncio.Event) -> str | None:
    """Return the next line that the person types, or None if the input ends or `stop` is set first."""
    loop = asyncio.get_running_loop()
    answered = asyncio.Event()
    loop.add_reader(0, answered.set)
    waits = [asyncio.ensure_future(event.wait()) for event in (answered, stop)]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        loop.remove_reader(0)
        for wait in waits:
            wait.cancel()
    with contextlib.suppress(OSError):
        if not stop.is_set() and (line := os.read(0, 4096)):
            return line.decode(errors="replace").strip().lower()
    return None
