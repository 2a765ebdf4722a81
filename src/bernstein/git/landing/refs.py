"""Moves branches: it creates the run branch, lands commits on it, and promotes it to the user's branch."""

import time
from dataclasses import dataclass

from bernstein.errors import BernsteinError
from bernstein.evidence.records.actions import Land, Promote, ResumeRun, StartRun
from bernstein.evidence.records.events import Refusal
from bernstein.evidence.records.operator_actions import Clean
from bernstein.git.command import author_env
from bernstein.git.committer import Committer
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.landing.checkout_update import CheckoutUpdate, LockedError, UserWorkInTheWayError
from bernstein.git.landing.own_edits import adopt_edits
from bernstein.git.repository import Repository
from bernstein.policy.gate import Permit


@dataclass(frozen=True)
class TargetHasMoved:
    """The user's branch has new commits, which the run must merge before it can be promoted."""

    head: str


@dataclass(frozen=True)
class PromotionRefused:
    """Promotion was refused, because it could lose the user's work or undo a rewrite of the branch."""

    cause: Refusal
    why: str


def _compare_and_swap(repo: Repository, ref: str, expected: str, new: str) -> None:
    """Move a ref to `new`, but only if it is at `expected`. An empty `expected` means that it must not exist."""
    repo.git.with_env(author_env("Bernstein")).raw("update-ref", "--no-deref", "-m", "bernstein", ref, new, expected)


def open_branch(permit: Permit[StartRun | ResumeRun], repo: Repository) -> None:
    """Create the run branch for a new run, or create it again for a resumed run that has lost it."""
    action = permit.redeem()
    if isinstance(action, StartRun):
        _compare_and_swap(repo, action.branch, "", action.base)
    elif repo.resolve(action.branch) != action.tip:
        _compare_and_swap(repo, action.branch, "", action.tip)


def land(permit: Permit[Land], committer: Committer, message: str, author: str) -> str:
    """Commit the checked tree and move the run branch to that commit. This fails if someone else moved the branch."""
    action = permit.redeem()
    if committer.repo.current_ref() == action.ref:
        raise BernsteinError(
            f"{action.ref} is checked out, and moving it would change your files. Switch away from it."
        )
    commit = committer.commit(action.tree, [action.old_tip], message, author)
    _compare_and_swap(committer.repo, action.ref, action.old_tip, commit)
    return commit


def find_landed_commit(repo: Repository, action: Land) -> str | None:
    """Return the commit that carried out this action, or None if the run branch is not at such a commit."""
    tip = repo.resolve(action.ref)
    return tip if tip and repo.tree_and_parents(tip) == (action.tree, [action.old_tip]) else None


def drop_branch(permit: Permit[Clean], repo: Repository, ref: str, commit: str) -> None:
    """Delete a branch, but only if it is still at `commit`."""
    permit.redeem()
    repo.git.raw("update-ref", "--no-deref", "-d", ref, commit)


def promote(
    permit: Permit[Promote], config: UserConfig, own_edits: str | None = None
) -> TargetHasMoved | PromotionRefused | None:
    """Fast-forward the user's branch and keep their uncommitted edits. Return None if the branch holds the work.

    A failure of the machine is raised, so that the run pauses and `resume` tries again. `own_edits` is the commit of
    the user's edits that a session started from.
    """
    action = permit.redeem()
    update = CheckoutUpdate(config)
    with update.lock():
        if own_edits == action.expected and (head := adopt_edits(config, action.ref, action.expected)):
            return TargetHasMoved(head)
        # An editor that runs `git status` holds the index's lock for a moment.
        for pause in (0, 0.2, 0.5, 1):
            time.sleep(pause)
            try:
                return _try_promotion(config.repo, action, update)
            except UserWorkInTheWayError as error:
                refusal = error
            if not isinstance(refusal, LockedError):
                break
    return PromotionRefused("checkout", str(refusal))


def _try_promotion(
    repo: Repository, action: Promote, update: CheckoutUpdate
) -> TargetHasMoved | PromotionRefused | None:
    current = repo.current_ref()
    head = repo.resolve(action.ref)
    if action.ref == "HEAD" and current != "HEAD":
        return PromotionRefused("checkout", "The run began on a detached HEAD, and a branch is checked out now.")
    if head != action.expected:
        if head and repo.is_ancestor(action.commit, head):
            return None
        if head and repo.is_ancestor(action.expected, head):
            return TargetHasMoved(head)
        # Merging would bring back the commits that the user dropped.
        return PromotionRefused("rewritten", "The branch was rewritten or deleted while the run was going.")
    if current == action.ref:
        update.fast_forward(action)
        return None
    checkouts = repo.git.text("worktree", "list", "--porcelain").split("\n")
    # A detached checkout may be rebasing that very branch.
    if f"branch {action.ref}" in checkouts or "detached" in checkouts:
        return PromotionRefused("checkout", "The branch may be in use in another checkout, or by a rebase.")
    update.move_branch_only(action)
    return None
