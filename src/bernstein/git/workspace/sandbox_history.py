"""Gives a sandbox the git history that CI would fetch, and nothing else from the user's repository.

That is the history of the run's base with its tags, and the target and default branches under their local and remote
names. Stashes, other branches and unreachable objects can hold data that the user never meant to share.
"""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bernstein.crypto.canonical import sha256
from bernstein.git.command import Git, GitError
from bernstein.git.git_dirs import OWN_BRANCH
from bernstein.git.repository import Repository
from bernstein.git.workspace import folders, history_cache
from bernstein.git.workspace.hidden_paths import HiddenPaths
from bernstein.git.workspace.history_cache import Packer, link_files

if TYPE_CHECKING:
    from bernstein.git.workspace.rewritten_history import RewrittenHistory

_HEADS, _ORIGIN = "refs/heads/", "refs/remotes/origin/"


@dataclass(frozen=True)
class RunStart:
    """The commit at which a run's work begins, and the ref that the work is meant for."""

    base: str
    target: str


@dataclass(frozen=True)
class _VisibleHistory:
    """The refs that every sandbox of a run gets, and the commits and tags whose objects are packed."""

    refs: dict[str, str]
    default_branch: str | None
    tips: frozenset[str]
    packer: Packer
    rewritten: "RewrittenHistory | None"


class SandboxHistory:
    """Packs a run's history once, and provides it to each sandbox."""

    def __init__(
        self,
        repo: Repository,
        git: Git,
        folder: Path,
        start: RunStart | None,
        find_cache: Callable[[], Path],
        hidden: HiddenPaths | None = None,
    ) -> None:
        """Without `start`, the history is that of the user's last commit and current branch.

        With `hidden`, the history is rewritten without those paths.
        """
        self._hidden = hidden
        self._find_cache = find_cache
        self._repo = repo
        self._git = git
        self._folder = folder
        self._start = start
        self._visible: _VisibleHistory | None = None
        self._lock = threading.Lock()

    def as_shown(self, commit: str) -> str:
        """Return the id that a commit has in a sandbox."""
        if not self._hidden:
            return commit
        with self._lock:
            rewritten = self._collected().rewritten
            assert rewritten
            return rewritten.commit_for(commit)

    def provide(self, git_dir: Path, objects: Path, shown: Sequence[str], others: Sequence[str]) -> None:
        """Fill one sandbox's object folder with the history and with further objects, and write its refs.

        `shown` are commits and trees by their ids in the sandbox. `others` are real commits, and the sandbox's git
        finds each by that name even if it has been rewritten.
        """
        with self._lock:
            visible = self._collected()
        named = {name: self.as_shown(name) for name in others}
        for name, commit in named.items():
            if commit != name:
                (git_dir / "refs" / name).write_text(f"{commit}\n")
        link_files((self._folder / "packs").iterdir(), objects / "pack")
        if new := {*shown, *named.values()} - visible.tips:
            visible.packer.pack(new, visible.tips, objects / "pack")
        lines = (f"{oid} {name}\n" for name, oid in sorted(visible.refs.items()))
        (git_dir / "packed-refs").write_bytes(os.fsencode("".join(lines)))
        if visible.default_branch:
            (git_dir / _ORIGIN).mkdir(parents=True)
            (git_dir / _ORIGIN / "HEAD").write_bytes(os.fsencode(f"ref: {_ORIGIN}{visible.default_branch}\n"))

    def _collected(self) -> _VisibleHistory:
        self._visible = self._visible or self._collect()
        return self._visible

    def _collect(self) -> _VisibleHistory:
        repo = self._repo
        start = self._start or RunStart(repo.head(), repo.current_ref())
        refs, default_branch = _visible_branches(repo, start)
        tags = repo.git.text("for-each-ref", "--format=%(refname) %(objectname)", f"--merged={start.base}", "refs/tags")
        refs |= {name: oid for name, _, oid in (row.partition(" ") for row in tags.split("\n") if row)}
        tips = frozenset({start.base, *refs.values()})
        if not self._hidden:
            packer = self._pack(self._git, self._find_cache(), tips)
            return _VisibleHistory(refs, default_branch, tips, packer, None)
        cache = self._find_cache() / f"hide.{sha256(ascii(self._hidden.globs).encode())[:16]}"
        rewrite = partial(self._rewrite, self._hidden, start.base, refs, default_branch, cache)
        try:
            return rewrite(uses_cache=True)
        except GitError:
            # A cached commit can need a tree that was unreachable in the user's repository, and has been pruned.
            return rewrite(uses_cache=False)

    def _rewrite(
        self,
        hidden: HiddenPaths,
        base: str,
        refs: dict[str, str],
        default_branch: str | None,
        cache: Path,
        *,
        uses_cache: bool,
    ) -> _VisibleHistory:
        """Return the history without the hidden paths, with the same refs at the rewritten commits and tags."""
        from bernstein.git.workspace.rewritten_history import RewrittenHistory  # most runs hide nothing

        rewritten = RewrittenHistory(self._repo, self._git, self._folder / "rewritten", hidden)
        new_ids = rewritten.start(base, {base, *refs.values()}, cache, uses_cache=uses_cache)
        tips = frozenset(new_ids.values())
        new_refs = {name: new_ids[oid] for name, oid in refs.items()}
        return _VisibleHistory(new_refs, default_branch, tips, self._pack(rewritten.git, cache, tips), rewritten)

    def _pack(self, git: Git, cache: Path, tips: frozenset[str]) -> Packer:
        """Write the packs that every sandbox gets, and return the packer for what only some get."""
        folders.remove(self._folder / "packs")
        history_cache.write_packs(self._repo, git, cache, tips, self._folder / "packs")
        return Packer(self._repo, git, self._folder / "objects")


def _visible_branches(repo: Repository, start: RunStart) -> tuple[dict[str, str], str | None]:
    """Return the branches that checks may compare against, and the name of the default branch."""
    fields = "--format=%(refname) %(objectname) %(symref) %(upstream)"
    rows = [row.split(" ") for row in repo.git.text("for-each-ref", fields, _HEADS, "refs/remotes/").split("\n") if row]
    user_refs = {name: oid for name, oid, _, _ in rows}
    origin_head = next((symref.removeprefix(_ORIGIN) for name, _, symref, _ in rows if name == f"{_ORIGIN}HEAD"), None)
    target = start.target.removeprefix(_HEADS) if start.target.startswith(_HEADS) else None
    conventional = (name for name in ("main", "master") if _ORIGIN + name in user_refs or _HEADS + name in user_refs)
    default = origin_head or next(conventional, target)
    refs: dict[str, str] = {}
    if default and default != target:
        # The user's commits stay private if they were never pushed and are not ancestors of the base.
        fork = user_refs.get(_ORIGIN + default) or repo.git.text_or_none("merge-base", start.base, _HEADS + default)
        if fork:
            refs |= {_HEADS + default: fork, _ORIGIN + default: fork}
    if target:
        refs |= {_HEADS + target: start.base, _ORIGIN + target: user_refs.get(_ORIGIN + target, start.base)}
        upstream = next((upstream for name, _, _, upstream in rows if name == start.target), "")
        if upstream.startswith("refs/remotes/") and upstream in user_refs:
            refs[upstream] = user_refs[upstream]
    refs = {name: oid for name, oid in refs.items() if not f"{name}/".startswith(f"{OWN_BRANCH}/")}
    return refs, default if default and _ORIGIN + default in refs else None
