"""Holds a run's agents back until its checks are known to start, at its start and when it is resumed."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from bernstein.engine.operator.gate import Desk
from bernstein.engine.preflight.check_trials import Trials
from bernstein.engine.preflight.host import Ground
from bernstein.engine.preflight.starting_checks import cannot_start, is_awaited, start_requests, with_startable_checks
from bernstein.errors import UsageError
from bernstein.evidence.facts import run_facts
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.environment import Conditions
from bernstein.evidence.records.spec import Check, RunSpec
from bernstein.evidence.state import RunState
from bernstein.git.sandbox_history import Start
from bernstein.log.store import Store
from bernstein.policy.rules import Rules


class CheckGuard:
    def __init__(self, ground: Ground, rules: Rules, spec: RunSpec, start: Start, conditions: Conditions) -> None:
        self.start, self._conditions = start, conditions
        self._store, self._rules, self._spec = Store(ground.repo.root), rules, spec
        self._confined = ground.sandbox.confinement.complete
        # With a writer of its own, since these records belong to no run.
        self._trials = Trials(lambda: Desk(self._store.writer(), rules=rules), ground, spec, start, conditions.trusted)
        self._after_set_up: Sequence[Check] = ()
        self._turn = asyncio.Lock()
        self.refusal: UsageError | None = None
        """Set if a check could not start even after the set-up step."""

    def _may_try(self, skipped: Sequence[str]) -> bool:
        """Nothing is tried for a run that the policy will deny. The run itself then records that denial."""
        rules, conditions = self._rules, self._conditions
        ruling = rules.judge("operator", "start_run", None, run_facts(self._spec, conditions, skipped, None))
        denying = [name for name in ruling.rules if not ruling.allowed and "started_by" not in rules.by_id[name].reads]
        facts: list[Facts] = [{"check": check.name, "confined": self._confined} for check in self._spec.gates]
        return not denying and all(rules.judge("operator", "check", None, one).allowed for one in facts)

    async def at_start(self, named: Collection[Check], skipped: Sequence[str], warn: Callable[[str], None]) -> RunSpec:
        """Return the specification without the detected checks that the run cannot use."""
        if not self._may_try(skipped):
            return self._spec
        startable = await with_startable_checks(self._trials, self._spec, named, self._store.blobs.text, warn)
        self._after_set_up = startable.after_set_up
        return startable.spec

    async def at_resume(self, state: RunState) -> None:
        """The machine may have changed since the run began."""
        settled = state.tasks and state.all_settled and state.intake != "open"
        if settled or not self._may_try(state.start.skipped_gates):
            return
        if self._spec.setup_command:
            self._after_set_up = self._spec.gates
        elif refusal := await self._refusal(self._spec.gates, {}):
            raise refusal

    async def after_set_up(self, installed: Mapping[str, Path]) -> None:
        """Each agent waits here, with the folders that were installed for it. Raises if it must not start."""
        async with self._turn:
            if self._after_set_up:
                self.refusal = await self._refusal(self._after_set_up, installed)
                self._after_set_up = ()
        if self.refusal:
            raise self.refusal

    async def _refusal(self, checks: Sequence[Check], installed: Mapping[str, Path]) -> UsageError | None:
        failed = [
            trial
            for trial in await self._trials.run(start_requests(checks, self._spec), installed)
            if trial.failure and not is_awaited(self._spec, trial.failure, self._store.blobs.text, self._trials)
        ]
        return UsageError(cannot_start(failed, in_a_run=True)) if failed else None
