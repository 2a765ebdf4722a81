"""Reads which paths the user's sparse checkout includes, so that work trees can show the same ones."""

import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self, TypeVar

from bernstein.git.command import Git, bare_env
from bernstein.git.git_dirs import write_git_dir
from bernstein.git.repository import Repository
from bernstein.text.display import escape_path, unescape_path

PATTERNS_FILE = "info/sparse-checkout"
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class SparseCheckout:
    """The patterns of a sparse checkout. In cone mode they name only folders."""

    patterns: bytes
    is_cone: bool

    @classmethod
    def of(cls, repo: Repository) -> Self | None:
        """Return the checkout's patterns, or None if it is not sparse. Most checkouts need no process for that."""

        def is_on(key: str) -> bool:
            return repo.git.text_or_none("config", "--type=bool", key) == "true"

        file = repo.git_dir / PATTERNS_FILE
        if not (file.is_file() and is_on("core.sparseCheckout")):
            return None
        return cls(file.read_bytes(), is_on("core.sparseCheckoutCone"))

    def apply_to(self, git_dir: Path) -> None:
        """Make one of our own git directories sparse in the same way."""
        (git_dir / PATTERNS_FILE).write_bytes(self.patterns)
        with (git_dir / "config").open("a") as config:
            config.write(f"[core]\n\tsparseCheckout = true\n\tsparseCheckoutCone = {str(self.is_cone).lower()}\n")

    def excluded(self, paths: Collection[str]) -> frozenset[str]:
        """Return those of these files that the patterns leave out."""
        return _excluded(self, tuple(paths)) if paths else frozenset()


@lru_cache(4)
def _excluded(sparse: SparseCheckout, paths: tuple[str, ...]) -> frozenset[str]:
    """Let git decide, in an index that has only these paths. Several steps of a run ask about the same commit."""
    with tempfile.TemporaryDirectory(prefix="bernstein-") as name:
        git_dir = Path(name, ".git")
        write_git_dir(git_dir, "sha1")
        sparse.apply_to(git_dir)
        git = Git(Path(name), bare_env() | {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": name})
        listing = b"".join(b"100644 %b\t%b\0" % (b"1" * 40, unescape_path(path)) for path in paths)
        git.raw("update-index", "-z", "--index-info", stdin=listing)
        git.raw("sparse-checkout", "reapply")
        rows = git.raw("ls-files", "-z", "-t").split(b"\0")
    return frozenset(escape_path(row[2:]) for row in rows if row.startswith(b"S "))


def checked_out(repo: Repository, files: Mapping[str, _Value]) -> dict[str, _Value]:
    """Return those of these files, by path, that the user's checkout includes. Work trees hold the same ones."""
    sparse = SparseCheckout.of(repo)
    excluded = sparse.excluded(files) if sparse else frozenset()
    return {path: value for path, value in files.items() if path not in excluded}
