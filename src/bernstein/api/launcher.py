"""Starts Bernstein itself in another process, and learns how that went.

Servers, schedules, watchers and `run_plan` all start their commands through this module.

The child writes what it has to report to a file that only it and its parent have open. Its standard output and error
are for people, and nothing reads them. The channel is a file and not a pipe, so that a child neither blocks nor fails
when its parent is busy or dead.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from bernstein.errors import EvidenceError, UndecidedError, UsageError

_CHANNEL_VARIABLE = "_BERNSTEIN_REPORT_TO"
_DIGESTS_VARIABLE = "_BERNSTEIN_VETTED_FILES"
_POLL_S = 0.02


@dataclass(frozen=True, kw_only=True)
class LaunchRequest:
    """One command to start, in a session of its own."""

    command: Sequence[str]
    """The command's words, such as `["resume", run_id]`."""
    flags: Sequence[str] = ()
    """Flags that the user gave the parent, and that hold for the child too."""
    work: Path | str | None = None
    """The plan file or the goal to run."""
    run_id: str = ""
    """The name for a new run, if the parent has logged one in advance."""
    folder: Path | None = None
    """Where the command runs, if not in the current folder."""
    served: bool = False
    """Whether the command is the engine for a server's posted tasks."""
    ends_with_parent: bool = False
    """Whether the run pauses when its parent ends. The engine of a server then also waits for approvals."""
    expected_digests: Collection[str] | None = None
    """If given, the child refuses a plan or settings whose digest is not one of these."""
    shared_lock: IO[bytes] | None = None
    """A locked file that the child holds too, so that the lock lasts until both processes have ended."""

    def arguments(self) -> list[str]:
        """Return the command line that follows `bernstein`."""
        arguments = list(self.command)
        if self.work is not None:
            arguments.append(f"--from-plan={self.work}" if isinstance(self.work, Path) else f"--goal={self.work}")
        if self.run_id:
            arguments.append(f"--run-id={self.run_id}")
        if self.served:
            arguments.append("--served=tethered" if self.ends_with_parent else "--served=alone")
        elif self.ends_with_parent:
            arguments.append("--tethered")
        return [*arguments, *self.flags]


@dataclass(frozen=True)
class LaunchResult:
    """What is known of a child so far."""

    started: bool = False
    """Whether its run is going or, for a watcher, whether it is watching."""
    run_id: str | None = None
    error: str | None = None
    """The message of the error that it ended with. A crash or a signal leaves none."""
    error_class: str = "BernsteinError"
    """The name of that error's class in `bernstein.errors`."""
    warnings: tuple[str, ...] = ()
    summary: dict[str, Any] | None = None
    """Its run's summary, as `--json` prints it."""
    exit_code: int | None = None
    """None while it is running, and minus the signal's number if a signal ended it."""


class LaunchedCommand:
    """A child process that runs one Bernstein command. Close it once its result is no longer needed."""

    def __init__(self, request: LaunchRequest, output: IO[bytes]) -> None:
        """Start the child, with its standard output and error going to `output`."""
        self._channel = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        descriptors = [self._channel.fileno()]
        environment = os.environ | {_CHANNEL_VARIABLE: _describe_descriptor(self._channel.fileno())}
        if request.shared_lock:
            descriptors.append(request.shared_lock.fileno())
        if request.expected_digests is not None:
            environment[_DIGESTS_VARIABLE] = " ".join(request.expected_digests)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "bernstein", *request.arguments()],
                cwd=request.folder,
                env=environment,
                stdin=subprocess.PIPE if request.ends_with_parent else subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                pass_fds=descriptors,
            )
        except OSError:
            self._channel.close()
            raise

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def result(self) -> LaunchResult:
        """Return what the child has reported so far, and its exit code if it has ended."""
        # The exit code is read first, so that a child which has ended has no report still to come.
        exit_code = self._process.poll()
        descriptor = self._channel.fileno()
        *complete_lines, _ = os.pread(descriptor, os.fstat(descriptor).st_size, 0).split(b"\n")
        reports = [json.loads(line) for line in complete_lines]
        warnings = tuple(report.pop("warning") for report in reports if "warning" in report)
        fields = {name: value for report in reports for name, value in report.items()}
        return LaunchResult(**fields, warnings=warnings, exit_code=exit_code)

    def wait_until_started(self, timeout_s: float = float("inf")) -> LaunchResult:
        """Wait until the child has started its work or has ended, or until the time is up."""
        deadline = time.monotonic() + timeout_s
        while True:
            result = self.result()
            if result.started or result.exit_code is not None or time.monotonic() > deadline:
                return result
            time.sleep(_POLL_S)

    def terminate(self) -> None:
        """Send SIGTERM, on which an engine ends its agents and pauses its run."""
        self._process.terminate()

    def wait(self) -> LaunchResult:
        """Wait until the child has ended."""
        self._process.wait()
        return self.result()

    def close(self, timeout_s: float = 0) -> None:
        """Let go of the child. With `ends_with_parent`, it gets `timeout_s` to pause and is then killed."""
        if self._process.stdin:
            self._process.stdin.close()
            try:
                self._process.wait(timeout_s)
            except subprocess.TimeoutExpired:
                self._process.kill()
        self._process.poll()
        self._channel.close()


# The rest is called in the child. Each function does nothing in a process that a person started.


def report_started(run_id: str | None = None) -> None:
    """Tell the parent that this command's run is going, or that its watcher is watching."""
    _report({"started": True, "run_id": run_id})


def report_warning(message: str) -> None:
    """Pass a warning on to the parent."""
    _report({"warning": message})


def report_summary(fields: dict[str, Any]) -> None:
    """Give the parent the summary of this command's run."""
    _report({"summary": fields})


def report_error(message: str, error_class: type[Exception]) -> None:
    """Tell the parent the error that this command is about to end with."""
    bases = [base.__name__ for base in (UsageError, EvidenceError, UndecidedError) if issubclass(error_class, base)]
    _report({"error": message, "error_class": bases[0] if bases else "BernsteinError"})


def check_expected_digests(digests: Collection[str]) -> None:
    """Check that the plan and the settings that were just read are those that the parent looked at."""
    expected = os.environ.get(_DIGESTS_VARIABLE)
    if expected is not None and not set(digests) <= set(expected.split()):
        raise UsageError("the plan or the settings changed just as the schedule fired. Its next firing reads them.")


def _report(fields: dict[str, object]) -> None:
    channel = os.environ.get(_CHANNEL_VARIABLE, "")
    # A report that cannot be written, as on a full disk, must not fail the run. The parent still gets the exit code.
    with contextlib.suppress(ValueError, OSError):
        descriptor = int(channel.partition(":")[0])
        # A grandchild inherits the variable but not the file, and may have another file open under that number.
        if _describe_descriptor(descriptor) == channel:
            os.write(descriptor, json.dumps(fields).encode() + b"\n")


def _describe_descriptor(descriptor: int) -> str:
    """Return the descriptor's number, with the device and inode of the file that it stands for."""
    status = os.fstat(descriptor)
    return f"{descriptor}:{status.st_dev}:{status.st_ino}"
