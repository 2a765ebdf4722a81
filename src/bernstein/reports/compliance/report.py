"""Compiles the whole report as plain data. This is the JSON output, and the HTML page shows nothing else."""

from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

from bernstein import __version__
from bernstein.reports import caveats
from bernstein.reports.compliance import answers, exceptions
from bernstein.reports.compliance.controls import NOT_COVERED, PARTLY, SUPPORTED, Control, Framework
from bernstein.reports.compliance.evidence import Evidence
from bernstein.reports.compliance.measures import MEASURES, Case, Measure
from bernstein.text.display import count

FORMAT = 1
NOTICE = "This report maps evidence to controls. It is not a certification or legal advice."
_VERDICTS = {0: "verified", 1: "failed", 3: "undecided"}


def cited_measures(framework: Framework) -> list[Measure]:
    """Return the measures that the framework's controls rest on."""
    cited = {name for control in framework.controls for name in control.evidence}
    return [measure for name, measure in MEASURES.items() if name in cited]


def evaluate_measure(
    measure: Measure, cases: list[Case], discredited_tasks: Collection[tuple[str, str | None]]
) -> dict[str, Any]:
    """Return a measure's cases and the status that follows from them."""
    if measure.about_exact_change:
        cases = [replace(case, holds=False) if (case.run, case.task) in discredited_tasks else case for case in cases]
    holding = sum(case.holds for case in cases)
    if holding == 0:
        # This includes a measure with no cases at all, since empty evidence supports nothing.
        status = NOT_COVERED
    elif holding == len(cases):
        status = SUPPORTED
    else:
        status = PARTLY
    return {
        "claim": measure.claim,
        "unit": measure.unit,
        "holds_for": holding,
        "out_of": len(cases),
        "status": status,
        "remedy": measure.remedy,
        "record_kinds": [*measure.needs, *measure.cites],
        "cases": [asdict(case) for case in cases],
    }


def _reason_for_doubt(evidence: Evidence) -> str | None:
    """Return why no control can be more than partly supported, whatever the records say, or None."""
    if not evidence.runs:
        return None
    if not all(run.confined for run in evidence.runs):
        return "agents ran unconfined, and could reach the keys that sign this evidence"
    if evidence.uncovered:
        return f"the branch has {count(len(evidence.uncovered), 'agent commit')} that this report does not cover"
    if false_claims := sum("false-claim" in row["exceptions"] for row in evidence.population):
        return f"the branch has {count(false_claims, 'commit')} whose trailers the evidence contradicts"
    if evidence.branch_unread:
        return "the branch could not be searched for agent commits that this report does not cover"
    return "the verification is undecided" if evidence.exit_code else None


def evaluate_control(control: Control, measured: dict[str, dict[str, Any]], doubt: str | None) -> dict[str, Any]:
    """Return a control with its status, which follows from the statuses of the measures that it cites."""
    statuses = {measured[name]["status"] for name in control.evidence}
    if statuses <= {NOT_COVERED}:
        status = NOT_COVERED
    else:
        status = SUPPORTED if statuses == {SUPPORTED} and control.fully_supportable and not doubt else PARTLY
    return {
        "id": control.id,
        "asks": control.asks,
        "status": status,
        "at_best": control.at_best,
        "evidence": list(control.evidence),
        "duty": control.duty,
    }


def _not_proved(evidence: Evidence) -> list[str]:
    """Return the limits of what this verification shows."""
    passed = {step.name for step in evidence.steps if step.result == "passed"}
    lines = [*caveats.not_proved(own_signers="Signatures" in passed), caveats.REWRITTEN]
    if "Lineage" not in passed:
        lines.append(caveats.GIT)
    if any(run.rewritten for run in evidence.runs):
        lines.append(caveats.SQUASHED)
    return [*lines, caveats.CLOCK]


def heading(exit_code: int, framework: Framework, made_at: str) -> dict[str, Any]:
    """Return the fields with which every report begins."""
    return {
        "format": FORMAT,
        "status": _VERDICTS[exit_code],
        "verified": exit_code == 0,
        "notice": NOTICE,
        "made": made_at,
        "version": __version__,
        "framework": {"id": framework.id, "title": framework.title, "scope": framework.scope},
    }


def compile_report(evidence: Evidence, framework: Framework, made_at: str) -> dict[str, Any]:
    """Return the report on this evidence for one framework's controls."""
    runs = evidence.runs
    doubt = _reason_for_doubt(evidence)
    measured = {
        measure.id: evaluate_measure(
            measure, [case for run in runs for case in measure.cases(run)], evidence.discredited_tasks
        )
        for measure in cited_measures(framework)
    }
    return {
        **heading(evidence.exit_code, framework, made_at),
        "source": evidence.source,
        "log": evidence.log,
        "key": evidence.key,
        "own_key": evidence.own_key,
        "verification": [asdict(step) for step in evidence.steps],
        "not_proved": _not_proved(evidence),
        "runs": [answers.about_run(run) for run in runs],
        **answers.cost(attempt for run in runs for attempt in run.attempts),
        "changes": [row for run in runs for row in answers.changes(run)],
        "uncovered_commits": [asdict(commit) for commit in evidence.uncovered],
        "population": list(evidence.population),
        "setbacks": [row for run in runs for row in answers.unsuccessful_work(run)],
        "denials": answers.denials(evidence),
        "exceptions": [
            {"kind": kind.id, "unit": kind.unit, "meaning": kind.meaning}
            | {"instances": [asdict(instance) for run in runs for instance in kind.find(run)]}
            for kind in (exceptions.EXCEPTION_KINDS if runs else ())
        ],
        "timeline": sorted((row for run in runs for row in answers.timeline(run)), key=lambda row: row["record"]),
        "doubt": doubt,
        "controls": [evaluate_control(control, measured, doubt) for control in framework.controls],
        "evidence": measured,
    }
