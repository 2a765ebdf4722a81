"""Gives Claude Code a repository's instructions and permission rules, and none of its other settings.

Claude Code has one switch for `CLAUDE.md`, rules, skills and sub-agents together with `.claude/settings.json`, which
can also start programs and redirect calls. So that switch is on, and such a file is kept out of the work tree.
"""

import json
import os
from pathlib import Path

from bernstein.agents.settings_files import read_settings_text
from bernstein.errors import BernsteinError
from bernstein.evidence.records.claude_rules import SETTINGS_FILES, forbidding_rules
from bernstein.evidence.records.manifest import Manifest

NO_HOOKS = '--settings={"disableAllHooks":true}'
"""The argument that marks a manifest as one for which Claude Code's project settings are handled here."""
MAX_RULE_BYTES = 2**16

_SETTINGS = SETTINGS_FILES[0]
_HARMLESS = {"$schema", "attribution", "claudeMdExcludes", "hooks", "includeCoAuthoredBy", "permissions"}
"""A file with only these keys stays in the work tree. `NO_HOOKS` outranks its hooks."""
_HARMLESS_PERMISSIONS = {"additionalDirectories", "allow", "ask", "defaultMode", "deny"}
_NOTE_FILE = ".claude/CLAUDE.md"
_NOTE = (
    "The repository's {path} is kept out of the work tree while you work, and comes back afterwards. "
    "Only if your task is to change that file, start from the output of `git show HEAD:{path}` and write it whole.\n"
)


def with_project_settings(manifest: Manifest, tree: Path) -> Manifest:
    """The agent as it starts in this work tree. Any other agent than Claude Code is returned as it is.

    Raises:
        BernsteinError: The permission rules cannot be passed on.
    """
    if NO_HOOKS not in manifest.command:
        return manifest
    files = filter(None, (_inside(tree, name) for name in SETTINGS_FILES))
    rules = [rule for file in files for rule in forbidding_rules(read_settings_text(tree / file))]
    if any("\0" in rule for rule in rules) or len(json.dumps(rules)) > MAX_RULE_BYTES:
        raise BernsteinError(
            f"the permission rules in {_SETTINGS} hold a NUL or more than {MAX_RULE_BYTES} bytes. Mend that file."
        )
    # As arguments, their paths are relative to the work tree, as they are in the file.
    changes: dict[str, object] = {"command": (*manifest.command, *(f"--disallowedTools={rule}" for rule in rules))}
    if os.path.lexists(tree / _SETTINGS):
        path = _inside(tree, _SETTINGS)
        if path is None or not _is_harmless(read_settings_text(tree / path)):
            note = manifest.home_files.get(_NOTE_FILE, "") + _NOTE.format(path=path or _SETTINGS)
            changes["set_aside"] = (*manifest.set_aside, path or _SETTINGS)
            changes["home_files"] = manifest.home_files | {_NOTE_FILE: note}
    return manifest.model_copy(update=changes)


def _inside(tree: Path, name: str) -> str | None:
    """The path of the file after following links. None if they lead to no file among the tree's own."""
    top, real = Path(os.path.realpath(tree)), Path(os.path.realpath(tree / name))
    if real.is_relative_to(top) and not real.is_relative_to(top / ".git") and os.path.isfile(real):
        return str(real.relative_to(top))
    return None


def _is_harmless(text: str) -> bool:
    try:
        settings = json.loads(text)
    except (ValueError, RecursionError):
        return False
    if not isinstance(settings, dict) or not settings.keys() <= _HARMLESS:
        return False
    permissions = settings.get("permissions", {})
    return isinstance(permissions, dict) and permissions.keys() <= _HARMLESS_PERMISSIONS
