"""The verdict of the CI gate (`lineage gate`) as text, for the terminal and for a pull request's check."""

from collections import Counter
from collections.abc import Sequence

from bernstein.reports import caveats
from bernstein.text.display import count, one_line
from bernstein.verify.requirements import CommitVerdict, Requirements

HOW_MATCHED = {
    "exact": "the run's own commit",
    "content": "matched by content",
    "edited": "matched in part",
    "merge": "matched by content, merged with other edits",
}


def gate_verdict(
    judgements: Sequence[CommitVerdict], requirements: Requirements, *, rechecked: bool = False
) -> tuple[int, list[str]]:
    """Return the CI gate's exit code and the lines that explain it. With `require`, an empty range fails."""
    counts = Counter(judgement.verdict for judgement in judgements)
    parts = [f"{number} {'not from a run' if name == 'none' else name}" for name, number in counts.items()]
    lines = [f"{count(len(judgements), 'commit')}: {', '.join(parts) or 'nothing to check'}."]
    if policy := requirements.rules.organisation:
        lines.append(f"Judged by the policy of {policy} ({policy.file.digest[:12]}).")
    for judgement in judgements:
        details = (
            [judgement.reason]
            if judgement.reason
            else [HOW_MATCHED[judgement.matched or "exact"], *judgement.exceptions]
        )
        lines.append(f"{judgement.verdict:<9} {judgement.commit[:12]} {judgement.subject} ({'; '.join(details)})")
        lines += [f"{'':<9} flag: {one_line(flag, 600)}" for flag in judgement.flags]
    if not rechecked and any(judgement.matched in ("content", "merge") for judgement in judgements):
        lines.append(caveats.SQUASHED)
    if counts["none"]:
        lines.append("Not proved: that a person wrote the commits that claim no run.")
    if any(judgement.runs for judgement in judgements):
        required = requirements.rules
        lines += caveats.not_proved(
            own_signers=bool(required.signers or required.organisation), own_rules=bool(required.rules)
        )
        lines += [caveats.REWRITTEN, caveats.CLOCK]
    if counts["failed"] or (requirements.only_runs and not judgements):
        return 1, lines
    if counts["undecided"]:
        return 3, lines
    return 0, lines
