"""Finds the files that decide what a check does because of the settings `env` and `services`."""

import posixpath
import re
from collections.abc import Sequence

from bernstein.evidence.records.project_environment import EnvironmentSettings
from bernstein.evidence.records.spec import Check
from bernstein.git.repository import TreeChange
from bernstein.text.display import escape_path


def service_commands(settings: EnvironmentSettings) -> tuple[Check, ...]:
    """Return the services' commands as checks. They run in each check's sandbox, so their scripts are protected too."""
    return tuple(
        Check(name=service.name, kind="command", target=f"{service.command}\n{service.ready}")
        for service in settings.services
    )


def programs_on_path(
    settings: EnvironmentSettings, checks: Sequence[Check], changes: Sequence[TreeChange], project_folder: str = ""
) -> set[str]:
    """Return the changed programs that a check could find through the PATH in `env`.

    A new one could take the place of any program, such as the test runner. An old one counts if a check names it.
    """
    folders = _folders_on_path(settings, project_folder)
    named = set(re.findall(r"[\w.+-]+", " ".join(check.target for check in checks)))
    programs = set()
    for change in changes:
        folder, name = posixpath.split(change.path)
        if change.path in folders or any(listed.startswith(f"{change.path}/") for listed in folders):
            programs.add(change.path)  # a link in the folder's place
        elif (folder or ".") in folders and (name in named or _becomes_a_program(change)):
            programs.add(change.path)
    return programs


def _becomes_a_program(change: TreeChange) -> bool:
    was_plain = change.previous is None or change.previous.mode == "100644"
    return was_plain and change.entry is not None and change.entry.mode != "100644"


def _folders_on_path(settings: EnvironmentSettings, project_folder: str) -> set[str]:
    """Return the folders of the work tree that `env` puts on PATH."""
    pieces = []
    for part in settings.env.get("PATH", ()):
        if part.kind == "text":
            pieces.append(part.text)
        else:
            pieces.append("." if (part.kind, part.text) == ("sandbox", "PWD") else "/elsewhere")
    folders = "".join(pieces).split(":") if pieces else ()
    from_root = (posixpath.join(project_folder, folder) for folder in folders if not folder.startswith("/"))
    return {escape_path(posixpath.normpath(folder).encode()) for folder in from_root}
