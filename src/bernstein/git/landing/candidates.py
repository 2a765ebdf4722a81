"""Builds a run's merge commits without a work tree."""

from bernstein.evidence.records.actions import CatchUp, Merge, MergeSpeculatively
from bernstein.git.committer import Committer
from bernstein.git.filters.content_rules import Conflict
from bernstein.git.merges import differences
from bernstein.git.workspace.work_trees import BuiltCommit, WorkTrees
from bernstein.policy.gate import Permit


def merge(
    work_trees: WorkTrees,
    permit: Permit[Merge | MergeSpeculatively | CatchUp],
    message: str,
    *,
    repeatable: bool = False,
    committer: Committer | None = None,
) -> BuiltCommit | Conflict:
    """Merge the permitted change as the user's git would, and commit the result.

    With `repeatable`, a merge that depends on the user's configuration counts as a conflict, because a verifier has no
    configuration and could not repeat it. A commit that is to reach a branch needs a `committer`.
    """
    action = permit.redeem()
    rules = work_trees.content
    if isinstance(action, CatchUp) or work_trees.comparisons.saw_attributes:
        rules.expect_attributes()
    tree = rules.merge(action.onto, action.change)
    if isinstance(tree, Conflict):
        return tree
    is_configured = rules.has_own_attributes or rules.config.merge_settings()
    if repeatable and is_configured and (paths := differences(work_trees.repo, action.onto, action.change, tree)):
        return Conflict(paths)
    parents = [action.onto, action.change] if isinstance(action, CatchUp) else [action.onto]
    return BuiltCommit((committer or work_trees).commit(tree, parents, message, "Bernstein"), tree)
