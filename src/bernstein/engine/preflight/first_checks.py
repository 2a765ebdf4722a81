"""Runs a project's checks for `init` and `doctor`, and says what each result means for a run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from bernstein.engine.preflight.check_trials import CheckTrials, TrialRequest, TrialResult
from bernstein.engine.preflight.starting_checks import base_installs_for, set_up_may_supply
from bernstein.evidence.records.spec import Check
from bernstein.text.display import output_end

LIMIT_S = 60
"""How long each check is given here. One that is still running then has at least started."""


@dataclass(frozen=True)
class CheckReport:
    """What trying one check showed, in words for a person."""

    check: Check
    status: Literal["ok", "warning", "problem"]
    """A problem keeps every run from starting."""
    detail: str
    """A clause such as "it passes"."""
    remedy: str = ""
    usable: bool = True
    """Whether the settings can require the check without keeping ordinary work from landing."""
    awaits_set_up: bool = False
    """Whether a run leaves what the check lacks to the set-up step."""


async def report_on_checks(
    trials: CheckTrials,
    checks: Sequence[Check],
    named: Collection[Check],
    timeout_s: int,
    setup_command: str,
    *,
    may_install: bool,
) -> list[CheckReport]:
    """Try the checks, and return a report on each. `named` are those that the settings require."""
    results = await trials.run([TrialRequest(check, min(LIMIT_S, timeout_s)) for check in checks])
    a_suite_starts = any(trial.check.kind == "tests" and not trial.failure for trial in results)
    reports = []
    for trial in results:
        check, failure = trial.check, trial.failure
        if failure is None:
            reports.append(_report_on_started(trial, timeout_s, required=check in named))
            continue
        blocks_runs = check in named or (check.kind == "tests" and not a_suite_starts)
        installs = blocks_runs and may_install and not setup_command and base_installs_for(trial, trials)
        awaits_set_up = bool(installs) or set_up_may_supply(setup_command, failure)
        if awaits_set_up:
            blocks_runs = False
            remedy = "A run tries it again after the set-up step, before it starts any agent."
        elif blocks_runs:
            remedy = f"{failure.remedy} Until then a run begins only with --skip-gate {check.name}."
        else:
            remedy = f"{failure.remedy} Until then runs go without it, and record that."
        detail = f"it cannot start in the sandbox: {failure.reason}"
        reports.append(
            CheckReport(
                check,
                "problem" if blocks_runs else "warning",
                detail,
                remedy,
                usable=False,
                awaits_set_up=awaits_set_up,
            )
        )
    return reports


def _report_on_started(trial: TrialResult, timeout_s: int, *, required: bool) -> CheckReport:
    """Return the report on a check that could start."""
    check = trial.check
    is_suite = check.kind == "tests"
    if trial.status == "passed":
        return CheckReport(check, "ok", "it passes")
    if trial.status == "timeout" and timeout_s <= LIMIT_S:
        remedy = "Raise quality_gates.timeout_s."
        return CheckReport(check, "warning", f"it takes longer than {timeout_s} s", remedy, usable=is_suite)
    if trial.status == "timeout":
        return CheckReport(check, "ok", f"it starts, and was stopped after {LIMIT_S} s", usable=is_suite)
    if trial.status == "no_tests":
        remedy = "Add a test, or see to it that not every test is skipped."
        return CheckReport(check, "warning", "it runs no tests", remedy, usable=False)
    # Failing tests are often the very work that is to be done, so a test suite stays usable.
    effect = "A run's work reaches your branch only once it passes" if required or is_suite else "Runs go without it"
    ending = f" It ends: {output_end(trial.output)}" if trial.output.strip() else ""
    return CheckReport(check, "warning", "it fails on the last commit", f"{effect}.{ending}", usable=is_suite)
