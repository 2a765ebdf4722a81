"""Decides how a snapshot stores files that have a filter, such as git-crypt's.

A filtered file has a *stored* form in git and a *clear* form in the user's checkout. It is *concealed* if the two
differ. Unless the user allows decrypting, an agent gets the stored form, and may move or delete the file but not edit
it. A concealed file is never stored without its filter.
"""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from bernstein.errors import BernsteinError
from bernstein.git.command import Git
from bernstein.git.filters import attributes
from bernstein.git.filters.content_rules import ContentRules, decrypted_marker
from bernstein.git.index_stats import IndexStat, index_stats, is_untouched
from bernstein.git.lfs.store import LFS_FILTER
from bernstein.git.repository import TreeEntry
from bernstein.git.workspace import folders
from bernstein.git.workspace.work_trees import WorkTree, write_tree
from bernstein.text.display import unescape_path
from bernstein.text.file_secrets import MIN_SECRET_LENGTH, secrets_in

Scrub = Callable[[str, Path], list[str]]
"""A function that removes the credentials from a changed file before git reads it, and returns their locations."""

_ENCRYPTING_FILTER = re.compile(r"crypt|secret|sops|strongbox|vault|gpg|agebox|agenix|(^|-)age$", re.IGNORECASE)
"""The names of filters that encrypt. Git ignores a filter that is not configured, and would store clear text."""
_FINGERPRINT_BYTES = 32
_MAX_SCANNED_BYTES = 2**20


class FilteredFileError(BernsteinError):
    """The change cannot be stored as the user's git would store it."""


def may_be_converted(rules: ContentRules, tree: WorkTree, changed: Mapping[str, Path]) -> bool:
    """Return whether any attribute or setting could convert a file of the work tree. This starts no process."""
    return (
        rules.has_own_attributes
        or bool(rules.config.filters)
        or "core.autocrlf" in rules.config.add_settings()
        or any(map(attributes.is_attributes_file, changed))
        or attributes.FILE_NAME.encode() in tree.index.read_bytes()
    )


def prepare(
    rules: ContentRules, git: Git, tree: WorkTree, changed: Mapping[str, Path], scrub: Scrub
) -> tuple[Git, list[str]]:
    """Check and scrub the changed files. Return the git to add them with, and the locations of removed credentials.

    The argument `git` has none of the user's filters.

    Raises:
        FilteredFileError: The change edits a concealed file that it may not edit, or takes content out of its filter.
    """
    stats = index_stats(git)
    tree_before = write_tree(rules.config.repo, git)
    before = rules.config.repo.entries(tree_before)
    edited = {name: path for name, path in changed.items() if not is_untouched(path, stats.get(name))}
    files = {name: path for name, path in edited.items() if not path.is_symlink()}
    old_filters = attributes.filters_of(git, {*before, *files}, "--cached")
    new_filters = attributes.filters_of(git, {*before, *files})
    # LFS conceals nothing, so a file that is written anew need not keep that filter.
    old_filters = {name: old for name, old in old_filters.items() if old != LFS_FILTER or name not in files}
    if rules.config.filters:
        # The checkout may have a rule that is not committed.
        checkout_filters = attributes.filters_of(rules.config.repo.git, files)
        new_filters = {
            name: filter_name for name, filter_name in checkout_filters.items() if filter_name in rules.config.filters
        } | new_filters
    unedited = {
        name: path
        for name, entry in before.items()
        if (name in old_filters or name in new_filters)
        and name not in edited
        and (path := _plain_file(tree, name, entry))
    }
    # A path keeps its old filter. Removing a filter needs a person's approval, which comes only after the snapshot.
    filters = {
        name: old_filters.get(name) or new_filters[name]
        for name in (*files, *unedited)
        if name in old_filters or name in new_filters
    }
    newly_filtered = {name: path for name, path in unedited.items() if name not in old_filters}
    for name in (*files, *newly_filtered):
        if filters.get(name) == LFS_FILTER and not rules.config.lfs:
            raise FilteredFileError(
                f"{name} must be stored with Git LFS, which your git is not set up for. Run: git lfs install"
            )
    if {*filters.values(), *old_filters.values()} - {LFS_FILTER}:
        with rules.git_for(before) as git_before:
            stored = {
                name: entry
                for name, entry in before.items()
                if old_filters.get(name, LFS_FILTER) != LFS_FILTER and entry.mode.startswith("100")
            }
            _FilteredFileCheck(rules, git_before, tree, stored, {**old_filters, **filters}, stats, tree_before).check(
                git, {**files, **newly_filtered}
            )
    # Git rereads any file that is as new as the index, and would convert content that is already in its stored form.
    unchanged = (changed.keys() - edited.keys() | unedited.keys()) - newly_filtered.keys()
    git.raw("update-index", "-z", "--assume-unchanged", "--stdin", stdin=attributes.nul_separated(unchanged))
    to_store = {name: filters[name] for name in (*files, *newly_filtered) if filters.get(name) in rules.config.filters}
    for name, path in newly_filtered.items():
        if name in to_store or filters[name] == LFS_FILTER:
            os.utime(path, (0, 0))
    git_for_adding = rules.with_filters_for(git, to_store, tree.folder / "filters") if to_store else git
    credentials = []
    for name, path in edited.items():
        if name not in to_store or _stores_credentials(git_for_adding, tree, name, path, scrub):
            credentials += scrub(name, path)
    return git_for_adding, credentials


def _plain_file(tree: WorkTree, name: str, entry: TreeEntry) -> Path | None:
    """Return the entry's path in the work tree if a regular file is there, and otherwise None."""
    path = folders.path_inside(tree.files, os.fsdecode(unescape_path(name)))
    return path if entry.mode.startswith("100") and path and not path.is_symlink() and path.is_file() else None


def _stores_credentials(git: Git, tree: WorkTree, name: str, path: Path, scrub: Scrub) -> bool:
    """Return whether the file holds a credential even after its filter. An encrypted file may hold credentials."""
    trial = tree.folder / "trial"
    objects = tree.folder / "trial-objects"
    trial.write_bytes(path.read_bytes())
    if not scrub(name, trial):
        return False
    objects.mkdir(exist_ok=True)
    trial_git = git.with_env({"GIT_OBJECT_DIRECTORY": str(objects)})
    oid = trial_git.text("hash-object", "-w", "--", os.fsdecode(unescape_path(name)))
    trial.write_bytes(trial_git.raw("cat-file", "blob", oid))
    return bool(scrub(name, trial))


class _FilteredFileCheck:
    """Checks one snapshot's changed files against the filtered files that the agent was given."""

    def __init__(
        self,
        rules: ContentRules,
        git_before: Git,
        tree: WorkTree,
        stored: Mapping[str, TreeEntry],
        filters: Mapping[str, str],
        stats: Mapping[str, IndexStat],
        tree_before: str,
    ) -> None:
        """`stored` lists the filtered files that the agent was given. `git_before` has the attributes of that time."""
        self._config = rules.config
        self._git_before = git_before
        self._stored_entries = stored
        self._filters = filters
        self._is_decrypted = decrypted_marker(tree.index).exists()
        self._deleted = [name for name, entry in stored.items() if not _plain_file(tree, name, entry)]
        self._tree = tree
        self._stats = stats
        self._tree_before = tree_before
        self._private_parts = cache(self._read_private_parts)
        self._forms = cache(self._read_forms)

    def _read_forms(self, name: str) -> tuple[bytes, bytes | None]:
        """Return the file's stored and clear forms. The clear form is None if an encrypting filter is missing."""
        command = (
            "cat-file",
            "--filters",
            f"--path={os.fsdecode(unescape_path(name))}",
            self._stored_entries[name].oid,
        )
        unfiltered = self._git_before.raw(*command)
        if self._filters[name] not in self._config.filters:
            return unfiltered, None if self._lacks_encrypting_filter(name) else unfiltered
        return unfiltered, self._config.with_filters(self._git_before, "smudge").raw(*command)

    def _is_concealed(self, name: str) -> bool:
        unfiltered, clear = self._forms(name)
        return unfiltered != clear

    def _lacks_encrypting_filter(self, name: str) -> bool:
        """Return whether the file has an encrypting filter that the user's configuration does not define."""
        filter_name = self._filters.get(name, "")
        return filter_name not in self._config.filters and bool(_ENCRYPTING_FILTER.search(filter_name))

    def check(self, git: Git, files: Mapping[str, Path]) -> None:
        """Refuse files that cannot be stored safely, and replace each copy of a stored form with its clear form."""
        lines = b"".join(attributes.c_quoted(unescape_path(name)) + b"\n" for name in files)
        # These ids are for the line endings that git would store. A file that git cannot convert fails in `git add`.
        converted = git.run_unchecked("hash-object", "--stdin-paths", stdin=lines)[1].decode().split()
        converted_ids = dict(zip(files, converted, strict=False))
        sources = {entry.oid: name for name, entry in self._stored_entries.items()}
        for name, path in files.items():
            data = path.read_bytes()
            exact_id = hashlib.new(self._config.repo.object_format, b"blob %d\0%b" % (len(data), data)).hexdigest()
            source = sources.get(exact_id) or sources.get(converted_ids.get(name, ""))
            if source and self._is_concealed(source):
                self._restore_clear_form(source, name, path)
            else:
                self._check_new_content(name, data)

    def _restore_clear_form(self, source: str, name: str, path: Path) -> None:
        """Replace a stored form with its clear form, because the filter would otherwise convert the content twice."""
        if self._filters.get(name) != self._filters[source]:
            raise self._left_filter_error(source, name)
        if (clear := self._forms(source)[1]) is not None:
            mode = path.stat().st_mode
            # Unlink first, because the file may be a hard link.
            path.unlink()
            path.write_bytes(clear)
            path.chmod(mode & 0o777)

    def _check_new_content(self, name: str, data: bytes) -> None:
        """Check content that is not an exact copy of a concealed file."""
        if self._lacks_encrypting_filter(name):
            raise FilteredFileError(
                f"{name} has the filter {self._filters[name]}, which your git configuration does not define, so it "
                "would be stored as clear text. Set the filter up first, for example with `git-crypt unlock`."
            )
        if name in self._stored_entries and not self._is_decrypted and self._is_concealed(name):
            raise self._edited_error(name)
        if not self._is_decrypted:
            for source in filter(self._is_concealed, self._deleted):
                unfiltered = self._forms(source)[0]
                if unfiltered and name not in self._stored_entries and data.startswith(unfiltered[:_FINGERPRINT_BYTES]):
                    raise self._edited_error(source)
            return
        for source in self._stored_entries:
            if self._filters.get(name) != self._filters[source] and self._discloses(data, source):
                raise self._left_filter_error(source, name)

    def _discloses(self, data: bytes, source: str) -> bool:
        """Return whether the data holds a decrypted file, or a secret from it, that the tree did not yet show."""
        copied_parts = [part for part in self._private_parts(source) if part in data]
        if not copied_parts or not self._is_concealed(source):
            return False
        lines = (line for part in copied_parts for line in part.splitlines() if line.strip())
        return not all(self._config.repo.holds_text(self._tree_before, line) for line in lines)

    def _read_private_parts(self, source: str) -> list[bytes]:
        """Return the texts that must not leave a decrypted file: its whole content, and each secret in it."""
        path = _plain_file(self._tree, source, self._stored_entries[source])
        untouched = path and is_untouched(path, self._stats.get(source))
        clear = (path.read_bytes() if path and untouched else self._forms(source)[1] or b"").strip()
        whole = [clear] if len(clear) >= MIN_SECRET_LENGTH or (clear and source in self._deleted) else []
        return [*whole, *secrets_in(clear[:_MAX_SCANNED_BYTES])]

    def _edited_error(self, name: str) -> FilteredFileError:
        return FilteredFileError(
            f"{name} was edited, but agents see it only as git stores it, through the filter {self._filters[name]}. "
            "Leave it as it is. To let agents read and edit such files, run: bernstein trust"
        )

    def _left_filter_error(self, source: str, name: str) -> FilteredFileError:
        return FilteredFileError(
            f"{name} holds the content of {source}, or a secret from it, but does not have its filter "
            f"{self._filters[source]}. Keep it where that filter applies, or move it yourself."
        )
