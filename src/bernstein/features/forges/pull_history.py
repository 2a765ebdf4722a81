"""The pull requests that Bernstein opened, and what autofix has done on each, as read from the log."""

from dataclasses import dataclass, field

from bernstein.evidence.records.events import Decided, Done
from bernstein.evidence.records.pulls import EditPull, Pull
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.lineage.history import RunHistory
from bernstein.log import reader
from bernstein.log.store import Store
from bernstein.reports.costs import CostTotal, all_attempts


def charged_cost(fixer: RunState) -> int:
    """Return what a fixer counts against the spending cap. If its cost is unknown, its whole budget counts."""
    total = CostTotal.of(all_attempts(fixer))
    known_cost = max(fixer.spent, total.micro or 0)
    return max(known_cost, fixer.spec.budget or 0) if total.unknown_attempts else known_cost


@dataclass
class TrackedPull:
    """One of our pull requests. A fixer is a run that autofix started because CI failed on the pull request."""

    pull: Pull
    run_ids: list[str] = field(default_factory=list)
    """The runs whose work the pull request holds, oldest first."""
    fixers: list[RunState] = field(default_factory=list)
    closed: bool = False
    gave_up_after: dict[str, bool] = field(default_factory=dict)
    """For each run after which autofix gave up, whether the comment that says so is known to have arrived."""

    @property
    def spent(self) -> int:
        return sum(map(charged_cost, self.fixers))

    @property
    def last_run(self) -> str:
        return self.fixers[-1].run_id if self.fixers else self.run_ids[-1]


def tracked_pulls(store: Store) -> list[TrackedPull]:
    """Return our pull requests, oldest first.

    Only the log decides which are ours, because anyone can copy a branch's name or a description.
    """
    pulls: dict[tuple[str, str, int], TrackedPull] = {}
    # None marks a run that is not a fixer. Its remaining records are skipped.
    histories: dict[bytes, RunHistory | None] = {}
    comments_by_permit: dict[int, tuple[TrackedPull, str]] = {}

    def entry_for(pull: Pull) -> TrackedPull:
        return pulls.setdefault((pull.api, pull.repository.lower(), pull.number), TrackedPull(pull))

    def is_relevant(seq: int, event_type: bytes, run_id: bytes) -> bool:
        if run_id:
            return run_id not in histories or histories[run_id] is not None
        return event_type in (b"gate.decision", b"effect.finished")

    def visit(record: Record) -> None:
        event = record.event
        if record.run_id:
            run_id = record.run_id.encode()
            if run_id not in histories:
                opened = RunHistory.opened_by(record, store.blobs)
                is_fixer = opened.state.spec.fixes and isinstance(event, Decided) and event.allowed
                histories[run_id] = opened if is_fixer else None
            if history := histories[run_id]:
                history.add(record)
        elif isinstance(event, Decided) and event.allowed and isinstance(event.action, EditPull):
            action = event.action
            tracked = entry_for(action.pull)
            tracked.pull = action.pull
            tracked.closed = action.kind == "forget_pull"
            if action.kind == "track_pull" and action.run not in tracked.run_ids:
                tracked.run_ids.append(action.run)
            if action.kind == "give_up_pull":
                tracked.gave_up_after.setdefault(action.run, False)
                comments_by_permit[record.seq] = tracked, action.run
        elif isinstance(event, Done) and event.worked and event.permit in comments_by_permit:
            tracked, last_run = comments_by_permit.pop(event.permit)
            tracked.gave_up_after[last_run] = True

    if store.has_log():
        reader.scan(store.audit, store.own_trust_root(), is_relevant, visit)
    for history in filter(None, histories.values()):
        assert history.state.spec.fixes
        entry_for(history.state.spec.fixes.pull).fixers.append(history.state)
    return list(pulls.values())


def tracked_pull_for_branch(store: Store, branch: str) -> TrackedPull | None:
    """Return our newest pull request from this branch, if there is one."""
    return next((tracked for tracked in reversed(tracked_pulls(store)) if tracked.pull.branch == branch), None)
