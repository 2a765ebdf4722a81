"""Writes the mappings in docs/compliance/ from the table that the report uses. Run it after changing that table."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from bernstein.reports.compliance.controls import FRAMEWORKS, STANDARDS, Framework
from bernstein.reports.compliance.exceptions import EXCEPTION_KINDS
from bernstein.reports.compliance.measures import MEASURES, Measure

FOLDER = Path(__file__).parents[1] / "docs/compliance"
MARK = "<!-- Written by scripts/write_compliance.py from src/bernstein/reports/compliance/. Do not edit. -->"


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(*rows: Iterable[str]) -> str:
    head, *body = (list(row) for row in rows)
    lines = [f"| {' | '.join(row)} |" for row in (head, *body)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _page(title: str, *blocks: str) -> str:
    wrapped = (
        block if block[0] in "|#`" else textwrap.fill(block, 120, break_on_hyphens=False, break_long_words=False)
        for block in blocks
    )
    return "\n\n".join([MARK, f"# {title}", *wrapped]) + "\n"


def _evidence(measures: Iterable[Measure]) -> str:
    return _table(
        ("Evidence", "Judged for each", "Claim", "Records", "Tests"),
        *((one.id, one.unit, one.claim, _code(one.needs + one.cites), _code(one.tests)) for one in measures),
    )


def _mapping(framework: Framework) -> str:
    cited = {name for control in framework.controls for name in control.evidence}
    return _page(
        framework.title,
        f"This is a mapping, and not a certification or legal advice. {framework.scope} {framework.source}",
        f"```sh\nbernstein compliance report latest --framework {framework.id} -o report.html\n```",
        "## Controls",
        "The report [computes each status](README.md#how-a-status-is-computed). It is never better than shown here.",
        _table(
            ("Control", "It asks, in short", "At best", "Evidence", "What stays your duty"),
            *(
                (one.id, one.asks, one.at_best, ", ".join(one.evidence) or "None", one.duty)
                for one in framework.controls
            ),
        ),
        "## Records and tests",
        "A name such as `gate.decision:land` means the policy gate's decision on that action.",
        _evidence(measure for measure in MEASURES.values() if measure.id in cited),
    )


def _standards() -> str:
    return _page(
        "RFCs",
        "None of the mapped laws and criteria prescribes hash chains, HMACs or signatures. These are the formats that "
        "the evidence uses. [The format's specification](../../audit/FORMAT.md) has the details.",
        _table(
            ("Standard", "Use", "Records", "Tests"),
            *((one.name, one.use, _code(one.records), _code(one.tests)) for one in STANDARDS if one.tests),
        ),
        "## Not implemented",
        _table(("Standard", "Why"), *((one.name, one.use) for one in STANDARDS if not one.tests)),
    )


def _glossary() -> str:
    return _page(
        "Evidence and exceptions",
        "## Kinds of evidence",
        _table(("Evidence", "Claim", "How to get it"), *((one.id, one.claim, one.remedy) for one in MEASURES.values())),
        "## Exceptions",
        "Every report looks for all of these, whatever its framework.",
        _table(
            ("Exception", "Counted by", "Meaning"), *((kind.id, kind.unit, kind.meaning) for kind in EXCEPTION_KINDS)
        ),
    )


def pages() -> dict[str, str]:
    mappings = {f"{name}.md": _mapping(framework) for name, framework in FRAMEWORKS.items()}
    return {**mappings, "rfcs.md": _standards(), "evidence.md": _glossary()}


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
