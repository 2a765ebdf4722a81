"""Finds the user's LFS store, and gives a git the offline filter for it."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bernstein.git.command import Git
from bernstein.git.git_dirs import config_line
from bernstein.git.repository import Repository

LFS_FILTER = "lfs"
_SCRIPT = Path(__file__).with_name("offline_filter.py")


@dataclass(frozen=True)
class LfsStore:
    """The folder in which the user's git-lfs keeps content, and from which their `git push` uploads it."""

    folder: Path

    @classmethod
    def of(cls, repo: Repository, settings: Mapping[str, str]) -> Self | None:
        """Return the store, or None if the user's git has no LFS filter. `settings` is the user's configuration."""
        if not any(settings.get(f"filter.{LFS_FILTER}.{kind}") for kind in ("process", "clean")):
            return None
        return cls(repo.common_dir / (settings.get("lfs.storage") or "lfs"))

    def with_filter(self, git: Git, *, stores: bool = False, share_with: Path | None = None) -> Git:
        """Return a git that converts LFS files without git-lfs and without the network.

        Args:
            stores: Whether new content goes into the store. Otherwise only its pointer is computed, because git also
                converts files to compare them, before they have been searched for credentials.
            share_with: Another store, which gets each object that is checked out.
        """
        folders = (self.folder, self.folder if stores else "", share_with or "")
        command = shlex.join(map(str, (sys.executable, "-I", "-S", _SCRIPT, *folders)))
        settings = {"process": command, "clean": "", "smudge": "", "required": "true"}
        return git.with_config({f"filter.{LFS_FILTER}.{key}": value for key, value in settings.items()})


def is_used_by(repo: Repository, commit: str) -> bool:
    """Return whether any `.gitattributes` file of the commit gives a path to LFS."""
    rule = rf"^[^#].*[[:space:]]filter={LFS_FILTER}([[:space:]]|$)"
    return repo.git.run_unchecked("grep", "-qE", rule, commit, "--", ":(top,glob)**/.gitattributes")[0] == 0


def give_filter_to_sandbox(git_dir: Path, shared_store: str, *, has_objects: bool) -> None:
    """Let a sandbox's git convert LFS files, so that its `status`, `diff`, `stash` and `restore` work as the user's do.

    `shared_store` is the path, from the top of the work tree, of the objects that were checked out, if any were.
    """
    shutil.copyfile(_SCRIPT, git_dir / "lfs-filter.py")
    # A container has its own Python.
    python = f'"$(command -v {shlex.quote(os.path.realpath(sys.executable))} || echo python3)"'
    command = f"exec {python} -I -S .git/lfs-filter.py {shlex.quote(shared_store)} .git/lfs ''"
    with (git_dir / "config").open("ab") as config:
        config.write(os.fsencode(f'[filter "{LFS_FILTER}"]\n{config_line("process", command)}\trequired = true\n'))
        if has_objects:
            # A sandbox sees another owner or inode than the index has, and its git would hash every large file again.
            config.write(b"[core]\n\tcheckStat = minimal\n\ttrustctime = false\n")
