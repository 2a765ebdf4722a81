"""Starts the engine for posted tasks, in a process of its own, so that it and the server do not hold each other up."""

import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.agents.catalog import AUTO
from bernstein.api.project import Project
from bernstein.api.projection import Board
from bernstein.api.restrictions import laxer_than_server
from bernstein.config.job import Job, Overrides
from bernstein.config.options import Terms
from bernstein.engine.runs import Audience
from bernstein.errors import RequestError
from bernstein.evidence.records.money import dollars
from bernstein.evidence.records.text import one_line
from bernstein.evidence.state import RunState
from bernstein.log import files

START_S = 120
STOP_S = 30


@dataclass
class Runner:
    board: Board
    overrides: Overrides
    terms: Terms
    flags: list[str]
    """The same two as `run` takes them, but for the budget."""
    tethered: bool
    """The engine waits for approvals, and pauses when this process ends. Otherwise it does neither."""
    problem: str | None = None
    """Why the last start failed."""
    _child: subprocess.Popen[bytes] | None = None
    _runs: set[str] = field(default_factory=set)
    _fitting: set[tuple[str, int]] = field(default_factory=set)

    def _read(self) -> tuple[Job, Terms]:
        """Afresh, since each run reads the settings as they are when it begins."""
        return Project(Path.cwd()).read(None, self.overrides, self.terms)

    def rehearse(self, audience: Audience) -> None:
        """Raises if no run could start."""
        job, terms = self._read()
        for warning in job.warnings:
            audience.warn(warning)
        Project(Path.cwd()).rehearse(job, terms, audience)

    def agents(self) -> list[str]:
        """Those that the settings or the flags name. A run has no others, but for the one that `auto` finds."""
        return [*self._read()[0].spec.agents, *AUTO]

    def require_fit(self, run: RunState) -> None:
        """A task must not slip out of this server's restrictions by joining a run that began without them."""
        if (run.run_id, run.resumes) not in self._fitting:
            (job, terms), going = self._read(), run.status == "running" and self.board.is_live(run)
            if laxer := ", ".join(laxer_than_server(run, job.spec, terms, self.board.blobs, going=going)):
                said = f"run {run.run_id} is unfinished, and began with other flags or settings, which allow more"
                remedy = f"Serve with those, use `serve --fresh`, or finish it: bernstein resume {run.run_id}"
                raise RequestError(409, f"{said} ({laxer}). {remedy}")
            self._budget(run)
            self._take(run)

    def _take(self, run: RunState) -> None:
        # Resuming a run can widen it.
        self._fitting.add((run.run_id, run.resumes))
        self._runs.add(run.run_id)

    def _budget(self, run: RunState | None) -> list[str]:
        """One cap holds for all the runs that this process starts or adds tasks to."""
        if (cap := self._read()[0].spec.budget) is None:
            return ["--budget=0"] * (self.overrides.budget == 0)
        others = self._runs - {run.run_id if run else None}
        if (left := cap - sum(self.board.view.runs[name].spent for name in others)) <= 0:
            raise RequestError(402, f"the budget of {dollars(cap)} is spent. Start the server again for more.")
        return [f"--budget={dollars(left)}"]

    def start(self, run: RunState | None) -> None:
        """A new run, or that one again. It returns once the run is going. One caller at a time."""
        try:
            if run:
                self.require_fit(run)
            self._start(run)
        except RequestError as error:
            self.problem = str(error)
            raise
        self.problem = None

    def _start(self, run: RunState | None) -> None:
        self.close()
        known, log = set(self.board.view.runs), self.board.store.runtime / "engine.log"
        mode = f"--served={'tethered' if self.tethered else 'alone'}"
        words = [*(["resume", run.run_id] if run else ["run", *self.flags]), mode, "--quiet", *self._budget(run)]
        self.board.store.make_folders()
        files.replace(log, b"")
        with log.open("ab") as output:
            self._child = child = subprocess.Popen(
                [sys.executable, "-P", "-m", "bernstein", *words],
                stdin=subprocess.PIPE if self.tethered else subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + START_S
        while True:
            ended, runs = child.poll() is not None, self.board.sound().runs
            fresh = [one for name, one in runs.items() if name not in known and one.spec.api == "served"]
            now = runs[run.run_id] if run else next(iter(fresh), None)
            if now and (now.resumes > run.resumes if run else now.status != "new"):
                return self._take(now)
            if ended or time.monotonic() > deadline:
                child.terminate()
                said = (files.read_if_present(log, 2**20) or b"").decode(errors="replace").rpartition("error: ")[2]
                raise RequestError(503, f"no run could start: {one_line(said, 1000) or 'the engine did not answer.'}")
            time.sleep(0.02)

    def close(self) -> None:
        """A tethered engine ends its agents and pauses."""
        if self._child and self._child.stdin:
            self._child.stdin.close()
            try:
                self._child.wait(STOP_S)
            except subprocess.TimeoutExpired:
                self._child.kill()
        elif self._child:
            self._child.poll()
        self._child = None
