"""Checks that a run's signed records obey the rules of a valid run. The same rules hold for a log and a bundle."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from bernstein.errors import EvidenceError
from bernstein.evidence.blob_references import essential_blobs, named_blobs
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.identity.cards import Grant, verify_card
from bernstein.identity.key_history import KeyHistory
from bernstein.lineage.history import RunHistory
from bernstein.log.blobs import BlobSource, MissingBlobError
from bernstein.text.display import one_line
from bernstein.verify.approvals import SignatureChecker
from bernstein.verify.flags import task_flags
from bernstein.verify.landings import check_approved_change, check_path_facts, check_producer
from bernstein.verify.shortfalls import is_unchecked, red_checks
from bernstein.verify.verdicts import VerdictChecker


@dataclass(frozen=True)
class RunNotes:
    """What a reviewer should know about a verified run. The field names are those of the verifiers' JSON output."""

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
    """The number of landed tasks that someone other than the run's starter signed."""
    trifecta_exceptions: tuple[str, ...]
    host_hooks: tuple[str, ...]
    unstartable_checks: tuple[str, ...]
    flags: dict[str, list[str]]
    """The flags of each task, as the run's summary shows them."""

    @classmethod
    def of(cls, history: RunHistory) -> "RunNotes":
        state = history.state
        done = [task for task in state.tasks.values() if task.phase == "done"]
        return cls(
            run_id=state.run_id,
            status="abandoned" if state.abandoned else state.status,
            sealed=state.sealed,
            landed=len(done),
            unchecked=tuple(task.spec.id for task in done if is_unchecked(state, task.last_attempt)),
            landed_red=tuple(task.spec.id for task in done if red_checks(task.last_attempt)),
            unconfined=not state.always_confined,
            skipped_gates=state.start.skipped_gates,
            first_seq=history.span.start,
            last_seq=history.span.stop - 1,
            started_by=state.start.started_by,
            signed=sum(bool(task.last_attempt.signatures) for task in done),
            trifecta_exceptions=tuple(dict.fromkeys(state.excepted.values())),
            host_hooks=tuple(dict.fromkeys(hook.script for hook in state.spec.hooks if hook.host)),
            unstartable_checks=tuple(state.spec.unstartable_checks),
            flags={task.spec.id: flags for task in state.work_tasks if (flags := task_flags(state, task))},
        )

    def has_revoked_key(self, key_history: KeyHistory) -> bool:
        """Return whether any of the run was written under a key that has since been revoked for that time."""
        return key_history.is_revoked_between(self.first_seq, self.last_seq)


def located_error(record: Record, error: EvidenceError) -> EvidenceError:
    """Return the error with the record's file and line in front of its message."""
    return EvidenceError(f"{record.where}: {str(error).rstrip('.')}.")


def spawn_of(record: Record) -> act.Spawn | None:
    """Return the action if the record is a permit to start an agent, and otherwise None."""
    event = record.event
    if isinstance(event, ev.Decided) and event.allowed and isinstance(event.action, act.Spawn):
        return event.action
    return None


def check_placed(record: Record, spawn: act.Spawn, blobs: BlobSource, key_history: KeyHistory) -> Grant:
    """Check the second card of an agent in a container. It must equal the first card, with the node added."""
    placed = record.event
    trust = key_history.at(record.seq).trust
    assert isinstance(placed, ev.Placed)
    try:
        first, second = (
            verify_card(blobs.get(card or ""), trust, record.run_id or "", spawn, None)
            for card in (spawn.card, placed.card)
        )
        if second != first.model_copy(update={"node": placed.node}) or first.image != placed.image:
            raise EvidenceError("the card names another image or node, or grants something else")
    except EvidenceError as error:
        raise located_error(record, error) from error
    return second


def check_card(record: Record, blobs: BlobSource, key_history: KeyHistory) -> Grant | None:
    """Check the card of the agent that this record starts, and return its grant. Other records give None.

    The card must be signed by the key that was current at that record, and must not have expired by then.
    """
    if (spawn := spawn_of(record)) is None:
        return None
    try:
        moment = datetime.fromisoformat(record.timestamp).timestamp()
        return verify_card(blobs.get(spawn.card), key_history.at(record.seq).trust, record.run_id or "", spawn, moment)
    except (ValueError, TypeError) as error:
        raise located_error(record, EvidenceError("the timestamp is malformed")) from error
    except EvidenceError as error:
        raise located_error(record, error) from error


@dataclass
class RunChecker:
    """Checks the records of any number of runs, in the log's order. Of a sealed run, it keeps only a summary."""

    blobs: BlobSource
    allowed_signers: AllowedSigners | None = None
    cards: int = 0
    """The number of cards that were checked."""
    present: set[str] = field(default_factory=set)
    """The blobs that were found, and match their digests."""
    absent: dict[str, str] = field(default_factory=dict)
    """The missing free text, with the last record that names each. The caller decides whether it may be missing."""
    _runs: dict[str, RunHistory | RunNotes] = field(default_factory=dict)
    _landing_facts: dict[int, act.Facts] = field(default_factory=dict)
    """The facts that the policy was given, for each permit to land that has no outcome yet."""

    def __post_init__(self) -> None:
        self.signatures = SignatureChecker(self.blobs, self.allowed_signers)
        self.verdicts = VerdictChecker(self.blobs)

    def check_record(self, record: Record, key_history: KeyHistory) -> RunHistory:
        """Check a run's next record: its move, its blobs, its card, its signature, its facts and its verdict."""
        assert record.run_id
        history = self._runs.get(record.run_id) or RunHistory.opened_by(record, self.blobs)
        if isinstance(history, RunNotes):
            raise EvidenceError(f"{record.where}: run {history.run_id} was already sealed.")
        before = history.state
        commits_before = len(history.commits)
        history.add(record)
        self.check_blobs(record, history.state.spec.blobs() if history.state.records == 1 else [])
        if check_card(record, self.blobs, key_history) is not None:
            self.cards += 1
        event = record.event
        if isinstance(event, ev.Placed) and isinstance(spawn := history.state.open_permits[event.permit], act.Spawn):
            check_placed(record, spawn, self.blobs, key_history)
        try:
            self.signatures.check(record, history.state, key_history.current.key.name)
            if isinstance(event, ev.Decided):
                self._check_decision(record, event, before)
            if len(history.commits) > commits_before:
                self._check_attempt_commit(history)
        except EvidenceError as error:
            raise located_error(record, error) from error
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

    def _check_attempt_commit(self, history: RunHistory) -> None:
        commit = history.commits[-1]
        check_producer(history, commit)
        if commit.landed:
            check_approved_change(history, commit)
            rules = self.verdicts.rules(history.state.policy)
            check_path_facts(commit, self._landing_facts.pop(commit.permit), rules)

    def check_blobs(self, record: Record, extra: list[str]) -> None:
        """Check the blobs that the record names, and those in `extra`. Missing free text is added to `absent`.

        Raises:
            EvidenceError: A blob was altered, or an essential blob is missing.
        """
        for digest in {*named_blobs(record.event), *extra} - self.present:
            try:
                self.blobs.get(digest)
                self.present.add(digest)
            except EvidenceError as error:
                if not isinstance(error, MissingBlobError) or digest in essential_blobs(record.event):
                    raise located_error(record, error) from error
                self.absent[digest] = record.where

    def runs(self) -> tuple[RunNotes, ...]:
        """Return a summary of each run so far, except runs whose start was denied."""
        summaries = (run if isinstance(run, RunNotes) else RunNotes.of(run) for run in self._runs.values())
        return tuple(run for run in summaries if run.status != "refused")


def check_run(
    records: Iterable[Record], blobs: BlobSource, key_history: KeyHistory, signers: AllowedSigners | None = None
) -> None:
    """Check one run's signed records as `audit verify` would."""
    checker = RunChecker(blobs, signers)
    for record in records:
        checker.check_record(record, key_history)
