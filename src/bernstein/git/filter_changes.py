"""Finds the parts of a change that would alter what the user's filters and merge drivers do. They need approval."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bernstein.evidence.records.text import unescape_path
from bernstein.git import attributes
from bernstein.git.content_rules import ContentRules
from bernstein.git.repository import Change
from bernstein.git.user_config import UserConfig

_WORD = re.compile(r"[\w@+./-]+")
_MODULE = re.compile(r"(?:(?<![\w-])-m|\bimport|\bfrom)\s+(\w+)")
_MAX_SCRIPT_BYTES = 2**20


def needing_approval(rules: ContentRules, old: str, new: str, changes: Sequence[Change]) -> list[str]:
    """Return the paths that lose a filter, and the changed files that a filter or a merge driver may run."""
    found = list(_programs(rules.config, changes)) if rules.config.commands else []
    if files := [change.path for change in changes if attributes.is_attributes_file(change.path)]:
        found += _unfiltered(rules, old, new)
        # A rule may cover no file yet.
        repo = rules.config.repo
        found += [path for path in files if _drops_a_filter(repo.read(old, path), repo.read(new, path))]
    return found


def _unfiltered(rules: ContentRules, old: str, new: str) -> list[str]:
    entries = rules.config.repo.entries(new)
    with rules.git_for(rules.config.repo.entries(old)) as earlier, rules.git_for(entries) as later:
        before, after = attributes.filters_of(earlier, entries), attributes.filters_of(later, entries)
    return [path for path, name in before.items() if after.get(path) != name]


def _drops_a_filter(old: str, new: str) -> bool:
    def rules(text: str, setting: str) -> set[tuple[str, str]]:
        lines = [line.split() for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
        return {(words[0], word) for words in lines for word in words[1:] if re.fullmatch(setting, word)}

    giving, taking = "filter=.+", "[-!]?filter=?"
    return bool(rules(old, giving) - rules(new, giving) or rules(new, taking) - rules(old, taking))


def _programs(config: UserConfig, changes: Sequence[Change]) -> Iterator[str]:
    """Yield the changed paths that a command names, or that a script in the checkout which it names does."""
    root, commands = config.repo.root, "\n".join(config.commands)
    # What follows `$(git rev-parse --show-toplevel)` or `$PWD` is relative too.
    words = {word.removeprefix(f"{root}/").removeprefix("PWD/").lstrip("/") for word in _WORD.findall(commands)}
    named = {os.path.normpath(word) for word in words if word}
    scripts = [root / name for name in named if not name.startswith("..") and os.path.isfile(root / name)]
    text = "\n".join(_script_text(script) for script in scripts)
    mentioned = {Path(word).name for word in _WORD.findall(text) if re.search(r"\w[./]\w", word)}
    modules = set(_MODULE.findall(f"{commands}\n{text}"))
    searched = {Path(), *(script.parent.relative_to(root) for script in scripts)}
    for change in changes:
        path = Path(os.fsdecode(unescape_path(change.path)))
        inner = [path.relative_to(folder).parts[0] for folder in searched if folder in path.parents]
        is_imported = path.suffix == ".py" and any(name.removesuffix(".py") in modules for name in inner)
        if str(path) in named or path.name in mentioned or is_imported:
            yield change.path


def _script_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MAX_SCRIPT_BYTES)
    return "" if b"\0" in data else data.decode(errors="replace")
