"""Finds runs' work in commits that do not claim it, and judges it for the CI gate."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from bernstein.git import mainline
from bernstein.git.commits import Commit
from bernstein.git.evidence_listing import mentioning
from bernstein.git.mainline import Arrival
from bernstein.git.repository import GITLINK_MODE, Repository
from bernstein.verify.git_evidence import GitBundles
from bernstein.verify.population.accounts import OLDEST_UNCLAIMED_RUN, Account, account_for
from bernstein.verify.population.runs import StoredRun, load_runs
from bernstein.verify.requirements import BranchClock, CommitVerdict, Requirements, commit_verdict
from bernstein.verify.shortfalls import ALLOWABLE


def similar_runs(commits: list[Commit], bundles: GitBundles) -> dict[str, StoredRun]:
    """Return the recent runs that have some content, or some new file's path, in common with these commits."""
    if not (commits := [commit for commit in commits if len(commit.parents) < 2]):
        return {}
    repo = bundles.repo
    batches = mainline.counted_changes(repo, commits)
    changes = [each.change for batch in batches for files in batch.values() for each in files]
    sides = (side for change in changes for side in (change.entry, change.previous) if side)
    texts = set(repo.digests(side.oid for side in sides if side.mode != GITLINK_MODE).values())
    texts |= {f'"path":{json.dumps(change.path, ensure_ascii=False)}' for change in changes if change.kind == "added"}
    oldest = datetime.now(UTC) - OLDEST_UNCLAIMED_RUN
    recent = {run_id: ref for run_id, ref in bundles.refs.items() if ref.time >= oldest}
    refs = [recent[run_id] for run_id in mentioning(repo, recent, texts)]
    return {run.run_id: run for run in load_runs(repo, refs, bundles.trust_for, bundles.required, None)}


def judge_by_content(
    commits: list[Commit],
    runs: Mapping[str, StoredRun],
    repo: Repository,
    requirements: Requirements,
    clock: BranchClock,
) -> Iterator[CommitVerdict]:
    """Judge the commits that claim no run, since removing a commit's trailers must not lift the rules."""
    # Most of what a merge changes in its first parent is the work of the commits that it merges.
    for candidates, group in (
        (runs, [each for each in commits if len(each.parents) < 2]),
        ({}, [each for each in commits if len(each.parents) > 1]),
    ):
        times = [clock.since(commit.id) if candidates else datetime.now(UTC) for commit in group]
        arrivals = [Arrival(commit, time, time, time) for commit, time in zip(group, times, strict=True)]
        for account in account_for(repo, arrivals, candidates):
            verdict = _verdict_on_account(account, requirements)
            # Only trailers can pass a commit as a run's, because anyone can repeat a change that a run once made.
            if verdict.verdict == "failed":
                yield verdict


def judge_as_squashed(
    base: str,
    head: Commit,
    runs: Mapping[str, StoredRun],
    judged: set[str],
    repo: Repository,
    requirements: Requirements,
    clock: BranchClock,
) -> Iterator[str]:
    """Describe what is wrong with the work that shows only in the range's net change."""
    time = clock.since(head.id)
    for account in account_for(repo, [Arrival(Commit(head.id, (base,), ""), time, time, time)], runs):
        if set(account.runs) - judged and (reason := _verdict_on_account(account, requirements).reason):
            yield reason


def _verdict_on_account(account: Account, requirements: Requirements) -> CommitVerdict:
    commit = account.arrival.commit
    exceptions = {kind: text for kind, text in account.exceptions.items() if kind in ALLOWABLE}
    violations = [text for kind, text in account.exceptions.items() if kind not in (*ALLOWABLE, "misdated")]
    matched = account.attribution.how(commit.id)
    return commit_verdict(commit, tuple(account.runs), matched, exceptions, violations, account.flags, requirements)
