"""Distinguishes an edit in the checkout from a conversion that git made there, without running any filter."""

import os
from collections.abc import Sequence

from bernstein.git.filters import attributes
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.index_stats import index_stats
from bernstein.git.lfs import pointers
from bernstein.git.repository import Repository
from bernstein.git.sparse_checkout import checked_out
from bernstein.text.display import unescape_path


def only_converted(repo: Repository, commit: str, paths: Sequence[str]) -> set[str]:
    """Return the paths whose file differs from the commit's version only by git's conversions.

    Encodings and `ident` are converted back for the comparison. A filtered file counts as unedited if the index holds
    the commit's version, and the file has the time and size that the index recorded. `git status` uses the same test.
    An LFS file is compared with the digest in its pointer, and a sparse checkout may leave a file out.
    """
    git = UserConfig.read(repo).without_filters(repo.git)
    entries = repo.entries(commit)
    filters = attributes.filters_of(git, paths)
    stats = index_stats(git) if filters else {}
    staged = git.raw("diff-index", "-z", "--cached", "--name-only", commit, "--").split(b"\0") if filters else []
    committed = {path: entries[path] for path in paths if path in entries}
    lfs_pointers = pointers.in_entries(repo, committed)
    included = checked_out(repo, committed)
    unedited = set()
    for path in paths:
        name = os.fsdecode(unescape_path(path))
        file = repo.root / name
        entry = entries.get(path)
        if entry and path not in included and not os.path.lexists(file):
            unedited.add(path)
        if entry is None or file.is_symlink() or not file.is_file():
            continue
        if path in lfs_pointers:
            is_same = pointers.is_content_of(lfs_pointers[path], file)
        elif path not in filters:
            is_same = git.run_unchecked("hash-object", "--", name)[1].decode().strip() == entry.oid
        elif (recorded := stats.get(path)) and unescape_path(path) not in staged:
            current = file.stat()
            is_same = current.st_mtime_ns == recorded.mtime_ns and recorded.size in (0, current.st_size % 2**32)
        else:
            is_same = False
        if is_same:
            unedited.add(path)
    return unedited
