"""Builds the merges of a run, without a work tree."""

from bernstein.model.actions import CatchUp, Foresee, Merge
from bernstein.model.text import escape_path
from bernstein.policy.gate import Permit
from bernstein.repo.git import GitError
from bernstein.repo.workshop import Built, Workshop
from bernstein.values import frozen


@frozen
class Conflict:
    paths: tuple[str, ...]


def merge(workshop: Workshop, permit: Permit[Merge | Foresee | CatchUp], message: str) -> Built | Conflict:
    action = permit.redeem()
    options = ("--write-tree", "-z", "--name-only", "--no-messages")
    code, stdout, stderr = workshop.git.attempt("merge-tree", *options, action.onto, action.change)
    if code not in (0, 1) or not stdout:
        raise GitError("merge-tree", stderr)
    tree, *conflicts = stdout.rstrip(b"\0").split(b"\0")
    if code:
        return Conflict(tuple(escape_path(path) for path in conflicts))
    parents = [action.onto, action.change] if isinstance(action, CatchUp) else [action.onto]
    return Built(workshop.commit(tree.decode(), parents, message, "Bernstein"), tree.decode())
