"""Pushes a run's work and evidence, and opens or updates its one pull request."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from bernstein.engine.operator.connections import Contacts
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.base import ObjectId
from bernstein.evidence.records.environment import Hop
from bernstein.evidence.records.network import authority, host_and_port
from bernstein.evidence.records.operator_actions import Contact
from bernstein.evidence.records.pulls import EditPull, Pull
from bernstein.evidence.records.text import one_line, short_ref
from bernstein.features.forges.github.api import Repo, github, own_token, web_url
from bernstein.features.forges.pull_history import Offer, Tracked, offer_of, tracked_pulls
from bernstein.git.evidence_refs import evidence_ref
from bernstein.git.remote import Remote
from bernstein.git.repository import Repository
from bernstein.lineage.history import load_runs
from bernstein.log.store import Store
from bernstein.net.client import Client, Service, ServiceError, segment
from bernstein.net.outbound import proxy_for
from bernstein.reports.pull_request import merged, section, title_of
from bernstein.reports.summary import Summary
from bernstein.system import locks

M = TypeVar("M", bound=BaseModel)


class _Named(BaseModel):
    full_name: str
    default_branch: str = "main"


class _End(BaseModel):
    ref: str
    sha: ObjectId
    repo: _Named | None = None


class PullRequest(BaseModel):
    number: int = Field(gt=0, lt=2**53)
    html_url: str
    state: str
    title: str
    body: str | None = None
    head: _End
    base: _End


def parsed(kind: type[M], value: Any) -> M:
    try:
        return kind.model_validate(value)
    except ValidationError:
        raise ServiceError("GitHub's reply is not what its API describes. Check GITHUB_API_URL.", unsure=True) from None


@dataclass(frozen=True)
class Wanted:
    """What is None is left as it is, or chosen for a new pull request."""

    base: str | None = None
    title: str | None = None
    draft: bool = False
    push: bool = True


@dataclass(frozen=True)
class Published:
    number: int
    url: str
    created: bool
    branch: str
    commit: str

    def __str__(self) -> str:
        return f"{'Opened' if self.created else 'Updated'} {self.url}"


def tracked_for(store: Store, offer: Offer) -> Tracked | None:
    return next((one for one in reversed(tracked_pulls(store)) if one.pull.branch == offer.branch), None)


def describe(store: Store, offer: Offer, tracked: Tracked | None, source: str = "origin") -> str:
    """Our section, with every run that the branch holds."""
    own = offer.summary.state.run_id
    names = list(dict.fromkeys([*(tracked.runs if tracked else ()), own]))
    loaded = load_runs(store, store.own_basis(), names)[0] if len(names) > 1 else None
    runs = [Summary(loaded.history(name).state, loaded.blobs) for name in names] if loaded else [offer.summary]
    last = offer if names[-1] == own else offer_of(store.root, names[-1])
    return section(runs, offer.branch, last.checkpoint, source)


@dataclass(frozen=True)
class Forge:
    """A repository on GitHub, and the git remote that holds our branches: the same one, or a fork of it."""

    contacts: Contacts
    service: Service = field(repr=False)
    repo: Repo
    source: Repo
    remote: Remote

    @classmethod
    def at(cls, folder: Path, contacts: Contacts, remote: str | None = None, repo: str | None = None) -> "Forge":
        """It checks the token's presence and both URLs, and contacts nothing."""
        service, found = github(own_token()), Remote.named(Repository.open(folder), remote)
        written = "/".join(found.path.strip("/").removesuffix(".git").split("/")[-2:])
        try:
            source = Repo.named(written if found.host else repo or os.environ.get("GITHUB_REPOSITORY") or written)
        except UsageError:
            if not repo:
                remedy = "Mend its URL, or use `bernstein pr --repo OWNER/NAME`"
                raise UsageError(f"the remote {found.name} names no GitHub repository. {remedy}.") from None
            source = Repo.named(repo)
        return cls(contacts, service, Repo.named(repo) if repo else source, source, found)

    @classmethod
    def of(cls, folder: Path, contacts: Contacts, pull: Pull) -> "Forge":
        forge = cls.at(folder, contacts, pull.remote, pull.repository)
        if forge.api != pull.api:
            raise UsageError(f"{pull} is at {pull.api}, and GITHUB_API_URL names {forge.api}. Mend that.")
        return forge

    @property
    def api(self) -> str:
        return authority(*host_and_port(self.service.url))

    @property
    def _forked(self) -> bool:
        return str(self.source).lower() != str(self.repo).lower()

    def _git_contact(self, purpose: str, ref: str) -> Contact:
        remote, hop = self.remote, None
        if remote.scheme.startswith("http"):
            own = remote.own_proxy
            if own is None and (proxy := proxy_for(remote.host, remote.port, secure=remote.scheme == "https")):
                hop = proxy.hop
            elif own:
                try:
                    host, port = host_and_port("http://" + own.rpartition("://")[2])
                except ValueError:
                    raise UsageError("git's http.proxy is not a proxy's URL. Mend git's configuration.") from None
                hop = Hop(host=host, port=port)
        about, writes = one_line(f"{remote.name} {ref}"), purpose == "push"
        return Contact(
            service="git", purpose=purpose, subject=about, writes=writes, host=remote.host, port=remote.port, proxy=hop
        )

    async def fetch(self, branch: str) -> str | None:
        async with self.contacts.effect(self._git_contact("fetch", branch)) as permit:
            return await asyncio.to_thread(self.remote.fetch, permit, f"refs/heads/{branch}")

    async def _push(self, about: str, commits: Mapping[str, str]) -> None:
        async with self.contacts.effect(self._git_contact("push", about)) as permit:
            await asyncio.to_thread(self.remote.push, permit, commits)

    async def _default_branch(self, client: Client) -> str:
        reply = await client.request("GET", self.repo.path, accept=[404])
        if reply.status == 404:
            raise UsageError(
                f"GitHub has no {self.repo}, or the token may not see it. Check GITHUB_TOKEN and the remote."
            )
        return parsed(_Named, reply.json()).default_branch

    async def vet(self) -> None:
        """Raises UsageError unless both GitHub and the remote answer."""
        try:
            async with self.contacts.open(self.service, "check access", str(self.repo)) as client:
                await self._default_branch(client)
            await self.fetch("bernstein")
        except BernsteinError as error:
            raise UsageError(f"no pull request could be opened: {error}") from error

    async def _base(self, client: Client, named: str | None, began_on: str) -> str:
        default, base = await self._default_branch(client), named or began_on
        path = f"{self.repo.path}/branches/{'/'.join(map(segment, base.split('/')))}"
        # GitHub redirects from the old name of a branch that was renamed.
        if base == default or (base != "HEAD" and (await client.request("GET", path, accept=[301, 404])).status == 200):
            return base
        if named:
            raise UsageError(f'--base: {self.repo} has no branch "{one_line(named)}". Push it, or name another.')
        return default

    async def read(self, client: Client, number: int) -> PullRequest:
        return parsed(PullRequest, (await client.request("GET", f"{self.repo.path}/pulls/{number}")).json())

    async def _find(self, client: Client, branch: str) -> PullRequest | None:
        """A fork's branch of the same name is not ours."""
        asked: dict[str, str | int] = {"head": f"{self.source.owner}:{branch}", "state": "all", "per_page": 100}
        listed = [parsed(PullRequest, item) async for item in client.pages(f"{self.repo.path}/pulls", params=asked)]
        ours = (str(self.source).lower(), branch)
        found = [one for one in listed if one.head.repo and (one.head.repo.full_name.lower(), one.head.ref) == ours]
        return min(found, key=lambda one: (one.state != "open", one.number), default=None)

    async def _send(self, offer: Offer, *, push: bool) -> None:
        state, branch = offer.summary.state, offer.branch
        there, repo, name = await self.fetch(branch), self.remote.repo, self.remote.name
        held = there is not None and repo.is_ancestor(state.tip, there)
        if not (push or held):
            raise UsageError(f"--no-push: {name} lacks the run's commits on {branch}. Leave the flag out.")
        # If a person dropped commits or the branch, even a plain push would bring them back.
        if not held and (
            there != state.start.base if state.spec.fixes else there and not repo.is_ancestor(there, state.tip)
        ):
            kept = f"Run {state.run_id} stays on the local branch {short_ref(state.start.branch)}"
            raise BernsteinError(f"{branch} has moved on {name}, and nothing is ever forced. {kept}. Merge it by hand.")
        if push:
            commits = {evidence_ref(state.run_id): offer.evidence} | (
                {} if held else {f"refs/heads/{branch}": state.tip}
            )
            await self._push(f"{branch} {state.tip} evidence {offer.evidence}", commits)

    async def _create(self, branch: str, fields: dict[str, Any]) -> tuple[PullRequest, bool]:
        """GitHub allows one open pull request for a head and a base, so sending this again cannot make two."""
        async with self.contacts.open(
            self.service, "open pull request", f"{self.repo} {branch}", writes=True
        ) as client:
            try:
                fields |= {"head": f"{self.source.owner}:{branch}"}
                # The owner alone does not tell two repositories of one organisation apart.
                fields |= {"head_repo": str(self.source)} if self._forked else {}
                reply = await client.request("POST", f"{self.repo.path}/pulls", body=fields, repeatable=True)
                return parsed(PullRequest, reply.json()), True
            except ServiceError as error:
                if not ((error.unsure or error.status == 422) and (found := await self._find(client, branch))):
                    raise
                return found, found.body == fields["body"]

    async def _update(self, number: int, ours: str, wanted: Wanted) -> None:
        subject = f"{self.repo}#{number}"
        async with self.contacts.open(self.service, "update pull request", subject, writes=True) as client:
            # Read at the last moment: GitHub cannot refuse a write that would undo a person's newer edit.
            now = await self.read(client, number)
            had = {"body": now.body or "", "title": now.title, "base": now.base.ref}
            new = {"body": merged(now.body or "", ours), "title": wanted.title, "base": wanted.base}
            if changes := {name: value for name, value in new.items() if value not in (None, had[name])}:
                await client.request("PATCH", f"{self.repo.path}/pulls/{number}", body=changes, repeatable=True)

    async def publish(self, offer: Offer, wanted: Wanted) -> Published:
        store = Store(self.remote.repo.root)
        with locks.lock_directory(store.make_outside("pulls"), write=True):
            return await self._publish(store, offer, wanted)

    async def _publish(self, store: Store, offer: Offer, wanted: Wanted) -> Published:
        state, branch, tracked = offer.summary.state, offer.branch, tracked_for(store, offer)
        if tracked and (tracked.pull.api, tracked.pull.repository.lower()) != (self.api, str(self.repo).lower()):
            tracked = None
        async with self.contacts.open(self.service, "find pull request", f"{self.repo} {branch}") as client:
            base = await self._base(client, wanted.base, short_ref(state.start.target))
            found = await (self.read(client, tracked.pull.number) if tracked else self._find(client, branch))
        if found and found.state != "open":
            raise BernsteinError(f"{one_line(found.html_url)} is closed, so nothing was sent. Reopen it to update it.")
        await self._send(offer, push=wanted.push)
        source = f"{web_url()}/{self.source}.git" if self._forked else "origin"
        ours, created = describe(store, offer, tracked, source), False
        if not found:
            fields = {"base": base, "title": wanted.title or title_of(offer.summary), "draft": wanted.draft}
            found, created = await self._create(branch, fields | {"body": ours})
        if not created:
            await self._update(found.number, ours, wanted)
        if not tracked or tracked.closed or state.run_id not in tracked.runs:
            pull = Pull(
                api=self.api, repository=str(self.repo), number=found.number, remote=self.remote.name, branch=branch
            )
            async with self.contacts.desk().effect(EditPull(kind="track_pull", pull=pull, run=state.run_id)) as permit:
                permit.redeem()
        return Published(found.number, one_line(found.html_url, 500), created, branch, state.tip)
