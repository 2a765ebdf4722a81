"""Decides what a snapshot does with files that have a filter, such as git-crypt's.

A file is *concealed* if git stores it in another form than the checkout shows. Unless decrypting is allowed, an agent
gets the stored form, which it can move or delete but not edit. It is never stored without its filter.
"""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from bernstein.errors import BernsteinError
from bernstein.evidence.records.file_secrets import SHORTEST, secrets_in
from bernstein.evidence.records.text import unescape_path
from bernstein.git import attributes, folders
from bernstein.git.command import Git
from bernstein.git.content_rules import ContentRules, decrypted_mark
from bernstein.git.index_stats import IndexStat, index_stats
from bernstein.git.repository import Entry
from bernstein.git.work_trees import WorkTree

Scrub = Callable[[str, Path], list[str]]
"""Takes the credentials out of a changed file before git sees it, and says where they were."""

_ENCRYPTING = re.compile(r"crypt|secret|sops|strongbox|vault|gpg|agebox|agenix|(^|-)age$", re.IGNORECASE)
"""Git ignores a filter that is not configured. With one of these names, that would store clear text."""
_FINGERPRINT_BYTES = 32
_MAX_SCANNED_BYTES = 2**20


class FilteredFileError(BernsteinError):
    """The change cannot be stored as the user's git would store it."""


def may_be_converted(rules: ContentRules, tree: WorkTree, changed: Mapping[str, Path]) -> bool:
    """Whether any attribute or setting could apply to the work tree. It starts no process."""
    return (
        rules.has_own_attributes
        or bool(rules.config.filters)
        or "core.autocrlf" in rules.config.storing()
        or any(map(attributes.is_attributes_file, changed))
        or attributes.FILE_NAME.encode() in tree.index.read_bytes()
    )


def prepare(
    rules: ContentRules, git: Git, tree: WorkTree, changed: Mapping[str, Path], scrub: Scrub
) -> tuple[Git, list[str]]:
    """Return the git with which to add the files, and where credentials were. `git` has no filters.

    Raises:
        FilteredFileError: The change edits, or takes out of its filter, a file that it may not.
    """
    stats, tree_before = index_stats(git), git.text("write-tree")
    before = rules.config.repo.entries(tree_before)
    edited = {name: path for name, path in changed.items() if not _is_untouched(path, stats.get(name))}
    files = {name: path for name, path in edited.items() if not path.is_symlink()}
    old = attributes.filters_of(git, {*before, *files}, "--cached")
    new = attributes.filters_of(git, {*before, *files})
    if rules.config.filters:
        # The checkout may have a rule that is not committed.
        of_checkout = attributes.filters_of(rules.config.repo.git, files)
        new = {name: used for name, used in of_checkout.items() if used in rules.config.filters} | new
    kept = {
        name: path
        for name, entry in before.items()
        if (name in old or name in new) and name not in edited and (path := _plain_file(tree, name, entry))
    }
    # A path keeps the filter that it had: removing one is for a person to approve, and this comes before that.
    filters = {name: old.get(name) or new[name] for name in (*files, *kept) if name in old or name in new}
    gaining = {name: path for name, path in kept.items() if name not in old}
    for name in (*files, *gaining):
        if filters.get(name) == "lfs":
            raise FilteredFileError(f"{name} would be stored with Git LFS, which is not supported.")
    if filters or old:
        with rules.git_for(before) as earlier:
            stored = {name: entry for name, entry in before.items() if name in old and entry.mode.startswith("100")}
            _Review(rules, earlier, tree, stored, {**old, **filters}, stats, tree_before).check(
                git, {**files, **gaining}
            )
    # Git reads again any file that is as young as the index, and would convert what is already in its stored form.
    unchanged = (changed.keys() - edited.keys() | kept.keys()) - gaining.keys()
    git.raw("update-index", "-z", "--assume-unchanged", "--stdin", stdin=attributes.listed(unchanged))
    to_store = {name: filters[name] for name in (*files, *gaining) if filters.get(name) in rules.config.filters}
    for name in gaining.keys() & to_store.keys():
        os.utime(gaining[name], (0, 0))
    adding = rules.with_filters_for(git, to_store, tree.folder / "filters") if to_store else git
    found = []
    for name, path in edited.items():
        if name not in to_store or _stores_credentials(adding, tree, name, path, scrub):
            found += scrub(name, path)
    return adding, found


def _is_untouched(path: Path, known: IndexStat | None) -> bool:
    """Git compares whole seconds. Nanoseconds tell that a file is the very one that was checked out."""
    now = path.lstat()
    if known is None or now.st_ctime_ns % 10**9 == 0:
        return False
    return (now.st_ctime_ns, now.st_mtime_ns, now.st_ino % 2**32) == (known.ctime_ns, known.mtime_ns, known.inode)


def _plain_file(tree: WorkTree, name: str, entry: Entry) -> Path | None:
    path = folders.inside(tree.files, os.fsdecode(unescape_path(name)))
    return path if entry.mode.startswith("100") and path and not path.is_symlink() and path.is_file() else None


def _stores_credentials(git: Git, tree: WorkTree, name: str, path: Path, scrub: Scrub) -> bool:
    """Whether the file holds a credential even after its filter. An encrypted file is the right place for one."""
    trial, objects = tree.folder / "trial", tree.folder / "trial-objects"
    trial.write_bytes(path.read_bytes())
    if not scrub(name, trial):
        return False
    objects.mkdir(exist_ok=True)
    apart = git.with_env({"GIT_OBJECT_DIRECTORY": str(objects)})
    oid = apart.text("hash-object", "-w", "--", os.fsdecode(unescape_path(name)))
    trial.write_bytes(apart.raw("cat-file", "blob", oid))
    return bool(scrub(name, trial))


class _Review:
    def __init__(
        self,
        rules: ContentRules,
        earlier: Git,
        tree: WorkTree,
        stored: Mapping[str, Entry],
        filters: Mapping[str, str],
        stats: Mapping[str, IndexStat],
        tree_before: str,
    ) -> None:
        """`stored` are the filtered files that the agent was given, and `earlier` has the attributes of that time."""
        self._config, self._earlier, self._stored, self._filters = rules.config, earlier, stored, filters
        self._is_decrypted = decrypted_mark(tree.index).exists()
        self._deleted = [name for name, entry in stored.items() if not _plain_file(tree, name, entry)]
        self._tree, self._stats, self._tree_before = tree, stats, tree_before
        self._private_parts = cache(self._read_private_parts)
        self._forms = cache(self._read_forms)

    def _read_forms(self, name: str) -> tuple[bytes, bytes | None]:
        """Return the file without its filter and with it. The second is None if that filter is missing."""
        command = ("cat-file", "--filters", f"--path={os.fsdecode(unescape_path(name))}", self._stored[name].oid)
        unfiltered = self._earlier.raw(*command)
        if self._filters[name] not in self._config.filters:
            return unfiltered, None if self._is_locked(name) else unfiltered
        return unfiltered, self._config.with_filters(self._earlier, "smudge").raw(*command)

    def _is_concealed(self, name: str) -> bool:
        unfiltered, shown = self._forms(name)
        return unfiltered != shown

    def _is_locked(self, name: str) -> bool:
        named = self._filters.get(name, "")
        return named not in self._config.filters and bool(_ENCRYPTING.search(named))

    def check(self, git: Git, files: Mapping[str, Path]) -> None:
        """Refuse what cannot be stored. A file that is a copy of a stored form gets the content that it stands for."""
        lines = b"".join(attributes.quoted(unescape_path(name)) + b"\n" for name in files)
        # With line endings as they would be stored. A file that git cannot convert is refused when it is added.
        converted = git.attempt("hash-object", "--stdin-paths", stdin=lines)[1].decode().split()
        converted_ids = dict(zip(files, converted, strict=False))
        sources = {entry.oid: name for name, entry in self._stored.items()}
        for name, path in files.items():
            data = path.read_bytes()
            exact = hashlib.new(self._config.repo.object_format, b"blob %d\0%b" % (len(data), data)).hexdigest()
            source = sources.get(exact) or sources.get(converted_ids.get(name, ""))
            if source and self._is_concealed(source):
                self._restore(source, name, path)
            else:
                self._check_new_content(name, data)

    def _restore(self, source: str, name: str, path: Path) -> None:
        """Put the checkout's form in place of the stored one, which the filter would otherwise convert twice."""
        if self._filters.get(name) != self._filters[source]:
            raise self._leaves_its_filter(source, name)
        if (shown := self._forms(source)[1]) is not None:
            mode = path.stat().st_mode
            # It may be a hard link.
            path.unlink()
            path.write_bytes(shown)
            path.chmod(mode & 0o777)

    def _check_new_content(self, name: str, data: bytes) -> None:
        if self._is_locked(name):
            raise FilteredFileError(
                f"{name} has the filter {self._filters[name]}, which your git configuration does not define, so it "
                "would be stored as clear text. Set the filter up first, for example with `git-crypt unlock`."
            )
        if name in self._stored and not self._is_decrypted and self._is_concealed(name):
            raise self._was_edited(name)
        if not self._is_decrypted:
            for source in filter(self._is_concealed, self._deleted):
                unfiltered = self._forms(source)[0]
                if unfiltered and name not in self._stored and data.startswith(unfiltered[:_FINGERPRINT_BYTES]):
                    raise self._was_edited(source)
            return
        for source in self._stored:
            if self._filters.get(name) != self._filters[source] and self._discloses(data, source):
                raise self._leaves_its_filter(source, name)

    def _discloses(self, data: bytes, source: str) -> bool:
        """Whether the data holds all of a decrypted file, or a secret from it, that is not in the clear already."""
        found = [part for part in self._private_parts(source) if part in data]
        if not found or not self._is_concealed(source):
            return False
        repo, lines = self._config.repo, (line for part in found for line in part.splitlines() if line.strip())
        return not all(repo.holds_text(self._tree_before, line) for line in lines)

    def _read_private_parts(self, source: str) -> list[bytes]:
        path = _plain_file(self._tree, source, self._stored[source])
        untouched = path and _is_untouched(path, self._stats.get(source))
        shown = (path.read_bytes() if path and untouched else self._forms(source)[1] or b"").strip()
        whole = [shown] if len(shown) >= SHORTEST or (shown and source in self._deleted) else []
        return [*whole, *secrets_in(shown[:_MAX_SCANNED_BYTES])]

    def _was_edited(self, name: str) -> FilteredFileError:
        return FilteredFileError(
            f"{name} was edited, but agents see it only as git stores it, through the filter {self._filters[name]}. "
            "Leave it as it is. To let agents read and edit such files, run: bernstein trust"
        )

    def _leaves_its_filter(self, source: str, name: str) -> FilteredFileError:
        return FilteredFileError(
            f"{name} holds the content of {source}, or a secret from it, but does not have its filter "
            f"{self._filters[source]}. Keep it where that filter applies, or move it yourself."
        )
