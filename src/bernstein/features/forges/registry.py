"""The list of supported forges, and the choice of one for a git remote."""

import contextlib
from pathlib import Path

from bernstein.engine.operator.connections import Connections
from bernstein.errors import UsageError
from bernstein.evidence.records.pulls import Pull
from bernstein.features.forges.github.forge import GitHubForge
from bernstein.features.forges.protocol import Forge
from bernstein.features.forges.remote import ForgeRemote
from bernstein.git.remotes.remote import GitRemote
from bernstein.git.repository import Repository

FORGES: tuple[type[Forge], ...] = (GitHubForge,)
"""The first forge that recognises a remote is used. GitHub accepts every remote, so it must stay last."""


def open_forge(
    folder: Path, connections: Connections, remote_name: str | None = None, repository: str | None = None
) -> ForgeRemote:
    """Return a git remote of the checkout in `folder`, together with its forge. Nothing is contacted.

    Raises:
        UsageError: The remote, the token or the API's URL is missing or malformed.
    """
    remote = GitRemote.named(Repository.open(folder), remote_name)
    forge_class = next(forge for forge in FORGES if forge.recognises(remote))
    return ForgeRemote(forge_class.for_remote(remote, repository, connections), remote, connections)


def forge_for_pull(folder: Path, connections: Connections, pull: Pull) -> ForgeRemote:
    """Return the remote and the forge of a pull request that the log records.

    Raises:
        UsageError: The environment names another server, where the same number would be another pull request.
    """
    remote = open_forge(folder, connections, pull.remote, pull.repository)
    if remote.api_address != pull.api:
        setting = remote.forge.service.setting
        raise UsageError(f"{pull} is at {pull.api}, but {setting} names {remote.api_address}. Correct {setting}.")
    return remote


def parse_repository(text: str) -> str:
    """Return the repository name that the user typed, or raise UsageError if no forge allows such a name."""
    *other_forges, default_forge = FORGES
    for forge in other_forges:
        with contextlib.suppress(UsageError):
            return forge.parse_repository(text)
    return default_forge.parse_repository(text)
