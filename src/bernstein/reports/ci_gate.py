"""The verdict of `lineage gate`, for the terminal and for a pull request's check."""

from collections import Counter
from collections.abc import Sequence

from bernstein.evidence.records.text import count, one_line
from bernstein.reports import caveats
from bernstein.verify.ci_gate import Judgement

HOW_MATCHED = {
    "exact": "the run's own commit",
    "content": "matched by content",
    "merge": "matched by content, merged with other edits",
}


def gate_verdict(judged: Sequence[Judgement], *, require: bool) -> tuple[int, list[str]]:
    """The exit code, and why."""
    tally = Counter(one.verdict for one in judged)
    parts = [f"{number} {'not from a run' if name == 'none' else name}" for name, number in tally.items()]
    lines = [f"{count(len(judged), 'commit')}: {', '.join(parts) or 'nothing to check'}."]
    for one in judged:
        flags = [one.reason] if one.reason else [HOW_MATCHED[one.matched or "exact"], *one.exceptions]
        lines.append(f"{one.verdict:<9} {one.commit[:12]} {one.subject} ({'; '.join(flags)})")
        lines += [f"{'':<9} flag: {one_line(flag, 600)}" for flag in one.flags]
    if any(one.matched in ("content", "merge") for one in judged):
        lines.append(caveats.SQUASHED)
    if tally["none"]:
        lines.append("Not proved: that a person wrote the commits that claim no run.")
    if any(one.runs for one in judged):
        lines += [*caveats.not_proved(own_list=False), caveats.REWRITTEN, caveats.CLOCK]
    code = 1 if tally["failed"] or (require and not judged) else 3 if tally["undecided"] else 0
    return code, lines
