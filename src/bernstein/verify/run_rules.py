"""Whether proved records make sense. The same rules hold for a log and for a bundle."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from bernstein.errors import EvidenceError
from bernstein.evidence.blob_references import essential_blobs, named_blobs
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import one_line
from bernstein.evidence.state import RunState
from bernstein.identity.allowed_signers import People
from bernstein.identity.cards import Grant, verify_card
from bernstein.identity.key_history import Signers
from bernstein.lineage.history import History
from bernstein.log.blobs import BlobSource, MissingBlobError
from bernstein.verify.approvals import Signatures
from bernstein.verify.flags import task_flags
from bernstein.verify.landings import check_approved_change, check_paths_told, check_producer
from bernstein.verify.shortfalls import is_unchecked, red_checks
from bernstein.verify.verdicts import Verdicts


@dataclass(frozen=True)
class RunNotes:
    """What a reviewer should know of one run, besides that its records are true."""

    run_id: str
    status: str
    sealed: bool
    landed: int
    unchecked: tuple[str, ...]
    landed_red: tuple[str, ...]
    """Tasks that landed while a check failed, as it had on the base."""
    unconfined: bool
    skipped_gates: tuple[str, ...]
    first_seq: int
    last_seq: int
    started_by: str
    signed: int
    """Landed tasks that another person than the starter signed."""
    trifecta_exceptions: tuple[str, ...]
    host_hooks: tuple[str, ...]
    unstartable_checks: tuple[str, ...]
    flags: dict[str, list[str]]
    """By task, as the run's summary shows them."""

    @classmethod
    def of(cls, history: History) -> "RunNotes":
        state = history.state
        done = [task for task in state.tasks.values() if task.phase == "done"]
        return cls(
            run_id=state.run_id,
            status="abandoned" if state.abandoned else state.status,
            sealed=state.sealed,
            landed=len(done),
            unchecked=tuple(task.spec.id for task in done if is_unchecked(state, task.last)),
            landed_red=tuple(task.spec.id for task in done if red_checks(task.last)),
            unconfined=not state.always_confined,
            skipped_gates=state.start.skipped_gates,
            first_seq=history.span.start,
            last_seq=history.span.stop - 1,
            started_by=state.start.started_by,
            signed=sum(bool(task.last.signatures) for task in done),
            trifecta_exceptions=tuple(dict.fromkeys(state.excepted.values())),
            host_hooks=tuple(dict.fromkeys(hook.script for hook in state.spec.hooks if hook.host)),
            unstartable_checks=tuple(state.spec.unstartable_checks),
            flags={task.spec.id: flags for task in state.work if (flags := task_flags(state, task))},
        )

    def doubted(self, signers: Signers) -> bool:
        """Whether any of it was written under a key that has since been revoked for that time."""
        return signers.doubts(self.first_seq, self.last_seq)


def at(record: Record, error: EvidenceError) -> EvidenceError:
    return EvidenceError(f"{record.where}: {str(error).rstrip('.')}.")


def spawn_of(record: Record) -> act.Spawn | None:
    event = record.event
    return (
        event.action
        if isinstance(event, ev.Decided) and event.allowed and isinstance(event.action, act.Spawn)
        else None
    )


def check_placed(record: Record, spawn: act.Spawn, blobs: BlobSource, signers: Signers) -> Grant:
    """The card of an agent in a container must be its first one again, with the node."""
    placed, trust = record.event, signers.at(record.seq).trust
    assert isinstance(placed, ev.Placed)
    try:
        first, again = (
            verify_card(blobs.get(card or ""), trust, record.run_id or "", spawn, None)
            for card in (spawn.card, placed.card)
        )
        if (again, first.image) != (first.model_copy(update={"node": placed.node}), placed.image):
            raise EvidenceError("the card names another image or node, or grants something else")
    except EvidenceError as error:
        raise at(record, error) from error
    return again


def check_card(record: Record, blobs: BlobSource, signers: Signers) -> Grant | None:
    """If the record starts an agent, its card must be signed by the key of that time, and must not have expired."""
    if (spawn := spawn_of(record)) is None:
        return None
    try:
        moment = datetime.fromisoformat(record.timestamp).timestamp()
        return verify_card(blobs.get(spawn.card), signers.at(record.seq).trust, record.run_id or "", spawn, moment)
    except (ValueError, TypeError) as error:
        raise at(record, EvidenceError("the timestamp is malformed")) from error
    except EvidenceError as error:
        raise at(record, error) from error


@dataclass
class Auditor:
    blobs: BlobSource
    allowed_signers: People | None = None
    cards: int = 0
    present: set[str] = field(default_factory=set)
    absent: dict[str, str] = field(default_factory=dict)
    """Free text that is not there, and the last record to name each. The caller judges whether it may be gone."""
    _runs: dict[str, History | RunNotes] = field(default_factory=dict)
    _landing_facts: dict[int, act.Facts] = field(default_factory=dict)
    """What the policy was told, for each permit to land that has no outcome yet."""

    def __post_init__(self) -> None:
        self._signatures = Signatures(self.blobs, self.allowed_signers)
        self.verdicts = Verdicts(self.blobs)

    def in_run(self, record: Record, signers: Signers) -> History:
        """Check a run's next record: its move, its blobs, its card, its signature, its facts and its verdict."""
        assert record.run_id
        history = self._runs.get(record.run_id) or History.opened_by(record, self.blobs)
        if isinstance(history, RunNotes):
            raise EvidenceError(f"{record.where}: run {history.run_id} was already sealed.")
        before, deliveries = history.state, len(history.deliveries)
        history.add(record)
        self.check_blobs(record, history.state.spec.blobs() if history.state.records == 1 else [])
        self.cards += check_card(record, self.blobs, signers) is not None
        if isinstance(event := record.event, ev.Placed) and isinstance(
            spawn := history.state.open[event.permit], act.Spawn
        ):
            check_placed(record, spawn, self.blobs, signers)
        try:
            self._signatures.check(record, history.state, signers.current.key.name)
            if isinstance(event, ev.Decided):
                self._check_decision(record, event, before)
            if len(history.deliveries) > deliveries:
                self._check_delivery(history)
        except EvidenceError as error:
            raise at(record, error) from error
        self._runs[record.run_id] = RunNotes.of(history) if history.state.sealed else history
        return history

    def _check_decision(self, record: Record, event: ev.Decided, before: RunState) -> None:
        self.verdicts.check(record, before)
        if isinstance(event.action, act.StartRun):
            for profile in event.action.conditions.profiles:
                if f"{profile}.cedar" not in self.verdicts.rules(event.policy).sources:
                    raise EvidenceError(f"the run claims the profile {one_line(profile)}, and lacks its policy")
        elif isinstance(event.action, act.Land) and event.allowed:
            self._landing_facts[record.seq] = event.facts

    def _check_delivery(self, history: History) -> None:
        delivery = history.deliveries[-1]
        check_producer(history, delivery)
        if delivery.landed:
            check_approved_change(history, delivery)
            rules = self.verdicts.rules(history.state.policy)
            check_paths_told(delivery, self._landing_facts.pop(delivery.permit), rules)

    def check_blobs(self, record: Record, also: list[str]) -> None:
        for digest in {*named_blobs(record.event), *also} - self.present:
            try:
                self.blobs.get(digest)
                self.present.add(digest)
            except EvidenceError as error:
                if not isinstance(error, MissingBlobError) or digest in essential_blobs(record.event):
                    raise at(record, error) from error
                self.absent[digest] = record.where

    def runs(self) -> tuple[RunNotes, ...]:
        notes = (run if isinstance(run, RunNotes) else RunNotes.of(run) for run in self._runs.values())
        return tuple(run for run in notes if run.status != "refused")


def check_run(records: Iterable[Record], blobs: BlobSource, signers: Signers, people: People | None = None) -> None:
    """Check one run's proved records as `audit verify` would."""
    auditor = Auditor(blobs, people)
    for record in records:
        auditor.in_run(record, signers)
