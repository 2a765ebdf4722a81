"""Loads runs from a log. Every record is verified against a signed checkpoint before it is returned."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from bernstein.crypto.merkle import leaf_hash
from bernstein.errors import UsageError
from bernstein.evidence.records import events as ev
from bernstein.evidence.records import operator_actions
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.lineage.bundle_contents import BundleContents
from bernstein.lineage.history import RunHistory
from bernstein.log.blobs import Blobs
from bernstein.log.index import LogIndex
from bernstein.log.missing_text import permits_backup_without_text, read_withheld
from bernstein.log.reader import TrustRoot, VerifiedHead
from bernstein.log.store import Store
from bernstein.text.display import one_line, suggestion


class NoSuchRunError(UsageError):
    """The log holds no run with the id that the user gave."""


@dataclass(frozen=True)
class LoadedRuns:
    """The records of some runs, verified against a signed checkpoint."""

    runs: dict[str, list[Record]]
    blobs: Blobs
    verified_head: VerifiedHead

    @property
    def records(self) -> list[Record]:
        """The records of the only run that was loaded."""
        [records] = self.runs.values()
        return records

    def has_revoked_key(self, run_id: str) -> bool:
        """Return whether any of the run was written under a key that has since been revoked for that time."""
        return self.verified_head.key_history.is_revoked_between(self.runs[run_id][0].seq, self.runs[run_id][-1].seq)

    def history(self, run_id: str | None = None) -> RunHistory:
        """Fold a run's records. The id may be left out if only one run was loaded."""
        return RunHistory.of(self.runs[run_id] if run_id else self.records, self.blobs)


def _excused_blobs(index: LogIndex) -> set[str]:
    """Return the blobs that may be absent, because they were erased or were left out of a restored backup."""
    excused: set[str] = set()
    withheld = read_withheld(index.directory)

    def visit(record: Record) -> None:
        event = record.event
        if isinstance(event, ev.Decided) and event.allowed and isinstance(event.action, operator_actions.Erase):
            excused.add(event.action.blob)
        elif permits_backup_without_text(event):
            excused.update(withheld)

    kinds = ["erase", "upload"] if withheld else ["erase"]
    index.scan(lambda seq, kind, run: not run and kind == b"gate.decision", visit, operator_actions=kinds)
    return excused


def load_from(index: LogIndex, names: Collection[str] | None) -> LoadedRuns:
    """Load the records of the named runs that started, or of every run if `names` is None."""
    runs: dict[str, list[Record]] = {run: [] for run in index.runs if names is None or run in names}
    wanted_runs = {run.encode() for run in runs}
    index.scan(lambda seq, kind, run: run in wanted_runs, lambda record: runs[record.run_id or ""].append(record), runs)
    return LoadedRuns(runs, Blobs(index.directory, _excused_blobs(index)), index.verified_head)


def load_runs(store: Store, trust_root: TrustRoot, names: Collection[str] | None) -> tuple[LoadedRuns, list[str]]:
    """Load runs like `load_from`, and also return the id of every run that started."""
    index = store.index(trust_root)
    return load_from(index, names), list(index.runs)


def _resolve_run_id(run: str, started_runs: list[str]) -> str:
    """Return the id of the run that the user named, which may be "latest"."""
    if not started_runs:
        raise NoSuchRunError("the log holds no run. Start one with `bernstein run plan.yaml`.")
    if run != "latest" and run not in started_runs:
        raise NoSuchRunError(
            f'the log holds no run "{one_line(run)}". {suggestion(run, [*started_runs, "latest"][-20:])}'
        )
    return started_runs[-1] if run == "latest" else run


def load(store: Store, trust_root: TrustRoot, run: str, *, whole: bool = False) -> LoadedRuns:
    """Load one run, which may be "latest". With `whole`, every other record of the log is verified too."""
    index = store.index(trust_root, whole=whole)
    return load_from(index, [_resolve_run_id(run, list(index.runs))])


def run_ids(store: Store, trust_root: TrustRoot) -> list[str]:
    """Return the id of every run that started, oldest first."""
    return list(store.index(trust_root).runs)


def find_run(store: Store, trust_root: TrustRoot, run: str) -> tuple[str, Blobs]:
    """Return the id of the named run, and the log's blobs, which know which of them were erased."""
    index = store.index(trust_root)
    return _resolve_run_id(run, list(index.runs)), Blobs(store.audit, _excused_blobs(index))


class ResumableRun(NamedTuple):
    """What an engine needs to continue a run."""

    state: RunState
    bundle_contents: BundleContents
    link: bytes
    """The leaf hash of the run's last record, which its next record must name as `run_prev`."""
    has_revoked_key: bool
    """Whether any of the run was written under a key that has since been revoked for that time."""


def load_for_resume(store: Store, trust_root: TrustRoot, run_id: str) -> ResumableRun:
    """Load a run for an engine that continues it. No parsed record is kept, because the run may be long."""
    return load_for_resume_from(store.index(trust_root), run_id)


def load_for_resume_from(index: LogIndex, run_id: str) -> ResumableRun:
    """Do what `load_for_resume` does, from an index that is already open."""
    histories: list[RunHistory] = []
    contents = BundleContents()
    wanted_run = run_id.encode()
    last_line = b""

    def visit(record: Record) -> None:
        nonlocal last_line
        if not histories:
            histories.append(RunHistory.opened_by(record, Blobs(index.directory)))
        histories[0].add(record)
        histories[0].commits.clear()
        contents.add(record)
        last_line = record.line

    index.scan(lambda seq, kind, run: run == wanted_run, visit, [run_id])
    state = histories[0].state
    span = histories[0].span
    link = leaf_hash(last_line[:-1]).hex().encode()
    return ResumableRun(state, contents, link, index.verified_head.key_history.is_revoked_between(span[0], span[-1]))
