"""Setting up a repository for Bernstein, and running work in it.

The engine is imported only by the methods that start it, so that a dry run or `trust` does not wait for it to load.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bernstein.admin.abandoned_logs import carry_holds
from bernstein.agents.catalog import built_in
from bernstein.api.launcher import check_expected_digests
from bernstein.config.admission import admit_job
from bernstein.config.common_keys import MAX_AGENTS
from bernstein.config.detect.first_settings import first_settings
from bernstein.config.hooks import HookSet, read_hooks
from bernstein.config.indexes import index_hosts, user_configuration
from bernstein.config.job import Job, SettingsFile, Work, read_job, read_settings_file
from bernstein.config.operator_config import (
    AGENT_FILE_PIN,
    DECRYPTION_PIN,
    OperatorConfig,
    hooks_pin,
    path_key,
    plan_pin,
)
from bernstein.config.options import (
    DEFAULT_SANDBOX,
    ResolvedPolicy,
    RunOptions,
    check_image,
    parse_network_rules,
    resolve_options,
    resolve_policy,
)
from bernstein.config.project_folder import SETTINGS_FILES, as_project_folder, find_project_folder, has_settings
from bernstein.config.reading import document
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.reading.nodes import as_mapping
from bernstein.config.run_request import RunRequest
from bernstein.config.sections.policy_options import PERMISSIONS, PRESETS, blast_radius
from bernstein.config.settings import Settings
from bernstein.config.sources import tickets
from bernstein.config.sources.plan import read_plan
from bernstein.crypto.canonical import sha256
from bernstein.engine.callbacks import RunCallbacks
from bernstein.engine.control.ownership import live_runs
from bernstein.engine.interactive.person import TerminalNeededError
from bernstein.engine.operator.config import change_operator_config, read_operator_config
from bernstein.engine.operator.connections import Connections
from bernstein.engine.operator.continuity import checked_writer, give_up_lost_logs, require_whole_log
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.preflight import decryption, dry_run
from bernstein.engine.preflight.commit_rules import with_commit_ticket
from bernstein.engine.preflight.detected_checks import with_detected_checks
from bernstein.engine.preflight.untracked import check_untracked_files
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.operator_actions import SaveOperatorConfig, TrustFile
from bernstein.evidence.records.sources import PlanSource
from bernstein.evidence.records.spec import PLANNER_TASK_ID, Origin, RunSpec
from bernstein.evidence.state import RunState
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.repository import Repository, find_root
from bernstein.identity.keyring import LOST_KEYS, generations, key_dir
from bernstein.lineage import loading
from bernstein.log.store import Store
from bernstein.log.writer import LogWriter
from bernstein.reports.summary import Summary
from bernstein.system.text import read_text

if TYPE_CHECKING:
    from bernstein.api.runs.plan_cache import CachedPlan
    from bernstein.engine.preflight.first_checks import CheckReport

# These include the types that `Project` takes and returns, and the values that a `RunRequest` may hold.
__all__ = [
    "MAX_AGENTS",
    "PERMISSIONS",
    "PRESETS",
    "InitResult",
    "Job",
    "Origin",
    "Project",
    "ResolvedPolicy",
    "RunCallbacks",
    "RunOptions",
    "RunRequest",
    "RunSpec",
    "Summary",
    "TerminalNeededError",
    "blast_radius",
    "needs_pull_request",
    "parse_network_rules",
]


@dataclass(frozen=True)
class InitResult:
    """What `bernstein init` found and made."""

    state_dir: Path
    key_dir: Path
    settings: Path
    created: bool
    """Whether the settings file is new."""
    checks: Sequence["CheckReport"]
    left_out: dict[str, str]
    """Why each unusable check is not required, by the check's name."""
    not_tried: str
    """Why no check was looked for, if none was."""
    operator_config: OperatorConfig
    index_notes: Sequence[str]
    """Sentences about the settings of the user's package managers that cannot be used."""


def needs_pull_request(summary: Summary) -> bool:
    """Return whether a run that has just ended is to get a pull request. A fix for CI is pushed only if it is done."""
    state = summary.state
    is_finished = state.status == "done" if state.spec.fixes else state.sealed
    return state.spec.pull_request and is_finished and len(state.commits) > 1


@contextmanager
def _empty_file(path: Path) -> Iterator[None]:
    """Have an empty file at this path for a while."""
    path.touch(exist_ok=False)
    try:
        yield
    finally:
        path.unlink()


class Project:
    """The project that a folder belongs to: the nearest folder above it that has settings, or else the repository."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.store = Store(find_root(folder))

    @property
    def project_folder(self) -> str:
        """The project's folder, from the repository's root."""
        return find_project_folder(self.store.root, self._folder)

    def _repository(self) -> Repository:
        """Open the repository. That is put off until it is needed, because a dry run works without git."""
        repo = Repository.open(self._folder)
        self.store = Store(repo.root)
        return repo

    def _repository_for_writing(self) -> Repository:
        """Open the repository, and check that adding to its log would not fork the log."""
        repo = self._repository()
        require_whole_log(self.store, repo)
        return repo

    def _read_settings(self, seed: Path | None) -> SettingsFile:
        return read_settings_file(self._folder, seed, built_in(), Diagnostics())

    def init(
        self,
        *,
        here: bool = False,
        new_log: bool = False,
        sandbox: str | None = None,
        image: str | None = None,
        allow_index: Sequence[str] = (),
    ) -> InitResult:
        """Make the keys and the log, remember the operator's choices, try the checks, and write first settings.

        The settings go in the current folder, unless a folder above it has some and `here` is false.
        """
        from bernstein.api.setup.checks import try_checks

        repo = self._repository()
        folder = self.project_folder
        if here or not has_settings(repo.root / folder):
            folder = as_project_folder(repo.root, self._folder.resolve())
        indexes = parse_network_rules("--allow-index", allow_index)
        check_image(sandbox or read_operator_config(repo.root).sandbox or DEFAULT_SANDBOX, image)
        if new_log:
            writer = self._begin_new_log(repo)
        else:
            require_whole_log(self.store, repo)
            writer = self.store.writer()

        current = read_operator_config(repo.root)
        wanted = SaveOperatorConfig(
            allow_index=indexes or current.allow_index or index_hosts(),
            sandbox=sandbox or current.sandbox,
            image=image or current.image,
        )
        if (wanted.allow_index, wanted.sandbox, wanted.image) != (current.allow_index, current.sandbox, current.image):
            asyncio.run(change_operator_config(OperatorGate(writer), repo.root, wanted))

        candidates = [repo.root / folder / name for name in SETTINGS_FILES]
        existing = next((path for path in candidates if path.exists() or path.is_symlink()), None)
        reports, not_tried = [], ""
        try:
            # The file makes the folder a project of its own, which the checks are then tried for.
            with _empty_file(candidates[0]) if folder and not existing else nullcontext():
                reports = asyncio.run(try_checks(repo, self._folder, RunRequest(), always_confined=True))
        except BernsteinError as error:
            not_tried = str(error)
        left_out = {report.check.name: report.detail for report in reports if not report.usable}
        if not existing:
            with candidates[0].open("x", encoding="utf-8") as file:
                file.write(first_settings([report.check for report in reports], left_out))
        return InitResult(
            state_dir=self.store.sdd,
            key_dir=key_dir(writer.keys.log_id),
            settings=existing or candidates[0],
            created=not existing,
            index_notes=user_configuration().notes,
            checks=reports,
            left_out=left_out,
            not_tried=not_tried,
            operator_config=read_operator_config(repo.root),
        )

    def _begin_new_log(self, repo: Repository) -> LogWriter:
        """Set the current log aside, and begin one that has the same legal holds."""
        if live := live_runs(self.store):
            raise UsageError(f"run {live[0]} is still going. Stop it before you begin a new log.")
        old_log = self.store.log_id()
        writer = self.store.writer(new_log=True)
        if old_log:
            asyncio.run(carry_holds(OperatorGate(writer), Store(repo.root, old_log).audit))
        give_up_lost_logs(self.store, repo)
        return writer

    def _pin(self, key: str, digest: str | None) -> None:
        """Set a pin in the operator config, or remove it if `digest` is None. The log records the change."""
        asyncio.run(
            change_operator_config(
                OperatorGate(self.store.writer()), self.store.root, TrustFile(path=key, sha256=digest)
            )
        )

    def trust(self, path: Path | None, *, revoke: bool = False) -> tuple[SettingsFile, HookSet]:
        """Pin the settings file and the hooks' files as they are now, or remove their pins."""
        root = self._repository_for_writing().root
        source = self._read_settings(path)
        if not source.path.exists():
            return source, HookSet((), {})
        hooks = (
            HookSet((), {}) if revoke else read_hooks(root, source.settings.hooks, Diagnostics(), source.project_folder)
        )
        hooks_changed = hooks.digest != read_operator_config(root).trusted.get(hooks_pin(source))
        self._pin(path_key(source.path), None if revoke else source.sha256)
        if hooks_changed:
            self._pin(hooks_pin(source), hooks.digest)
        return source, hooks

    def pin_agent_files(self, digests: Mapping[str, str | None]) -> None:
        """Pin files of agents' hooks, plugins and MCP servers, by their paths in a commit. None removes a pin."""
        pins = read_operator_config(self._repository_for_writing().root).trusted_agent_files
        for path, digest in digests.items():
            if pins.get(path) != digest:
                self._pin(AGENT_FILE_PIN + path, digest)

    def trust_plan(self, path: Path, *, revoke: bool = False) -> tuple[str, list[str]] | None:
        """Pin a plan as it is now, or remove its pin.

        Return the plan's digest and context files, or None if the file is not a plan.
        """
        self._repository()
        diagnostics = Diagnostics()
        text = read_text(path, str(path), document.MAX_BYTES, diagnostics.notes)
        node = document.parse(text, str(path))
        if not as_mapping(node, "the file").get("stages"):
            return None
        source = self._read_settings(None)
        plan = read_plan(node, source.settings.agents, diagnostics, source.project_folder)
        digest = sha256(text.encode())
        self._pin(plan_pin(path), None if revoke else digest)
        return digest, list(plan.shared.context_files)

    def allow_decrypting(self, source: SettingsFile, *, allowed: bool) -> list[str]:
        """Let runs with these settings show agents filtered files as the checkout does, or stop that.

        Return the names of the git filters that this applies to.
        """
        repo = self._repository_for_writing()
        filters = decryption.filters_in_use(UserConfig.read(repo)) if allowed else []
        digest = source.sha256 if filters else None
        if digest != read_operator_config(repo.root).trusted.get(DECRYPTION_PIN):
            self._pin(DECRYPTION_PIN, digest)
        return filters

    def settings(self, seed: Path | None) -> Settings:
        """Return the settings in `seed`, or else those in bernstein.yaml."""
        return self._read_settings(seed).settings

    def has_open_tickets(self) -> bool:
        return bool(tickets.ticket_files(self.store.root, tickets.OPEN))

    def policy(self, request: RunRequest) -> ResolvedPolicy:
        """Return the rules that a new run here would be under."""
        return resolve_policy(request, self.store.root, self._read_settings(request.seed))

    def connections(self, request: RunRequest) -> Connections:
        """Return the way to reach other services, under the rules that a new run here would be under."""
        policy = self.policy(request)
        return Connections(lambda: OperatorGate(checked_writer(self.store), rules=policy.rules), policy.allow_network)

    def read(self, work: Work, request: RunRequest, *, preview: bool = False) -> tuple[Job, RunOptions]:
        """Read and check the work, and resolve its options. This needs no agent, key or sandbox, and writes nothing.

        Raises:
            UsageError: The work, the settings or the request is invalid, or needs trust that it lacks.
        """
        root = self.store.root
        plan_file = work if isinstance(work, Path) else None
        job = read_job(work, self._folder, built_in(), request, preview=preview)
        check_expected_digests([job.source.sha256, *([job.spec.plan.sha256] if plan_file and job.spec.plan else [])])
        job = check_untracked_files(root, job, plan_file)
        operator_config = read_operator_config(root)
        options = resolve_options(request, root, job.source, operator_config)
        job = with_commit_ticket(root, admit_job(root, job, options, operator_config))
        return with_detected_checks(root, job, options.skipped_checks), options

    def check_policy(self, job: Job, options: RunOptions) -> None:
        """Raise UsageError if the policy would deny the run. This is what `--dry-run` can know."""
        dry_run.check_policy(self.store.root, job, options)

    def check_start(self, job: Job, options: RunOptions, callbacks: RunCallbacks) -> None:
        """Raise whatever would keep the run from starting: a denial, or a missing agent, key or sandbox."""
        self.check_policy(job, options)
        asyncio.run(dry_run.check_start(self._repository(), job, options, callbacks))

    def save_plan(self, job: Job) -> tuple[Job, str]:
        """Save the plan that rules or the cache gave. Return the job, which then names the file, and the path."""
        from bernstein.engine.effects.planner_output import save_plan

        assert job.plan_text
        path = save_plan(self._repository().root, job.plan_text)
        cached_from = job.spec.plan.cached_from if job.spec.plan else None
        source = PlanSource(path=path, sha256=sha256(job.plan_text.encode()), cached_from=cached_from)
        return job.with_spec(plan=source), path

    def find_cached_plan(self, job: Job, options: RunOptions) -> "CachedPlan | None":
        """Return the plan that an earlier run made for the same goal or a similar one, if there is one."""
        self.store.restore(complete=True)
        only_plans = [task.id for task in job.spec.tasks] == [PLANNER_TASK_ID]
        if not (job.spec.context.plan_cache and only_plans and self.store.has_log()):
            return None
        from bernstein.api.runs.plan_cache import find_cached_plan  # only a goal needs it

        return find_cached_plan(self.store, job, options)

    def run(self, job: Job, options: RunOptions, callbacks: RunCallbacks) -> Summary:
        """Run the job until it is sealed or paused."""
        from bernstein.admin.background_uploads import with_background_uploads
        from bernstein.engine import runs

        start = partial(runs.start, self._repository_for_writing(), self.adjust_job(job, options, callbacks), options)
        state = asyncio.run(with_background_uploads(self.store, start, callbacks))
        self.store.restore(complete=True)
        self.after_run(state, callbacks)
        return Summary(state, self.store.blobs)

    def resume(self, run: str, request: RunRequest, callbacks: RunCallbacks) -> Summary:
        """Resume a run. The request can change only its budget, its network and its trifecta exception."""
        from bernstein.admin.background_uploads import with_background_uploads
        from bernstein.engine import runs

        repo = self._repository_for_writing()
        if self.store.has_log():
            log_id = self.store.log_id()
            if log_id and not generations(log_id):
                raise UsageError(f"this log's keys are not in {key_dir(log_id)}. {LOST_KEYS}")
            self.store.index(whole=True)  # the saved index would step over an old record that was altered
        state = asyncio.run(with_background_uploads(self.store, partial(runs.resume, repo, run, request), callbacks))
        self.after_run(state, callbacks)
        # Some of an old run's text may have been erased, and only the log knows which.
        _, blobs = loading.find_run(self.store, self.store.own_trust_root(), state.run_id)
        return Summary(state, blobs)

    def adjust_job(self, job: Job, options: RunOptions, callbacks: RunCallbacks) -> Job:
        """Return the job as it is to be run. `features.evolve` overrides this to apply its changes."""
        return job

    def after_run(self, state: RunState, callbacks: RunCallbacks) -> None:
        """Act on a run that has just ended or paused. `features.evolve` overrides this to judge its changes."""
