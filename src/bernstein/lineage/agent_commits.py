"""Recognises the commits that say that an agent made them."""

import re

from bernstein.git.commits import Commit

_AGENT_ADDRESS = (
    r"[^<>\s]*@bernstein\.invalid|noreply@anthropic\.com|(?:codex|noreply)@openai\.com|cursoragent@cursor\.com"
    r"|(?:aider|noreply)@aider\.chat|openhands@all-hands\.dev"
    r"|[^<>\s]*\b(?:copilot|copilot-swe-agent\[bot\]|claude\[bot\])@users\.noreply\.github\.com"
)
"""The email addresses with which Bernstein and well-known agents mark their commits."""
_AUTHOR = re.compile(_AGENT_ADDRESS, re.IGNORECASE)
_CO_AUTHOR = re.compile(rf"^[ \t*>-]*+Co-authored-by:[^<\n]*+<(?:{_AGENT_ADDRESS})>", re.IGNORECASE | re.MULTILINE)


def names_an_agent(commit: Commit) -> bool:
    """Return whether the commit says that an agent made it. An agent's commit need not say so."""
    return bool(_AUTHOR.fullmatch(commit.author_address) or commit.claims() or _CO_AUTHOR.search(commit.message))
