"""Keeps refs to the candidates that wait for their checks, so that the user's `git gc` cannot delete them."""

from bernstein.git.repository import Repository


def _prefix(run_id: str) -> str:
    return f"refs/bernstein/candidates/{run_id}/"


def keep(repo: Repository, run_id: str, name: str, commit: str) -> None:
    """Point the run's ref `name` at a commit, replacing any earlier commit.

    This takes no permit, because it is part of the effect that built the commit.
    """
    repo.git.raw("update-ref", "--no-deref", _prefix(run_id) + name, commit)


def release(repo: Repository, run_id: str) -> None:
    """Delete the candidate refs of a run that is being sealed or cleaned up."""
    if commands := repo.git.raw("for-each-ref", "--format=delete %(refname)", _prefix(run_id)):
        repo.git.raw("update-ref", "--no-deref", "--stdin", stdin=commands)
