"""What `audit verify` proved, and what it did not."""

from dataclasses import asdict
from typing import Any

from bernstein.api.review import Audit
from bernstein.evidence.records.text import count
from bernstein.log.missing_text import withheld_doubt
from bernstein.log.reader import Proof
from bernstein.reports import caveats
from bernstein.verify.log import VerifiedLog
from bernstein.verify.sink_copies import Mirrored


def _witnesses(proof: Proof) -> list[str]:
    names = [witness.name for witness in proof.witnesses if not (witness.hearsay or witness.sink)]
    if trailers := sum(witness.hearsay for witness in proof.witnesses):
        names.append(f"{count(trailers, 'checkpoint')} in commits")
    agreed = [f"The log agrees with {' and '.join(names)}."] if names else []
    if proof.rumours:
        agreed.append(
            f"Note: {count(proof.rumours, 'trailer')} that no known key signed say the log is longer. They are forged, "
            "or it was rolled back to before a rotation. A new trust file tells which."
        )
    return [
        *agreed,
        caveats.REWRITTEN,
    ]


def _mirror(mirror: Mirrored, size: int) -> list[str]:
    held = f"{count(mirror.checkpoints, 'checkpoint')}, {count(mirror.bundles, 'bundle')}"
    return [
        f"The log agrees with {mirror.sink}, which holds {held} and {count(mirror.artifacts, 'artifact')}.",
        f"Those cover {mirror.records} of the {size} records. That binds only an operator who cannot delete there.",
        *(f"Note: {note}" for note in mirror.notes),
    ]


def _stamps(log: VerifiedLog) -> list[str]:
    if not log.stamps:
        return [caveats.CLOCK]
    last = log.stamps[-1]
    claim = f"the first {count(last.records, 'record')} existed by {last.time}"
    return [
        f"A trusted authority signed that {claim}."
        if last.trusted
        else f"Not proved: that {claim}. Name the timestamp's authority with --tsa-ca."
    ]


def _original(found: Audit) -> list[str]:
    if found.original_records is None:
        unchecked = "The original's files are unchanged since this log began. Their HMACs need --original-key."
        return [unchecked] if found.log and found.log.created.original else []
    checked = f"{count(found.original_records, 'record')} that the original Bernstein wrote match its key."
    return [
        checked,
        "Not proved: that none was cut from their end, or that the holder of that secret key did not forge them.",
    ]


def explain_audit(found: Audit, *, own_list: bool) -> tuple[int, dict[str, Any], list[str]]:
    """The exit code, the figures, and the same in sentences."""
    log = found.log
    if log is None:
        return 0, {"original_records": found.original_records}, _original(found)
    proof = log.proof
    landed, unchecked = sum(run.landed for run in log.runs), sum(len(run.unchecked) for run in log.runs)
    earlier = sorted({name.partition("/")[0] for name in log.created.earlier})
    doubts = [
        f"records {span.start} to {span.stop - 1} are not proved: their key has been revoked for that time."
        for span in proof.signers.doubted()
    ]
    if doubt := withheld_doubt(log.withheld, own_keys=log.hmac_checked, on_hold=bool(log.upkeep.holds)):
        doubts.append(doubt)
    if found.git_problem:
        doubts.append(f"the commits were not searched for signs of a rollback: {found.git_problem}")
    if proof.unproved:
        doubts.append(
            f"{proof.unproved}: no checkpoint covers the log from here on, so that part proves nothing. "
            "A writer that was killed leaves this, and the operator's `audit seal` settles it."
        )
    doubts += [
        f"{mirror.sink} holds no checkpoint from after {count(len(late), 'sealed run')}, the first being {late[0]}, so "
        "it cannot vouch for those. The operator's `audit sink push` settles that."
        for mirror in found.mirrors
        if (late := mirror.uncovered_runs)
    ]
    lines = [
        *doubts,
        f"{count(proof.checkpoint.size, 'record')} of log {proof.checkpoint.origin}, in {count(len(log.runs), 'run')}.",
        "They are exactly what the trusted key signed" + (", and every HMAC matches." if log.hmac_checked else "."),
        *caveats.key_notes(proof.signers, proof.anchor),
        "Every effect has an earlier permit, and every move is legal.",
        caveats.verdicts_hold(log.decisions),
        f"Landed tasks with a passing check: {landed - unchecked} of {landed}.",
        *caveats.signature_notes(log.runs, own_list=own_list),
        f"{count(log.cards, 'card')} and {count(log.blobs, 'blob')} verify"
        + (f"; the erasure of {count(log.erased, 'blob')} is logged." if log.erased else "."),
        *([f"Not proved: {count(log.withheld, 'text')} that a restored backup did not hold."] if log.withheld else []),
        *(line for mirror in found.mirrors for line in _mirror(mirror, proof.checkpoint.size)),
        *_witnesses(proof),
        *(f"Note: the legal hold {name} is in force." for name in log.upkeep.holds),
        *(f"Note: {name} is not a day file of the log, and was not read." for name in found.strays),
        *_stamps(log),
        *([caveats.GIT, *caveats.not_proved(own_list=own_list)] if log.runs else []),
        *_original(found),
        *(f"An earlier log was set aside, and is unchanged since. Verify it with: --log {name}" for name in earlier),
        *(note for run in log.runs for note in caveats.exceptions(run, proof.signers)),
    ]
    fields = {
        "log": proof.checkpoint.origin,
        "records": proof.checkpoint.size,
        "hmac_checked": log.hmac_checked,
        "decisions": log.decisions,
        "cards": log.cards,
        "blobs": log.blobs,
        "erased": log.erased,
        "withheld": log.withheld,
        "witnesses": [witness.name for witness in proof.witnesses if not witness.sink],
        "sinks": [asdict(mirror) for mirror in found.mirrors],
        "holds": log.upkeep.holds,
        "timestamps": [asdict(stamp) for stamp in log.stamps],
        "unproved_from": proof.unproved,
        "revoked_records": [[span.start, span.stop - 1] for span in proof.signers.doubted()],
        "original_records": found.original_records,
        "earlier_logs": earlier,
        "runs": [asdict(run) for run in log.runs],
    }
    return 3 if doubts else 0, fields, lines
