"""Finds the parts of a change that would alter what the user's git runs or connects to, and so need approval."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bernstein.git.filters import attributes
from bernstein.git.filters.content_rules import ContentRules
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.repository import TreeChange
from bernstein.text.display import unescape_path

_WORD = re.compile(r"[\w@+./-]+")
_MODULE = re.compile(r"(?:(?<![\w-])-m|\bimport|\bfrom)\s+(\w+)")
_MAX_SCRIPT_BYTES = 2**20
_NAME_SERVERS = (".gitmodules", ".lfsconfig")
"""The files that tell the user's git where to fetch submodules, and where to send LFS objects."""


def paths_needing_approval(rules: ContentRules, old: str, new: str, changes: Sequence[TreeChange]) -> list[str]:
    """Return the paths that lose a filter, and the changed files that name servers or that a filter may run."""
    paths = list(_changed_programs(rules.config, changes)) if rules.config.commands else []
    paths += [change.path for change in changes if change.path.lower() in _NAME_SERVERS]
    if attribute_files := [change.path for change in changes if attributes.is_attributes_file(change.path)]:
        paths += _paths_losing_filter(rules, old, new)
        # Compare the rules as well, because a removed rule may match no file yet.
        repo = rules.config.repo
        paths += [path for path in attribute_files if _drops_a_filter(repo.read(old, path), repo.read(new, path))]
    return paths


def _paths_losing_filter(rules: ContentRules, old: str, new: str) -> list[str]:
    """Return the paths of the new tree to which the old attributes gave a filter that the new ones do not."""
    entries = rules.config.repo.entries(new)
    with rules.git_for(rules.config.repo.entries(old)) as old_git, rules.git_for(entries) as new_git:
        before, after = attributes.filters_of(old_git, entries), attributes.filters_of(new_git, entries)
    return [path for path, name in before.items() if after.get(path) != name]


def _drops_a_filter(old: str, new: str) -> bool:
    """Return whether the new text of an attributes file removes a filter rule, or adds one that unsets a filter."""

    def rules(text: str, setting: str) -> set[tuple[str, str]]:
        lines = [line.split() for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
        return {(words[0], word) for words in lines for word in words[1:] if re.fullmatch(setting, word)}

    sets_filter, unsets_filter = "filter=.+", "[-!]?filter=?"
    return bool(
        rules(old, sets_filter) - rules(new, sets_filter) or rules(new, unsets_filter) - rules(old, unsets_filter)
    )


def _changed_programs(config: UserConfig, changes: Sequence[TreeChange]) -> Iterator[str]:
    """Yield the changed paths that a filter's or driver's command names, directly or through a script that it names."""
    root = config.repo.root
    commands = "\n".join(config.commands)
    # A path after `$(git rev-parse --show-toplevel)` or `$PWD` is also relative to the checkout.
    words = {word.removeprefix(f"{root}/").removeprefix("PWD/").lstrip("/") for word in _WORD.findall(commands)}
    named_paths = {os.path.normpath(word) for word in words if word}
    scripts = [root / name for name in named_paths if not name.startswith("..") and os.path.isfile(root / name)]
    text = "\n".join(_script_text(script) for script in scripts)
    mentioned = {Path(word).name for word in _WORD.findall(text) if re.search(r"\w[./]\w", word)}
    modules = set(_MODULE.findall(f"{commands}\n{text}"))
    import_folders = {Path(), *(script.parent.relative_to(root) for script in scripts)}
    for change in changes:
        path = Path(os.fsdecode(unescape_path(change.path)))
        top_level_names = [path.relative_to(folder).parts[0] for folder in import_folders if folder in path.parents]
        is_imported = path.suffix == ".py" and any(name.removesuffix(".py") in modules for name in top_level_names)
        if str(path) in named_paths or path.name in mentioned or is_imported:
            yield change.path


def _script_text(path: Path) -> str:
    """Return the start of a script's text, or an empty string if the file is binary."""
    with path.open("rb") as file:
        data = file.read(_MAX_SCRIPT_BYTES)
    return "" if b"\0" in data else data.decode(errors="replace")
