"""Finds the commits that agents made, among those that reached a branch in a period."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

from bernstein.git import commits
from bernstein.git.commits import Commit
from bernstein.git.repository import Repository

_AGENT_ADDRESS = (
    r"[^<>\s]*@bernstein\.invalid|noreply@anthropic\.com|(?:codex|noreply)@openai\.com|cursoragent@cursor\.com"
    r"|(?:aider|noreply)@aider\.chat|openhands@all-hands\.dev"
    r"|[^<>\s]*\b(?:copilot|copilot-swe-agent\[bot\]|claude\[bot\])@users\.noreply\.github\.com"
)
"""The email addresses with which Bernstein and well-known agents mark their commits."""
_AUTHOR = re.compile(_AGENT_ADDRESS, re.IGNORECASE)
_CO_AUTHOR = re.compile(rf"^[ \t*>-]*+Co-authored-by:[^<\n]*+<(?:{_AGENT_ADDRESS})>", re.IGNORECASE | re.MULTILINE)


def agent_commits(repo: Repository, head: str, in_period: Callable[[str], bool]) -> list[Commit]:
    """Return the commits that say an agent made them, and were made or merged in the period, newest first.

    `in_period` takes a time in the log's format. An agent's work cannot be found if its commit does not mention an
    agent.
    """
    parents: dict[str, list[str]] = {}
    times: dict[str, str] = {}
    by_agent: set[str] = set()
    for row in repo.git.text("rev-list", "--no-commit-header", "--format=%H %P%x00%ct%x00%ae", head, "--").split("\n"):
        ids, seconds, author = row.split("\0", 2)
        commit, *commit_parents = ids.split()
        parents[commit] = commit_parents
        times[commit] = _log_time(seconds)
        if _AUTHOR.fullmatch(author):
            by_agent.add(commit)
    merged_by = _merged_by(head, parents)
    in_range = [commit for commit in times if in_period(times[commit]) or in_period(times[merged_by[commit]])]
    if not in_range:
        return []
    id_lines = "".join(f"{commit}\n" for commit in in_range).encode()
    return [
        commit
        for commit in commits.list_commits(repo, "--no-walk", "--stdin", stdin=id_lines)
        if commit.id in by_agent or commit.claims() or _CO_AUTHOR.search(commit.message)
    ]


def _log_time(seconds: str) -> str:
    """Convert a commit's time to the log's format. Git accepts any number, and gives none for a damaged commit."""
    moment = datetime.fromtimestamp(min(int(seconds or 0), 2**37), UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%S}.000000Z"


def _merged_by(head: str, parents: dict[str, list[str]]) -> dict[str, str]:
    """Map each commit to the commit on the branch's first-parent line that brought it into the branch."""
    first_parents = [head]
    while parents[first_parents[-1]]:
        first_parents.append(parents[first_parents[-1]][0])
    merged_by: dict[str, str] = {}
    for mainline_commit in reversed(first_parents):
        pending = [mainline_commit]
        while pending:
            if (commit := pending.pop()) not in merged_by:
                merged_by[commit] = mainline_commit
                pending += parents[commit]
    return merged_by
