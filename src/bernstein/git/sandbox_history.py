"""The git history that a sandbox is shown: what CI would fetch, and nothing else of the user's repository.

That is the history of the run's base with its tags, and the target and default branches under their local and remote
names. Stashes, other branches and unreachable objects can hold what the user never meant to share.
"""

import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bernstein.git import folders, history_cache
from bernstein.git.command import Git
from bernstein.git.history_cache import Packer, link_files
from bernstein.git.repository import Repository
from bernstein.log.checkout import Checkout

OWN_BRANCH = "refs/heads/work"
"""What is checked out in a sandbox."""
_HEADS, _ORIGIN = "refs/heads/", "refs/remotes/origin/"


@dataclass(frozen=True)
class Start:
    """The commit at which work begins, and the ref that it is meant for."""

    base: str
    target: str


@dataclass(frozen=True)
class _Shown:
    refs: dict[str, str]
    default_branch: str | None
    tips: frozenset[str]
    packer: Packer


class SandboxHistory:
    def __init__(self, repo: Repository, git: Git, folder: Path, start: Start | None) -> None:
        """With no `start`, it is the user's last commit and current branch."""
        self._repo, self._git, self._folder, self._start = repo, git, folder, start
        self._shown: _Shown | None = None
        self._lock = threading.Lock()

    def provide(self, git_dir: Path, objects: Path, wanted: Iterable[str]) -> None:
        """Fill one sandbox's object folder with the history and with `wanted`, and write its refs."""
        with self._lock:
            shown = self._shown = self._shown or self._gather()
        link_files((self._folder / "packs").iterdir(), objects / "pack")
        if new := set(wanted) - shown.tips:
            shown.packer.pack(new, shown.tips, objects / "pack")
        lines = (f"{oid} {name}\n" for name, oid in sorted(shown.refs.items()))
        (git_dir / "packed-refs").write_bytes(os.fsencode("".join(lines)))
        if shown.default_branch:
            (git_dir / _ORIGIN).mkdir(parents=True)
            (git_dir / _ORIGIN / "HEAD").write_bytes(os.fsencode(f"ref: {_ORIGIN}{shown.default_branch}\n"))

    def _gather(self) -> _Shown:
        repo = self._repo
        start = self._start or Start(repo.head(), repo.current_ref())
        refs, default_branch = _branches(repo, start)
        tags = repo.git.text("for-each-ref", "--format=%(refname) %(objectname)", f"--merged={start.base}", "refs/tags")
        refs |= {name: oid for name, _, oid in (row.partition(" ") for row in tags.split("\n") if row)}
        tips = frozenset({start.base, *refs.values()})
        checkout = Checkout.find(repo.root)
        cache = checkout.folder / "history" if checkout else self._folder / "cache"
        folders.remove(self._folder / "packs")
        history_cache.fill(repo, self._git, cache, tips, self._folder / "packs")
        return _Shown(refs, default_branch, tips, Packer(repo, self._git, self._folder / "objects"))


def _branches(repo: Repository, start: Start) -> tuple[dict[str, str], str | None]:
    """Return the branches that checks compare against, and the default one's name."""
    fields = "--format=%(refname) %(objectname) %(symref) %(upstream)"
    rows = [row.split(" ") for row in repo.git.text("for-each-ref", fields, _HEADS, "refs/remotes/").split("\n") if row]
    theirs = {name: oid for name, oid, _, _ in rows}
    named = next((symref.removeprefix(_ORIGIN) for name, _, symref, _ in rows if name == f"{_ORIGIN}HEAD"), None)
    target = start.target.removeprefix(_HEADS) if start.target.startswith(_HEADS) else None
    usual = (name for name in ("main", "master") if _ORIGIN + name in theirs or _HEADS + name in theirs)
    default = named or next(usual, target)
    refs: dict[str, str] = {}
    if default and default != target:
        # Commits of the user's that were never pushed, and are not under the base, stay private.
        fork = theirs.get(_ORIGIN + default) or repo.git.answer("merge-base", start.base, _HEADS + default)
        refs |= {_HEADS + default: fork, _ORIGIN + default: fork} if fork else {}
    if target:
        refs |= {_HEADS + target: start.base, _ORIGIN + target: theirs.get(_ORIGIN + target, start.base)}
        upstream = next((upstream for name, _, _, upstream in rows if name == start.target), "")
        refs |= {upstream: theirs[upstream]} if upstream.startswith("refs/remotes/") and upstream in theirs else {}
    refs = {name: oid for name, oid in refs.items() if not f"{name}/".startswith(f"{OWN_BRANCH}/")}
    return refs, default if default and _ORIGIN + default in refs else None
