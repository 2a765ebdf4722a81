"""Builds the merges of a run, without a work tree."""

from bernstein.evidence.records.actions import CatchUp, Foresee, Merge
from bernstein.git.content_rules import Conflict
from bernstein.git.merges import differences
from bernstein.git.work_trees import Built, Workshop
from bernstein.policy.gate import Permit


def merge(
    workshop: Workshop, permit: Permit[Merge | Foresee | CatchUp], message: str, *, repeatable: bool = False
) -> Built | Conflict:
    """Merge as the user's git would. A `repeatable` merge is one that a verifier can redo with no configuration."""
    action, rules = permit.redeem(), workshop.content
    if isinstance(action, CatchUp) or workshop.comparisons.saw_attributes:
        rules.expect_attributes()
    tree = rules.merge(action.onto, action.change)
    if isinstance(tree, Conflict):
        return tree
    is_configured = rules.has_own_attributes or rules.config.merging()
    if repeatable and is_configured and (paths := differences(workshop.repo, action.onto, action.change, tree)):
        return Conflict(paths)
    parents = [action.onto, action.change] if isinstance(action, CatchUp) else [action.onto]
    return Built(workshop.commit(tree, parents, message, "Bernstein"), tree)
