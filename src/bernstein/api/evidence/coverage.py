"""Checks whether a period's report accounts for every agent commit that reached the current branch in that period."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.errors import UsageError
from bernstein.git.command import GitError
from bernstein.lineage.agent_commits import agent_commits
from bernstein.reports.compliance.evidence import UncoveredCommit, VerificationStep, VerifiedRun
from bernstein.text.display import count, one_line, short_ref


@dataclass(frozen=True)
class Coverage:
    """The report's step on coverage, and the agent commits that the report lacks."""

    step: VerificationStep
    uncovered: Sequence[UncoveredCommit] = ()
    searched: bool = False
    """Whether the branch's whole history could be searched."""


def check_coverage(reader: EvidenceReader, in_period: Callable[[str], bool], runs: Sequence[VerifiedRun]) -> Coverage:
    """Search the current branch for agent commits of the period that none of `runs` accounts for.

    `runs` have been compared with git, so a commit that claims only those runs holds only their work.
    """
    if not (reader.store.root / ".git").exists():
        return Coverage(
            VerificationStep("Coverage", "not checked", "There is no repository here to search for agents' commits.")
        )
    try:
        repo = reader.repo
        head = repo.resolve("HEAD")
        branch = short_ref(repo.current_ref())
        commits = agent_commits(repo, head, in_period) if head else []
    except (UsageError, GitError) as error:
        return Coverage(
            VerificationStep("Coverage", "undecided", f"Git could not be read: {one_line(str(error), 400)}")
        )
    reported_runs = {run.state.run_id for run in runs}
    matched_by_content = {commit for run in runs for commit in run.rewritten}
    uncovered = []
    for commit in commits:
        claimed_runs = commit.claims().keys()
        is_covered = claimed_runs <= reported_runs if claimed_runs else commit.id in matched_by_content
        if not is_covered:
            uncovered.append(
                UncoveredCommit(commit.id, commit.subject, tuple(one_line(run, 64) for run in claimed_runs))
            )
    has_full_history = not (repo.common_dir / "shallow").exists()
    if uncovered:
        detail = (
            f"This report does not cover {count(len(uncovered), 'agent commit')} that reached {branch} in the period."
        )
        return Coverage(VerificationStep("Coverage", "not checked", detail), uncovered, searched=has_full_history)
    if not has_full_history:
        detail = "This clone is shallow, so it may lack agents' commits. Run `git fetch --unshallow`."
        return Coverage(VerificationStep("Coverage", "not checked", detail))
    detail = f"Every commit that reached {branch} in the period and names an agent is in this report ({len(commits)})."
    return Coverage(VerificationStep("Coverage", "passed", detail), searched=True)
