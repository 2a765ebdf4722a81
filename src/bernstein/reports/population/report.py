"""Compiles the population report as plain data. This is its JSON, and its page shows nothing else."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

from bernstein.crypto.canonical import sha256
from bernstein.reports import caveats
from bernstein.reports.compliance.controls import Framework
from bernstein.reports.compliance.evidence import VerificationStep, VerifiedRun, exit_code_of
from bernstein.reports.compliance.measures import Case, Measure
from bernstein.reports.compliance.report import cited_measures, evaluate_control, evaluate_measure, heading
from bernstein.reports.population.rows import People, Row, RunFacts, commit_row, discredited_tasks
from bernstein.reports.population.totals import totals
from bernstein.text.display import count
from bernstein.verify.bundle import VerifiedBundle
from bernstein.verify.population.accounts import Population
from bernstein.verify.required_rules import Judgement, RequiredRules

_NOT_PROVED = (
    "Not proved: that a person wrote the commits whose origin is `other`. An agent's work that has no evidence and "
    "does not name an agent looks the same.",
    "Not proved: commits' authors and dates, which whoever makes a commit chooses.",
    "Not proved: that this clone has the branch as your forge does. Compare the tip.",
    caveats.SQUASHED,
)


@dataclass
class RunCollector:
    """Keeps what the report needs of each bundle while that is open."""

    measures: Sequence[Measure] = ()
    facts: dict[str, RunFacts] = field(default_factory=dict)
    cases: dict[str, dict[str, list[Case]]] = field(default_factory=dict)
    """By run and then by measure."""

    def visit(self, verified: VerifiedBundle, judgement: Judgement) -> None:
        bundle = verified.bundle
        erased = dict.fromkeys(bundle.header.erased)
        witnessed = judgement.witnessed_at is not None
        run = VerifiedRun(verified.history, bundle.records, bundle, erased, in_git=True, witnessed=witnessed)
        self.facts[verified.run.run_id] = RunFacts.of(run)
        self.cases[verified.run.run_id] = {measure.id: list(measure.cases(run)) for measure in self.measures}


@dataclass(frozen=True)
class BranchPopulation:
    """One repository's part of the report."""

    name: str
    branch: str
    population: Population
    collected: RunCollector

    def rows(self, people: People) -> list[Row]:
        facts = self.collected.facts
        return [commit_row(self.name, each, self.population, facts, people) for each in self.population.accounts]


@dataclass(frozen=True)
class ReportScope:
    """What the report was asked for."""

    framework: Framework
    since: str | None
    until: str | None
    period: str
    """In words."""
    required: RequiredRules
    own_key: bool
    sample_size: int
    sample_seed: str | None


def _steps(branches: Sequence[BranchPopulation], rows: Sequence[Row]) -> Iterator[VerificationStep]:
    """Yield the steps of the verification, the worst first."""
    for branch in branches:
        population = branch.population
        named = {run_id for account in population.accounts for run_id in account.runs}
        for run_id in sorted((named | population.runs_of_period) & population.runs.keys()):
            if (run := population.runs[run_id]).fault == "altered-evidence":
                yield VerificationStep("Evidence", "failed", f"In {branch.name}: {run.problem}")
    if undecided := [row for row in rows if row["evidence"] == "undecided"]:
        first = undecided[0]
        detail = f"{count(len(undecided), 'commit')} could not be verified. The first is {first['commit'][:12]}"
        yield VerificationStep("Evidence", "undecided", f"{detail}: {next(iter(first['details'].values()))}")
    verified = [row for row in rows if row["evidence"] == "verified"]
    runs = count(len({(row["repository"], run) for row in verified for run in row["runs"]}), "run")
    detail = f"The bundles of {runs} verified, and git holds their work in {count(len(verified), 'commit')}."
    yield VerificationStep("Bundles", "passed" if verified else "not checked", detail)
    yield VerificationStep(
        "Branch", "passed", f"Every commit of the period on the line of first parents is listed ({len(rows)})."
    )


def _cases(branch: BranchPopulation, rows: Sequence[Row], measure: Measure) -> Iterator[Case]:
    """Yield the measure's cases for the runs and the changes that reached the branch."""
    tasks = {(each["run"], each["task"]) for row in rows if row["repository"] == branch.name for each in row["tasks"]}
    for run_id in sorted({run_id for run_id, _ in tasks}):
        cases = branch.collected.cases[run_id][measure.id]
        yield from (case for case in cases if measure.unit != "change" or (case.run, case.task) in tasks)


def _reason_for_doubt(rows: Sequence[Row], exit_code: int) -> str | None:
    """Return why no control can be more than partly supported, or None."""
    if exit_code:
        return "evidence was altered" if exit_code == 1 else "some commits could not be verified"
    if findings := sum(row["finding"] for row in rows):
        return f"the period has {count(findings, 'finding')}"
    if any("unconfined" in row["exceptions"] for row in rows):
        return "agents ran unconfined, and could reach the keys that sign this evidence"
    return None


def _sample(rows: Sequence[Row], size: int, seed: str) -> list[Row]:
    """Return the rows whose SHA-256 of the seed, a space and the commit is lowest. Anyone can repeat that."""
    return sorted(rows, key=lambda row: sha256(f"{seed} {row['commit']}".encode()))[:size]


def compile_population_report(branches: Sequence[BranchPopulation], scope: ReportScope, made_at: str) -> Row:
    """Return the report on these branches."""
    policy = scope.required.organisation
    people = People(policy)
    rows = [row for branch in branches for row in branch.rows(people)]
    seed = scope.sample_seed or sha256(" ".join(row["commit"] for row in rows).encode())[:12]
    sample = _sample(rows, scope.sample_size, seed)
    for row in sample:
        row["sampled"] = True

    steps = list(_steps(branches, rows))
    exit_code = exit_code_of(steps)
    usable, discredited = [] if exit_code == 1 else rows, discredited_tasks(rows)
    measured = {
        measure.id: evaluate_measure(
            measure, [case for each in branches for case in _cases(each, usable, measure)], discredited
        )
        for measure in cited_measures(scope.framework)
    }
    doubt = _reason_for_doubt(rows, exit_code)
    origins = Counter(row["origin"] for row in rows)
    own_signers = bool(policy or scope.required.signers)
    return {
        **heading(exit_code, scope.framework, made_at),
        "source": f"{', '.join(f'{each.branch} of {each.name}' for each in branches)}, in {scope.period}",
        "since": scope.since,
        "until": scope.until,
        "repositories": [
            {
                "name": each.name,
                "branch": each.branch,
                "tip": each.population.line[-1].id,
                "commits": len(each.population.accounts),
            }
            for each in branches
        ],
        "organisation": policy and {"name": policy.name, "version": policy.version, "sha256": policy.file.digest},
        "own_key": scope.own_key,
        "verification": [asdict(step) for step in steps],
        "not_proved": [*_NOT_PROVED, *caveats.not_proved(own_signers=own_signers, own_rules=bool(policy))[:-1]],
        "origins": {origin: origins[origin] for origin in ("agent", "mixed", "other")},
        "findings": [
            {name: row[name] for name in ("repository", "commit", "time", "subject", "person", "details")}
            for row in rows
            if row["finding"]
        ],
        **totals((each.population for each in branches), people),
        "sample": {"seed": seed, "commits": [row["commit"] for row in sample]},
        "doubt": doubt,
        "controls": [evaluate_control(control, measured, doubt) for control in scope.framework.controls],
        "evidence": measured,
        "population": rows,
    }
