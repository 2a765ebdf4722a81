"""Whether a run may show agents the files that a filter such as git-crypt conceals."""

import os
from collections.abc import Iterable
from pathlib import Path

from bernstein.engine.operator.config import standing_of
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import RunSpec, Task
from bernstein.evidence.records.text import escape_path, one_line
from bernstein.git import attributes
from bernstein.git.user_config import UserConfig

PIN = "#decrypt"
"""Where, among the pins, the digest of the settings is kept under which agents may see concealed files.

It is a pin of its own, so that trust which was given for something else decrypts nothing.
"""
PRIVATE_DATA = "decrypted files"
"""A run that may decrypt records this among its private data."""


def private_data(root: Path, trusted: str | None) -> tuple[str, ...]:
    """Return what decrypting adds to a run's private data. `trusted` is the digest of its settings, if pinned."""
    return (PRIVATE_DATA,) if trusted and standing_of(root).trusted.get(PIN) == trusted else ()


def filters_in_use(config: UserConfig) -> list[str]:
    """Return the user's filters that apply to some tracked file."""
    if not config.filters:
        return []
    return sorted(config.filters & set(attributes.filters_of(config.repo.git, config.repo.indexed()).values()))


def refuse_concealed_context(config: UserConfig, owners: Iterable[RunSpec | Task]) -> None:
    """Refuse a context file that a filter conceals. It is read from the checkout, and prompts are kept in the log."""
    repo = config.repo
    names = {file.path for owner in owners for file in owner.context_files}
    if not (names and config.filters):
        return
    real = (Path(os.path.realpath(repo.root / name)) for name in names)
    inside = {
        escape_path(os.fsencode(name)): name
        for name in (str(path.relative_to(repo.root)) for path in real if path.is_relative_to(repo.root))
    }
    for path, name in attributes.filters_of(repo.git, inside).items():
        command = ("cat-file", "--filters", f":0:{inside[path]}")
        if name in config.filters and repo.git.attempt(*command) != config.without_filters(repo.git).attempt(*command):
            raise UsageError(
                f'the context file "{one_line(path)}" is stored through the filter {name}, and prompts are kept in the '
                "log as clear text. Leave it out. After `bernstein trust`, agents can read it in their work trees."
            )
