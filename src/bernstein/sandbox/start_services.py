"""Runs inside a sandbox: starts the project's services, waits until they are ready, and executes the real command.

Usage: start_services.py PLAN COMMAND...

Before the command starts, this program prints one report on standard output. The engine believes only the first
report, so the command cannot claim that a service failed. This file imports nothing of Bernstein's, and runs on
Python 3.9.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import stat
import subprocess
import sys
import time
from typing import Any

REPORT_PREFIX = "[bernstein services] "
MAX_PATHS = 200
"""How many new files and folders the services may make in the work tree. A folder counts once."""
_SHOWN_BYTES = 3000
_POLL_S = 0.05


class NotReadyError(Exception):
    """A service cannot be used. The message says which, and why."""


def _list_tree(tree: str, skipped: list[str]) -> dict[str, tuple[int, ...]]:
    """Return each path in the tree, with numbers that change if its file does."""
    found: dict[str, tuple[int, ...]] = {}
    pending = [""]
    while pending:
        folder = pending.pop()
        with contextlib.suppress(OSError), os.scandir(f"{tree}/{folder}") as entries:
            for entry in entries:
                path = folder + entry.name
                status = entry.stat(follow_symlinks=False)
                if not stat.S_ISDIR(status.st_mode):
                    found[path] = (status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns)
                    continue
                found[path] = ()
                if path not in skipped:
                    pending.append(f"{path}/")
    return found


def _link_entries(source: str, target: str) -> None:
    """Give `target` a link to each entry of `source` that it lacks. A read-only folder gets none."""
    for name in os.listdir(source):
        with contextlib.suppress(OSError):
            os.symlink(f"{source}/{name}", f"{target}/{name}")


def _process_ids() -> set[str]:
    return {name for name in os.listdir("/proc") if name.isdigit()}


def _end_of(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - _SHOWN_BYTES * 2, 0))
        text = file.read(_SHOWN_BYTES * 2)
        # Half a line is dropped, since half a secret would not be recognised and masked.
        if len(text) > _SHOWN_BYTES:
            text = text[-_SHOWN_BYTES:].partition(b"\n")[2]
        return text.decode(errors="replace").strip()
    return ""


class _Service:
    """One service, which starts when this object is made."""

    def __init__(self, settings: dict[str, Any], shell: list[str], logs: str, cwd: str, tree: str) -> None:
        self._settings = settings
        self._shell = shell
        self._cwd = cwd
        # Python would otherwise leave its caches all over the tree, also after the service is ready.
        self._env = {"PYTHONDONTWRITEBYTECODE": "1", **os.environ, "BERNSTEIN_WORK_TREE": tree, "PWD": cwd}
        self._log = f"{logs}/{settings['name']}.log"
        self._ready_log = f"{logs}/{settings['name']}.ready"
        self._earlier_processes = _process_ids()
        self._process = self._start(settings["command"], self._log)

    def _start(self, command: str, log: str) -> subprocess.Popen[bytes]:
        with open(log, "wb") as output:
            return subprocess.Popen(
                [*self._shell, "-c", command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self._cwd,
                env=self._env,
                start_new_session=True,
            )

    def wait_until_ready(self) -> None:
        """Run `ready` until it exits 0. A command that exits 0 has daemonised, if it left any process behind."""
        deadline = time.monotonic() + self._settings["timeout_s"]
        while True:
            time.sleep(_POLL_S)
            self.require_no_failure()
            has_ended = self._process.returncode == 0 and _process_ids() <= self._earlier_processes
            with contextlib.suppress(subprocess.TimeoutExpired):
                probe = self._start(self._settings["ready"], self._ready_log)
                if probe.wait(max(deadline - time.monotonic(), 1)) == 0:
                    return
            if has_ended:
                raise self._error("ended before it was ready")
            if time.monotonic() > deadline:
                raise self._error(f"was not ready within its timeout_s of {self._settings['timeout_s']} s")

    def require_no_failure(self) -> None:
        if code := self._process.poll():
            raise self._error(f"exited with code {code if code > 0 else 128 - code}")

    def _error(self, problem: str) -> NotReadyError:
        lines = [f'the service "{self._settings["name"]}" {problem}.']
        lines.append(f"It printed:\n{output}" if (output := _end_of(self._log)) else "It printed nothing.")
        if output := _end_of(self._ready_log):
            lines.append(f"Its `ready` command printed:\n{output}")
        return NotReadyError("\n".join(lines))


def _start_all(plan: dict[str, Any], folder: str, tree: str) -> dict[str, Any]:
    """Start the services in order, and return the report: what went wrong, and the paths that they made in the tree.

    They run in a folder of links to the tree's entries. A file that a server later drops in its working folder, such
    as Redis's dump.rdb, is therefore never taken for an agent's work.
    """
    skipped = [".git", *plan["dependency_folders"]]
    # A project in a subfolder needs links at each level above it too, for paths that begin with `..`.
    levels = [(f"{tree}/{name}", f"{folder}/cwd/{name}") for name in plan["enclosing_folders"]]
    cwd = os.path.normpath(levels[0][1])
    os.makedirs(cwd)
    for real, linked in levels:
        _link_entries(os.path.normpath(real), linked)
    before = _list_tree(tree, skipped)
    error = ""
    try:
        services = []
        for settings in plan["services"]:
            services.append(_Service(settings, plan["shell"], folder, cwd, os.getcwd()))
            services[-1].wait_until_ready()
        for service in services:
            service.require_no_failure()
    except NotReadyError as problem:
        error = str(problem)
    for real, linked in levels:
        _link_entries(os.path.normpath(linked), real)
    after = _list_tree(tree, skipped)
    made = [path for path in after if path not in before and ("/" not in path or os.path.dirname(path) in before)]
    remedy = "Have it write under /tmp or $HOME."
    if not error and (changed := [path for path in before if after.get(path) != before[path]]):
        error = f"a service changed {changed[0]}, which would count as an agent's work. {remedy}"
    if not error and len(made) > MAX_PATHS:
        error = f"a service made more than {MAX_PATHS} files in the work tree, such as {made[0]}. {remedy}"
    return {"error": error, "made": made[:MAX_PATHS]}


def _hide_from_git(tree: str, paths: list[str]) -> None:
    """Keep the services' files out of `git status`, so that neither an agent nor a check takes them for changes."""
    escaped = ("".join(f"\\{char}" if char in "\\*?[ " else char for char in path) for path in paths)
    with contextlib.suppress(OSError):
        os.makedirs(f"{tree}/.git/info", exist_ok=True)
        with open(f"{tree}/.git/info/exclude", "ab") as file:
            file.write(os.fsencode("".join(f"\n/{pattern}\n" for pattern in escaped)))


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        plan = json.load(file)
    # A child starts the services and exits. The command thus inherits no children that it might wait for.
    if not (child := os.fork()):
        tree = os.path.abspath("../" * (len(plan["enclosing_folders"]) - 1))
        report = _start_all(plan, os.path.dirname(sys.argv[1]), tree)
        _hide_from_git(tree, report["made"])
        print(REPORT_PREFIX + json.dumps(report), flush=True)
        if report["error"] and not plan["required"]:
            print(f"Going on, although {report['error']}", file=sys.stderr, flush=True)
        os._exit(1 if report["error"] and plan["required"] else 0)
    if os.waitpid(child, 0)[1]:
        sys.exit(1)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(sys.argv[2], sys.argv[2:])  # noqa: S606


if __name__ == "__main__":
    main()
