"""A trial: one real run of one task in a scratch repository, with the real sandbox and gateway and a scripted model."""

import json
import os
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from bernstein.agents.access.variables import SYSTEM_SETTINGS
from bernstein.api.project import Project
from bernstein.config.job import Job
from bernstein.config.options import RunOptions
from bernstein.config.run_request import RunRequest
from bernstein.engine.callbacks import RunCallbacks
from bernstein.errors import BernsteinError
from bernstein.evidence.records.base import FrozenModel
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.spec import Choice
from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.features.conformance.editing import FILE
from bernstein.features.conformance.hints import Hints
from bernstein.features.conformance.model import ModelCall, ScriptedModel
from bernstein.features.conformance.replies import Answer, micro_usd
from bernstein.git.repository import Repository
from bernstein.git.trial_repository import make_repository
from bernstein.git.workspace import folders
from bernstein.reports.summary import Summary, last_lines
from bernstein.text.display import one_line

MODEL = "scripted-model"
"""Every answer names this model, whatever was asked for, so that no real price table affects the bill."""
PRICE = micro_usd(3, 0.5, 17)
_PRICES = {MODEL: {"input": 3, "cache_read": 0.5, "output": 17}}
_TASK = "trial"


class AgentUnderTest(FrozenModel):
    """The agent under test, and what it needs in order to run."""

    name: str
    manifest: Manifest
    hints: Hints
    model: str | None
    mounts: tuple[str, ...]
    timeout_s: int
    repository: str | None = None
    """For an agent that the user defined, the user's repository, whose last commit holds the agent's scripts."""
    shared_dirs: tuple[str, ...] = ()
    copy_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trial:
    """What happened in one trial."""

    root: Path
    summary: Summary
    calls: list[ModelCall]
    answers: int
    """The number of calls that the model answered successfully and billed."""
    seconds: float
    """The time from the agent's start to its exit."""
    seconds_to_call: float

    @property
    def task(self) -> TaskState:
        return self.summary.state.tasks[_TASK]

    @property
    def attempt(self) -> Attempt:
        return self.task.attempts[0]

    @property
    def written(self) -> set[str]:
        """The paths that the agent changed, including those that git ignores."""
        collected = self.attempt.collected
        return {*collected.paths, *collected.ignored} if collected else set()

    def denials(self) -> list[str]:
        return [f"denied: {denial}" for denial in self.summary.denials()]

    def diagnosis(self) -> str:
        """Return lines that help to diagnose a failure: the reason, the denials and the end of the agent's output."""
        explanation = self.summary.why(self.task)
        exited = self.attempt.exited
        lines = [explanation.headline] if explanation else []
        lines += self.denials()
        lines += [f"| {line}" for line in last_lines(self.summary.blobs.text(exited.output if exited else None))]
        return "".join(f"\n{one_line(line, 400)}" for line in lines)


def root_in(folder: Path) -> Path:
    """Return the path of the scratch repository in a trial's folder."""
    return folder / "repository"


def run_trial(
    subject: AgentUnderTest,
    folder: Path,
    script: Callable[[ModelCall], Answer],
    *,
    more_prompt: str = "",
    planted: Mapping[str, str] | None = None,
    variables: Mapping[str, str] | None = None,
) -> Trial:
    """Run the agent once against the model's script. `planted` maps extra files in the repository to their text.

    This sets the providers' environment variables and handles signals, so it needs a process of its own.
    """
    root = root_in(folder)
    event_times: dict[str, float] = {}
    prepare_folder(subject, folder, more_prompt, planted or {})

    def answer(call: ModelCall) -> Answer:
        event_times.setdefault("called", time.monotonic())
        return replace(script(call), model=MODEL)

    def watch(_record: Record, _before: RunState, after: RunState) -> None:
        for attempt in after.tasks[_TASK].attempts[:1]:
            for name, reached in (("started", attempt.spawn), ("ended", attempt.exited)):
                if reached:
                    event_times.setdefault(name, time.monotonic())
            if attempt.failure and attempt.failure.cause in ("rate_limited", "outage") and "stopped" not in event_times:
                # Neither uses up a retry, so the run would keep trying for ever.
                event_times["stopped"] = time.monotonic()
                signal.raise_signal(signal.SIGTERM)

    with ScriptedModel() as model:
        model.script = answer
        _hide_provider_settings(folder / "no-settings")
        os.environ.update({**model.env, **(variables or {})}, XDG_STATE_HOME=str(folder / "state"))
        # Its default of ten retries would take three minutes to report a stream that is always cut.
        os.environ["CLAUDE_CODE_MAX_RETRIES"] = "3"
        project = Project(root)
        job, options = read_trial(project, subject, folder, model)
        summary = project.run(job, options, RunCallbacks(watch, lambda warning: None))
    for number, call in enumerate(model.calls, 1):
        (folder / f"request-{number}.json").write_bytes(call.raw)
    stopping = summary.state.stopping
    if "ended" not in event_times or (stopping and stopping.reason == "signal" and "stopped" not in event_times):
        raise BernsteinError(" ".join(["the trial's run did not finish.", *summary.notes()[:1]]))
    started = event_times["started"]
    ended = event_times["ended"]
    first_call = event_times.get("called", ended)
    return Trial(root, summary, model.calls, len(model.billed), ended - started, first_call - started)


def _hide_provider_settings(empty_folder: Path) -> None:
    """Keep this process from finding the user's and the administrator's settings for agents.

    Those could name a real provider, or a program that prints a key. The home folder itself stays, since agents'
    programs are installed there. The airgap profile would deny any other provider too.
    """
    os.environ.update(dict.fromkeys(("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"), str(empty_folder)))
    SYSTEM_SETTINGS[:] = [empty_folder] * len(SYSTEM_SETTINGS)


def read_trial(project: Project, subject: AgentUnderTest, folder: Path, model: ScriptedModel) -> tuple[Job, RunOptions]:
    """Return the job and the options of a prepared trial, which may reach only the scripted model."""
    request = RunRequest(
        seed=folder / "settings.yaml", profiles=("airgap",), allow_network=(model.address,), mounts=subject.mounts
    )
    job, options = project.read(folder / "plan.yaml", request)
    agent_fields = {
        "agents": {subject.name: subject.manifest},
        "choice": Choice(cli=subject.name, model=subject.model),
    }
    return replace(job, spec=job.spec.model_copy(update=agent_fields)), options


def prepare_folder(subject: AgentUnderTest, folder: Path, more_prompt: str, planted: Mapping[str, str]) -> None:
    """Create the trial's repository, plan and settings."""
    root = root_in(folder)
    source = Repository.open(Path(subject.repository)) if subject.repository else None
    # An agent that indexes code needs at least one source file.
    make_repository(root, source, {"conformance_sample.py": "def sample():\n    return 1\n", **planted})
    for name in (*subject.shared_dirs, *subject.copy_files):
        assert source
        if link := folders.path_inside(root, name):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source.root / name)
    step = {"id": _TASK, "title": "Write one file", "description": f"Write {FILE}, and nothing else.\n\n{more_prompt}"}
    settings = {
        "max_retries": 0,
        # Otherwise the prompt could quote a planted file, as if the agent had loaded it.
        "context": False,
        "task_timeout_s": subject.timeout_s,
        "prices": _PRICES,
        "worktree_setup": {"symlink_dirs": subject.shared_dirs, "copy_files": subject.copy_files},
    }
    (folder / "plan.yaml").write_text(json.dumps({"name": "Conformance", "stages": [{"name": "all", "steps": [step]}]}))
    (folder / "settings.yaml").write_text(json.dumps(settings))
