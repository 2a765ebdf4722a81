"""Explains what `audit verify` proved, and what it did not."""

from dataclasses import asdict

from bernstein.api.evidence.reader import AuditResult
from bernstein.api.evidence.result import UNDECIDED, VERIFIED, VerificationResult, rollback_doubts
from bernstein.api.evidence.witness_verdict import Witnessed
from bernstein.log.missing_text import withheld_doubt
from bernstein.log.reader import VerifiedHead
from bernstein.reports import caveats
from bernstein.text.display import count
from bernstein.verify.log import VerifiedLog
from bernstein.verify.sink_copies import SinkComparison


def _describe_checkpoints(head: VerifiedHead) -> list[str]:
    """Say which checkpoints from outside the log were compared with it."""
    names = [known.name for known in head.known_checkpoints if not (known.unauthenticated or known.sink)]
    if trailers := sum(known.unauthenticated for known in head.known_checkpoints):
        names.append(f"{count(trailers, 'checkpoint')} in commits")
    agreed = [f"The log agrees with {' and '.join(names)}."] if names else []
    if head.untrusted_checkpoints:
        agreed.append(
            f"Note: {count(head.untrusted_checkpoints, 'trailer')} that no known key signed say the log is longer. "
            "Either the trailers are forged, or the log was rolled back to before a rotation of its keys. "
            "To tell which, verify with a new trust file."
        )
    return agreed


def _describe_witnesses(log: VerifiedLog, witnessed: Witnessed | None) -> list[str]:
    """Say what the witnesses prove, or that the reviewer named none."""
    if witnessed is None:
        unchecked = (
            f"Not checked: {count(len(log.cosigned), 'cosigned checkpoint')}. Name the witnesses with --witnesses."
        )
        return [caveats.REWRITTEN, unchecked] if log.cosigned else [caveats.REWRITTEN]
    return [
        f"A quorum of witnesses ({', '.join(witnessed.witnesses)}) had cosigned the first "
        f"{count(witnessed.records, 'record')}, which hold every sealed run, by {witnessed.time}.",
        "Not proved: that later records were not rewritten or cut off. Pass a witness's latest checkpoint to --since.",
    ]


def _describe_sink(sink: SinkComparison, size: int) -> list[str]:
    contents = f"{count(sink.checkpoints, 'checkpoint')}, {count(sink.bundles, 'bundle')}"
    return [
        f"The log agrees with {sink.sink}, which holds {contents} and {count(sink.artifacts, 'artifact')}.",
        f"The sink's checkpoints cover {sink.records} of the {size} records. {caveats.SINK_DELETION}",
        *(f"Note: {note}" for note in sink.notes),
    ]


def _describe_timestamps(log: VerifiedLog) -> list[str]:
    """Say what the latest timestamp proves."""
    if not log.stamps:
        return [caveats.CLOCK]
    last = log.stamps[-1]
    claim = f"the first {count(last.records, 'record')} existed by {last.time}"
    return [
        f"A trusted authority signed that {claim}."
        if last.trusted
        else f"Not proved: that {claim}. Name the timestamp's authority with --tsa-ca."
    ]


def _describe_original_log(audit: AuditResult) -> list[str]:
    """Say what was proved about a log that the original Bernstein wrote, if there is one."""
    if audit.original_records is None:
        unchecked = "The original's files are unchanged since this log began. Pass --original-key to check their HMACs."
        return [unchecked] if audit.log and audit.log.created.original else []
    checked = f"{count(audit.original_records, 'record')} that the original Bernstein wrote match its key."
    return [
        checked,
        "Not proved: that none was cut from their end, or that the holder of that secret key did not forge them.",
    ]


def explain_audit(audit: AuditResult, *, own_signers: bool, witnessed: Witnessed | None = None) -> VerificationResult:
    """Describe a verified log.

    `own_signers` says whether the reviewer gave their own list of SSH keys. `witnessed` is what witnesses prove.
    """
    log = audit.log
    if log is None:
        return VerificationResult(VERIFIED, {"original_records": audit.original_records}, _describe_original_log(audit))
    head = log.verified_head
    landed = sum(run.landed for run in log.runs)
    unchecked = sum(len(run.unchecked) for run in log.runs)
    earlier_logs = sorted({name.partition("/")[0] for name in log.created.earlier})
    doubts = [
        f"records {span.start} to {span.stop - 1} are not proved: their key has been revoked for that time."
        for span in head.key_history.revoked_ranges()
    ]
    if doubt := withheld_doubt(log.withheld, own_keys=log.hmac_checked, on_hold=bool(log.holds_and_uploads.holds)):
        doubts.append(doubt)
    doubts += rollback_doubts(audit.git_problem)
    if head.unproved:
        doubts.append(
            f"{head.unproved}: no checkpoint covers the log from here on, so that part proves nothing. "
            "This happens when a writer is killed. Ask the operator to run `audit seal`."
        )
    doubts += [
        f"{sink.sink} holds no checkpoint from after {count(len(uncovered), 'sealed run')}, the first being "
        f"{uncovered[0]}, so it cannot vouch for those runs. Ask the operator to run `audit sink push`."
        for sink in audit.sink_comparisons
        if (uncovered := sink.uncovered_runs)
    ]
    lines = [
        *doubts,
        f"{count(head.checkpoint.size, 'record')} of log {head.checkpoint.origin}, in {count(len(log.runs), 'run')}.",
        "They are exactly what the trusted key signed" + (", and every HMAC matches." if log.hmac_checked else "."),
        *caveats.key_notes(head.key_history, head.anchor),
        "Every effect has an earlier permit, and every move is legal.",
        caveats.verdicts_note(log.decisions),
        f"Landed tasks with a passing check: {landed - unchecked} of {landed}.",
        *caveats.signature_notes(log.runs, own_signers=own_signers),
        f"{count(log.cards, 'card')} and {count(log.blobs, 'blob')} verify"
        + (f"; the erasure of {count(log.erased, 'blob')} is logged." if log.erased else "."),
        *([f"Not proved: {count(log.withheld, 'text')} that a restored backup did not hold."] if log.withheld else []),
        *(line for sink in audit.sink_comparisons for line in _describe_sink(sink, head.checkpoint.size)),
        *_describe_checkpoints(head),
        *_describe_witnesses(log, witnessed),
        *(f"Note: the legal hold {name} is in force." for name in log.holds_and_uploads.holds),
        *(f"Note: {name} is not a day file of the log, and was not read." for name in audit.strays),
        *_describe_timestamps(log),
        *([caveats.GIT, *caveats.not_proved(own_signers=own_signers)] if log.runs else []),
        *_describe_original_log(audit),
        *(
            f"An earlier log was set aside, and is unchanged since. Verify it with: --log {name}"
            for name in earlier_logs
        ),
        *(note for run in log.runs for note in caveats.exception_notes(run, head.key_history)),
    ]
    fields = {
        "log": head.checkpoint.origin,
        "records": head.checkpoint.size,
        "hmac_checked": log.hmac_checked,
        "decisions": log.decisions,
        "cards": log.cards,
        "blobs": log.blobs,
        "erased": log.erased,
        "withheld": log.withheld,
        "witnesses": [known.name for known in head.known_checkpoints if not known.sink],
        "sinks": [asdict(sink) for sink in audit.sink_comparisons],
        "holds": log.holds_and_uploads.holds,
        "timestamps": [asdict(stamp) for stamp in log.stamps],
        "cosigned": asdict(witnessed) if witnessed else None,
        "unproved_from": head.unproved,
        "revoked_records": [[span.start, span.stop - 1] for span in head.key_history.revoked_ranges()],
        "original_records": audit.original_records,
        "earlier_logs": earlier_logs,
        "runs": [asdict(run) for run in log.runs],
    }
    return VerificationResult(UNDECIDED if doubts else VERIFIED, fields, lines)
