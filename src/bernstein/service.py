"""The one API. The command line is a thin view of it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bernstein.agents.catalog import built_in
from bernstein.audit.reader import Basis
from bernstein.audit.store import Store
from bernstein.engine import runs
from bernstein.engine.first_checks import reasons_to_leave_out
from bernstein.engine.preflight import network_rules
from bernstein.engine.runs import Audience, Terms
from bernstein.errors import UsageError
from bernstein.identity.trust import Trust
from bernstein.inputs.detect import detect_checks, first_settings
from bernstein.inputs.job import SETTINGS_FILES, Job, Overrides, read_job
from bernstein.lineage import history
from bernstein.lineage.history import History
from bernstein.model.spec import Check
from bernstein.policy.rules import Rules
from bernstein.repo.repository import Repository, find_root
from bernstein.reports.summary import Summary
from bernstein.sandbox.backends import backend_named
from bernstein.verify.lineage import VerifiedLineage, verify_lineage
from bernstein.verify.log import VerifiedLog, verify_log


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

    def init(self) -> Initialised:
        repo = self._repository()
        writer = self.store.writer()
        for name in SETTINGS_FILES:
            if (repo.root / name).exists() or (repo.root / name).is_symlink():
                return Initialised(self.store.sdd, writer.keys.directory, repo.root / name, False, (), {})
        checks, settings = detect_checks(repo.root), repo.root / SETTINGS_FILES[0]
        # Red tests are often the very work to be done, so those stay in.
        doubtful = [check for check in checks if check.name != "tests"]
        left_out = asyncio.run(reasons_to_leave_out(repo, writer, doubtful)) if doubtful else {}
        with settings.open("x", encoding="utf-8") as file:
            file.write(first_settings(checks, left_out))
        return Initialised(self.store.sdd, writer.keys.directory, settings, True, checks, left_out)

    def read(self, plan: Path, overrides: Overrides, terms: Terms) -> Job:
        """Check the input. It needs no agent, key or sandbox, and writes nothing."""
        job = read_job(plan, self.store.root, built_in(), overrides)
        Rules.check_profiles(terms.profiles)
        network_rules(terms.allow_network)
        backend_named(terms.sandbox)
        return job

    def run(self, job: Job, terms: Terms, audience: Audience) -> Summary:
        return Summary(asyncio.run(runs.start(self._repository(), job, terms, audience)), self.store.blobs)

    def resume(self, run: str, budget: int | None, allow_network: tuple[str, ...], audience: Audience) -> Summary:
        return Summary(
            asyncio.run(runs.resume(self._repository(), run, budget, allow_network, audience)), self.store.blobs
        )

    def _basis(self, trust_files: Sequence[Path]) -> Basis:
        return Basis(Trust.read(trust_files)) if trust_files else self.store.own_basis()

    def history(self, run: str, trust_files: Sequence[Path] = ()) -> History:
        if not self.store.has_log():
            raise UsageError(f"no run has been made in {self.store.root}. Start one with `bernstein run plan.yaml`.")
        return history.load(self.store, self._basis(trust_files), run)[0]

    def summary(self, run: str, trust_files: Sequence[Path] = ()) -> Summary:
        state = self.history(run, trust_files).state
        return Summary(state, self.store.blobs, live=runs.is_live(self.store, state.run_id))

    def export_keys(self) -> dict[str, Any]:
        return self.store.keys().export()

    def verify_log(self, trust_files: Sequence[Path]) -> VerifiedLog:
        return verify_log(self.store, self._basis(trust_files))

    def verify_lineage(self, run: str, trust_files: Sequence[Path]) -> VerifiedLineage:
        repo = self._repository()
        return verify_lineage(self.store, self._basis(trust_files), repo, run)
