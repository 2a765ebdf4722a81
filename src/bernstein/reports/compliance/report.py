"""The whole report as plain data. The JSON is this, and the page shows nothing else."""

from dataclasses import asdict
from typing import Any

from bernstein import __version__
from bernstein.evidence.records.text import count
from bernstein.reports import caveats
from bernstein.reports.compliance import answers, exceptions
from bernstein.reports.compliance.controls import NOT_COVERED, PARTLY, SUPPORTED, Control, Framework
from bernstein.reports.compliance.evidence import Evidence
from bernstein.reports.compliance.measures import MEASURES, Measure

FORMAT = 1
NOTICE = "This report maps evidence to controls. It is not a certification or legal advice."
_VERDICTS = {0: "verified", 1: "failed", 3: "undecided"}


def _measured(measure: Measure, evidence: Evidence) -> dict[str, Any]:
    cases = [case for run in evidence.runs for case in measure.cases(run)]
    held = sum(case.holds for case in cases)
    return {
        "claim": measure.claim,
        "unit": measure.unit,
        "holds_for": held,
        "out_of": len(cases),
        # Empty evidence supports nothing.
        "status": NOT_COVERED if not held else SUPPORTED if held == len(cases) else PARTLY,
        "remedy": measure.remedy,
        "record_kinds": [*measure.needs, *measure.cites],
        "cases": [asdict(case) for case in cases],
    }


def _doubt(evidence: Evidence) -> str | None:
    """Why no control can be wholly supported, whatever the records say."""
    if not evidence.runs:
        return None
    if not all(run.confined for run in evidence.runs):
        return "agents ran unconfined, and could reach the keys that sign this evidence"
    if evidence.uncovered:
        return f"the branch has {count(len(evidence.uncovered), 'agent commit')} that this report does not cover"
    if evidence.branch_unread:
        return "the branch could not be searched for agent commits that this report does not cover"
    return "the verification is undecided" if evidence.exit_code else None


def _judged(control: Control, measured: dict[str, dict[str, Any]], doubt: str | None) -> dict[str, Any]:
    found = {measured[name]["status"] for name in control.evidence}
    if found <= {NOT_COVERED}:
        status = NOT_COVERED
    else:
        status = SUPPORTED if found == {SUPPORTED} and control.whole and not doubt else PARTLY
    return {
        "id": control.id,
        "asks": control.asks,
        "status": status,
        "at_best": control.at_best,
        "evidence": list(control.evidence),
        "duty": control.duty,
    }


def _not_proved(evidence: Evidence) -> list[str]:
    passed = {step.name for step in evidence.steps if step.result == "passed"}
    lines = [*caveats.not_proved(own_list="Signatures" in passed), caveats.REWRITTEN]
    if "Lineage" not in passed:
        lines.append(caveats.GIT)
    if any(run.rewritten for run in evidence.runs):
        lines.append(caveats.SQUASHED)
    return [*lines, caveats.CLOCK]


def compile_report(evidence: Evidence, framework: Framework, made: str) -> dict[str, Any]:
    runs, doubt = evidence.runs, _doubt(evidence)
    cited = {name for control in framework.controls for name in control.evidence}
    measured = {name: _measured(measure, evidence) for name, measure in MEASURES.items() if name in cited}
    return {
        "format": FORMAT,
        "status": _VERDICTS[evidence.exit_code],
        "verified": evidence.exit_code == 0,
        "notice": NOTICE,
        "made": made,
        "version": __version__,
        "framework": {"id": framework.id, "title": framework.title, "scope": framework.scope},
        "source": evidence.source,
        "log": evidence.log,
        "key": evidence.key,
        "own_key": evidence.own_key,
        "verification": [asdict(step) for step in evidence.steps],
        "not_proved": _not_proved(evidence),
        "runs": [answers.about(run) for run in runs],
        **answers.cost(attempt for run in runs for attempt in run.attempts),
        "changes": [row for run in runs for row in answers.changes(run)],
        "uncovered_commits": [asdict(commit) for commit in evidence.uncovered],
        "setbacks": [row for run in runs for row in answers.setbacks(run)],
        "denials": answers.denials(evidence),
        "exceptions": [
            {"kind": kind.id, "unit": kind.unit, "meaning": kind.meaning}
            | {"instances": [asdict(found) for run in runs for found in kind.find(run)]}
            for kind in (exceptions.KINDS if runs else ())
        ],
        "timeline": sorted((row for run in runs for row in answers.timeline(run)), key=lambda row: row["record"]),
        "doubt": doubt,
        "controls": [_judged(control, measured, doubt) for control in framework.controls],
        "evidence": measured,
    }
