"""The files that a git filter such as git-crypt conceals. Agents see them decrypted only after `bernstein trust`."""

import os
from collections.abc import Iterable
from pathlib import Path

from bernstein.errors import UsageError
from bernstein.evidence.records.spec import RunSpec, Task
from bernstein.git.filters import attributes
from bernstein.git.filters.user_config import UserConfig
from bernstein.text.display import escape_path, one_line

PRIVATE_DATA = "decrypted files"
"""A run that may decrypt records this among its private data."""


def filters_in_use(config: UserConfig) -> list[str]:
    """Return the user's filters that apply to some tracked file."""
    if not config.filters:
        return []
    return sorted(config.filters & set(attributes.filters_of(config.repo.git, config.repo.indexed()).values()))


def refuse_concealed_context(config: UserConfig, owners: Iterable[RunSpec | Task]) -> None:
    """Refuse a context file that a filter conceals, because its clear text would reach prompts and the log."""
    repo = config.repo
    names = {file.path for owner in owners for file in owner.context_files}
    if not (names and config.filters):
        return
    targets = (Path(os.path.realpath(repo.root / name)) for name in names)
    relative = [str(target.relative_to(repo.root)) for target in targets if target.is_relative_to(repo.root)]
    by_escaped_path = {escape_path(os.fsencode(name)): name for name in relative}
    for path, filter_name in attributes.filters_of(repo.git, by_escaped_path).items():
        if filter_name not in config.filters:
            continue
        command = ("cat-file", "--filters", f":0:{by_escaped_path[path]}")
        if repo.git.run_unchecked(*command) != config.without_filters(repo.git).run_unchecked(*command):
            raise UsageError(
                f'the context file "{one_line(path)}" is stored through the filter {filter_name}, and prompts are kept '
                "in the log as clear text. Leave it out. After `bernstein trust`, agents can read it in their work "
                "trees."
            )
