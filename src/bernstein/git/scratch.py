"""Makes a throw-away repository."""

from pathlib import Path

from bernstein.git.command import Git, bare_env, identity


def commit_all(folder: Path) -> None:
    git = Git(folder, bare_env() | identity("Bernstein"))
    git.raw("init", "--quiet", "--initial-branch=main")
    git.raw("add", "--all")
    git.raw("commit", "--quiet", "--message=First commit")
