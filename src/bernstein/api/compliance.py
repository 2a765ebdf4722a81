"""Verifies what a compliance report will speak of: a run, a period or a bundle. Only what verified is handed on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from bernstein.api.coverage import coverage
from bernstein.api.review import Review
from bernstein.crypto.note import Checkpoint
from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.operator_actions import Erase
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import count
from bernstein.identity.allowed_signers import People
from bernstein.identity.key_history import Generation, Signers
from bernstein.lineage import history
from bernstein.lineage.history import Loaded
from bernstein.log import reader
from bernstein.log.missing_text import withheld_doubt
from bernstein.reports import caveats
from bernstein.reports.compliance.evidence import Evidence, ProvedRun, Step
from bernstein.verify.lineage import VerifiedLineage
from bernstein.verify.log import VerifiedLog
from bernstein.verify.run_rules import check_run
from bernstein.verify.sink_copies import Copies, Mirrored

_NOTHING = "Empty evidence supports no control."


@dataclass(frozen=True)
class Period:
    """As the log writes time. `until` is the first moment after it."""

    since: str | None
    until: str | None

    def __str__(self) -> str:
        ends = (("from", self.since), ("until", self.until))
        return "the period " + " ".join(f"{word} {at[:19].replace('T', ' ')}" for word, at in ends if at)

    def touches(self, *times: str) -> bool:
        return (not self.since or max(times) >= self.since) and (not self.until or min(times) < self.until)


class _StoppedError(Exception):
    def __init__(self, step: Step) -> None:
        self.step = step


@contextmanager
def _step(name: str) -> Iterator[None]:
    try:
        yield
    except (EvidenceError, UndecidedError) as error:
        raise _StoppedError(Step(name, "failed" if error.exit_code == 1 else "undecided", str(error))) from error


def _unless_stopped(source: str, gather: Callable[[], Evidence]) -> Evidence:
    try:
        return gather()
    except _StoppedError as stopped:
        return Evidence(source, [stopped.step])


def _verdicts(runs: Sequence[ProvedRun]) -> Step:
    """Verifying the log or the bundle has judged each of these again."""
    decisions = sum(isinstance(record.event, ev.Decided) for run in runs for record in run.records)
    return Step("Verdicts", "passed", caveats.verdicts_hold(decisions))


def _by_own_list(runs: Sequence[ProvedRun], signers: Signers, people: People | None) -> list[Step]:
    """A run's own list of signers is the operator's word, and could give one person two names."""
    if people is None:
        return []
    if not (signed := [run for run in runs if run.state.start.signature]):
        return [Step("Signatures", "not checked", "Nothing here was signed, so your list of signers was not used.")]
    with _step("Signatures"):
        for run in signed:
            check_run(run.records, run.blobs, signers, people)
    said = (
        f"Those of {count(len(signed), 'run')} hold by your list of signers, and so does each approver's independence."
    )
    return [Step("Signatures", "passed", said)]


def _revoked(run_ids: Sequence[str]) -> Step:
    said = f"Left out, since the key of that time has been revoked: {count(len(run_ids), 'run')}"
    return Step("Keys", "undecided", f"{said} ({', '.join(run_ids)}).")


def _key_note(anchor: Generation) -> str:
    return " The key that you trust has been revoked; get a new trust file." * (anchor.revoked_from is not None)


def of_bundle(review: Review, path: Path, people: People | None = None, *, own_key: bool) -> Evidence:
    source = f"the bundle {path.name}"

    def gather() -> Evidence:
        with _step("Bundle"):
            found = review.bundle(path)
        bundle = found.bundle
        if found.run.doubted(bundle.signers):
            raise _StoppedError(_revoked([found.run.run_id]))
        whole = f"Its {count(len(bundle.records), 'record')} are whole from start to seal, under key"
        run = ProvedRun(found.history, bundle.records, bundle, dict.fromkeys(bundle.header.erased))
        steps = [
            Step("Bundle", "passed", f"{whole} {bundle.anchor.key.short}.{_key_note(bundle.anchor)}"),
            _verdicts([run]),
            Step("Lineage", "not checked", "A bundle holds no repository, so nothing was compared with git."),
        ]
        steps += _by_own_list([run], bundle.signers, people)
        return Evidence(source, steps, [run], bundle.checkpoint.origin, str(bundle.anchor.key), own_key)

    return _unless_stopped(source, gather)


@dataclass
class _Surroundings:
    """What the log holds besides its runs' records, and when each run began and ended."""

    times: dict[str, list[str]] = field(default_factory=dict)
    erased: dict[str, Record | None] = field(default_factory=dict)
    stamps: list[Record] = field(default_factory=list)
    refusals: list[Record] = field(default_factory=list)
    began: str = ""

    @classmethod
    def read(cls, review: Review, log: VerifiedLog) -> "_Surroundings":
        found = cls({run.run_id: [] for run in log.runs})
        ends = {0} | {seq for run in log.runs for seq in (run.first_seq, run.last_seq)}

        def wanted(seq: int, kind: bytes, run: bytes) -> bool:
            outside = run.decode() not in found.times and kind in (b"gate.decision", b"log.timestamped")
            return seq in ends or (outside and seq < log.proof.checkpoint.size)

        reader.scan(review.store.audit, review.basis, wanted, found._visit)
        found.refusals = [record for record in found.refusals if not log.proof.signers.doubts(record.seq, record.seq)]
        return found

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


def _load(review: Review, scope: str | Period, log: VerifiedLog, around: _Surroundings) -> Loaded:
    if isinstance(scope, str):
        loaded = review.evidence_of(log.runs[-1].run_id if scope == "latest" and log.runs else scope)
    else:
        names = {name for name, times in around.times.items() if scope.touches(*times)}
        loaded, _ = history.load_runs(review.store, review.basis, names)
    # A run that is going may have appended since the log was verified, and nothing has checked those records' meaning.
    size = log.proof.checkpoint.size
    runs = {name: [one for one in records if one.seq < size] for name, records in loaded.runs.items()}
    runs = {name: records for name, records in runs.items() if records}
    if not runs and isinstance(scope, str):
        raise EvidenceError(f"the log holds no run in {scope}. {_NOTHING}")
    return replace(loaded, runs=runs)


def _with_git(review: Review, loaded: Loaded, runs: list[ProvedRun]) -> tuple[list[ProvedRun], Step]:
    if not (review.store.root / ".git").exists():
        return runs, Step("Lineage", "not checked", "There is no repository here, so nothing was compared with git.")
    try:
        with _step("Lineage"):
            found = [review.lineage_of(replace(loaded, runs={run.state.run_id: list(run.records)})) for run in runs]
            bases = frozenset(review.repo.trees({one.route.base for run in runs for one in run.attempts}))
    except UsageError as error:
        return runs, Step("Lineage", "undecided", f"Git could not be read: {error}")
    landed = count(sum(len(run.landed) for run in runs), "landed change")
    rewritten = " Some were squashed or rebased, and match by content." * any(one.rewritten for one in found)
    changed = len({path for one in found for path in one.changed_since})
    since = f" Changed since: {count(changed, 'file')}." * bool(changed)
    pairs = zip(runs, found, strict=True)
    runs = [replace(_as_in_git(run, one), bases=bases) for run, one in pairs]
    return runs, Step("Lineage", "passed", f"Git agrees with the records of {landed}.{rewritten}{since}")


def _as_in_git(run: ProvedRun, found: VerifiedLineage) -> ProvedRun:
    merged, rewritten = found.merged_tasks, frozenset(found.rewritten)
    return replace(run, in_git=True, changed_since=found.changed_since, merged_tasks=merged, rewritten=rewritten)


def _doubts(log: VerifiedLog, git_problem: str | None, runs: Sequence[ProvedRun], revoked: list[str]) -> Iterator[Step]:
    if revoked:
        yield _revoked(revoked)
    if unsealed := [run.state.run_id for run in runs if not run.state.sealed]:
        yield Step("Seal", "undecided", f"Not sealed, so more may follow: {', '.join(unsealed)}.")
    if log.proof.unproved:
        said = "no checkpoint covers the log from here on, so that part is left out. `audit seal` settles it."
        yield Step("Checkpoint", "undecided", f"{log.proof.unproved}: {said}")
    if doubt := withheld_doubt(log.withheld, own_keys=log.hmac_checked, on_hold=bool(log.upkeep.holds)):
        yield Step("Text", "undecided", doubt[0].upper() + doubt[1:])
    elif log.withheld:
        yield Step("Text", "not checked", f"A restored backup did not hold {count(log.withheld, 'text')}.")
    if git_problem:
        yield Step("Rollback", "undecided", f"The commits were not searched for signs of one: {git_problem}")


def _set_aside(log: VerifiedLog, began: str, period: Period) -> Iterator[Step]:
    """Beginning a new log must not be a way to take runs out of a period."""
    days = {name: Path(name).name[:10] for name in log.created.earlier if ".jsonl" in name}
    met = (name for name, day in days.items() if period.touches(f"{day}T00:00:00.000000Z", min(f"{day}T24", began)))
    if names := sorted({name.partition("/")[0] for name in met}):
        said = "Left out, though written to in this period. Report on each with --log"
        yield Step("Earlier logs", "undecided", f"{said}: {', '.join(names)}.")


def _by_sink(mirror: Mirrored, runs: Sequence[ProvedRun]) -> Step:
    notes = "".join(f" Note: {note}" for note in mirror.notes)
    if late := [run.state.run_id for run in runs if run.state.run_id in mirror.uncovered_runs]:
        said = f"No checkpoint in {mirror.sink} covers {count(len(late), 'run')}, the first being {late[0]}."
        return Step("Sink", "undecided", f"{said} The operator's `audit sink push` settles that.{notes}")
    said = f"The log agrees with {mirror.sink}, whose copies cover {count(mirror.records, 'record')}."
    return Step("Sink", "passed", f"{said}{notes} That binds only an operator who cannot delete there.")


def _other_runs(log: VerifiedLog, runs: Sequence[ProvedRun]) -> Iterator[Step]:
    here = {run.state.run_id for run in runs}
    if names := [run.run_id for run in log.runs if run.unconfined and run.run_id not in here]:
        said = f"Outside this report, the agents of {count(len(names), 'run')} ran unconfined, and could reach the keys"
        yield Step("Other runs", "not checked", f"{said} of this log: {', '.join(names)}.")


def _brought(log: VerifiedLog, held: Sequence[Path]) -> list[int]:
    """The size of each checkpoint that the reviewer kept."""
    names = {form for path in held for form in (str(path), f"the checkpoint in {path}")}
    return [Checkpoint.claimed(one.note).size for one in log.proof.witnesses if one.name in names]


def of_log(
    review: Review,
    scope: str | Period,
    checkpoints: Sequence[Path],
    authorities: Sequence[Path],
    people: People | None = None,
    sinks: Sequence[Callable[[str], Copies]] = (),
    *,
    own_key: bool,
) -> Evidence:
    """`scope` is a run's id, `latest`, or a period. A run that reaches into the period is taken whole."""
    source = str(scope) if isinstance(scope, Period) else "the latest run" if scope == "latest" else f"run {scope}"
    # Witnesses are known by name, and a bare "checkpoint" is that of the log's own.
    checkpoints = [path.absolute() if str(path) == reader.OWN else path for path in checkpoints]
    if any(path.resolve().is_relative_to(review.store.audit.resolve()) for path in checkpoints):
        raise UsageError("--checkpoint: a log cannot be its own witness. Name a copy that you kept earlier.")

    def gather() -> Evidence:
        with _step("Log"):
            audit = review.audit(checkpoints, authorities, sinks=sinks)
            if (log := audit.log) is None:
                raise EvidenceError(f"this log is the original Bernstein's, and holds no run of ours. {_NOTHING}")
            around = _Surroundings.read(review, log)
            loaded = _load(review, scope, log, around)
            revoked = [name for name in loaded.runs if loaded.doubted(name)]
            if revoked and len(revoked) == len(loaded.runs):
                raise _StoppedError(_revoked(revoked))
            brought = _brought(log, checkpoints)
            witnessed = max([*brought, *(mirror.records for mirror in audit.mirrors)], default=0)
            runs = [_proved(loaded, name, log, around, witnessed) for name in loaded.runs if name not in revoked]
        proof, of_runs = log.proof, [Step("Runs", "passed", "The log holds no run in this period.")]
        if runs:
            runs, lineage = _with_git(review, loaded, runs)
            of_runs = [_verdicts(runs), lineage]
        branch = coverage(review, scope.touches, runs) if isinstance(scope, Period) else None
        signed = f"It holds {count(proof.checkpoint.size, 'record')}, exactly as key {proof.anchor.key.short} signed."
        steps = [Step("Log", "passed", signed + _key_note(proof.anchor)), *of_runs]
        steps += [branch.step] if branch else []
        steps += [*_other_runs(log, runs), *(_by_sink(mirror, runs) for mirror in audit.mirrors)]
        if brought:
            said = f"The log agrees with it, and it covers {count(max(brought), 'record')}."
            steps.append(Step("Kept checkpoint", "passed", f"{said} That binds the operator only since you got it."))
        steps += _by_own_list(runs, proof.signers, people)
        steps += _set_aside(log, around.began, scope) if isinstance(scope, Period) else ()
        steps = [*_doubts(log, audit.git_problem, runs, revoked), *steps]
        return Evidence(
            source if isinstance(scope, Period) else f"run {runs[0].state.run_id}",
            sorted(steps, key=lambda step: step.result != "undecided"),
            runs,
            proof.checkpoint.origin,
            str(proof.anchor.key),
            own_key,
            [record for record in around.refusals if isinstance(scope, Period) and scope.touches(record.timestamp)],
            uncovered=branch.uncovered if branch else (),
            branch_unread=branch is not None and not branch.searched,
        )

    return _unless_stopped(source, gather)


def _proved(loaded: Loaded, name: str, log: VerifiedLog, around: _Surroundings, witnessed: int) -> ProvedRun:
    """`witnessed` is how many records the reviewer's checkpoints and sinks cover."""
    records, last = loaded.runs[name], loaded.runs[name][-1].seq
    stamps = zip(around.stamps, log.stamps, strict=True)
    stamp = next((record for record, stamp in stamps if stamp.trusted and stamp.records > last), None)
    return ProvedRun(
        loaded.history(name), records, loaded.blobs, around.erased, stamp=stamp, witnessed=witnessed > last
    )
