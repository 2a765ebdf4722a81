"""Decides which committed files may be quoted in a prompt."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from bernstein.agents.context.forbidden import forbidden_among
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.paths import covers
from bernstein.git.lfs.offline_filter import Pointer
from bernstein.git.repository import Repository, TreeEntry
from bernstein.text.credentials import find_credentials

MAX_FILE_BYTES = 512 * 2**10
MAX_PATH_CHARS = 500
SKILL_FOLDERS = (".bernstein/skills", ".agents/skills", ".claude/skills", "templates/skills")
"""Where a project keeps skills. If two skills have one name, the one in the earlier folder counts."""

# Tickets, saved plans, settings and skills. A prompt only lists the skills.
_BERNSTEIN_FILES = re.compile(
    rf"(^|/)(\.sdd/|\.bernstein/|bernstein\.ya?ml$)|^({'|'.join(map(re.escape, SKILL_FOLDERS))})/"
)
_VENDORED_GENERATED_OR_SECRET = re.compile(
    r"(^|/)(node_modules|_?vendor|third[_-]party|__snapshots__|dist|\.venv|site-packages)/"
    r"|(\.(lock|lockb|sum|map|snap|svg|ipynb|po|pot)|[.-]min\.(js|css)|[.-]lock\.(json|ya?ml)|_pb2(_grpc)?\.pyi?|\.pb\.\w+)$"
    # These hold passwords, which have no format that a scanner could know.
    r"|(^|/)(\.env(rc|[._-][^/]*)?|[._](netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials|my\.cnf|dockercfg))$"
    r"|(^|/)(credentials|kubeconfig|\.kube/config|\.docker/config\.json)$|\.(env|pem|key|ppk|kubeconfig)$"
    r"|(^|[/._-])(secrets?|credentials)([./][^/]*)?\.(ya?ml|json|toml|ini|txt|conf|properties)$"
    r"|(^|/)\.?secrets/[^/.]+$|\.(tfvars|tfstate)(\.json|\.backup)?$",
    re.IGNORECASE,
)
_GENERATED = re.compile(rb"@generated|do not edit|auto-?generated|generated (automatically|by|from)", re.IGNORECASE)
_MAY_BE_A_PLAN = re.compile(r"\.(ya?ml|json|txt|plan)$|(^|/)[^./]*$", re.IGNORECASE)
_PLAN_KEYS = [re.compile(rb"\b%s[\"']?[ \t]{0,9}:" % key, re.IGNORECASE) for key in (b"stages", b"steps")]
_MAX_MEAN_LINE_BYTES = 1000


def agent_script_paths(agents: Iterable[Manifest], root: Path, project_folder: str = "") -> set[str]:
    """Return the paths that the agents' commands may name.

    A script that is itself an agent is no part of the work, and should not be shown its own source.
    """
    words = (word.strip("\"';") for manifest in agents for part in manifest.command for word in (part, *part.split()))
    return {os.path.relpath(root / project_folder / word, root) for word in words}


def in_project(entries: Mapping[str, TreeEntry], project_folder: str) -> Mapping[str, TreeEntry]:
    """Return the entries in the project's folder. The rest of a large repository would be slow to index."""
    if not project_folder:
        return entries
    return {path: entry for path, entry in entries.items() if path.startswith(f"{project_folder}/")}


def quotable_by_name(
    entries: Mapping[str, TreeEntry], exclude: Collection[str], agent_scripts: Collection[str]
) -> dict[str, TreeEntry]:
    """Return the files that may be quoted, judged by path, mode and size. The entries must have their sizes.

    `exclude` are the user's patterns, and `agent_scripts` are exact paths to leave out.
    """
    # A pattern with no slash matches at any depth, as in .gitignore. Otherwise `*.csv` would match only at the root.
    exclude = [*exclude, *(f"**/{pattern}" for pattern in exclude if "/" not in pattern)]
    exclude += [f"{pattern}/**" for pattern in exclude]
    return {
        path: entry
        for path, entry in entries.items()
        if entry.mode.startswith("100")
        and 0 < entry.size <= MAX_FILE_BYTES
        and len(path) <= MAX_PATH_CHARS
        and not (path in agent_scripts or _BERNSTEIN_FILES.search(path) or _VENDORED_GENERATED_OR_SECRET.search(path))
        and not any(covers(pattern, path) for pattern in exclude)
    }


def without_unreadable(
    files: dict[str, TreeEntry], repo: Repository, commit: str, project_folder: str = ""
) -> dict[str, TreeEntry]:
    """Leave out the files that an agent is forbidden to read, since a prompt goes to the same model."""
    forbidden = forbidden_among(files, repo, commit, project_folder)
    return {path: entry for path, entry in files.items() if path not in forbidden} if forbidden else files


def is_quotable(path: str, data: bytes) -> bool:
    """Return whether a file's content may be quoted: it is not binary, generated, a plan or an LFS pointer.

    A credential also keeps the whole file out, because the lines around it often hold others of no known format.
    """
    return not (
        b"\0" in data
        or Pointer.parse(data)
        or len(data) > _MAX_MEAN_LINE_BYTES * (max(data.count(b"\n"), data.count(b"\r")) + 1)
        or _GENERATED.search(b"\n".join(data[:1000].splitlines()[:5]))
        or (_MAY_BE_A_PLAN.search(path) and all(key.search(data) for key in _PLAN_KEYS))
        or find_credentials(path.encode() + b"\n" + data)
    )
