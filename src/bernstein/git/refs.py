"""The three moves of a branch: opening the run's, landing on it, and promoting it to the user's."""

import time
from dataclasses import dataclass

from bernstein.errors import BernsteinError
from bernstein.evidence.records.actions import Land, Promote, ResumeRun, StartRun
from bernstein.evidence.records.events import Refusal
from bernstein.evidence.records.operator_actions import Clean
from bernstein.git.checkout_update import CheckoutUpdate, InTheWayError, LockedError
from bernstein.git.command import identity
from bernstein.git.repository import Repository
from bernstein.git.user_config import UserConfig
from bernstein.git.work_trees import Workshop
from bernstein.policy.gate import Permit


@dataclass(frozen=True)
class Moved:
    head: str


@dataclass(frozen=True)
class Unsafe:
    cause: Refusal
    why: str


def _swap(repo: Repository, ref: str, expected: str, new: str) -> None:
    repo.git.with_env(identity("Bernstein")).raw("update-ref", "--no-deref", "-m", "bernstein", ref, new, expected)


def open_branch(permit: Permit[StartRun | ResumeRun], repo: Repository) -> None:
    action = permit.redeem()
    if isinstance(action, StartRun):
        _swap(repo, action.branch, "", action.base)
    elif repo.resolve(action.branch) != action.tip:
        _swap(repo, action.branch, "", action.tip)


def land(permit: Permit[Land], workshop: Workshop, message: str, author: str) -> str:
    """Move the run branch to a commit of the checked tree, unless someone moved it first."""
    action = permit.redeem()
    if workshop.repo.current_ref() == action.ref:
        raise BernsteinError(f"{action.ref} is checked out, and moving it would upset your files. Switch away from it.")
    commit = workshop.commit(action.tree, [action.old_tip], message, author)
    _swap(workshop.repo, action.ref, action.old_tip, commit)
    return commit


def landed(repo: Repository, action: Land) -> str | None:
    """The commit that carried out this action, if there is one."""
    tip = repo.resolve(action.ref)
    return tip if tip and repo.commit(tip) == (action.tree, [action.old_tip]) else None


def drop_branch(permit: Permit[Clean], repo: Repository, ref: str, commit: str) -> None:
    permit.redeem()
    repo.git.raw("update-ref", "--no-deref", "-d", ref, commit)


def promote(permit: Permit[Promote], config: UserConfig) -> Moved | Unsafe | None:
    """Fast-forward the user's branch, keeping their uncommitted edits. None means that it now holds the work.

    A failure of the machine is raised, so that the run pauses and `resume` tries again.
    """
    action, update = permit.redeem(), CheckoutUpdate(config)
    with update.exclusively():
        # An editor that runs `git status` holds the index's lock for a moment.
        for pause in (0, 0.2, 0.5, 1):
            time.sleep(pause)
            try:
                return _advance(config.repo, action, update)
            except InTheWayError as error:
                refusal = error
            if not isinstance(refusal, LockedError):
                break
    return Unsafe("checkout", str(refusal))


def _advance(repo: Repository, action: Promote, update: CheckoutUpdate) -> Moved | Unsafe | None:
    current, head = repo.current_ref(), repo.resolve(action.ref)
    if action.ref == "HEAD" and current != "HEAD":
        return Unsafe("checkout", "The run began on a detached HEAD, and a branch is checked out now.")
    if head != action.expected:
        if head and repo.is_ancestor(action.commit, head):
            return None
        if head and repo.is_ancestor(action.expected, head):
            return Moved(head)
        # Merging would bring back the commits that the user dropped.
        return Unsafe("rewritten", "The branch was rewritten or deleted while the run was going.")
    if current == action.ref:
        update.fast_forward(action)
        return None
    checkouts = repo.git.text("worktree", "list", "--porcelain").split("\n")
    # A detached checkout may be rebasing that very branch.
    if f"branch {action.ref}" in checkouts or "detached" in checkouts:
        return Unsafe("checkout", "The branch may be in use in another checkout, or by a rebase.")
    update.move_branch_alone(action)
    return None
