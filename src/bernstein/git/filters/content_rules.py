"""Applies the user's attributes, filters and merge drivers in a run's private git directory.

That directory has no configuration of its own. Each step gets only the parts of the user's configuration that it needs.
"""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bernstein.git.command import Git, GitError
from bernstein.git.filters import attributes
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.lfs import pointers
from bernstein.git.lfs.offline_filter import smudge
from bernstein.git.lfs.store import LFS_FILTER
from bernstein.git.repository import TreeEntry, chunks_contain
from bernstein.git.sparse_checkout import PATTERNS_FILE
from bernstein.text.display import escape_path, unescape_path

_MAX_REPORTED_BYTES = 2**20


@dataclass(frozen=True)
class Conflict:
    """A merge failed in these paths."""

    paths: tuple[str, ...]


class ContentRules:
    """Checks out, stores and merges files for one run as the user's own git would."""

    def __init__(self, config: UserConfig, git: Git) -> None:
        """`git` works in the run's private git directory, and has no configuration."""
        self.config = config
        self._unconfigured_git = git
        self._overriding = config.overriding_attributes()
        defaults = config.default_attributes()
        self.has_own_attributes = bool(self._overriding or defaults)
        self._git = self._with_attributes(git, git.cwd / "git-with-attributes", b"") if self._overriding else git
        if defaults:
            (git.cwd / "attributes").write_bytes(defaults)
            self._git = self._git.with_config({"core.attributesFile": str(git.cwd / "attributes")})
        self._git = config.with_offline_lfs(self._git)
        self.on_decrypted: Callable[[bytes, bytes], None] | None = None
        """If set, work trees get filtered files decrypted, and this is called with each one's clear and stored form."""
        self._reported: set[str] = set()
        self._trees_have_attributes: bool | None = None

    def _with_attributes(self, git: Git, git_dir: Path, extra_rules: bytes) -> Git:
        """Copy the run's git directory to `git_dir`, and return a git that works in the copy.

        The copy's `info/attributes` holds the user's lines and `extra_rules`, and overrides the attributes of any tree.
        """
        source = Path(self._unconfigured_git.env["GIT_DIR"])
        for name in ("info", "refs"):
            (git_dir / name).mkdir(parents=True, exist_ok=True)
        for name in ("HEAD", "config", "shallow", "info/exclude", PATTERNS_FILE):
            if (source / name).exists():
                shutil.copyfile(source / name, git_dir / name)
        (git_dir / "info/attributes").write_bytes(self._overriding + extra_rules)
        return git.with_env({"GIT_DIR": str(git_dir)})

    def git_in(self, folder: Path, index: Path) -> Git:
        """Return a git for this work tree that has the user's attributes and LFS, but runs no program of theirs."""
        return replace(self._git, cwd=folder).with_env({"GIT_WORK_TREE": str(folder), "GIT_INDEX_FILE": str(index)})

    def git_for_add(self, folder: Path, index: Path) -> Git:
        """Return a git like `git_in` that also has the settings that `git add` follows in the user's checkout."""
        return self.git_in(folder, index).with_config(self.config.add_settings())

    def with_filters_for(self, git: Git, filters: Mapping[str, str], git_dir: Path) -> Git:
        """Return a git that stores these paths through these filters, whatever the work tree's attributes say."""
        return self.config.with_filters(self._with_attributes(git, git_dir, attributes.filter_lines(filters)), "clean")

    @contextmanager
    def git_for(self, entries: Mapping[str, TreeEntry]) -> Iterator[Git]:
        """Yield a git that has the attributes of the tree with these entries."""
        with attributes.attributes_folder(self.config.repo, entries) as folder:
            yield self.git_in(folder, folder / ".git")

    def write_files(self, folder: Path, index: Path, tree: str, shared_lfs_store: Path | None) -> list[str]:
        """Write the tree's files into an empty folder, and return the paths that went through a user's filter.

        `shared_lfs_store` gets the LFS objects of those files, and no others.
        """
        git = self.git_in(folder, index)
        if self.config.lfs:
            git = self.config.lfs.with_filter(git, share_with=shared_lfs_store)
        if not self.on_decrypted:
            git.raw("read-tree", "--reset", "-u", tree)
            return []
        self.config.with_filters(git, "smudge").raw("read-tree", "--reset", "-u", tree)
        decrypted_marker(index).touch()
        entries = self.config.repo.entries(tree, sizes=True)
        filtered = {
            path: name
            for path, name in attributes.filters_of(git, entries).items()
            if name != LFS_FILTER and os.path.lexists(folder / os.fsdecode(unescape_path(path)))
        }
        files_by_oid = {
            entries[path].oid: folder / os.fsdecode(unescape_path(path))
            for path in filtered
            if entries[path].mode.startswith("100") and entries[path].size <= _MAX_REPORTED_BYTES
        }
        for oid, stored in self.config.repo.blobs(files_by_oid.keys() - self._reported):
            self.on_decrypted(files_by_oid[oid].read_bytes(), stored)
            self._reported.add(oid)
        return [path for path, name in filtered.items() if name in self.config.filters]

    def contains(self, oid: str, needle: bytes) -> bool:
        """Return whether a stored file contains these bytes. For an LFS pointer, its content is searched."""
        repo, store = self.config.repo, self.config.lfs
        pointer = pointers.in_blobs(repo, [oid]).get(oid) if store and store.folder.is_dir() else None
        if store and pointer:
            return chunks_contain(smudge(pointer.encode(), [store.folder], None), needle)
        return repo.contains(oid, needle)

    def expect_attributes(self) -> None:
        """Note that a tree of this run may have `.gitattributes` files, although those merged so far had none."""
        self._trees_have_attributes = True

    def merge(self, ours: str, theirs: str) -> str | Conflict:
        """Return the tree that the user's `git merge` would give with `ours` checked out, or the conflict."""
        settings = self.config.merge_settings()
        if not settings:
            # Attributes matter only for a file that both sides changed, and most merges have no such file.
            result, merged_files = _merge_tree(self._unconfigured_git, ours, theirs)
            if not merged_files or (self._trees_have_attributes is False and not self.has_own_attributes):
                return result
        entries = self.config.repo.entries(ours)
        has_attribute_files = any(map(attributes.is_attributes_file, entries))
        self._trees_have_attributes = self._trees_have_attributes or has_attribute_files
        if not (settings or has_attribute_files or self.has_own_attributes):
            return result
        with self.git_for(entries) as git:
            # `merge.renormalize` needs the filters.
            filtering = self.config.with_filters(git.with_config(self.config.add_settings()), "clean")
            return _merge_tree(self.config.with_merge_drivers(filtering), ours, theirs)[0]

    def merged_tree(self, ours: str, theirs: str) -> str:
        """Return the merged tree of two commits that are known to merge without a conflict."""
        if isinstance(result := self.merge(ours, theirs), Conflict):
            raise GitError("merge-tree", f"{theirs} no longer merges with {ours}: {', '.join(result.paths)}")
        return result


def decrypted_marker(index: Path) -> Path:
    """Return the path of a marker file, which exists if this index's work tree was given decrypted files."""
    return index.with_name("decrypted")


def _merge_tree(git: Git, ours: str, theirs: str) -> tuple[str | Conflict, bool]:
    """Run `git merge-tree`. Return the tree or the conflict, and whether git merged the content of any file."""
    code, stdout, stderr = git.run_unchecked(
        "merge-tree", "--write-tree", "-z", "--name-only", "--messages", ours, theirs
    )
    if code not in (0, 1) or not stdout:
        raise GitError("merge-tree", stderr)
    result, _, messages = stdout.partition(b"\0\0")
    tree, *conflicts = result.rstrip(b"\0").split(b"\0")
    if code:
        return Conflict(tuple(escape_path(path) for path in conflicts)), True
    return tree.decode(), bool(messages)
