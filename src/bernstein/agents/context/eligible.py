"""Which committed files may be quoted in a prompt."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from bernstein.evidence.records.claude_rules import SETTINGS_FILES, unreadable_patterns
from bernstein.evidence.records.credentials import find_credentials
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.paths import covers
from bernstein.git.repository import Entry, Repository

MAX_FILE_BYTES = 512 * 2**10
MAX_PATH_CHARS = 500
SKILL_FOLDERS = (".bernstein/skills", ".agents/skills", ".claude/skills", "templates/skills")
"""Where a project keeps skills. Of two with one name, the first counts."""

# Tickets, saved plans and settings; and skills, of which a prompt holds only the index.
_OURS = re.compile(rf"(^|/)(\.sdd/|\.bernstein/|bernstein\.ya?ml$)|^({'|'.join(map(re.escape, SKILL_FOLDERS))})/")
_BY_NAME = re.compile(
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
_LONGEST_MEAN_LINE = 1000


def agents_own(agents: Iterable[Manifest], root: Path) -> set[str]:
    """What the agents' commands name. A script that is an agent is no part of the work, and would read of itself."""
    words = (word.strip("\"';") for manifest in agents for part in manifest.command for word in (part, *part.split()))
    return {os.path.relpath(root / word, root) for word in words}


def by_name(entries: Mapping[str, Entry], exclude: Collection[str], own: Collection[str]) -> dict[str, Entry]:
    """Those that are worth reading. `entries` have their sizes."""
    # As in .gitignore, or `*.csv` would quietly keep out only those at the root.
    exclude = [*exclude, *(f"**/{pattern}" for pattern in exclude if "/" not in pattern)]
    exclude += [f"{pattern}/**" for pattern in exclude]
    return {
        path: entry
        for path, entry in entries.items()
        if entry.mode.startswith("100")
        and 0 < entry.size <= MAX_FILE_BYTES
        and len(path) <= MAX_PATH_CHARS
        and not (path in own or _OURS.search(path) or _BY_NAME.search(path))
        and not any(covers(pattern, path) for pattern in exclude)
    }


def without_unreadable(files: dict[str, Entry], repo: Repository, commit: str) -> dict[str, Entry]:
    """Leave out the files that the repository forbids Claude Code to read, since a prompt goes to the same model."""
    names = (os.path.relpath(os.path.realpath(repo.root / name), repo.root) for name in SETTINGS_FILES)
    texts = (repo.read(commit, name) for name in {*SETTINGS_FILES, *names})
    patterns = [pattern for text in texts for pattern in unreadable_patterns(text, str(repo.root))]
    return by_name(files, patterns, ()) if patterns else files


def is_quotable(path: str, data: bytes) -> bool:
    """One credential keeps the whole file out: the lines around it often hold others that have no known format."""
    return not (
        b"\0" in data
        or len(data) > _LONGEST_MEAN_LINE * (max(data.count(b"\n"), data.count(b"\r")) + 1)
        or _GENERATED.search(b"\n".join(data[:1000].splitlines()[:5]))
        or (_MAY_BE_A_PLAN.search(path) and all(key.search(data) for key in _PLAN_KEYS))
        or find_credentials(path.encode() + b"\n" + data)
    )
