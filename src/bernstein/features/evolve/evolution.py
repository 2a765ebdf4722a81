"""Self-evolution of one repository: reading its verified log, and making each move through the gate."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import Desk
from bernstein.engine.operator.signing import user_name
from bernstein.errors import UsageError
from bernstein.evidence.records.changes import MARK, Evolve, Move
from bernstein.evidence.records.manifest import Tier
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import count, one_line, suggestion
from bernstein.features.evolve import proposals, verdicts, wording
from bernstein.features.evolve.ledger import MOVES, Entry, Ledger
from bernstein.features.evolve.samples import Sample, samples_of
from bernstein.features.evolve.tuning import read_ledger
from bernstein.lineage.history import History
from bernstein.log.store import Store
from bernstein.policy.rules import Rules
from bernstein.system import locks
from bernstein.verify.log import verify_log

MAX_PROPOSALS = 24


@dataclass
class Past:
    ledger: Ledger = field(default_factory=Ledger)
    samples: list[Sample] = field(default_factory=list)
    sizes: dict[str, dict[Tier, str]] = field(default_factory=dict)
    tasks: int = 0
    """All that have ended, whether or not they tell anything."""
    spent: int = 0

    def verdict(self, entry: Entry) -> verdicts.Verdict:
        """On a change that is live."""
        if entry.state == "on trial":
            return verdicts.of_trial(entry.id, entry.proposal, self.samples)
        assert entry.evidence.old
        return verdicts.of_watch(entry.id, entry.proposal, entry.evidence.old, self.samples)

    def findings(self, margin: int = proposals.MARGIN) -> proposals.Findings:
        found = proposals.find(self.samples, self.sizes, margin, partial(self.ledger.since, now=datetime.now(UTC)))
        if (idle := self.tasks - len(self.samples)) or not self.tasks:
            said = f"{idle} of {count(self.tasks, 'ended task')} cannot be counted" if idle else "no task has ended"
            found.lacking.append(f"Too little data: {said}. A task counts once a check has judged an agent's change.")
        return found


def read_past(store: Store) -> Past:
    """Raises unless the log verifies as `audit verify` would have it."""
    past, going = Past(), dict[int, History]()
    runs: list[tuple[range, list[Sample]]] = []

    def take(run: History) -> None:
        runs.append((run.span, list(samples_of(run.state, run.span.start))))
        past.tasks += sum(task.settled for task in run.state.work)
        past.spent += run.state.spent

    def watch(record: Record, run: History | None) -> None:
        if run is None:
            past.ledger.visit(record)
        elif run.state.sealed:
            take(going.pop(run.span.start))
        elif going.setdefault(run.span.start, run).state.records == 1:
            past.sizes |= {name: agent.models for name, agent in run.state.spec.agents.items()}

    if store.has_log():
        signers = verify_log(store, store.own_basis(), watch=watch).proof.signers
        for run in going.values():
            take(run)
        runs.sort(key=lambda run: run[0].start)
        past.samples = [one for span, found in runs if not signers.doubts(span.start, span.stop - 1) for one in found]
    return past


class Evolver:
    """`say` is told of each move, and of each that the gate refused."""

    def __init__(self, store: Store, rules: Rules, say: Callable[[str], None]) -> None:
        self._store, self._rules, self._say = store, rules, say
        self.past = Past()

    @contextmanager
    def _turn(self, *, whole: bool = True) -> Iterator[None]:
        """From reading the log to acting on it, so that two commands cannot both take the last place under a cap."""
        if not self._store.has_log():
            yield
            return
        with locks.lock_directory(self._store.make_outside("evolve"), write=True):
            self.past = read_past(self._store) if whole else Past(read_ledger(self._store)[0])
            yield

    def _move(self, action: Evolve, *, may_wait: bool = False) -> None:
        ledger = self.past.ledger
        facts = ledger.facts(action, datetime.now(UTC))
        # No rule of the project's can keep a change in force.
        desk = Desk(checked_writer(self._store), rules=self._rules if facts else None)
        desk.watch = ledger.visit
        desk.writer.blobs.put(MARK)

        async def record() -> None:
            async with desk.effect(action, facts) as permit:
                permit.redeem()

        try:
            asyncio.run(record())
        except UsageError as denial:
            if not may_wait:
                raise
            return self._say(f"{action.id} waits, since {denial}")
        return self._say(wording.move(action, ledger.entries[action.id].proposal if action.id else None))

    def _settle(self) -> None:
        """Regressions come first, since they open the breaker."""
        ledger = self.past.ledger
        judged = [(entry, self.past.verdict(entry)) for entry in ledger.live]
        for entry, (word, reason, figures) in sorted(judged, key=lambda pair: pair[1].word != "bad"):
            move, applied = partial(Evolve, id=entry.id, reason=reason, figures=figures), entry.state == "applied"
            if word == "bad":
                self._move(move(kind="revert_change", regression=applied))
            elif word == "good" and not applied:
                self._move(move(kind="apply_change"), may_wait=True)
            elif word == "good" and entry in ledger.probes:
                self._move(Evolve(kind="close_breaker", reason=f"change {entry.id} has held"))

    def _begin(self, entry: Entry) -> None:
        if entry.state == "waiting" and (entry.proposal.level < 2 or entry.approved):
            kind: Move = "try_change" if entry.proposal.level == 1 else "apply_change"
            self._move(Evolve(kind=kind, id=entry.id), may_wait=True)

    def settle(self) -> None:
        """Decide the trials, and take back what has regressed."""
        with self._turn():
            self._settle()

    def cycle(self, margin: int = proposals.MARGIN, most: int = MAX_PROPOSALS) -> list[str]:
        """Settle, propose, and begin what needs nobody. Returns what is lacking for more."""
        with self._turn():
            self._settle()
            found, ledger = self.past.findings(margin), self.past.ledger
            limit = len(ledger.entries) + most
            for proposal in found.proposals:
                if len(ledger.entries) < limit and ledger.since(proposal.change, datetime.now(UTC)) is not None:
                    name = f"e{len(ledger.entries) + 1}"
                    self._move(Evolve(kind="propose_change", id=name, proposal=proposal), may_wait=True)
            for entry in ledger.entries.values():
                self._begin(entry)
        return found.lacking

    def decide(self, kind: Move, name: str, by: str | None, reason: str) -> None:
        """A person's word on one change, or with no name on the breaker."""
        action = Evolve(kind=kind, id=name, by=one_line(by or "", 64) or user_name(), reason=one_line(reason))
        # Whatever can put a change in force must be enough to take it back.
        with self._turn(whole=kind == "approve_change"):
            ledger = self.past.ledger
            if kind == "close_breaker":
                return self._move(action) if ledger.opened else self._say("The breaker is closed already.")
            if (entry := ledger.entries.get(name)) is None:
                remedy = suggestion(name, ledger.entries) if ledger.entries else "`bernstein evolve run` makes them."
                raise UsageError(f'there is no proposal "{one_line(name)}". {remedy}')
            if entry.state not in MOVES[kind]:
                other = "" if entry.ended else f" Use `bernstein evolve {'revert' if entry.live else 'reject'} {name}`."
                raise UsageError(
                    f"{name} is {entry.state}, and this takes one that is {' or '.join(MOVES[kind])}.{other}"
                )
            if not (kind == "approve_change" and entry.approved):
                self._move(action)
            return self._begin(entry)
