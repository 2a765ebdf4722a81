"""Starts the engine for posted tasks in a process of its own, so that it and the server never block each other."""

from dataclasses import dataclass, field
from pathlib import Path

from bernstein.agents.catalog import AUTO_AGENTS
from bernstein.api.launcher import LaunchedCommand, LaunchRequest, LaunchResult
from bernstein.api.project import Project
from bernstein.api.serving.projection import RunProjection
from bernstein.api.serving.restrictions import laxer_than_server
from bernstein.config.job import Job
from bernstein.config.options import RunOptions
from bernstein.config.run_request import RunRequest
from bernstein.engine.callbacks import RunCallbacks
from bernstein.errors import RequestError
from bernstein.evidence.records.money import format_dollars
from bernstein.evidence.state import RunState
from bernstein.log import files
from bernstein.text.display import one_line

START_TIMEOUT_S = 120
STOP_TIMEOUT_S = 30


@dataclass
class EngineStarter:
    """Starts and resumes the runs of one server, under that server's flags and within its budget."""

    projection: RunProjection
    request: RunRequest
    flags: list[str]
    """The request as `bernstein run` takes it, without the budget."""
    ends_with_parent: bool
    """Whether the engine waits for approvals, and pauses when this process ends."""
    problem: str | None = None
    """Why the last start failed."""
    _engine: LaunchedCommand | None = None
    _own_runs: set[str] = field(default_factory=set)
    """The runs that count against this server's budget."""
    _accepted: set[tuple[str, int]] = field(default_factory=set)
    """The runs that are known to be strict enough, each with its number of resumes, since a resume can widen a run."""

    def read_job(self) -> tuple[Job, RunOptions]:
        """Return the job and the options that a new run would have. Each run reads the settings as they are then."""
        return Project(Path.cwd()).read(None, self.request)

    @property
    def project_folder(self) -> str:
        """The folder of the project that new runs are for."""
        return Project(Path.cwd()).project_folder

    def check_start(self, callbacks: RunCallbacks) -> None:
        """Raise whatever would keep a run from starting."""
        job, options = self.read_job()
        for warning in job.warnings:
            callbacks.warn(warning)
        Project(Path.cwd()).check_start(job, options, callbacks)

    def agents(self) -> list[str]:
        """Return the agents that a posted task may name: those of the settings and flags, and what `auto` may find."""
        job, _ = self.read_job()
        return [*job.spec.agents, *AUTO_AGENTS]

    def check_may_join(self, run: RunState) -> None:
        """Check that a task may join this run, and would not escape the server's restrictions by doing so.

        Raises:
            RequestError: The run allows more than the server does, or the server's budget is spent.
        """
        if (run.run_id, run.resumes) in self._accepted:
            return
        job, options = self.read_job()
        if run.spec.project_folder != job.spec.project_folder:
            problem = f"run {run.run_id} is unfinished, and is for the project in {run.spec.project_folder or '.'}/"
            raise RequestError(409, f"{problem}. Serve from there, or finish it: bernstein resume {run.run_id}")
        running = run.status == "running" and self.projection.is_live(run)
        if laxer := ", ".join(laxer_than_server(run, job.spec, options, self.projection.blobs, running=running)):
            problem = f"run {run.run_id} is unfinished, and began with other flags or settings, which allow more"
            remedy = f"Serve with those, use `serve --fresh`, or finish it: bernstein resume {run.run_id}"
            raise RequestError(409, f"{problem} ({laxer}). {remedy}")
        self._budget_flags(run)  # raises if nothing is left
        self._accept(run)

    def start(self, run: RunState | None) -> None:
        """Resume `run`, or start a new run if it is None, and return once it is going. Call this from one thread only.

        Raises:
            RequestError: The run may not be joined, or its engine did not start.
        """
        try:
            if run:
                self.check_may_join(run)
            self._launch(run)
        except RequestError as error:
            self.problem = str(error)
            raise
        self.problem = None

    def close(self) -> None:
        """Let go of the engine. With `ends_with_parent`, it ends its agents and pauses its run."""
        engine, self._engine = self._engine, None
        if engine:
            engine.close(STOP_TIMEOUT_S)

    def _accept(self, run: RunState) -> None:
        self._accepted.add((run.run_id, run.resumes))
        self._own_runs.add(run.run_id)

    def _budget_flags(self, run: RunState | None) -> list[str]:
        """Return the flag that gives a run what the server's other runs have left of its budget."""
        job, _ = self.read_job()
        budget = job.spec.budget
        if budget is None:
            return ["--budget=0"] if self.request.budget == 0 else []
        other_runs = self._own_runs - {run.run_id if run else None}
        remaining = budget - sum(self.projection.view.runs[run_id].spent for run_id in other_runs)
        if remaining <= 0:
            raise RequestError(
                402, f"the budget of {format_dollars(budget)} is spent. Start the server again for more."
            )
        return [f"--budget={format_dollars(remaining)}"]

    def _launch(self, run: RunState | None) -> None:
        self.close()
        earlier_runs = set(self.projection.view.runs)
        request = LaunchRequest(
            command=["resume", run.run_id] if run else ["run"],
            flags=[*([] if run else self.flags), "--quiet", *self._budget_flags(run)],
            served=True,
            ends_with_parent=self.ends_with_parent,
        )
        log = self.projection.store.runtime / "engine.log"
        self.projection.store.make_folders()
        files.replace(log, b"")
        with log.open("ab") as output:
            self._engine = engine = LaunchedCommand(request, output)
        result = engine.wait_until_started(START_TIMEOUT_S)
        if started := self._find_started(run, result, earlier_runs):
            self._accept(started)
            return
        engine.terminate()
        reason = one_line(result.error or f"the engine did not answer. See its output in {log}.", 1000)
        raise RequestError(503, f"no run could start: {reason}")

    def _find_started(self, resumed: RunState | None, result: LaunchResult, earlier_runs: set[str]) -> RunState | None:
        """Return the run as the log has it, if it has been started or resumed.

        The log decides even if the engine reported no start: it may have died just before reporting, or somebody else
        may have resumed the run first.
        """
        runs = self.projection.verified_view().runs
        if resumed:
            current = runs[resumed.run_id]
            return current if current.resumes > resumed.resumes else None
        if result.run_id in runs:
            return runs[result.run_id]
        new_runs = (run for run_id, run in runs.items() if run_id not in earlier_runs)
        return next((run for run in new_runs if run.spec.api == "served" and run.status != "new"), None)
