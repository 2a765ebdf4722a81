"""Verifies the runs under a repository's evidence refs, and keeps what accounting for commits needs of each."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Literal, NamedTuple

from bernstein.errors import EvidenceError, UndecidedError
from bernstein.git.evidence_listing import EvidenceRef, StoredEvidence, read_evidence
from bernstein.git.repository import Repository
from bernstein.log.bundle import MAX_BUNDLE_BYTES
from bernstein.verify.bundle import VerifiedBundle
from bernstein.verify.git_evidence import TrustFor, UnlistedSignerError, UntrustedKeyError, verify_run
from bernstein.verify.required_rules import Judgement, RequiredRules
from bernstein.verify.trailers import RunEvidence
from bernstein.verify.work import WorkFindings

Fault = Literal["altered-evidence", "no-evidence", "untrusted-key", "undecided-evidence", "unlisted-signer"]
"""Why a run's evidence does not vouch for its work."""
_LANDED_FILE = re.compile(rb'^\{"hmac":.*"landed":true,.*"event_type":"lineage\.file".*$', re.MULTILINE)


class FileEdit(NamedTuple):
    """One file's change in a landing, by the digests of its content. None stands for no file."""

    path: str
    before: str | None
    after: str | None
    mode: str | None


@dataclass(frozen=True, eq=False)
class Landing:
    """One task's change as a run landed it."""

    run_id: str
    task: str
    commit: str
    base: str
    time: datetime
    files: tuple[FileEdit, ...]
    title: str = ""
    lines: int | None = None
    """Added and removed."""
    is_clean: bool = False
    """Whether its evidence verified, and it broke no rule."""


@dataclass(frozen=True)
class StoredRun:
    """A run under an evidence ref. It has either `evidence` or a `fault`."""

    run_id: str
    landings: tuple[Landing, ...] = ()
    """With a fault these are unverified, and serve only to find the commits that the fault concerns."""
    evidence: RunEvidence | None = None
    judgement: Judgement = field(default_factory=Judgement)
    fault: Fault | None = None
    problem: str = ""

    @property
    def ended_at(self) -> datetime | None:
        """When the run was sealed, if its evidence verified."""
        return log_time(self.evidence.history.last_time) if self.evidence else None


Visitor = Callable[[VerifiedBundle, Judgement], None]
"""Is shown each verified bundle, since a bundle is not kept."""


def log_time(timestamp: str) -> datetime:
    """Convert a record's timestamp."""
    return datetime.fromisoformat(timestamp).replace(tzinfo=UTC)


def load_runs(
    repo: Repository, refs: Collection[EvidenceRef], trust_for: TrustFor, required: RequiredRules, visit: Visitor | None
) -> Iterator[StoredRun]:
    """Verify and judge each run. Bad evidence gives a run with a fault, and is not raised."""
    for stored in read_evidence(repo, refs, MAX_BUNDLE_BYTES):
        try:
            verified, judgement = verify_run(stored, trust_for, required)
        except (EvidenceError, UndecidedError) as error:
            yield StoredRun(stored.run_id, _unverified_landings(stored), fault=_fault_of(error), problem=str(error))
            continue
        if visit:
            visit(verified, judgement)
        verified.history.tool_records.clear()  # they can be most of a run
        evidence = RunEvidence(verified.history, verified.bundle.key_history)
        yield StoredRun(stored.run_id, tuple(_landings(verified, judgement)), evidence, judgement)


def _fault_of(error: EvidenceError | UndecidedError) -> Fault:
    if isinstance(error, UntrustedKeyError):
        return "untrusted-key"
    if isinstance(error, UnlistedSignerError):
        return "unlisted-signer"
    return "undecided-evidence" if isinstance(error, UndecidedError) else "altered-evidence"


def _landings(verified: VerifiedBundle, judgement: Judgement) -> Iterator[Landing]:
    history = verified.history
    for landed in history.landed:
        task = history.state.tasks[landed.action.task]
        candidate = history.attempt(landed).candidate
        findings = WorkFindings()
        findings.add(history, judgement, [task.spec.id], partial(log_time, landed.timestamp))
        yield Landing(
            history.state.run_id,
            task.spec.id,
            landed.commit,
            landed.base,
            log_time(landed.timestamp),
            tuple(FileEdit(file.path, file.previous_sha256, file.sha256, file.mode) for file in landed.files),
            task.spec.title,
            candidate.built.impact.lines if candidate else None,
            not (findings.violations or findings.shortfalls or findings.key_problems),
        )


def _unverified_landings(stored: StoredEvidence) -> tuple[Landing, ...]:
    """Return the landings that a bundle claims, as far as its lines can still be read."""
    files: dict[tuple[str, ...], list[FileEdit]] = {}
    for line in _LANDED_FILE.findall(stored.bundle or b""):
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            details = json.loads(line)["record"]["details"]
            key = (str(details["task"]), str(details["commit"]))
            values = (details[name] for name in ("previous_sha256", "sha256", "mode"))
            edit = FileEdit(str(details["path"]), *(None if value is None else str(value) for value in values))
            files.setdefault(key, []).append(edit)
    earliest = datetime.fromtimestamp(0, UTC)
    return tuple(
        Landing(stored.run_id, task, commit, "", earliest, tuple(edits)) for (task, commit), edits in files.items()
    )
