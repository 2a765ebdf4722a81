"""Holds a run's agents back until its checks are known to start, at its start and when it is resumed."""

import asyncio
from collections.abc import Callable, Collection, Sequence

from bernstein.engine.environments.cache import InstalledDependencies
from bernstein.engine.environments.image_packages import refuse_useless_indexes
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.preflight import decryption
from bernstein.engine.preflight.check_trials import CheckTrials
from bernstein.engine.preflight.detected_checks import may_change_files
from bernstein.engine.preflight.host import HostResources
from bernstein.engine.preflight.starting_checks import (
    describe_start_failures,
    start_requests,
    task_will_supply,
    with_startable_checks,
)
from bernstein.errors import UsageError
from bernstein.evidence.facts import run_facts
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.environment import RecordedEnvironment
from bernstein.evidence.records.spec import Check, RunSpec
from bernstein.evidence.state import RunState
from bernstein.git.workspace.sandbox_history import RunStart
from bernstein.log.store import Store
from bernstein.policy.rules import Rules
from bernstein.text.display import printable


class CheckGuard:
    """Keeps a run from spending money on work that its checks could never pass."""

    def __init__(
        self, host: HostResources, rules: Rules, spec: RunSpec, start: RunStart, environment: RecordedEnvironment
    ) -> None:
        self.start = start
        self.refusal: UsageError | None = None
        """Set if a check could not start even after the set-up step."""
        self._host = host
        self._store = Store(host.repo.root)
        self._rules = rules
        self._spec = spec
        self._environment = environment
        # The trials get a writer of their own, since their records belong to no run.
        self._trials = CheckTrials(
            lambda: OperatorGate(self._store.writer(), rules=rules),
            host,
            spec,
            start,
            decrypts=decryption.PRIVATE_DATA in environment.private,
        )
        self._pending_checks: Sequence[Check] = ()
        """The checks that are to be tried once the set-up step has run."""
        self._services_are_pending = False
        """Whether the services may need what the set-up step installs, and are to be tried once it has run."""
        self._lock = asyncio.Lock()

    def _may_try(self, skipped: Sequence[str]) -> bool:
        """Return whether the policy allows both the run and its checks.

        Nothing is tried for a run that the policy will deny. The run itself then records that denial.
        """
        rules = self._rules
        ruling = rules.judge("operator", "start_run", None, run_facts(self._spec, self._environment, skipped, None))
        # Nobody has signed for the run yet, so a rule on who starts it cannot be judged here.
        if not ruling.allowed and any("started_by" not in rules.by_id[name].reads for name in ruling.rules):
            return False
        confined = self._environment.sandbox.is_complete
        check_facts: list[Facts] = [{"check": check.name, "confined": confined} for check in self._spec.gates]
        return all(rules.judge("operator", "check", None, facts).allowed for facts in check_facts)

    async def at_start(self, named: Collection[Check], skipped: Sequence[str], warn: Callable[[str], None]) -> RunSpec:
        """Return the specification without the detected checks that the run cannot use."""
        if not self._may_try(skipped):
            return self._spec
        host, environment = self._host, self._environment
        if host.sandbox.capabilities.runs_image and self._spec.gates and may_change_files(self._spec):
            backend = environment.sandbox.backend
            refuse_useless_indexes(host.caches.ecosystems, host.tracked, environment.allow_index, backend, warn)
        may_install = bool(self._environment.allow_index) and not self._spec.setup_command
        if not may_install:
            await self._require_services(self._spec)
        startable = await with_startable_checks(
            self._trials, self._spec, named, self._store.blobs.text, warn, may_install=may_install
        )
        if may_install:
            await self._require_services(startable.spec)
        self._pending_checks = startable.after_set_up
        if may_change_files(startable.spec):
            ready = [check for check in startable.spec.gates if check not in startable.after_set_up]
            await self._trials.fill_build_caches(ready, warn)
        return startable.spec

    async def at_resume(self, state: RunState) -> None:
        """Check again that the checks can start, because the machine may have changed since the run began."""
        no_work_is_left = state.tasks and state.all_finished and state.intake != "open"
        if no_work_is_left or not self._may_try(state.start.skipped_gates):
            return
        await self._require_services(self._spec)
        if self._spec.setup_command or self._spec.base_installs:
            self._pending_checks = self._spec.gates
        elif refusal := await self._try_to_start(self._spec.gates, InstalledDependencies()):
            raise refusal

    async def after_set_up(self, installed: InstalledDependencies) -> None:
        """Try the checks that waited for the set-up step, with the folders that the step installed.

        Each agent calls this before it starts. The first call tries the checks, and the others wait for its answer.

        Raises:
            UsageError: A check still cannot start, so the agent must not.
        """
        async with self._lock:
            if self._services_are_pending and (problem := await self.service_problem(installed)):
                self.refusal = _service_refusal(problem)
            elif self._pending_checks:
                self.refusal = await self._try_to_start(self._pending_checks, installed)
            self._pending_checks = ()
            self._services_are_pending = False
        if self.refusal:
            raise self.refusal

    async def service_problem(self, installed: InstalledDependencies) -> str | None:
        """Start the services on the run's base, and return what went wrong, if anything did."""
        return await self._trials.service_problem(installed)

    async def _require_services(self, spec: RunSpec) -> None:
        """Refuse the run if a service does not become ready, unless the set-up step may yet install that service."""
        if spec.setup_command or spec.base_installs:
            self._services_are_pending = True
        elif problem := await self.service_problem(InstalledDependencies()):
            raise _service_refusal(problem)

    async def _try_to_start(self, checks: Sequence[Check], installed: InstalledDependencies) -> UsageError | None:
        """Return the error to refuse the run with, if a check cannot start and no task is to add what it lacks."""
        failed = [
            trial
            for trial in await self._trials.run(start_requests(checks, self._spec), installed)
            if trial.failure and not task_will_supply(self._spec, trial.failure, self._store.blobs.text, self._trials)
        ]
        return UsageError(describe_start_failures(failed, in_a_run=True)) if failed else None


def _service_refusal(problem: str) -> UsageError:
    remedy = "No agent was started. Fix the service, whose command runs in a sandbox with no network."
    return UsageError(f"{printable(problem)}\n{remedy}")
