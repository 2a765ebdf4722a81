"""Lists, finds and verifies the signed card of each attempt."""

from typing import Any

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.evidence.result import UNDECIDED, VERIFIED, VerificationResult, rollback_doubts
from bernstein.errors import EvidenceError, UsageError
from bernstein.lineage.loading import load_runs
from bernstein.reports.cards import card_rows
from bernstein.text.display import count, one_line
from bernstein.verify.run_rules import RunNotes

_MIN_DIGEST_DIGITS = 8


def summarise_cards(reader: EvidenceReader, run_id: str) -> list[dict[str, Any]]:
    """Return a row for each card of the run, without the signed card itself."""
    return [
        {name: value for name, value in row.items() if name not in ("card", "first_sha256")}
        for row in card_rows(reader.load(run_id))
    ]


def find_card(reader: EvidenceReader, name: str, run_id: str) -> Any:
    """Return a signed card, named by TASK or TASK/ATTEMPT in that run, or by a prefix of its digest in any run."""
    rows = card_rows(reader.load(run_id))
    matches = [row for row in rows if name in (row["task"], f"{row['task']}/{row['attempt']}")]
    if not matches and len(name) >= _MIN_DIGEST_DIGITS:
        all_runs, _ = load_runs(reader.store, reader.trust_root, None)
        matches = [
            row for row in card_rows(all_runs) if row["sha256"].startswith(name) or row["first_sha256"].startswith(name)
        ]
    if not matches:
        raise UsageError(f'there is no card "{one_line(name)}". Give a digest, TASK or TASK/ATTEMPT from `cards list`.')
    return matches[-1]["card"]


def verify_run_cards(reader: EvidenceReader, run_id: str) -> VerificationResult:
    """Check each card of the run against the key of its time and the attempt that it was issued for.

    Raises:
        EvidenceError: A card does not verify, or the run has no card.
    """
    loaded = reader.load_evidence(run_id)
    run = RunNotes.of(loaded.history())
    card_count = len(card_rows(loaded))
    if not card_count:
        raise EvidenceError(f"run {run.run_id} started no agent, so it has no card.")
    doubts = rollback_doubts(reader.git_problem)
    if run.has_revoked_key(loaded.verified_head.key_history):
        doubts.append("the key that signed them has been revoked for that time.")
    lines = [
        *doubts,
        f"{count(card_count, 'card')} of run {run.run_id}.",
        "Each is signed, names its attempt, prompt and base commit, and had not expired when its agent started.",
    ]
    return VerificationResult(UNDECIDED if doubts else VERIFIED, {"run_id": run.run_id, "cards": card_count}, lines)
