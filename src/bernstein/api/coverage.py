"""Whether a period's report accounts for every agent commit that reached the current branch in that period."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bernstein.api.review import Review
from bernstein.errors import UsageError
from bernstein.evidence.records.text import count, one_line, short_ref
from bernstein.git.command import GitError
from bernstein.lineage.agent_commits import agent_commits
from bernstein.reports.compliance.evidence import ProvedRun, Step, UncoveredCommit


@dataclass(frozen=True)
class Coverage:
    step: Step
    uncovered: Sequence[UncoveredCommit] = ()
    searched: bool = False


def coverage(review: Review, in_period: Callable[[str], bool], runs: Sequence[ProvedRun]) -> Coverage:
    """`runs` have been compared with git, so a commit that claims only those holds only their work."""
    if not (review.store.root / ".git").exists():
        return Coverage(Step("Coverage", "not checked", "There is no repository here to search for agents' commits."))
    try:
        repo = review.repo
        head, branch = repo.resolve("HEAD"), short_ref(repo.current_ref())
        found = agent_commits(repo, head, in_period) if head else []
    except (UsageError, GitError) as error:
        return Coverage(Step("Coverage", "undecided", f"Git could not be read: {one_line(str(error), 400)}"))
    here = {run.state.run_id for run in runs}
    matched = {commit for run in runs for commit in run.rewritten}
    uncovered = [
        UncoveredCommit(commit.id, commit.subject, tuple(one_line(run, 64) for run in commit.claims()))
        for commit in found
        if not (commit.claims().keys() <= here if commit.claims() else commit.id in matched)
    ]
    whole = not (repo.common_dir / "shallow").exists()
    if uncovered:
        said = (
            f"This report does not cover {count(len(uncovered), 'agent commit')} that reached {branch} in the period."
        )
        return Coverage(Step("Coverage", "not checked", said), uncovered, searched=whole)
    if not whole:
        said = "This clone is shallow, so it may lack agents' commits. Run `git fetch --unshallow`."
        return Coverage(Step("Coverage", "not checked", said))
    said = f"Every commit that reached {branch} in the period and names an agent is in this report ({len(found)})."
    return Coverage(Step("Coverage", "passed", said), searched=True)
