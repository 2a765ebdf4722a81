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
"""By which Bernstein and well-known agents sign their commits."""
_AUTHOR = re.compile(_AGENT_ADDRESS, re.IGNORECASE)
_CO_AUTHOR = re.compile(rf"^[ \t*>-]*+Co-authored-by:[^<\n]*+<(?:{_AGENT_ADDRESS})>", re.IGNORECASE | re.MULTILINE)


def agent_commits(repo: Repository, head: str, in_period: Callable[[str], bool]) -> list[Commit]:
    """Return the commits that say an agent made them, and were made or merged in the period, newest first.

    `in_period` takes a time as the log writes it. Work whose commit says nothing of an agent cannot be found.
    """
    parents, times, by_agent = dict[str, list[str]](), dict[str, str](), set[str]()
    for row in repo.git.text("rev-list", "--no-commit-header", "--format=%H %P%x00%ct%x00%ae", head, "--").split("\n"):
        ids, seconds, author = row.split("\0", 2)
        commit, *earlier = ids.split()
        parents[commit], times[commit] = earlier, _log_time(seconds)
        if _AUTHOR.fullmatch(author):
            by_agent.add(commit)
    brought_by = _brought_by(head, parents)
    chosen = [commit for commit in times if in_period(times[commit]) or in_period(times[brought_by[commit]])]
    if not chosen:
        return []
    found = commits.list_commits(repo, "--no-walk", "--stdin", stdin="".join(f"{one}\n" for one in chosen).encode())
    return [one for one in found if one.id in by_agent or one.claims() or _CO_AUTHOR.search(one.message)]


def _log_time(seconds: str) -> str:
    """Git accepts any number as a date, and gives none for a damaged commit."""
    moment = datetime.fromtimestamp(min(int(seconds or 0), 2**37), UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%S}.000000Z"


def _brought_by(head: str, parents: dict[str, list[str]]) -> dict[str, str]:
    """Map each commit to the commit of the branch's own line, of first parents, that brought it in."""
    line = [head]
    while parents[line[-1]]:
        line.append(parents[line[-1]][0])
    found: dict[str, str] = {}
    for step in reversed(line):
        waiting = [step]
        while waiting:
            if (commit := waiting.pop()) not in found:
                found[commit] = step
                waiting += parents[commit]
    return found
