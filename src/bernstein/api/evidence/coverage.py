"""Checks whether a period's report accounts for every agent commit that reached the current branch in that period."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.errors import UsageError
from bernstein.git.command import GitError
from bernstein.lineage.agent_commits import names_an_agent
from bernstein.reports.compliance.evidence import UncoveredCommit, VerificationStep
from bernstein.reports.population.report import BranchPopulation, RunCollector
from bernstein.reports.population.rows import People, Row
from bernstein.text.display import count, one_line, short_ref
from bernstein.verify.population.accounts import Account, find_population
from bernstein.verify.required_rules import RequiredRules


@dataclass(frozen=True)
class Coverage:
    """The report's step on coverage, the branch's commits, and those of them that the report lacks."""

    step: VerificationStep
    uncovered: Sequence[UncoveredCommit] = ()
    searched: bool = False
    """Whether the branch's whole history could be searched."""
    rows: Sequence[Row] = ()
    commit_by_task: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each run, the commit on the branch that holds each of its tasks' work."""


def check_coverage(
    reader: EvidenceReader, period: tuple[datetime | None, datetime | None], run_ids: set[str]
) -> Coverage:
    """Account for the current branch's commits of the period, and find agents' commits that none of these runs made."""
    if not (reader.store.root / ".git").exists():
        return Coverage(
            VerificationStep("Coverage", "not checked", "There is no repository here to search for agents' commits.")
        )
    try:
        repo, collected = reader.repo, RunCollector()
        branch = short_ref(repo.current_ref())
        if (repo.common_dir / "shallow").exists():
            detail = "This clone is shallow, so it may lack agents' commits. Run `git fetch --unshallow`."
            return Coverage(VerificationStep("Coverage", "not checked", detail))
        now, required = datetime.now(UTC), RequiredRules()
        population = find_population(repo, repo.head(), period, now, reader.trust_for, required, collected.visit)
    except (UsageError, GitError) as error:
        return Coverage(
            VerificationStep("Coverage", "undecided", f"Git could not be read: {one_line(str(error), 400)}")
        )
    rows = BranchPopulation(repo.root.name, branch, population, collected).rows(People(None))
    commit_by_task: dict[str, dict[str, str]] = {}
    for row in reversed(rows):
        for each in row["tasks"]:
            commit_by_task.setdefault(each["run"], {})[each["task"]] = row["commit"]
    uncovered = [commit for account in reversed(population.accounts) for commit in _uncovered(account, run_ids)]
    if uncovered:
        detail = (
            f"This report does not cover {count(len(uncovered), 'agent commit')} that reached {branch} in the period. "
            f"To verify the whole team's, pass --branch {branch} with --org or their trust files."
        )
        return Coverage(VerificationStep("Coverage", "not checked", detail), uncovered, True, rows, commit_by_task)
    number = sum(bool(row["runs"]) for row in rows)
    detail = f"Every commit that reached {branch} in the period and names an agent is in this report ({number})."
    return Coverage(VerificationStep("Coverage", "passed", detail), (), True, rows, commit_by_task)


def _uncovered(account: Account, run_ids: set[str]) -> list[UncoveredCommit]:
    """Return those of the commits that hold or name an agent's work which is not from these runs."""
    uncovered = []
    for commit in reversed(account.arrival.commits):
        runs = list(commit.claims()) or ([] if account.arrival.merged else account.runs)
        is_unrecorded = not runs and names_an_agent(commit) and "unrecorded-agent" in account.exceptions
        if is_unrecorded or not run_ids.issuperset(runs):
            uncovered.append(UncoveredCommit(commit.id, commit.subject, tuple(one_line(run, 64) for run in runs)))
    return uncovered
