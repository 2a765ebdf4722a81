"""Tells an agent which parts of its work tree it cannot change: submodules, and paths outside a sparse checkout."""

from bernstein.git.repository import GITLINK_MODE, Repository
from bernstein.git.sparse_checkout import SparseCheckout, checked_out
from bernstein.git.workspace import submodules

MAX_LISTED_SUBMODULES = 30


def git_rules(repo: Repository, base: str) -> str:
    """Return the lines to add to the prompt's list of rules. A plain repository has none."""
    rules = []
    if (repo.root / submodules.FILE_NAME).exists():
        gitlinks = {path: entry for path, entry in repo.entries(base).items() if entry.mode == GITLINK_MODE}
        paths = list(checked_out(repo, gitlinks))[:MAX_LISTED_SUBMODULES]
        if names := [path if submodules.is_initialised(repo, path) else f"{path} (empty here)" for path in paths]:
            rules.append(
                f"These folders are submodules: {', '.join(names)}. Your work is refused if you change a file inside "
                "one that git does not ignore, or if you add, move or remove a submodule."
            )
    if SparseCheckout.of(repo):
        rules.append(
            "This is a sparse checkout, and `git sparse-checkout list` shows what it includes. Your work is refused if "
            "you write a file outside that."
        )
    return "".join(f"\n- {rule}" for rule in rules)
