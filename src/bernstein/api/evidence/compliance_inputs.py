"""Gathers and verifies the evidence for a compliance report on a run, a period or a bundle.

Only what verified is passed on. A failure does not raise an error: it becomes the report's one verification step.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from bernstein.api.evidence.coverage import Coverage, check_coverage
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.crypto.note import Checkpoint
from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.operator_actions import Erase
from bernstein.evidence.records.record import Record
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.identity.key_history import KeyGeneration, KeyHistory
from bernstein.lineage import loading
from bernstein.lineage.loading import LoadedRuns
from bernstein.log.missing_text import withheld_doubt
from bernstein.log.reader import OWN_CHECKPOINT, scan
from bernstein.reports import caveats
from bernstein.reports.compliance.evidence import Evidence, VerificationStep, VerifiedRun
from bernstein.reports.population.rows import discredited_tasks
from bernstein.text.display import count
from bernstein.verify.lineage import VerifiedLineage
from bernstein.verify.log import VerifiedLog
from bernstein.verify.run_rules import check_run
from bernstein.verify.sink_copies import SinkComparison, SinkContents

_NO_EVIDENCE_NOTE = "Empty evidence supports no control."


@dataclass(frozen=True)
class Period:
    """A span of time in the log's timestamp format. `until` is the first moment after it, and None is unbounded."""

    since: str | None
    until: str | None

    def __str__(self) -> str:
        ends = (("from", self.since), ("until", self.until))
        return "the period " + " ".join(f"{word} {at[:19].replace('T', ' ')}" for word, at in ends if at)

    @property
    def bounds(self) -> tuple[datetime | None, datetime | None]:
        since, until = (datetime.fromisoformat(end) if end else None for end in (self.since, self.until))
        return since, until

    def touches(self, *times: str) -> bool:
        """Return whether the span from the earliest to the latest of `times` overlaps this period."""
        return (not self.since or max(times) >= self.since) and (not self.until or min(times) < self.until)


class _StoppedError(Exception):
    """Ends the gathering of evidence, with the step that failed."""

    def __init__(self, step: VerificationStep) -> None:
        self.step = step


@contextmanager
def _step(name: str) -> Iterator[None]:
    """Turn a verifier's error inside the block into a failed or undecided step with this name."""
    try:
        yield
    except (EvidenceError, UndecidedError) as error:
        raise _StoppedError(
            VerificationStep(name, "failed" if error.exit_code == 1 else "undecided", str(error))
        ) from error


def _gather_or_report_failure(source: str, gather: Callable[[], Evidence]) -> Evidence:
    try:
        return gather()
    except _StoppedError as stopped:
        return Evidence(source, [stopped.step])


def _verdicts_step(runs: Sequence[VerifiedRun]) -> VerificationStep:
    """Report on the policy verdicts, each of which verifying the log or the bundle has judged again."""
    decisions = sum(isinstance(record.event, ev.Decided) for run in runs for record in run.records)
    return VerificationStep("Verdicts", "passed", caveats.verdicts_note(decisions))


def _signature_steps(
    runs: Sequence[VerifiedRun], key_history: KeyHistory, signers: AllowedSigners | None
) -> list[VerificationStep]:
    """Check the runs' SSH signatures against the reviewer's allowed signers, if the reviewer gave any.

    A run's own list of signers is only the operator's word, and could give one person two names.
    """
    if signers is None:
        return []
    if not (signed := [run for run in runs if run.state.start.signature]):
        return [
            VerificationStep(
                "Signatures", "not checked", "Nothing here was signed, so your list of signers was not used."
            )
        ]
    with _step("Signatures"):
        for run in signed:
            check_run(run.records, run.blobs, key_history, signers)
    detail = (
        f"The signatures of {count(len(signed), 'run')} verify against your list of signers. "
        "By that list, no approver had started the run or had approved the same change already."
    )
    return [VerificationStep("Signatures", "passed", detail)]


def _revoked_step(run_ids: Sequence[str]) -> VerificationStep:
    detail = f"Left out, since the key of that time has been revoked: {count(len(run_ids), 'run')}"
    return VerificationStep("Keys", "undecided", f"{detail} ({', '.join(run_ids)}).")


def _revoked_key_note(anchor: KeyGeneration) -> str:
    if anchor.revoked_from is None:
        return ""
    return " The key that you trust has been revoked; get a new trust file."


def evidence_from_bundle(
    reader: EvidenceReader, path: Path, signers: AllowedSigners | None = None, *, own_key: bool
) -> Evidence:
    """Verify a bundle, and return its evidence. `own_key` says that no trust file was given."""
    source = f"the bundle {path.name}"

    def gather() -> Evidence:
        with _step("Bundle"):
            verified = reader.verify_bundle(path)
        bundle = verified.bundle
        if verified.run.has_revoked_key(bundle.key_history):
            raise _StoppedError(_revoked_step([verified.run.run_id]))
        detail = f"Its {count(len(bundle.records), 'record')} are complete from start to seal, under key"
        run = VerifiedRun(verified.history, bundle.records, bundle, dict.fromkeys(bundle.header.erased))
        steps = [
            VerificationStep(
                "Bundle", "passed", f"{detail} {bundle.anchor.key.key_id_hex}.{_revoked_key_note(bundle.anchor)}"
            ),
            _verdicts_step([run]),
            VerificationStep(
                "Lineage", "not checked", "A bundle holds no repository, so nothing was compared with git."
            ),
        ]
        steps += _signature_steps([run], bundle.key_history, signers)
        return Evidence(source, steps, [run], bundle.checkpoint.origin, str(bundle.anchor.key), own_key)

    return _gather_or_report_failure(source, gather)


@dataclass
class _LogContext:
    """What the log holds besides its runs' records, and when each run began and ended."""

    times: dict[str, list[str]] = field(default_factory=dict)
    """The timestamps of each run's first and last records."""
    erased: dict[str, Record | None] = field(default_factory=dict)
    """The record that permitted each erasure, by the blob's digest."""
    stamps: list[Record] = field(default_factory=list)
    refusals: list[Record] = field(default_factory=list)
    began: str = ""
    """When the log was created."""

    @classmethod
    def read(cls, reader: EvidenceReader, log: VerifiedLog) -> "_LogContext":
        """Collect the context in one pass over the verified part of the log."""
        context = cls({run.run_id: [] for run in log.runs})
        boundary_seqs = {0} | {seq for run in log.runs for seq in (run.first_seq, run.last_seq)}

        def wanted(seq: int, kind: bytes, run: bytes) -> bool:
            outside = run.decode() not in context.times and kind in (b"gate.decision", b"log.timestamped")
            return seq in boundary_seqs or (outside and seq < log.verified_head.checkpoint.size)

        scan(reader.store.audit, reader.trust_root, wanted, context._visit)
        context.refusals = [
            record
            for record in context.refusals
            if not log.verified_head.key_history.is_revoked_between(record.seq, record.seq)
        ]
        return context

    def _visit(self, record: Record) -> None:
        match record.event:
            case _ if record.run_id in self.times and record.run_id:
                self.times[record.run_id].append(record.timestamp)
            case ev.LogCreated():
                self.began = record.timestamp
            case ev.Decided(allowed=False):
                self.refusals.append(record)
            case ev.Decided(action=Erase(blob=blob)):
                self.erased[blob] = record
            case ev.Timestamped():
                self.stamps.append(record)


def _load_runs(reader: EvidenceReader, scope: str | Period, log: VerifiedLog, context: _LogContext) -> LoadedRuns:
    """Load the runs in scope, with only the records that verifying the log has covered."""
    if isinstance(scope, str):
        loaded = reader.load_evidence(log.runs[-1].run_id if scope == "latest" and log.runs else scope)
    else:
        names = {name for name, times in context.times.items() if scope.touches(*times)}
        loaded, _ = loading.load_runs(reader.store, reader.trust_root, names)
    # A run that is going may have appended since the log was verified, and nothing has checked those records' meaning.
    size = log.verified_head.checkpoint.size
    runs = {name: [record for record in records if record.seq < size] for name, records in loaded.runs.items()}
    runs = {name: records for name, records in runs.items() if records}
    if not runs and isinstance(scope, str):
        raise EvidenceError(f"the log holds no run in {scope}. {_NO_EVIDENCE_NOTE}")
    return replace(loaded, runs=runs)


def _compare_with_git(
    reader: EvidenceReader, loaded: LoadedRuns, runs: list[VerifiedRun], coverage: Coverage | None
) -> tuple[list[VerifiedRun], VerificationStep]:
    """Compare the runs with git if there is a repository, and return them with what git showed, and the step.

    With `coverage`, the branch's commits have been accounted for one by one, and a wrong one fails no run.
    """
    on_branch = coverage.commit_by_task if coverage else {}
    if not (reader.store.root / ".git").exists():
        return runs, VerificationStep(
            "Lineage", "not checked", "There is no repository here, so nothing was compared with git."
        )
    try:
        with _step("Lineage"):
            lineages = [
                reader.compare_with_git(
                    replace(loaded, runs={run.state.run_id: list(run.records)}),
                    own_commits_only=bool(coverage and coverage.searched),
                )
                for run in runs
            ]
            bases = frozenset(reader.repo.trees({attempt.route.base for run in runs for attempt in run.attempts}))
    except UsageError as error:
        return runs, VerificationStep("Lineage", "undecided", f"Git could not be read: {error}")
    runs = [
        replace(_with_lineage(run, lineage, on_branch.get(run.state.run_id, {})), bases=bases)
        for run, lineage in zip(runs, lineages, strict=True)
    ]
    detail = (
        f"Git agrees with the records of {count(sum(len(run.landed) for run in runs if run.in_git), 'landed change')}."
    )
    if any(run.rewritten for run in runs):
        detail += " Some were squashed or rebased, and match by content."
    if absent := sum(not run.in_git for run in runs):
        detail += f" It no longer has the commits of {count(absent, 'run')} whose work was not merged."
    if changed := {path for lineage in lineages for path in lineage.changed_since}:
        detail += f" Changed since: {count(len(changed), 'file')}."
    return runs, VerificationStep("Lineage", "passed", detail)


def _with_lineage(run: VerifiedRun, lineage: VerifiedLineage, on_branch: Mapping[str, str]) -> VerifiedRun:
    own_commits = {landing.commit for landing in run.history.landed}
    return replace(
        run,
        in_git=bool(lineage.rewritten) or not lineage.absent_commits or len(on_branch) == len(run.landed),
        changed_since=lineage.changed_since,
        merged_tasks=lineage.merged_tasks.union(on_branch),
        rewritten=frozenset({*lineage.rewritten, *on_branch.values()} - own_commits),
        commit_by_task={**lineage.commit_by_task, **on_branch},
    )


def _open_question_steps(
    log: VerifiedLog, git_problem: str | None, runs: Sequence[VerifiedRun], revoked: list[str]
) -> Iterator[VerificationStep]:
    """Yield a step for each thing that the evidence leaves open."""
    if revoked:
        yield _revoked_step(revoked)
    if unsealed := [run.state.run_id for run in runs if not run.state.sealed]:
        yield VerificationStep("Seal", "undecided", f"Not sealed, so more may follow: {', '.join(unsealed)}.")
    if log.verified_head.unproved:
        detail = "no checkpoint covers the log from here on, so that part is left out. `audit seal` signs one."
        yield VerificationStep("Checkpoint", "undecided", f"{log.verified_head.unproved}: {detail}")
    if doubt := withheld_doubt(log.withheld, own_keys=log.hmac_checked, on_hold=bool(log.holds_and_uploads.holds)):
        yield VerificationStep("Text", "undecided", doubt[0].upper() + doubt[1:])
    elif log.withheld:
        yield VerificationStep("Text", "not checked", f"A restored backup did not hold {count(log.withheld, 'text')}.")
    if git_problem:
        yield VerificationStep(
            "Rollback", "undecided", f"The commits were not searched for signs of a rollback: {git_problem}"
        )


def _earlier_log_steps(log: VerifiedLog, log_created_at: str, period: Period) -> Iterator[VerificationStep]:
    """Yield a step if an earlier log was written to during the period.

    Beginning a new log must not be a way to take runs out of a period.
    """
    days = {name: Path(name).name[:10] for name in log.created.earlier if ".jsonl" in name}
    in_period = (
        name
        for name, day in days.items()
        if period.touches(f"{day}T00:00:00.000000Z", min(f"{day}T24", log_created_at))
    )
    if names := sorted({name.partition("/")[0] for name in in_period}):
        detail = "These logs were written to in this period, and are left out. Report on each with --log"
        yield VerificationStep("Earlier logs", "undecided", f"{detail}: {', '.join(names)}.")


def _sink_step(sink: SinkComparison, runs: Sequence[VerifiedRun]) -> VerificationStep:
    """Report whether the sink's checkpoints cover every run in the report."""
    notes = "".join(f" Note: {note}" for note in sink.notes)
    if uncovered := [run.state.run_id for run in runs if run.state.run_id in sink.uncovered_runs]:
        detail = f"No checkpoint in {sink.sink} covers {count(len(uncovered), 'run')}, the first being {uncovered[0]}."
        return VerificationStep("Sink", "undecided", f"{detail} Ask the operator to run `audit sink push`.{notes}")
    detail = f"The log agrees with {sink.sink}, whose copies cover {count(sink.records, 'record')}."
    return VerificationStep("Sink", "passed", f"{detail}{notes} {caveats.SINK_DELETION}")


def _other_run_steps(log: VerifiedLog, runs: Sequence[VerifiedRun]) -> Iterator[VerificationStep]:
    """Yield a step if agents of runs outside the report ran unconfined, since those could reach the log's keys."""
    reported_runs = {run.state.run_id for run in runs}
    if names := [run.run_id for run in log.runs if run.unconfined and run.run_id not in reported_runs]:
        detail = (
            f"Outside this report, the agents of {count(len(names), 'run')} ran unconfined, and could reach the keys"
        )
        yield VerificationStep("Other runs", "not checked", f"{detail} of this log: {', '.join(names)}.")


def _kept_checkpoint_sizes(log: VerifiedLog, paths: Sequence[Path]) -> list[int]:
    """Return the size of each checkpoint that the reviewer kept."""
    names = {form for path in paths for form in (str(path), f"the checkpoint in {path}")}
    return [
        Checkpoint.from_unverified_note(checkpoint.note).size
        for checkpoint in log.verified_head.known_checkpoints
        if checkpoint.name in names
    ]


def _describe_scope(scope: str | Period) -> str:
    if isinstance(scope, Period):
        return str(scope)
    return "the latest run" if scope == "latest" else f"run {scope}"


def evidence_from_log(
    reader: EvidenceReader,
    scope: str | Period,
    checkpoints: Sequence[Path],
    authorities: Sequence[Path],
    signers: AllowedSigners | None = None,
    sinks: Sequence[Callable[[str], SinkContents]] = (),
    *,
    own_key: bool,
) -> Evidence:
    """Verify the log, and return the evidence of a period, or of the run that `scope` names by id or as `latest`.

    A run that reaches into the period is included whole. `own_key` says that no trust file was given.
    """
    source = _describe_scope(scope)
    # Known checkpoints are told apart by name, and the bare name "checkpoint" is taken by the log's own.
    checkpoints = [path.absolute() if str(path) == OWN_CHECKPOINT else path for path in checkpoints]
    if any(path.resolve().is_relative_to(reader.store.audit.resolve()) for path in checkpoints):
        raise UsageError("--checkpoint: that file is part of the log itself. Name a copy that you kept earlier.")

    def gather() -> Evidence:
        with _step("Log"):
            audit = reader.verify_log(checkpoints, authorities, sinks=sinks)
            if (log := audit.log) is None:
                raise EvidenceError(
                    f"this log is the original Bernstein's, and holds no run of ours. {_NO_EVIDENCE_NOTE}"
                )
            context = _LogContext.read(reader, log)
            loaded = _load_runs(reader, scope, log, context)
            revoked = [name for name in loaded.runs if loaded.has_revoked_key(name)]
            if revoked and len(revoked) == len(loaded.runs):
                raise _StoppedError(_revoked_step(revoked))
            kept_sizes = _kept_checkpoint_sizes(log, checkpoints)
            witnessed = max([*kept_sizes, *(sink.records for sink in audit.sink_comparisons)], default=0)
            runs = [_proved_run(loaded, name, log, context, witnessed) for name in loaded.runs if name not in revoked]
        head = log.verified_head
        run_steps = [VerificationStep("Runs", "passed", "The log holds no run in this period.")]
        run_ids = {run.state.run_id for run in runs}
        branch_coverage = check_coverage(reader, scope.bounds, run_ids) if isinstance(scope, Period) else None
        if runs:
            runs, lineage = _compare_with_git(reader, loaded, runs, branch_coverage)
            run_steps = [_verdicts_step(runs), lineage]
        signed = (
            f"It holds {count(head.checkpoint.size, 'record')}, exactly as key {head.anchor.key.key_id_hex} signed."
        )
        steps = [VerificationStep("Log", "passed", signed + _revoked_key_note(head.anchor)), *run_steps]
        if branch_coverage:
            steps.append(branch_coverage.step)
        steps += [*_other_run_steps(log, runs), *(_sink_step(sink, runs) for sink in audit.sink_comparisons)]
        if kept_sizes:
            detail = (
                f"The log agrees with your checkpoint, which covers {count(max(kept_sizes), 'record')}. "
                "That rules out a rewrite only since the time when you got the checkpoint."
            )
            steps.append(VerificationStep("Kept checkpoint", "passed", detail))
        steps += _signature_steps(runs, head.key_history, signers)
        if isinstance(scope, Period):
            steps += _earlier_log_steps(log, context.began, scope)
        steps = [*_open_question_steps(log, audit.git_problem, runs, revoked), *steps]
        return Evidence(
            source if isinstance(scope, Period) else f"run {runs[0].state.run_id}",
            sorted(steps, key=lambda step: step.result != "undecided"),
            runs,
            head.checkpoint.origin,
            str(head.anchor.key),
            own_key,
            [record for record in context.refusals if isinstance(scope, Period) and scope.touches(record.timestamp)],
            uncovered=branch_coverage.uncovered if branch_coverage else (),
            population=branch_coverage.rows if branch_coverage else (),
            discredited_tasks=discredited_tasks(branch_coverage.rows if branch_coverage else ()),
            branch_unread=branch_coverage is not None and not branch_coverage.searched,
        )

    return _gather_or_report_failure(source, gather)


def _proved_run(loaded: LoadedRuns, name: str, log: VerifiedLog, context: _LogContext, witnessed: int) -> VerifiedRun:
    """Return one run with its timestamp, if any. `witnessed` is how many records the reviewer's copies cover."""
    records = loaded.runs[name]
    last_seq = records[-1].seq
    stamps = zip(context.stamps, log.stamps, strict=True)
    stamp = next((record for record, stamp in stamps if stamp.trusted and stamp.records > last_seq), None)
    return VerifiedRun(
        loaded.history(name), records, loaded.blobs, context.erased, stamp=stamp, witnessed=witnessed > last_seq
    )
