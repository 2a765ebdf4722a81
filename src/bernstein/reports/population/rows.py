"""Turns the account of each commit into a row of the report."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from bernstein.evidence.state import Attempt
from bernstein.identity.organisation.policy import Organisation
from bernstein.policy.rules import ORGANISATION
from bernstein.reports.compliance import exceptions
from bernstein.reports.compliance.evidence import VerifiedRun
from bernstein.reports.tables import as_csv
from bernstein.text.display import one_line
from bernstein.verify.population.accounts import Account, Population
from bernstein.verify.population.runs import Landing, StoredRun
from bernstein.verify.shortfalls import passed_checks

Row = dict[str, Any]
UNKNOWN = "unknown"
CSV_COLUMNS = (
    "repository", "commit", "time", "subject", "origin", "author", "person", "team", "evidence", "matched", "runs",
    "agents", "models", "checks", "approvers", "approvals_signed", "policy", "exceptions", "finding", "explanation",
    "notes", "agent_lines", "edited_lines", "other_lines", "sampled",
)  # fmt: skip
_ALSO_EXCEPTIONS = ("unconfined", "unchecked", "skipped checks", "still failing")
_ABOUT_THE_RUNS_OWN_BRANCH = ("unpromoted", "unchecked merge")
_EVIDENCE_BY_EXCEPTION = {
    "altered-evidence": "failed",
    "no-evidence": "undecided",
    "untrusted-key": "undecided",
    "undecided-evidence": "undecided",
}


@dataclass(frozen=True)
class RunFacts:
    """What the rows need from a run's records, which are not kept."""

    policy: str
    notes: tuple[tuple[str | None, str], ...]
    """Each way in which the run was weaker than the defaults, with its task if it concerns only one."""

    @classmethod
    def of(cls, run: VerifiedRun) -> "RunFacts":
        # An organisation's rules begin with a comment that names their version.
        headers = (text.partition("\n")[0] for name, text in run.rules.sources.items() if name.startswith(ORGANISATION))
        versions = dict.fromkeys(one_line(header.removeprefix("// ").rpartition(", sha256")[0]) for header in headers)
        policy = f"{'; '.join([*versions, ', '.join(run.state.environment.profiles)])} ({run.rules.digest[:12]})"
        left_out = _ALSO_EXCEPTIONS + _ABOUT_THE_RUNS_OWN_BRANCH
        kinds = (kind for kind in exceptions.EXCEPTION_KINDS if kind.id not in left_out)
        return cls(policy, tuple(dict.fromkeys((each.task, kind.id) for kind in kinds for each in kind.find(run))))


@dataclass(frozen=True)
class People:
    """Names the person and the team behind a run or a commit, by an organisation's policy if there is one."""

    policy: Organisation | None

    def of_run(self, run: StoredRun | None) -> str:
        """Return who signed the run's start, or else whose key recorded it, or else whom it names."""
        if run is None or run.evidence is None:
            return UNKNOWN
        start = run.evidence.history.state.start
        if signer := start.signature and run.judgement.signers.get(start.signature.armoured):
            return signer.names[0]
        return run.judgement.key_uses[0].device.member.name if self.policy else one_line(start.started_by) or UNKNOWN

    def of_other_work(self, account: Account) -> str:
        """Return the author of the part of a commit that is not from a run. Anyone can write any author."""
        by_people = (each for each in account.arrival.commits if not each.author_address.endswith("@bernstein.invalid"))
        address = next(by_people, account.arrival.commit).author_address
        member = self.policy.roster.by_email.get(address) if self.policy else None
        return member.name if member else one_line(address) or UNKNOWN

    def team(self, person: str) -> str:
        member = self.policy.roster.by_email.get(person) if self.policy else None
        return (member and member.team) or UNKNOWN


def iso_time(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


def attempt_of(landing: Landing, runs: Mapping[str, StoredRun]) -> Attempt | None:
    """Return the attempt that made a landing, or None if its run's evidence did not verify."""
    evidence = runs[landing.run_id].evidence
    return evidence.history.state.tasks[landing.task].last_attempt if evidence else None


def _distinct(texts: Iterable[str | None]) -> list[str]:
    return [text for text in dict.fromkeys(texts) if text]


def commit_row(
    repository: str, account: Account, population: Population, facts: Mapping[str, RunFacts], people: People
) -> Row:
    """Return one commit's row."""
    commit, found, runs = account.arrival.commit, account.attribution, population.runs
    work = [(landing, attempt) for landing in found.landings if (attempt := attempt_of(landing, runs))]
    checks, approvals, notes = [], [], []
    for landing, attempt in work:
        run = runs[landing.run_id]
        assert run.evidence
        checks.append([check.name for check in passed_checks(run.evidence.history.state, attempt)])
        for approval in attempt.approvals:
            listed = approval.signature and run.judgement.signers.get(approval.signature.armoured)
            approvals.append((listed.names[0] if listed else approval.by, bool(approval.signature)))
        notes += [kind for task, kind in facts[landing.run_id].notes if task in (None, landing.task)]
    if unapproved := [landing.task for landing, attempt in work if approvals and not attempt.approvals]:
        notes.append(f"not approved: {', '.join(unapproved)}")
    allowed = people.policy.runs.allow_exceptions if people.policy else ()
    statuses = [status for kind, status in _EVIDENCE_BY_EXCEPTION.items() if kind in account.exceptions]
    person = people.of_run(runs.get(account.runs[-1])) if account.runs else people.of_other_work(account)
    return {
        "repository": repository,
        "commit": commit.id,
        "time": iso_time(account.arrival.time),
        "subject": commit.subject,
        "origin": account.origin,
        "author": commit.author,
        "person": person,
        "team": people.team(person),
        "evidence": next(iter(statuses), "verified" if account.runs else "none"),
        "matched": found.how(commit.id),
        "runs": account.runs,
        "tasks": [{"run": landing.run_id, "task": landing.task, "title": landing.title} for landing, _ in work],
        "agents": _distinct(attempt.route.agent for _, attempt in work),
        "models": _distinct(attempt.model for _, attempt in work),
        "tool_calls": sum(attempt.tool_calls for _, attempt in work),
        "checks": _distinct(name for names in checks for name in names),
        "approvers": _distinct(name for name, _ in approvals),
        "approvals_signed": bool(approvals) and all(signed for _, signed in approvals),
        "policy": _distinct(facts[landing.run_id].policy for landing, _ in work),
        "exceptions": list(account.exceptions),
        "details": account.exceptions,
        "finding": any(kind not in allowed for kind in account.exceptions),
        "notes": _distinct(notes),
        "flags": account.flags,
        "agent_lines": sum(account.added_lines[path] for path in found.agents),
        "edited_lines": sum(account.added_lines[path] for path in found.edited),
        "other_lines": account.other_lines,
        "sampled": False,
        "files_by_others": [*found.edited, *found.omitted, *found.others][:100] if account.origin == "mixed" else [],
    }


def discredited_tasks(rows: Iterable[Row]) -> frozenset[tuple[str, str]]:
    """Return the runs and tasks whose checks and approvals say nothing about the commit that holds their work.

    Either someone edited that commit further, or the work broke a rule, rests on an invalid key, or is repeated.
    """
    discredited = (
        row for row in rows if row["origin"] == "mixed" or {"rule", "invalid-key", "repeated"} & {*row["exceptions"]}
    )
    return frozenset((each["run"], each["task"]) for row in discredited for each in row["tasks"])


def population_csv(rows: Iterable[Row]) -> bytes:
    """Return the rows as CSV."""
    cells = []
    for row in rows:
        lists = {name: ", ".join(row[name]) for name in CSV_COLUMNS if isinstance(row.get(name), list)}
        cells.append(row | lists | {"explanation": ". ".join(row["details"].values())})
    return as_csv(cells, CSV_COLUMNS)
