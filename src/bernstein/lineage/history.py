"""One run's records, folded: its state, and the lineage of each snapshot and each landed commit."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from bernstein.audit import reader
from bernstein.audit.blobs import Blobs
from bernstein.audit.reader import Basis, Proof
from bernstein.audit.store import Store
from bernstein.errors import EvidenceError, UsageError
from bernstein.model import actions as act
from bernstein.model import events as ev
from bernstein.model.record import Record
from bernstein.model.spec import RunSpec
from bernstein.model.text import one_line, suggestion
from bernstein.scheduler.apply import apply
from bernstein.scheduler.state import Attempt, RunState, begin
from bernstein.scheduler.transitions import IllegalEventError


class NoSuchRunError(UsageError):
    pass


@dataclass(frozen=True)
class Delivery:
    """A commit that holds one attempt's work, with the records of its files."""

    action: act.Collect | act.Land
    permit: int
    commit: str
    files: tuple[ev.FileChanged, ...]
    where: str

    @property
    def landed(self) -> bool:
        return isinstance(self.action, act.Land)

    @property
    def base(self) -> str:
        return self.action.old_tip if isinstance(self.action, act.Land) else self.action.base


@dataclass
class History:
    state: RunState
    started: str
    deliveries: list[Delivery] = field(default_factory=list)
    _files: dict[int, list[ev.FileChanged]] = field(default_factory=dict)

    @classmethod
    def opened_by(cls, record: Record, blobs: Blobs) -> "History":
        event = record.event
        if not (record.run_id and isinstance(event, ev.Decided) and isinstance(event.action, act.StartRun)):
            raise EvidenceError(f"{record.where}: run {one_line(str(record.run_id))} does not begin with its start.")
        try:
            spec = RunSpec.model_validate_json(blobs.get(event.action.spec))
        except ValidationError as error:
            raise EvidenceError(f"{record.where}: this Bernstein cannot read the run's task graph. Upgrade.") from error
        return cls(begin(record.run_id, spec), record.timestamp)

    def add(self, record: Record) -> None:
        before, event = self.state, record.event
        try:
            self.state = apply(before, record)
        except IllegalEventError as error:
            raise EvidenceError(
                f"{record.where}: this record cannot follow the run's earlier ones: {error}."
            ) from error
        if isinstance(event, ev.FileChanged):
            self._files.setdefault(event.permit, []).append(event)
        elif isinstance(event, ev.Outcome):
            action, files = before.open[event.permit], self._files.pop(event.permit, [])
            commit = event.commit if isinstance(event, ev.Collected | ev.Landed) else None
            if commit and isinstance(action, act.Collect | act.Land):
                # Recovery repeats the records of a landing whose append was cut short.
                self.deliveries.append(
                    Delivery(action, event.permit, commit, tuple(dict.fromkeys(files)), record.where)
                )

    def attempt(self, delivery: Delivery) -> Attempt:
        return self.state.tasks[delivery.action.task].attempts[delivery.action.attempt - 1]


def load(store: Store, basis: Basis, run: str) -> tuple[History, Proof]:
    """Verify the log and fold one run out of it. `run` may be `latest`."""
    known: dict[str, None] = {}
    records: list[Record] = []
    target = run

    def wanted(record: dict[str, Any]) -> bool:
        return record["run_id"] is not None and (record["run_id"] == target or record["run_id"] not in known)

    def visit(record: Record) -> None:
        nonlocal target
        assert record.run_id
        if record.run_id not in known:
            if isinstance(record.event, ev.Decided) and not record.event.allowed:
                return
            known[record.run_id] = None
            if run == "latest":
                target = record.run_id
                records.clear()
        if record.run_id == target:
            records.append(record)

    proof = reader.scan(store.audit, basis, wanted, visit)
    if not known:
        raise NoSuchRunError("the log holds no run. Start one with `bernstein run plan.yaml`.")
    if not records:
        raise NoSuchRunError(f'the log holds no run "{one_line(run)}". {suggestion(run, [*known, "latest"][-20:])}')
    history = History.opened_by(records[0], store.blobs)
    for record in records:
        history.add(record)
    return history, proof
