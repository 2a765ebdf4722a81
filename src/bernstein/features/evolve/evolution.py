"""Runs self-evolution for one repository: it reads the verified log, and makes each move under a permit."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.operator.signing import user_name
from bernstein.errors import UsageError
from bernstein.evidence.records.evolution import MARK, Evolve, Move
from bernstein.evidence.records.manifest import Tier
from bernstein.evidence.records.record import Record
from bernstein.features.evolve import proposals, verdicts, wording
from bernstein.features.evolve.ledger import MOVES, Ledger, LedgerEntry
from bernstein.features.evolve.samples import Sample, samples_of
from bernstein.features.evolve.tuning import read_ledger
from bernstein.lineage.history import RunHistory
from bernstein.log.store import Store
from bernstein.policy.rules import Rules
from bernstein.system import locks
from bernstein.text.display import count, one_line, suggestion
from bernstein.verify.log import verify_log

MAX_PROPOSALS = 24


@dataclass
class EvolutionHistory:
    """Everything that self-evolution knows from the log: its own ledger, and a sample for each usable task."""

    ledger: Ledger = field(default_factory=Ledger)
    samples: list[Sample] = field(default_factory=list)
    sizes: dict[str, dict[Tier, str]] = field(default_factory=dict)
    """Each agent's model for each tier, as the latest run that used the agent recorded it."""
    tasks: int = 0
    """The number of tasks that have ended, including those that gave no sample."""
    spent: int = 0

    def verdict(self, entry: LedgerEntry) -> verdicts.Verdict:
        """Return the verdict so far on a change that is on trial or applied."""
        if entry.state == "on trial":
            return verdicts.judge_trial(entry.id, entry.proposal, self.samples)
        assert entry.evidence.old
        return verdicts.judge_applied(entry.id, entry.proposal, entry.evidence.old, self.samples)

    def findings(self, margin: int = proposals.MARGIN) -> proposals.Findings:
        """Return the changes that the samples support, and notes on the data that is lacking for others."""
        findings = proposals.find_proposals(
            self.samples, self.sizes, margin, partial(self.ledger.since, now=datetime.now(UTC))
        )
        uncounted = self.tasks - len(self.samples)
        if uncounted or not self.tasks:
            if uncounted:
                reason = f"{uncounted} of {count(self.tasks, 'ended task')} cannot be counted"
            else:
                reason = "no task has ended"
            rule = "A task counts once a check has judged an agent's change."
            findings.lacking.append(f"Too little data: {reason}. {rule}")
        return findings


def read_history(store: Store) -> EvolutionHistory:
    """Verify the log as `audit verify` does, and collect the ledger and the samples from it.

    Runs that were recorded under a revoked key give no samples.
    """
    past = EvolutionHistory()
    unfinished: dict[int, RunHistory] = {}
    runs: list[tuple[range, list[Sample]]] = []

    def add_run(run: RunHistory) -> None:
        runs.append((run.span, list(samples_of(run.state, run.span.start))))
        past.tasks += sum(task.is_finished for task in run.state.work_tasks)
        past.spent += run.state.spent

    def visit(record: Record, run: RunHistory | None) -> None:
        if run is None:
            past.ledger.visit(record)
        elif run.state.sealed:
            add_run(unfinished.pop(run.span.start))
        else:
            unfinished.setdefault(run.span.start, run)
            if run.state.records == 1:
                past.sizes |= {name: agent.models for name, agent in run.state.spec.agents.items()}

    if store.has_log():
        key_history = verify_log(store, store.own_trust_root(), watch=visit).verified_head.key_history
        for run in unfinished.values():
            add_run(run)
        runs.sort(key=lambda run: run[0].start)
        past.samples = [
            sample
            for span, samples in runs
            if not key_history.is_revoked_between(span.start, span.stop - 1)
            for sample in samples
        ]
    return past


class Evolver:
    """Makes the moves of self-evolution: proposing, trying, applying and reverting changes.

    `report` is called with a sentence for each move, including one that the policy gate denied.
    """

    def __init__(self, store: Store, rules: Rules, report: Callable[[str], None]) -> None:
        self._store = store
        self._rules = rules
        self._report = report
        self.past = EvolutionHistory()

    @contextmanager
    def _locked(self, *, verify_runs: bool = True) -> Iterator[None]:
        """Lock, and read the log afresh. Without `verify_runs`, read only the ledger.

        The lock is held until the moves are made, so that two commands cannot both take the last place under a daily
        cap.
        """
        if not self._store.has_log():
            yield
            return
        with locks.lock_directory(self._store.make_external_folder("evolve"), write=True):
            self.past = read_history(self._store) if verify_runs else EvolutionHistory(read_ledger(self._store)[0])
            yield

    def _move(self, action: Evolve, *, may_wait: bool = False) -> None:
        """Record a move under a permit. With `may_wait`, a denial is reported instead of raised."""
        ledger = self.past.ledger
        facts = ledger.facts(action, datetime.now(UTC))
        # Moves that undo a change have no facts, and are judged without the project's rules, which must not block them.
        operator_gate = OperatorGate(checked_writer(self._store), rules=self._rules if facts else None)
        operator_gate.watch = ledger.visit
        operator_gate.writer.blobs.put(MARK)

        async def record() -> None:
            async with operator_gate.effect(action, facts) as permit:
                permit.redeem()

        try:
            asyncio.run(record())
        except UsageError as denial:
            if not may_wait:
                raise
            return self._report(f"{action.id} waits, since {denial}")
        return self._report(wording.describe_move(action, ledger.entries[action.id].proposal if action.id else None))

    def _judge_live_changes(self) -> None:
        """Apply or revert each live change by its verdict. Bad ones go first, since they can open the breaker."""
        ledger = self.past.ledger
        judged = [(entry, self.past.verdict(entry)) for entry in ledger.live]
        for entry, (outcome, reason, figures) in sorted(judged, key=lambda pair: pair[1].outcome != "bad"):
            move = partial(Evolve, id=entry.id, reason=reason, figures=figures)
            applied = entry.state == "applied"
            if outcome == "bad":
                self._move(move(kind="revert_change", regression=applied))
            elif outcome == "good" and not applied:
                self._move(move(kind="apply_change"), may_wait=True)
            elif outcome == "good" and entry in ledger.probes:
                self._move(Evolve(kind="close_breaker", reason=f"change {entry.id} has held"))

    def _start_if_ready(self, entry: LedgerEntry) -> None:
        """Put a waiting change on trial or apply it, unless it still needs a person's approval."""
        if entry.state == "waiting" and (entry.proposal.level < 2 or entry.approved):
            kind: Move = "try_change" if entry.proposal.level == 1 else "apply_change"
            self._move(Evolve(kind=kind, id=entry.id), may_wait=True)

    def judge_live_changes(self) -> None:
        """Decide the trials, and revert the changes that have caused a regression."""
        with self._locked():
            self._judge_live_changes()

    def cycle(self, margin: int = proposals.MARGIN, max_proposals: int = MAX_PROPOSALS) -> list[str]:
        """Settle, make new proposals, and start those that need no approval. Return notes on missing data."""
        with self._locked():
            self._judge_live_changes()
            findings = self.past.findings(margin)
            ledger = self.past.ledger
            limit = len(ledger.entries) + max_proposals
            for proposal in findings.proposals:
                if len(ledger.entries) < limit and ledger.since(proposal.change, datetime.now(UTC)) is not None:
                    name = f"e{len(ledger.entries) + 1}"
                    self._move(Evolve(kind="propose_change", id=name, proposal=proposal), may_wait=True)
            for entry in ledger.entries.values():
                self._start_if_ready(entry)
        return findings.lacking

    def decide(self, kind: Move, name: str, by: str | None, reason: str) -> None:
        """Record a person's decision on the change called `name`, or on the breaker if `name` is empty."""
        action = Evolve(kind=kind, id=name, by=one_line(by or "", 64) or user_name(), reason=one_line(reason))
        # Runs take their changes from the ledger alone, so undoing one must not need the whole log to verify.
        with self._locked(verify_runs=kind == "approve_change"):
            ledger = self.past.ledger
            if kind == "close_breaker":
                return self._move(action) if ledger.opened else self._report("The breaker is closed already.")
            entry = ledger.entries.get(name)
            if entry is None:
                remedy = suggestion(name, ledger.entries) if ledger.entries else "`bernstein evolve run` makes them."
                raise UsageError(f'there is no proposal "{one_line(name)}". {remedy}')
            if entry.state not in MOVES[kind]:
                message = (
                    f"{name} is {entry.state}, but this command needs a change that is {' or '.join(MOVES[kind])}."
                )
                if not entry.ended:
                    message += f" Use `bernstein evolve {'revert' if entry.live else 'reject'} {name}`."
                raise UsageError(message)
            if not (kind == "approve_change" and entry.approved):
                self._move(action)
            return self._start_if_ready(entry)
