"""Uploads the LFS objects of the commits that Bernstein pushes, as git-lfs's pre-push hook does for `git push`.

The server comes from the user's own git configuration or from the remote's URL. It never comes from `.lfsconfig`,
because that file is part of the tree, and the server gets the user's credentials.
"""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from bernstein.errors import UsageError
from bernstein.evidence.records.operator_actions import ContactService
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.lfs import pointers
from bernstein.git.lfs.offline_filter import MAX_POINTER_BYTES
from bernstein.git.remotes.remote import ALIAS, GitRemote
from bernstein.policy.gate import Permit, PermitError
from bernstein.text.display import one_line

_OBJECTS_PER_COMMAND = 1000


@dataclass(frozen=True)
class LfsUpload:
    """The objects that a push needs, and the server that is to get them."""

    server: GitRemote
    oids: Sequence[str]

    @classmethod
    def for_push(cls, remote: GitRemote, commits: Iterable[str]) -> Self | None:
        """Return the upload for pushing these commits, or None if they need none. Nothing is contacted.

        An object that the user never downloaded is left out, because it can only have come from the server.
        """
        repo = remote.repo
        config = UserConfig.read(repo)
        if not (config.lfs and config.lfs.folder.is_dir()):
            return None
        only_small_blobs = (f"--filter=blob:limit={MAX_POINTER_BYTES + 1}", "--missing=allow-any", "--no-object-names")
        new = repo.git.text("rev-list", "--objects", *only_small_blobs, *commits, "--not", f"--remotes={remote.name}")
        found = pointers.in_blobs(repo, new.split()).values()
        oids = sorted({pointer.oid for pointer in found if pointer.is_in(config.lfs.folder)})
        return cls(lfs_server(remote, config), oids) if oids else None

    def send(self, permit: Permit[ContactService]) -> None:
        """Upload the objects with the user's git-lfs and credentials."""
        if not (action := permit.redeem()).writes:
            raise PermitError("the permit is only for reading")
        # These take precedence over everything that `.lfsconfig` may set.
        git = self.server.permitted_git(action).with_config(dict.fromkeys(("lfs.url", "lfs.pushurl"), self.server.url))
        if action.proxy and self.server.own_proxy:
            git = git.with_config({"http.proxy": self.server.own_proxy})
        for start in range(0, len(self.oids), _OBJECTS_PER_COMMAND):
            self.server.run(git, "lfs", "push", "--object-id", ALIAS, *self.oids[start : start + _OBJECTS_PER_COMMAND])


def lfs_server(remote: GitRemote, config: UserConfig) -> GitRemote:
    """Return the LFS server for a remote.

    Raises:
        UsageError: The user's own git-lfs would use another server, which only `.lfsconfig` names.
    """
    url = _configured_url(config.values, remote.name) or _usual_url(remote)
    effective = _configured_url({**_committed_settings(config), **config.values}, remote.name) or url
    if effective.rstrip("/") != url.rstrip("/"):
        raise UsageError(
            ".lfsconfig names a Git LFS server, and Bernstein connects to no host that only the repository's files "
            f"name. If you trust that server, run: git config lfs.pushurl {shlex.quote(one_line(effective))}"
        )
    try:
        return GitRemote.at(remote.repo, remote.name, url)
    except ValueError:
        raise UsageError("the Git LFS server must be an https, ssh or file URL. Correct git's lfs.url.") from None


def _configured_url(settings: Mapping[str, str], remote_name: str) -> str | None:
    """Return the server that these settings give for uploads, in git-lfs's order of precedence."""
    keys = ("lfs.pushurl", "lfs.url", f"remote.{remote_name}.lfspushurl", f"remote.{remote_name}.lfsurl")
    return next(filter(None, map(settings.get, keys)), None)


def _usual_url(remote: GitRemote) -> str:
    """Return the server that git-lfs derives from a remote's URL."""
    if remote.scheme == "file":
        return f"file://{remote.repo.root / remote.path}"
    if remote.scheme == "ssh":
        return remote.url
    return remote.url.rstrip("/").removesuffix(".git") + ".git/info/lfs"


def _committed_settings(config: UserConfig) -> dict[str, str]:
    """Return the settings in the checkout's `.lfsconfig`, or else in that of its last commit."""
    file = config.repo.root / ".lfsconfig"
    source = f"--file={file}" if file.is_file() else "--blob=HEAD:.lfsconfig"
    listing = config.repo.git.run_unchecked("config", "-z", "--no-includes", source, "--list")[1]
    rows = (row.partition("\n") for row in listing.decode(errors="replace").split("\0") if row)
    return {key: value for key, _, value in rows}
