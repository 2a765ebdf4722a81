"""Reads the permission rules in a repository's settings for Claude Code."""

import re

from bernstein.text.jsonc import json_with_comments

SETTINGS_FILES = (".claude/settings.json", ".claude/settings.local.json")
_READ_RULE = re.compile(r"Read\((.+)\)", re.DOTALL)


def forbidding_rules(settings_text: str) -> list[str]:
    """Return the `deny` rules, and also the `ask` rules, because nobody is there to answer."""
    try:
        settings = json_with_comments(settings_text)
    except (ValueError, RecursionError):
        # Claude Code ignores such a file too.
        return []
    permissions = settings.get("permissions") if isinstance(settings, dict) else None
    if not isinstance(permissions, dict):
        return []
    lists = (permissions.get(kind) for kind in ("deny", "ask"))
    rules = (rule for listed in lists if isinstance(listed, list) for rule in listed if isinstance(rule, str))
    return [rule.encode(errors="replace").decode() for rule in rules if rule]


def unreadable_patterns(settings_text: str, root: str) -> list[str]:
    """Return globs for the paths that the rules forbid reading, in the repository at `root`.

    Where a rule is ambiguous, the globs match more paths and not fewer.
    """
    patterns = []
    for rule in map(str.strip, forbidding_rules(settings_text)):
        if rule == "Read":
            patterns.append("**")
        elif match := _READ_RULE.fullmatch(rule):
            # Two slashes begin an absolute path, and one begins a path from the repository's root.
            parts = [part for part in match[1].removeprefix(f"/{root}/").split("/") if part not in ("", ".")]
            patterns.append("/".join(["**", *parts]))
    return patterns
