"""Applies the user's rules for content in a run's own git directory, which has no configuration otherwise."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bernstein.evidence.records.text import escape_path, unescape_path
from bernstein.git import attributes
from bernstein.git.command import Git, GitError
from bernstein.git.repository import Entry
from bernstein.git.user_config import UserConfig

_MAX_LEARNT_BYTES = 2**20


@dataclass(frozen=True)
class Conflict:
    paths: tuple[str, ...]


class ContentRules:
    def __init__(self, config: UserConfig, git: Git) -> None:
        """`git` works in the run's own git directory, and has no configuration."""
        self.config, self._bare = config, git
        self._overriding, defaults = config.overriding_attributes(), config.default_attributes()
        self.has_own_attributes = bool(self._overriding or defaults)
        self._git = self._with_attributes(git, git.cwd / "git-with-attributes", b"") if self._overriding else git
        if defaults:
            (git.cwd / "attributes").write_bytes(defaults)
            self._git = self._git.with_config({"core.attributesFile": str(git.cwd / "attributes")})
        self.on_decrypted: Callable[[bytes, bytes], None] | None = None
        """If set, work trees hold filtered files as the checkout does. It is given each as shown and as stored."""
        self._reported: set[str] = set()
        self._trees_have_attributes: bool | None = None

    def _with_attributes(self, git: Git, git_dir: Path, more: bytes) -> Git:
        """Return the git in a copy of the run's git directory, whose attributes override those of any tree."""
        source = Path(self._bare.env["GIT_DIR"])
        for name in ("info", "refs"):
            (git_dir / name).mkdir(parents=True, exist_ok=True)
        for name in ("HEAD", "config", "shallow", "info/exclude"):
            if (source / name).exists():
                shutil.copyfile(source / name, git_dir / name)
        (git_dir / "info/attributes").write_bytes(self._overriding + more)
        return git.with_env({"GIT_DIR": str(git_dir)})

    def git_in(self, folder: Path, index: Path) -> Git:
        """Return a git for that work tree, with the user's attributes and none of their programs."""
        return replace(self._git, cwd=folder).with_env({"GIT_WORK_TREE": str(folder), "GIT_INDEX_FILE": str(index)})

    def storing(self, folder: Path, index: Path) -> Git:
        """Like `git_in`, with the settings that `git add` follows in the user's checkout."""
        return self.git_in(folder, index).with_config(self.config.storing())

    def with_filters_for(self, git: Git, filters: Mapping[str, str], git_dir: Path) -> Git:
        """Return a git that stores these paths through these filters, whatever the work tree's attributes say."""
        return self.config.with_filters(self._with_attributes(git, git_dir, attributes.filter_lines(filters)), "clean")

    @contextmanager
    def git_for(self, entries: Mapping[str, Entry]) -> Iterator[Git]:
        """Yield a git that has the attributes of the tree with these entries."""
        with attributes.laid_out(self.config.repo, entries) as folder:
            yield self.git_in(folder, folder / ".git")

    def fill(self, folder: Path, index: Path, tree: str) -> list[str]:
        """Write the tree's files into an empty folder. Return the paths that went through a filter."""
        git = self.git_in(folder, index)
        if not self.on_decrypted:
            git.raw("read-tree", "--reset", "-u", tree)
            return []
        self.config.with_filters(git, "smudge").raw("read-tree", "--reset", "-u", tree)
        decrypted_mark(index).touch()
        entries = self.config.repo.entries(tree, sizes=True)
        filtered = attributes.filters_of(git, entries)
        new = {
            entries[path].oid: folder / os.fsdecode(unescape_path(path))
            for path in filtered
            if entries[path].mode.startswith("100") and entries[path].size <= _MAX_LEARNT_BYTES
        }
        for oid, stored in self.config.repo.blobs(new.keys() - self._reported):
            self.on_decrypted(new[oid].read_bytes(), stored)
            self._reported.add(oid)
        return [path for path, name in filtered.items() if name in self.config.filters]

    def expect_attributes(self) -> None:
        """Say that some tree of this run may have attribute files which the trees merged so far lacked."""
        self._trees_have_attributes = True

    def merge(self, ours: str, theirs: str) -> str | Conflict:
        """Return the tree that the user's `git merge` would give, with `ours` checked out."""
        settings = self.config.merging()
        if not settings:
            # Attributes matter only for a file that both sides changed, which most merges have none of.
            result, merged_files = _merge_tree(self._bare, ours, theirs)
            if not merged_files or (self._trees_have_attributes is False and not self.has_own_attributes):
                return result
        entries = self.config.repo.entries(ours)
        found = any(map(attributes.is_attributes_file, entries))
        self._trees_have_attributes = self._trees_have_attributes or found
        if not (settings or found or self.has_own_attributes):
            return result
        with self.git_for(entries) as git:
            # The filters are for `merge.renormalize`.
            filtering = self.config.with_filters(git.with_config(self.config.storing()), "clean")
            return _merge_tree(self.config.with_merge_drivers(filtering), ours, theirs)[0]

    def merged_tree(self, ours: str, theirs: str) -> str:
        """Like `merge`, for commits that are known to merge."""
        if isinstance(result := self.merge(ours, theirs), Conflict):
            raise GitError("merge-tree", f"{theirs} no longer merges with {ours}: {', '.join(result.paths)}")
        return result


def decrypted_mark(index: Path) -> Path:
    """Return the file whose presence says that the work tree of this index was given decrypted files."""
    return index.with_name("decrypted")


def _merge_tree(git: Git, ours: str, theirs: str) -> tuple[str | Conflict, bool]:
    """Return the result, and whether any file's content was merged."""
    code, stdout, stderr = git.attempt("merge-tree", "--write-tree", "-z", "--name-only", "--messages", ours, theirs)
    if code not in (0, 1) or not stdout:
        raise GitError("merge-tree", stderr)
    answer, _, messages = stdout.partition(b"\0\0")
    tree, *conflicts = answer.rstrip(b"\0").split(b"\0")
    if code:
        return Conflict(tuple(escape_path(path) for path in conflicts)), True
    return tree.decode(), bool(messages)
