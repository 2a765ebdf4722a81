"""Access to a git remote and to its forge's API. Every connection passes the policy gate and is recorded."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace

from bernstein.engine.operator.connections import Connections
from bernstein.errors import UsageError
from bernstein.evidence.records.environment import HostPort
from bernstein.evidence.records.network import authority, host_and_port
from bernstein.evidence.records.operator_actions import ContactService
from bernstein.features.forges.protocol import Forge
from bernstein.git.remotes.lfs_upload import LfsUpload
from bernstein.git.remotes.remote import GitRemote
from bernstein.net.client import Client
from bernstein.net.outbound import proxy_for
from bernstein.text.display import one_line

_LFS_STORAGE_HOSTS = (
    " git-lfs uploads to any host that its server names. Push the run's branch yourself with `git push`, and then "
    "run `bernstein pr`."
)


@dataclass(frozen=True)
class ForgeRemote:
    """A repository on a forge, and the git remote that holds our branches: the same repository, or a fork of it."""

    forge: Forge
    git: GitRemote
    connections: Connections

    @property
    def api_address(self) -> str:
        """The host and port of the forge's API, by which the log tells one server from another."""
        return authority(*host_and_port(self.forge.service.url))

    def connect(self, purpose: str, subject: str, *, writes: bool = False) -> AbstractAsyncContextManager[Client]:
        """Return a client for the forge's API, under a permit that records the purpose and the subject."""
        return self.connections.open(self.forge.service, purpose, subject, writes=writes)

    async def fetch(self, branch: str) -> str | None:
        """Fetch a branch and return its commit, or None if the remote has no such branch."""
        async with self.connections.effect(self._git_contact("fetch", branch)) as permit:
            return await asyncio.to_thread(self.git.fetch, permit, f"refs/heads/{branch}")

    async def push(self, subject: str, commits_by_ref: Mapping[str, str]) -> None:
        """Move each ref forward to its commit, atomically and without force. Their LFS objects are uploaded first."""
        if upload := await asyncio.to_thread(LfsUpload.for_push, self.git, commits_by_ref.values()):
            contact, other_hosts = self._lfs_contact(upload.server, subject)
            async with self.connections.effect(contact, other_hosts=other_hosts) as permit:
                await asyncio.to_thread(upload.send, permit)
        async with self.connections.effect(self._git_contact("push", subject)) as permit:
            await asyncio.to_thread(self.git.push, permit, commits_by_ref)

    def require_lfs_upload_allowed(self, server: GitRemote) -> None:
        """Raise UsageError if the policy would deny an upload to this LFS server."""
        contact, other_hosts = self._lfs_contact(server, "")
        if denial := self.connections.predict_denial(contact, other_hosts=other_hosts):
            raise UsageError(
                "this repository uses Git LFS, so start the run without a pull request. "
                f"The policy would deny the upload of its files: {denial}"
            )

    def _lfs_contact(self, server: GitRemote, subject: str) -> tuple[ContactService, str]:
        """Return the action for an upload, and the remedy for the further hosts that it may reach, if it may."""
        contact = replace(self, git=server)._git_contact("upload LFS objects", subject)
        return contact, _LFS_STORAGE_HOSTS if server.host else ""

    def _git_contact(self, purpose: str, subject: str) -> ContactService:
        return ContactService(
            service="git",
            purpose=purpose,
            subject=one_line(f"{self.git.name} {subject}"),
            writes=purpose != "fetch",
            host=self.git.host,
            port=self.git.port,
            proxy=self._git_proxy(),
        )

    def _git_proxy(self) -> HostPort | None:
        """Return the proxy that git will use. Git's own configuration takes precedence over the environment."""
        if not self.git.scheme.startswith("http"):
            return None
        configured = self.git.own_proxy
        if configured is None:
            proxy = proxy_for(self.git.host, self.git.port, secure=self.git.scheme == "https")
            return proxy.hop if proxy else None
        if not configured:
            return None
        try:
            host, port = host_and_port("http://" + configured.rpartition("://")[2])
        except ValueError:
            raise UsageError("git's http.proxy is not a proxy's URL. Correct git's configuration.") from None
        return HostPort(host=host, port=port)
