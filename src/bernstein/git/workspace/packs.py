"""Chooses the part of the history to send to a remote sandbox, which cannot see this machine's files."""

import os
from collections.abc import Sequence
from pathlib import Path

from bernstein.git.command import Git, bare_env
from bernstein.git.workspace import submodules
from bernstein.git.workspace.history_cache import link_files, pack_objects

MAX_COMMITS = 50
MAX_WHOLE_BYTES = 32 * 2**20


def history_to_send(git_dir: Path, objects: Path, others: Sequence[str], folder: Path) -> Path:
    """Return the folder of objects to send: `objects` if it is small, or else `folder`, filled with recent history.

    LFS objects count towards the size, and are the first to be left out: the work tree already holds their content.
    No sandbox may have had access to `git_dir` yet, because git on the host reads it.
    """
    if _size(objects) <= MAX_WHOLE_BYTES:
        return objects
    if _size(objects / "pack") <= MAX_WHOLE_BYTES:
        link_files((objects / "pack").iterdir(), folder / "pack")
        return folder
    _pack_latest(git_dir, objects, others, folder)
    return folder


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _pack_latest(git_dir: Path, objects: Path, others: Sequence[str], folder: Path) -> None:
    """Pack the latest commits, each branch's tip and `others`. Mark `git_dir` as shallow where that history ends.

    The same is done for each submodule.
    """
    for name in ("pack", "info"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    alternates = folder / "info/alternates"
    alternates.write_bytes(os.fsencode(objects) + b"\n")
    git = Git(folder, bare_env() | {"GIT_DIR": str(git_dir), "GIT_OBJECT_DIRECTORY": str(folder)})
    listing = git.text("rev-list", "--parents", f"--max-count={MAX_COMMITS}", "HEAD").splitlines()
    listing += git.text("rev-list", "--parents", "--no-walk", "--branches", "--remotes", *others).splitlines()
    parents = {commit: rest for commit, *rest in map(str.split, listing)}
    if boundary := [commit for commit, commit_parents in parents.items() if set(commit_parents) - set(parents)]:
        with (git_dir / "shallow").open("a") as shallow:
            shallow.writelines(f"{commit}\n" for commit in boundary)
    listed = git.text("for-each-ref", "--format=%(objectname) %(refname) %(*objectname)").split("\n")
    rows = (row.split(" ") for row in listed)
    refs = {
        name: oid for oid, name, tagged in rows if (tagged or oid) in parents and name != "refs/remotes/origin/HEAD"
    }
    (git_dir / "packed-refs").write_bytes(os.fsencode("".join(f"{oid} {name}\n" for name, oid in refs.items())))
    wanted = "".join(f"{oid}\n" for oid in {*parents, *refs.values()}).encode()
    pack_objects(git, wanted, folder / "pack", may_lack_trees=True)
    alternates.unlink()
    for path in submodules.active_paths(git):
        _pack_latest(git_dir.parent / path / ".git", objects, (), folder)
