"""Starts, stops and reports on the process that watches Bernstein's pull requests and fixes their failed CI."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from bernstein.api.project import Project, RunCallbacks
from bernstein.config.run_request import RunRequest
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.money import format_dollars, to_usd
from bernstein.evidence.state import RunState
from bernstein.features.forges.autofix import Autofixer, was_interrupted
from bernstein.features.forges.pull_history import TrackedPull, tracked_pulls
from bernstein.features.forges.registry import parse_repository
from bernstein.features.forges.watcher import BackgroundWatcher
from bernstein.text.display import printable

_MAX_RETRY_AFTER_S = 3600


def parse_repositories(names: Iterable[str]) -> set[str]:
    """Return the repositories that `--repo` names, in the form in which the watcher compares them."""
    return {parse_repository(name).lower() for name in names}


def pull_state(tracked: TrackedPull) -> str:
    """Return `closed`, `gave_up`, `fixing` or `watched`."""
    if tracked.closed:
        return "closed"
    if tracked.last_run in tracked.gave_up_after:
        return "gave_up"
    if tracked.last_run not in tracked.run_ids and not tracked.fixers[-1].sealed:
        return "fixing"
    return "watched"


def describe_pull(tracked: TrackedPull) -> dict[str, Any]:
    """Return a pull request, with its state and its fixers, as JSON."""
    fixers = [
        {"run_id": run.run_id, "head": run.start.base, "pushed": run.run_id in tracked.run_ids}
        for run in tracked.fixers
    ]
    return tracked.pull.as_json_data() | {
        "state": pull_state(tracked),
        "charged_usd": to_usd(tracked.spent),
        "fixers": fixers,
    }


class AutofixService:
    """One project's autofix watcher, which runs in this process or in the background."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._background = BackgroundWatcher(project.store.external_folder / "autofix")

    def prepare(self) -> None:
        """Check that there is a log to watch, and make the watcher's folder.

        Call this before either way of starting.
        """
        if not self._project.store.has_log():
            raise UsageError(
                "no run has been made here, so there is no pull request to watch. Open one with --auto-pr or `pr`."
            )
        self._project.store.make_external_folder("autofix")
        self._background.prepare()

    def start_in_background(self, flags: Sequence[str]) -> None:
        """Start `autofix start --detached` with these flags as a process of its own."""
        self._background.start(["autofix", "start", "--detached", *flags])

    def watch(
        self, request: RunRequest, repositories: set[str], report: Callable[[str], None], *, once: bool, detached: bool
    ) -> bool:
        """Poll the pull requests until a signal comes, or only once. Return False if that one poll failed or gave up.

        Each line goes to `report`, and to the file that `autofix attach` shows. In a `detached` process, standard error
        is that file already.
        """
        background = self._background

        def log(text: str) -> None:
            line = f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}"
            report(line)
            if not detached:
                with background.output("ab") as output:
                    output.write(f"{printable(line)}\n".encode())

        limits = self._project.settings(request.seed).autofix
        connections = self._project.connections(request)
        callbacks = RunCallbacks(lambda *_: None, lambda text: log(f"warning: {text}"))
        autofixer = Autofixer(
            self._project,
            request,
            connections,
            limits,
            repositories,
            background.folder,
            callbacks,
            log,
            self._check_for_stop,
        )
        if not detached:
            background.output("wb").close()
        autofixer.preflight()
        self._check_for_stop()
        with contextlib.suppress(KeyboardInterrupt), background.run_as_watcher():
            max_spend = format_dollars(limits.max_spend)
            log(f"Watching. Each pull request may use {limits.max_attempts} fixers and {max_spend}")
            while True:
                succeeded = autofixer.poll()
                if once:
                    return succeeded
                self._check_for_stop()
                time.sleep(max(limits.interval_s, min(autofixer.retry_after_s, _MAX_RETRY_AFTER_S)))
        log("Stopped")
        return True

    def _check_for_stop(self, fixer: RunState | None = None) -> None:
        """Make SIGTERM end the watcher, and end it now if a stop was asked for while the fixer ran.

        A run installs its own signal handlers and leaves the defaults behind, so the handler is set again each time.
        """
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if fixer and (was_interrupted(fixer) or self._background.asked_to_stop):
            raise KeyboardInterrupt

    def is_running(self) -> bool:
        return self._background.is_running()

    def stop(self, timeout_s: int) -> bool:
        """End the watcher, and return whether it was running."""
        was_running = self.is_running()
        if not self._background.stop(timeout_s):
            raise BernsteinError(
                f"autofix was asked to stop, and is still running after {timeout_s} s. See `autofix attach`."
            )
        return was_running

    def latest_pulls(self, limit: int) -> list[TrackedPull]:
        """Return the pull requests that Bernstein opened, newest first, according to the log."""
        return tracked_pulls(self._project.store)[::-1][:limit]

    def follow_output(self, earlier_lines: int, show: Callable[[str], None]) -> None:
        """Pass the watcher's last lines to `show`, and then each new line while the watcher runs."""
        try:
            self._background.follow(earlier_lines, show)
        except FileNotFoundError:
            raise UsageError("autofix has not run here. Start it: bernstein autofix start") from None
