"""Rewrites a history without its hidden files, for the sandboxes that must not read them.

Leaving only their blobs out of the packs would break `git log -p`, `fsck` and `clone`. It would also leave the blobs'
ids in the trees, and an id is enough to guess a short file. The rewritten commits stay in object folders of our own,
and nothing that lands descends from them.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.git.command import Git
from bernstein.git.filters.attributes import c_quoted
from bernstein.git.git_dirs import write_git_dir
from bernstein.git.repository import Repository, TreeChange
from bernstein.git.workspace import folders, hidden_content
from bernstein.git.workspace.hidden_content import Changes, Parents
from bernstein.git.workspace.hidden_paths import HiddenPaths
from bernstein.git.workspace.history_cache import completeness_of, link_files
from bernstein.log import files
from bernstein.system import locks
from bernstein.text.display import unescape_path

_MAX_CACHED_PACKS = 64
_SCRATCH_BRANCH = b"refs/heads/rewritten"
_IDENTITY = re.compile(rb"([^<>]*)<([^<>]*)>\D*(\d{1,18})?(?: ([+-]\d{4}))?")
_SIGNATURE = re.compile(rb"^-----BEGIN (PGP|SSH|SIGNED) .*", re.DOTALL | re.MULTILINE)


@dataclass
class _Rewrite:
    """What has been rewritten so far, and by which rule. It is cached between runs, beside the packs."""

    completeness: str
    former_names: list[str] = field(default_factory=list)
    hidden_blobs: list[str] = field(default_factory=list)
    public_blobs: list[str] = field(default_factory=list)
    """The hidden blobs that the base also has at a visible path, and that therefore stay."""
    commits: dict[str, str] = field(default_factory=dict)
    """The rewritten commit for each real one. A commit from before the first hidden file is its own."""
    packs: list[str] = field(default_factory=list)


class RewrittenHistory:
    """One run's rewritten commits and tags. Only one thread may use it at a time."""

    def __init__(self, repo: Repository, git: Git, folder: Path, hidden: HiddenPaths) -> None:
        """`git` must have no configuration, and `folder` is private scratch space."""
        self._repo = repo
        self._hidden = hidden
        self._folder = folder
        self._packs = folder / "objects/pack"
        self._commits: dict[str, str] = {}
        folders.remove(folder)
        write_git_dir(folder, repo.object_format)
        self._packs.mkdir()
        (folder / "objects/info/alternates").write_bytes(os.fsencode(repo.objects) + b"\n")
        if (repo.common_dir / "shallow").exists():
            shutil.copyfile(repo.common_dir / "shallow", folder / "shallow")
        self.git = git.with_env({"GIT_DIR": str(folder), "GIT_OBJECT_DIRECTORY": str(folder / "objects")})
        """A git that has both the real and the rewritten objects."""

    def start(self, base: str, tips: Collection[str], cache: Path, *, uses_cache: bool) -> dict[str, str]:
        """Rewrite all that these commits and tags reach, and return the new id of each.

        Besides the hidden paths, this drops every file that equals a version of a hidden file, unless `base` shows it.
        """
        commit_by_tip = self._peeled(tips)
        parents = self._parents(commit_by_tip.values())
        shown = {entry.oid for entry in self._hidden.visible(self._repo.entries(base)).values()}
        cache.mkdir(parents=True, exist_ok=True)
        with locks.lock_directory(cache, write=True, wait_s=3600):
            extended = self._extend_cached(cache, parents, shown) if uses_cache else None
            if extended is None:
                folders.remove(cache / "rewritten")
            self._store(cache, extended or self._rewrite_all(parents, shown))
        tags = {tip: self._commits[commit] for tip, commit in commit_by_tip.items() if tip != commit}
        return {tip: self._commits[commit] for tip, commit in commit_by_tip.items()} | self._rewrite_tags(tags)

    def commit_for(self, name: str) -> str:
        """Return the rewritten form of a commit, which may have been made during the run. `name` may be abbreviated."""
        commit = name if name in self._commits else self._peeled([name])[name]
        if commit not in self._commits:
            parents = {each: own for each, own in self._parents([commit]).items() if each not in self._commits}
            self._import(parents, hidden_content.changes_of(self.git, parents), ())
        return self._commits[commit]

    def _peeled(self, names: Collection[str]) -> dict[str, str]:
        """Return the commit that each name leads to."""
        lines = "".join(f"{name}^{{commit}}\n" for name in names).encode()
        commits = self.git.text("cat-file", "--batch-check=%(objectname)", stdin=lines).split("\n")
        return dict(zip(names, commits, strict=True))

    def _parents(self, tips: Collection[str]) -> dict[str, list[str]]:
        """Return the parents of each commit that the tips reach. Parents come before their children."""
        lines = "".join(f"{tip}\n" for tip in sorted(tips)).encode()
        rows = self.git.text("rev-list", "--parents", "--topo-order", "--reverse", "--stdin", stdin=lines).split("\n")
        return {commit: own for commit, *own in map(str.split, rows)}

    def _rewrite_all(self, parents: Parents, shown: set[str]) -> _Rewrite:
        changes = hidden_content.changes_of(self.git, parents)
        former = hidden_content.former_names(self.git, parents, changes, self._hidden)
        blobs = hidden_content.blobs_at(changes, self._hidden, former)
        self._import(parents, changes, blobs - shown)
        return _Rewrite(completeness_of(self._repo), sorted(former), sorted(blobs), sorted(blobs & shown))

    def _extend_cached(self, cache: Path, parents: Parents, shown: set[str]) -> _Rewrite | None:
        """Rewrite only the commits that the cache lacks. Return None if they could change what older ones must lose."""
        cached = _read_cache(cache)
        if cached is None or cached.completeness != completeness_of(self._repo):
            return None
        blobs = set(cached.hidden_blobs)
        new = {commit: own for commit, own in parents.items() if commit not in cached.commits}
        changes = hidden_content.changes_of(self.git, new)
        touched = {change.path for own in changes.values() for change in own}
        touches_hidden = self._hidden.among(touched) or touched.intersection(cached.former_names)
        if touches_hidden or blobs & shown != set(cached.public_blobs):
            return None
        link_files((cache / "rewritten" / name for name in cached.packs), self._packs)
        self._commits = cached.commits
        self._import(new, changes, blobs - shown)
        return cached

    def _store(self, cache: Path, rewrite: _Rewrite) -> None:
        rewrite.commits = self._commits
        rewrite.packs = sorted(os.listdir(self._packs))
        link_files(self._packs.iterdir(), cache / "rewritten")
        files.replace(cache / "rewritten.json", json.dumps(vars(rewrite)).encode())

    def _import(self, parents: Parents, changes: Changes, blobs: Collection[str]) -> None:
        """Write these commits again without the hidden paths and these blobs. Signatures are dropped."""

        def is_dropped(change: TreeChange) -> bool:
            return change.entry is None or change.entry.oid in blobs or self._hidden.covers(change.path)

        marks: dict[str, str] = {}
        for commit, own in parents.items():
            loses_files = any(change.entry and is_dropped(change) for change in changes[commit])
            if loses_files or any(parent in marks or self._commits[parent] != parent for parent in own):
                marks[commit] = f":{len(marks) + 1}"
            else:
                self._commits[commit] = commit
        if not marks:
            return
        stream = bytearray()
        for commit, raw in self._repo.blobs(marks):
            new_parents = [marks.get(parent) or self._commits[parent] for parent in parents[commit]]
            stream += b"".join(_commit_command(raw, marks[commit], new_parents))
            # Deletions come first, since a file may take the place of a folder.
            for change in sorted(changes[commit], key=is_dropped, reverse=True):
                path = c_quoted(unescape_path(change.path))
                if change.entry is None or is_dropped(change):
                    stream += b"D %b\n" % path
                else:
                    stream += b"M %b %b %b\n" % (change.entry.mode.encode(), change.entry.oid.encode(), path)
        exported = self._folder / "marks"
        options = ("--quiet", "--force", "--date-format=raw-permissive", f"--export-marks={exported}")
        self.git.with_config({"fastimport.unpackLimit": "0"}).raw("fast-import", *options, stdin=bytes(stream))
        by_mark = dict(map(str.split, exported.read_text().splitlines()))
        self._commits |= {commit: by_mark[mark] for commit, mark in marks.items()}

    def _rewrite_tags(self, targets: Mapping[str, str]) -> dict[str, str]:
        """Return an annotated tag like each of these that points at its new commit. A tag of a tag skips that tag."""
        rewritten = {}
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            for tag, raw in self._repo.blobs(targets):
                start = f"object {targets[tag]}\ntype commit\n".encode()
                if raw.startswith(start):
                    rewritten[tag] = tag
                else:
                    Path(folder, tag).write_bytes(start + _SIGNATURE.sub(b"", raw.split(b"\n", 2)[2]))
            if changed := [tag for tag in targets if tag not in rewritten]:
                paths = b"".join(c_quoted(os.fsencode(Path(folder, tag))) + b"\n" for tag in changed)
                ids = self.git.text("hash-object", "-w", "-t", "tag", "--literally", "--stdin-paths", stdin=paths)
                rewritten.update(zip(changed, ids.split(), strict=True))
        return rewritten


def _read_cache(cache: Path) -> _Rewrite | None:
    """Return the cached rewrite, or None if it is absent, damaged or in too many pieces."""
    try:
        cached = _Rewrite(**json.loads((cache / "rewritten.json").read_bytes()))
        is_complete = set(cached.packs) <= set(os.listdir(cache / "rewritten"))
    except (OSError, ValueError, TypeError):
        return None
    return cached if is_complete and len(cached.packs) <= 2 * _MAX_CACHED_PACKS else None


def _commit_command(raw: bytes, mark: str, parents: Sequence[str]) -> Iterator[bytes]:
    """Yield the lines of `fast-import` that begin a commit with the people, dates and message of this one."""
    header, _, message = raw.partition(b"\n\n")
    fields = {name: value for name, _, value in (line.partition(b" ") for line in header.split(b"\n"))}
    if not parents:
        yield b"reset %b\n" % _SCRATCH_BRANCH
    yield b"commit %b\nmark %b\n" % (_SCRATCH_BRANCH, mark.encode())
    for role in (b"author", b"committer"):
        yield b"%b %b\n" % (role, _well_formed(fields.get(role, b"")))
    if b"encoding" in fields:
        yield b"encoding %b\n" % fields[b"encoding"]
    yield b"data %d\n%b\n" % (len(message), message)
    for number, parent in enumerate(parents):
        yield b"%b %b\n" % (b"merge" if number else b"from", parent.encode())


def _well_formed(identity: bytes) -> bytes:
    """Return a person and a date as `fast-import` demands them. Old histories hold malformed ones."""
    found = _IDENTITY.match(identity)
    name, address, time, zone = found.groups(b"") if found else (b"", b"", b"", b"")
    return b"%b <%b> %b %b" % (name.strip(), address, time or b"0", zone or b"+0000")
