"""Setting a project up, and running plans in it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.agents.catalog import built_in
from bernstein.audit.store import Store
from bernstein.engine import runs
from bernstein.engine.first_checks import reasons_to_leave_out
from bernstein.engine.ownership import live_runs
from bernstein.engine.preflight import network_rules
from bernstein.engine.runs import Audience, Terms
from bernstein.errors import UsageError
from bernstein.identity.keyring import key_dir
from bernstein.inputs.detect import detect_checks, first_settings
from bernstein.inputs.job import SETTINGS_FILES, Job, Overrides, read_job
from bernstein.lineage import history
from bernstein.model.actions import Facts
from bernstein.model.spec import Check
from bernstein.policy.rules import Rules
from bernstein.repo.repository import Repository, find_root
from bernstein.reports.summary import Summary
from bernstein.sandbox.backends import backend_named


@dataclass(frozen=True)
class Initialised:
    state_dir: Path
    key_dir: Path
    settings: Path
    created: bool
    checks: Sequence[Check]
    left_out: dict[str, str]


class Project:
    """The repository that a folder belongs to."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.store = Store(find_root(folder))

    def _repository(self) -> Repository:
        repo = Repository.open(self._folder)
        self.store = Store(repo.root)
        return repo

    def init(self, *, new_log: bool = False) -> Initialised:
        repo = self._repository()
        if new_log and (live := live_runs(self.store)):
            raise UsageError(f"run {live[0]} is still going. Stop it before you begin a new log.")
        writer = self.store.writer(new_log=new_log)
        keys = key_dir(writer.keys.log_id)
        for name in SETTINGS_FILES:
            if (repo.root / name).exists() or (repo.root / name).is_symlink():
                return Initialised(self.store.sdd, keys, repo.root / name, False, (), {})
        checks, settings = detect_checks(repo.root), repo.root / SETTINGS_FILES[0]
        # Red tests are often the very work to be done, so those stay in.
        doubtful = [check for check in checks if check.name != "tests"]
        left_out = asyncio.run(reasons_to_leave_out(repo, writer, doubtful)) if doubtful else {}
        with settings.open("x", encoding="utf-8") as file:
            file.write(first_settings(checks, left_out))
        return Initialised(self.store.sdd, keys, settings, True, checks, left_out)

    def read(self, plan: Path, overrides: Overrides, terms: Terms) -> Job:
        """Check the input. It needs no agent, key or sandbox, and writes nothing."""
        job = read_job(plan, self.store.root, built_in(), overrides)
        Rules.check_profiles(terms.profiles)
        network_rules(terms.allow_network)
        backend_named(terms.sandbox)
        return job

    def foresee_denial(self, terms: Terms) -> None:
        """For a dry run: what the policy will say of the flags alone. A real run asks the gate, and logs the answer."""
        rules = Rules.shipped(terms.profiles)
        confined = backend_named(terms.sandbox).confinement.complete
        facts: Facts = {
            "confined": confined,
            "any_network": "any" in network_rules(terms.allow_network),
            "unnamed_endpoints": [],
        }
        if not (ruling := rules.judge("operator", "start_run", None, facts)).allowed:
            raise UsageError(f"the policy would deny this run: {rules.explain(ruling.rules + ruling.errors)}.")

    def run(self, job: Job, terms: Terms, audience: Audience) -> Summary:
        return Summary(asyncio.run(runs.start(self._repository(), job, terms, audience)), self.store.blobs)

    def resume(self, run: str, budget: int | None, allow_network: tuple[str, ...], audience: Audience) -> Summary:
        state = asyncio.run(runs.resume(self._repository(), run, budget, allow_network, audience))
        # Some of an old run's text may have been erased, and only the log knows which.
        return Summary(state, history.load(self.store, self.store.own_basis(), state.run_id).blobs)
