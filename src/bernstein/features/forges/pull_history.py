"""What the log says of our pull requests, and what a run may offer to one."""

from dataclasses import dataclass, field
from pathlib import Path

from bernstein.api.review import Review
from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.evidence.records.events import Decided, Done
from bernstein.evidence.records.pulls import EditPull, Pull
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import short_ref
from bernstein.evidence.state import RunState
from bernstein.git import evidence_refs as evidence
from bernstein.lineage.history import History
from bernstein.log import reader
from bernstein.log.bundle import MAX_BUNDLE_BYTES, header_of
from bernstein.log.store import Store
from bernstein.reports.costs import Total, all_attempts
from bernstein.reports.summary import Summary
from bernstein.verify.ci_gate import Requirements


@dataclass(frozen=True)
class Offer:
    """A sealed run whose evidence has verified."""

    summary: Summary
    evidence: str
    """The commit that holds its bundle."""
    checkpoint: str

    @property
    def branch(self) -> str:
        state = self.summary.state
        return state.spec.fixes.pull.branch if state.spec.fixes else short_ref(state.start.branch)


def offer_of(folder: Path, run: str) -> Offer:
    """It makes the checks that a reviewer will make, on the commits that the log names, wherever the branch is now."""
    review = Review(folder)
    review.load(run)
    loaded = review.evidence_of(run)
    state = loaded.history().state
    if not state.sealed:
        raise UndecidedError(f"run {state.run_id} is not sealed. Finish it first: bernstein resume {state.run_id}")
    if len(state.commits) == 1:
        raise UsageError(f"run {state.run_id} landed nothing, so it has no pull request. Name another run.")
    commit = review.repo.resolve(evidence.evidence_ref(state.run_id))
    bundle = evidence.kept(review.repo, state.run_id, MAX_BUNDLE_BYTES)
    if not (commit and bundle):
        raise EvidenceError(f"git has no evidence of run {state.run_id}. Keep it again: bernstein audit seal")
    if review.repo.entries(commit).keys() != {evidence.FILE}:
        raise EvidenceError(f"{evidence.evidence_ref(state.run_id)} holds more than a bundle, so nothing is pushed.")
    for one in review.gate(f"{state.start.base}..{state.tip}", Requirements()):
        if one.verdict != "verified":
            error = UndecidedError if one.verdict == "undecided" else EvidenceError
            raise error(f"nothing is pushed, since commit {one.commit[:12]} does not verify: {one.reason}")
    return Offer(Summary(state, loaded.blobs), commit, header_of(bundle, state.run_id).checkpoint)


def charge(fixer: RunState) -> int:
    """A cost that is not known counts as all that the fixer was allowed."""
    total = Total.of(all_attempts(fixer))
    return max(fixer.spent, total.micro or 0, (fixer.spec.budget or 0) * bool(total.unknown_attempts))


@dataclass
class Tracked:
    pull: Pull
    runs: list[str] = field(default_factory=list)
    """Those whose work it holds, oldest first."""
    fixers: list[RunState] = field(default_factory=list)
    closed: bool = False
    told: dict[str, bool] = field(default_factory=dict)
    """Each run after which autofix gave up, and whether its comment is known to have arrived."""

    @property
    def spent(self) -> int:
        return sum(map(charge, self.fixers))

    @property
    def last_run(self) -> str:
        return self.fixers[-1].run_id if self.fixers else self.runs[-1]


def tracked_pulls(store: Store) -> list[Tracked]:
    """Oldest first. Only this says which are ours: anyone can copy a branch's name or a description."""
    pulls: dict[tuple[str, str, int], Tracked] = {}
    runs: dict[bytes, History | None] = {}
    telling: dict[int, tuple[Tracked, str]] = {}

    def entry(pull: Pull) -> Tracked:
        return pulls.setdefault((pull.api, pull.repository.lower(), pull.number), Tracked(pull))

    def wanted(seq: int, kind: bytes, run: bytes) -> bool:
        return runs.get(run, True) is not None if run else kind in (b"gate.decision", b"effect.finished")

    def visit(record: Record) -> None:
        event, run = record.event, (record.run_id or "").encode()
        if run:
            if run not in runs:
                begun = History.opened_by(record, store.blobs)
                runs[run] = begun if begun.state.spec.fixes and isinstance(event, Decided) and event.allowed else None
            if history := runs[run]:
                history.add(record)
        elif isinstance(event, Decided) and event.allowed and isinstance(action := event.action, EditPull):
            tracked = entry(action.pull)
            tracked.pull, tracked.closed = action.pull, action.kind == "forget_pull"
            tracked.runs += [action.run] * (action.kind == "track_pull" and action.run not in tracked.runs)
            if action.kind == "give_up_pull":
                tracked.told.setdefault(action.run, False)
                telling[record.seq] = tracked, action.run
        elif isinstance(event, Done) and event.worked and event.permit in telling:
            tracked, after = telling.pop(event.permit)
            tracked.told[after] = True

    if store.has_log():
        reader.scan(store.audit, store.own_basis(), wanted, visit)
    for history in filter(None, runs.values()):
        assert history.state.spec.fixes
        entry(history.state.spec.fixes.pull).fixers.append(history.state)
    return list(pulls.values())
