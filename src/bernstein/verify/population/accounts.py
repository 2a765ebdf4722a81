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
_LEAD_IN = 1000
"""How many commits before a period are matched too, to know which work was on the branch already."""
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
            return "mixed" if found.edited or found.others or found.omitted else "agent"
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
    """The line of first parents from the root, or from a shallow clone's end, to the tip."""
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
    # A false date must not take a commit out of the period in which it is dated, or push other commits out of theirs.
    dated_inside = [
        position
        for position, commit in enumerate(line)
        if (since or commit.stated_time) <= commit.stated_time < (until or now + CLOCK_SLACK)
    ]
    start = min([sum(bool(since and commit.time < since) for commit in line), *dated_inside[:1]])
    end = max([sum(not until or commit.time < until for commit in line), *(last + 1 for last in dated_inside[-1:])])
    if start == 0:
        repo.require_parents(line[0].id)
    recent = sum(bool(since and commit.time < since - OLDEST_UNCLAIMED_RUN) for commit in line[:start])
    first = min(start, max(recent, start - _LEAD_IN, int((repo.common_dir / "shallow").exists())))
    arrivals = mainline.arrivals(repo, line[first:end], line[first - 1].id if first else None)

    claimed = {
        run_id for arrival in arrivals[start - first :] for commit in arrival.commits for run_id in commit.claims()
    }
    refs = [
        ref
        for run_id, ref in list_evidence(repo).items()
        if run_id in claimed or not since or ref.time >= since - OLDEST_UNCLAIMED_RUN
    ]
    runs = {run.run_id: run for run in load_runs(repo, refs, trust_for, required, visit)}
    ends = {ref.run_id: runs[ref.run_id].ended_at or ref.time for ref in refs}
    of_period = frozenset(name for name, end in ends.items() if (since or end) <= end and (not until or end < until))
    accounts = list(account_for(repo, arrivals, runs, required))
    # A commit that holds the work of one of the period's runs came in this period or later, whatever its date says.
    backdated = (
        position
        for position, account in enumerate(accounts[: start - first], first)
        if "misdated" in account.exceptions and not of_period.isdisjoint(account.runs)
    )
    start = next(backdated, start)
    before = line[start - 1].id if start else None
    return Population(line, before, accounts[start - first :], runs, of_period)


def account_for(
    repo: Repository, arrivals: Sequence[Arrival], runs: Mapping[str, StoredRun], required: RequiredRules | None = None
) -> Iterator[Account]:
    """Yield the account of each commit. They must be given oldest first."""
    only_runs = bool(required and required.organisation and required.organisation.runs.only_runs)
    by_id = {arrival.commit.id: arrival for arrival in arrivals}
    with repo.blob_reader() as read_blob:
        matcher = Matcher(repo, read_blob, runs)
        for batch in mainline.counted_changes(repo, [arrival.commit for arrival in arrivals]):
            matcher.edits.hash_files(each.change for changes in batch.values() for each in changes)
            for commit, changes in batch.items():
                account = _account(by_id[commit], changes, matcher.attribute(by_id[commit], changes), runs)
                if only_runs and changes and account.origin != "agent":
                    account.note("rule", "the policy accepts only the work of runs, and not all of this commit is")
                yield account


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
            findings.add(run.evidence.history, run.judgement, tasks, lambda: arrival.latest_time)
        else:
            account.note(str(run.fault), run.problem)
    account.exceptions |= findings.shortfalls
    account.note("rule", *findings.violations)
    account.note("invalid-key", *findings.key_problems)
    account.flags = findings.flags
    if abs(arrival.stated_time - arrival.time) > CLOCK_SLACK:
        account.note("misdated", f"its date, {arrival.stated_time:%Y-%m-%d}, is out of order with its neighbours")
    for landing in found.landings:
        if landing.time > max(arrival.time, arrival.stated_time) + CLOCK_SLACK:
            account.note("misdated", f"it is dated before run {landing.run_id}, whose work it holds")
    for landing in found.repeated:
        account.note("repeated", f"task {landing.task} of run {landing.run_id} had been on the branch before")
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
        if landing.commit == account.arrival.commit.id and (found.edited or found.others or found.omitted):
            account.note("false-claim", f"run {landing.run_id} recorded other changes for this very commit")
