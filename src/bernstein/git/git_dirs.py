"""Writes the minimal git directories that Bernstein works in. `git init` would cost a process, and copy templates."""

from pathlib import Path

OWN_BRANCH = "refs/heads/work"
"""The branch that is checked out in a sandbox."""


def write_git_dir(path: Path, object_format: str, config: str = "") -> None:
    """Write an empty git directory. `config` is added to its configuration file."""
    for name in ("info", "objects/info", "refs/heads"):
        (path / name).mkdir(parents=True, exist_ok=True)
    (path / "HEAD").write_text(f"ref: {OWN_BRANCH}\n")
    version = "[core]\n\trepositoryFormatVersion = 0\n"
    if object_format != "sha1":
        version = f"[core]\n\trepositoryFormatVersion = 1\n[extensions]\n\tobjectFormat = {object_format}\n"
    (path / "config").write_text(version + config, encoding="utf-8", errors="surrogateescape")


def config_line(key: str, value: str) -> str:
    """Return a line of a configuration file that sets a key of the current section to any text."""
    quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'\t{key} = "{quoted}"\n'
