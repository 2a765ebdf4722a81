"""Gives each commit of a branch its account: who made it, under which runs, and what is amiss."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from bernstein.errors import EvidenceError
from bernstein.git import mainline
from bernstein.git.evidence_listing import list_evidence
from bernstein.git.mainline import CLOCK_SLACK, Arrival, CountedChange, DatedCommit
from bernstein.git.repository import Repository
from bernstein.lineage.agent_commits import names_an_agent
from bernstein.text.display import one_line
from bernstein.verify.git_evidence import TrustFor, missing_evidence_error
from bernstein.verify.population.matching import Attribution, Matcher
from bernstein.verify.population.runs import StoredRun, Visitor, load_runs
from bernstein.verify.required_rules import RequiredRules
from bernstein.verify.trailers import RunEvidence, check_trailers
from bernstein.verify.work import WorkFindings

OLDEST_UNCLAIMED_RUN = timedelta(days=180)
"""How long before a commit a run may have ended, and still be matched with no trailer that names it."""
Origin = Literal["agent", "mixed", "other"]


@dataclass
class Account:
    """What is known about one commit on the branch."""

    arrival: Arrival
    attribution: Attribution
    added_lines: Mapping[str, int]
    """By path. It has only the files that agents worked on, and the rest is `other_lines`."""
    other_lines: int
    runs: list[str] = field(default_factory=list)
    """The runs whose work it holds, and those that it claims and whose evidence is missing or bad."""
    exceptions: dict[str, str] = field(default_factory=dict)
    """A description of each kind of thing that is amiss."""
    flags: list[str] = field(default_factory=list)

    @property
    def origin(self) -> Origin:
        found = self.attribution
        if found.agents or found.edited:
            return "mixed" if found.edited or found.others else "agent"
        # With no evidence to compare it with, a commit is taken at its word.
        return "agent" if self.runs else "other"

    def note(self, kind: str, *problems: str) -> None:
        """Add to the description of one kind of exception."""
        for problem in problems:
            earlier = self.exceptions.get(kind, "")
            if problem not in earlier:
                self.exceptions[kind] = f"{earlier}; {problem}" if earlier else problem


@dataclass(frozen=True)
class Population:
    """Every commit that reached a branch in a period, and the runs that were compared with them."""

    line: Sequence[DatedCommit]
    """The line of first parents from the commit before the period, if there is one, to the tip."""
    before: str | None
    accounts: Sequence[Account]
    runs: Mapping[str, StoredRun]
    runs_of_period: frozenset[str]
    """Those of the runs that ended in the period, whether or not their work reached the branch."""


def find_population(
    repo: Repository,
    tip: str,
    period: tuple[datetime | None, datetime | None],
    now: datetime,
    trust_for: TrustFor,
    required: RequiredRules,
    visit: Visitor | None = None,
) -> Population:
    """Account for each first-parent commit from the period's start until just before its end.

    Raises:
        UsageError: The clone is shallow, and may lack commits of the period.
    """
    since, until = period
    line = mainline.first_parents(repo, tip, now)
    start = sum(bool(since and commit.time < since) for commit in line)
    before = line[start - 1].id if start else None
    if before is None:
        repo.require_parents(line[0].id)
    # One date that is too late must not push all the commits after it out of the period.
    inside = (
        position + 1
        for position, commit in enumerate(line)
        if not until or commit.time < until or (since or commit.stated_time) <= commit.stated_time < until
    )
    stretch = line[start : max(inside, default=0)]
    arrivals = mainline.arrivals(repo, stretch, before)

    claimed = {run_id for arrival in arrivals for commit in arrival.commits for run_id in commit.claims()}
    refs = [
        ref
        for run_id, ref in list_evidence(repo).items()
        if run_id in claimed or not since or ref.time >= since - OLDEST_UNCLAIMED_RUN
    ]
    runs = {run.run_id: run for run in load_runs(repo, refs, trust_for, required, visit)}
    ends = {ref.run_id: runs[ref.run_id].ended_at or ref.time for ref in refs}
    of_period = frozenset(name for name, end in ends.items() if (since or end) <= end and (not until or end < until))
    return Population(line[max(start - 1, 0) :], before, list(account_for(repo, arrivals, runs)), runs, of_period)


def account_for(repo: Repository, arrivals: Sequence[Arrival], runs: Mapping[str, StoredRun]) -> Iterator[Account]:
    """Yield the account of each commit. They must be given oldest first."""
    matcher = Matcher(repo, runs)
    by_id = {arrival.commit.id: arrival for arrival in arrivals}
    for batch in mainline.counted_changes(repo, [arrival.commit for arrival in arrivals]):
        matcher.hash_files(change for changes in batch.values() for change in changes)
        for commit, changes in batch.items():
            yield _account(by_id[commit], changes, matcher.attribute(by_id[commit], changes), runs)


def _account(
    arrival: Arrival, changes: Sequence[CountedChange], found: Attribution, runs: Mapping[str, StoredRun]
) -> Account:
    added = {each.change.path: each.added for each in changes}
    other_lines = sum(added.pop(path) for path in found.others)
    account = Account(arrival, found, added, other_lines)
    tasks_by_run: dict[str, list[str]] = {}
    for landing in found.landings:
        tasks_by_run.setdefault(landing.run_id, []).append(landing.task)
    _check_claims(account, tasks_by_run, runs)

    findings = WorkFindings()
    for run_id, tasks in tasks_by_run.items():
        run = runs.get(run_id) or StoredRun(run_id, fault="no-evidence", problem=str(missing_evidence_error(run_id)))
        account.runs.append(one_line(run_id, 64))
        if run.evidence:
            findings.add(run.evidence.history, run.judgement, tasks, lambda: arrival.time)
        else:
            account.note(str(run.fault), run.problem)
    account.exceptions |= findings.shortfalls
    account.note("rule", *findings.violations)
    account.note("invalid-key", *findings.key_problems)
    account.flags = findings.flags
    if abs(arrival.stated_time - arrival.time) > CLOCK_SLACK:
        account.note("misdated", f"its date, {arrival.stated_time:%Y-%m-%d}, is out of order with its neighbours")
    return account


def _check_claims(account: Account, tasks_by_run: dict[str, list[str]], runs: Mapping[str, StoredRun]) -> None:
    """Note each claim of the commits that the evidence contradicts, and add the runs whose evidence is no use."""
    found = account.attribution

    def evidence_of(run_id: str) -> RunEvidence:
        evidence = runs[run_id].evidence
        assert evidence
        return evidence

    for commit in account.arrival.commits:
        claims = commit.claims()
        unusable = [run_id for run_id in claims if run_id not in runs or runs[run_id].fault]
        for run_id in unusable:
            tasks_by_run.setdefault(run_id, [])
        try:
            if not unusable:
                check_trailers(commit, evidence_of)
        except EvidenceError as error:
            account.note("false-claim", str(error))
        # Bernstein's own authors stay on a squash that dropped the trailers, whose content has then been matched.
        is_own = commit.author_address.endswith("@bernstein.invalid") or "@bernstein.invalid>" in commit.message
        if not claims and names_an_agent(commit) and not (is_own and found.landings):
            account.note("unrecorded-agent", f"commit {commit.id[:12]} names an agent, and no run accounts for it")
    # The commits of a merge may undo each other, so only a commit that stands alone must hold what it claims.
    for run_id in account.arrival.commit.claims() if len(account.arrival.commit.parents) < 2 else ():
        if run_id not in tasks_by_run:
            account.note("false-claim", f"it claims run {one_line(run_id, 64)}, and holds none of that run's work")
    for landing in found.claimed:
        if landing.commit == account.arrival.commit.id and (found.edited or found.others):
            account.note("false-claim", f"run {landing.run_id} recorded other changes for this very commit")
