"""Makes throwaway repositories for the demo and for conformance trials."""

import os
from collections.abc import Mapping
from pathlib import Path

from bernstein.errors import UsageError
from bernstein.git.command import Git, author_env, bare_env
from bernstein.git.repository import Repository
from bernstein.git.sparse_checkout import checked_out
from bernstein.git.workspace import folders
from bernstein.text.display import unescape_path


def make_repository(folder: Path, source: Repository | None, programs: Mapping[str, str]) -> None:
    """Make a repository with one commit: the files of the source's HEAD, and `programs` as executable files."""
    folder.mkdir(parents=True)
    git = Git(folder, bare_env() | author_env("Bernstein"))
    head = source.head() if source else ""
    git.raw("init", "--quiet", "--initial-branch=main", f"--object-format={'sha256' if len(head) == 64 else 'sha1'}")
    if source:
        (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(source.objects) + b"\n")
        # A partial clone lacks the files that its sparse checkout leaves out.
        rows = (
            f"{entry.mode} {entry.oid}\t".encode() + unescape_path(path) + b"\0"
            for path, entry in checked_out(source, source.entries(head)).items()
        )
        git.raw("update-index", "-z", "--index-info", stdin=b"".join(rows))
        git.raw("checkout-index", "--all", "--index")
    for name, text in programs.items():
        if (target := folders.path_inside(folder, name)) is None:
            raise UsageError(f"{name} cannot be planted, since it lies behind a link or a file. Name another path.")
        folders.remove(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, encoding="utf-8")
        target.chmod(0o755)
    git.raw("--literal-pathspecs", "add", "--force", "--", *programs)
    git.raw("commit", "--quiet", "--message=First commit")


def commit_all(folder: Path) -> None:
    """Turn a folder into a repository whose one commit holds all its files."""
    git = Git(folder, bare_env() | author_env("Bernstein"))
    git.raw("init", "--quiet", "--initial-branch=main")
    git.raw("add", "--all")
    git.raw("commit", "--quiet", "--message=First commit")
