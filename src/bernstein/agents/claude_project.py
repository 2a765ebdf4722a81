"""Gives Claude Code a repository's instructions and permission rules, but none of the repository's other settings.

One switch in Claude Code loads `CLAUDE.md`, rules, skills and sub-agents, and also `.claude/settings.json`, which can
start programs and redirect model calls. Bernstein leaves the switch on, and keeps a settings file that could do harm
out of the work tree.
"""

import json
import os
from pathlib import Path

from bernstein.agents.settings_files import read_settings_text
from bernstein.config.project_folder import in_enclosing_folders
from bernstein.errors import BernsteinError
from bernstein.evidence.records.claude_rules import SETTINGS_FILES, forbidding_rules
from bernstein.evidence.records.manifest import Manifest

NO_HOOKS = '--settings={"disableAllHooks":true}'
"""This argument turns Claude Code's hooks off. This module handles exactly the manifests that pass it."""
MAX_RULE_BYTES = 2**16

_SHARED_SETTINGS = SETTINGS_FILES[0]
_HARMLESS_KEYS = {"$schema", "attribution", "claudeMdExcludes", "hooks", "includeCoAuthoredBy", "permissions"}
"""A file with only these keys stays in the work tree. `NO_HOOKS` overrides the file's hooks."""
_HARMLESS_PERMISSIONS = {"additionalDirectories", "allow", "ask", "defaultMode", "deny"}
_NOTE_FILE = ".claude/CLAUDE.md"
_NOTE = (
    "The repository's {path} is kept out of the work tree while you work, and comes back afterwards. "
    "Only if your task is to change that file, start from the output of `git show HEAD:{path}` and write it whole.\n"
)


def with_project_settings(manifest: Manifest, tree: Path, project_folder: str = "") -> Manifest:
    """Return the manifest adjusted for the settings in this work tree. Other agents' manifests are unchanged.

    The settings in the project's folder count, and so do those in each folder above it.

    Raises:
        BernsteinError: The permission rules cannot be passed as arguments.
    """
    if NO_HOOKS not in manifest.command:
        return manifest
    files = filter(
        None, (_resolve_in_tree(tree, name) for name in in_enclosing_folders(project_folder, SETTINGS_FILES))
    )
    rules = [rule for file in files for rule in forbidding_rules(read_settings_text(tree / file))]
    if any("\0" in rule for rule in rules) or len(json.dumps(rules)) > MAX_RULE_BYTES:
        raise BernsteinError(
            f"the permission rules in {_SHARED_SETTINGS} hold a NUL or more than {MAX_RULE_BYTES} bytes. Fix that file."
        )
    # Paths in rules that are passed as arguments are relative to the project's folder, as they are in its file.
    changes: dict[str, object] = {"command": (*manifest.command, *(f"--disallowedTools={rule}" for rule in rules))}
    harmful = []
    for name in in_enclosing_folders(project_folder, [_SHARED_SETTINGS]):
        path = _resolve_in_tree(tree, name)
        if os.path.lexists(tree / name) and (path is None or not _is_harmless(read_settings_text(tree / path))):
            harmful.append(path or name)
    if harmful:
        note = manifest.home_files.get(_NOTE_FILE, "") + "".join(_NOTE.format(path=path) for path in harmful)
        changes["set_aside"] = (*manifest.set_aside, *harmful)
        changes["home_files"] = manifest.home_files | {_NOTE_FILE: note}
    return manifest.model_copy(update=changes)


def _resolve_in_tree(tree: Path, name: str) -> str | None:
    """Return a file's path in the tree after following links, or None if they lead to none of the tree's files."""
    root, real = Path(os.path.realpath(tree)), Path(os.path.realpath(tree / name))
    if real.is_relative_to(root) and not real.is_relative_to(root / ".git") and os.path.isfile(real):
        return str(real.relative_to(root))
    return None


def _is_harmless(text: str) -> bool:
    """Return whether a settings file is valid JSON, and has only keys that are known to be safe."""
    try:
        settings = json.loads(text)
    except (ValueError, RecursionError):
        return False
    if not isinstance(settings, dict) or not settings.keys() <= _HARMLESS_KEYS:
        return False
    permissions = settings.get("permissions", {})
    return isinstance(permissions, dict) and permissions.keys() <= _HARMLESS_PERMISSIONS
