"""Answers who wrote each file, checks those records against git, and runs the CI gate."""

from dataclasses import asdict
from typing import Any

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.evidence.result import FAILED, UNDECIDED, VERIFIED, VerificationResult, rollback_doubts
from bernstein.evidence.records.money import to_usd
from bernstein.git.evidence_refs import FETCH
from bernstein.log.missing_text import withheld_doubt
from bernstein.reports import caveats
from bernstein.reports.ci_gate import HOW_MATCHED
from bernstein.reports.lineage import lineage_rows
from bernstein.text.display import count
from bernstein.verify.lineage import VerifiedLineage

__all__ = [
    "blame_lines",
    "changed_files",
    "file_history",
    "verify_run_lineage",
]


_PRODUCER_FIELDS = ("task", "attempt", "agent", "model", "prompt_sha256", "usage_source")


def verify_run_lineage(reader: EvidenceReader, run_id: str, *, strict: bool) -> VerificationResult:
    """Check a run's lineage against the log and git. With `strict`, a file that changed since the run fails it."""
    verified = reader.verify_lineage(run_id)
    run = verified.run
    landed = verified.history.landed
    changed = verified.changed_since
    file_count = sum(len(attempt_commit.files) for attempt_commit in landed)

    doubts = rollback_doubts(reader.git_problem)
    lines = [
        f"run {run.run_id} ({run.status}): {count(file_count, 'file change')} in {count(len(landed), 'commit')}.",
        *_describe_comparison(verified),
    ]
    if missing_text := withheld_doubt(verified.withheld, own_keys=bool(reader.trust_root.chain_keys)):
        doubts.append(missing_text)
    elif verified.withheld:
        lines.append(f"Not proved: {count(verified.withheld, 'text')} that a restored backup did not hold.")
    lines = [*doubts, *lines]

    if strict and changed:
        exit_code = FAILED
        lines.insert(0, f"--strict: {count(len(changed), 'file')} changed since the run.")
    elif doubts or run.has_revoked_key(verified.verified_head.key_history) or not run.sealed:
        exit_code = UNDECIDED
    else:
        exit_code = VERIFIED
    fields = {
        "run_id": run.run_id,
        "run": asdict(run),
        "commits": len(landed),
        "files": file_count,
        "snapshots": verified.snapshots,
        "absent_commits": verified.absent_commits,
        "absent_snapshots": verified.absent_snapshots,
        "rewritten": verified.rewritten,
        "changed_since": list(changed),
    }
    return VerificationResult(exit_code, fields, lines)


def _describe_comparison(verified: VerifiedLineage) -> list[str]:
    """Say what comparing the records with git proved, and what it did not."""
    key_history = verified.verified_head.key_history
    lines = []
    if len(verified.history.landed) > verified.absent_commits:
        lines.append("In the run's own commits, every record matches git and every change has a record.")
    if verified.snapshots:
        lines.append(
            f"The files that the attempts left also match their records ({count(verified.snapshots, 'snapshot')})."
        )
    if verified.rewritten:
        lines.append("The work was squashed or rebased. Not proved: that the checks pass on these commits.")
        lines += [f"  {commit[:12]}: {HOW_MATCHED[how]}" for commit, how in verified.rewritten.items()]
    if verified.absent_commits or verified.absent_snapshots:
        absent = f"{count(verified.absent_commits, 'commit')} and {count(verified.absent_snapshots, 'snapshot')}"
        lines.append(f"Not checked: {absent} that this copy lacks. For the snapshots: {FETCH}")
    lines.append("Every move is legal, every verdict follows from its recorded policy, and every trailer is true.")
    lines += [*caveats.not_proved(own_signers=False), caveats.REWRITTEN, caveats.CLOCK]
    lines += caveats.key_notes(key_history, verified.verified_head.anchor)
    lines += caveats.exception_notes(verified.run, key_history)
    if verified.changed_since:
        lines.append(f"Changed since the run, in {verified.compared_with}:")
        lines += [f"  {path}" for path in verified.changed_since]
    return lines


def changed_files(reader: EvidenceReader, run_id: str, *, include_unlanded: bool) -> list[dict[str, Any]]:
    """Return a row for each file that the run changed, with the attempt that changed it."""
    history = reader.load(run_id).history()
    return lineage_rows(history, everything=include_unlanded, tools=reader.tool_use(history))


def file_history(reader: EvidenceReader, path: str, run_id: str | None = None) -> list[dict[str, Any]]:
    """Return a row for each attempt that changed the file, oldest first. `path` is from `Review.repository_path`."""
    histories = [reader.load(run_id).history()] if run_id else reader.runs_that_changed(path)
    rows = (row for each in histories for row in lineage_rows(each, everything=True, tools=reader.tool_use(each)))
    return [row for row in rows if row["path"] == path]


def blame_lines(reader: EvidenceReader, path: str) -> list[dict[str, Any]]:
    """Return a row for each line of the file in the last commit, with the attempt that wrote it, if any did."""
    return [
        {
            "line": line.number,
            "commit": line.commit,
            "run_id": origin.run_id,
            **{name: getattr(origin.file, name, None) for name in _PRODUCER_FIELDS},
            "cost_usd": to_usd(origin.file.cost_micro_usd) if origin.file else None,
            "note": origin.note,
            "text": line.text,
        }
        for line, origin in reader.blame(path)
    ]
