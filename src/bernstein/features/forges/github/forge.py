"""GitHub's implementation of the `Forge` protocol, which documents each method."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from bernstein.engine.operator.connections import Connections
from bernstein.errors import UsageError
from bernstein.evidence.records.network import host_and_port, is_this_machine
from bernstein.features.forges.github import responses
from bernstein.features.forges.github.api import LARGEST_PAGE, GitHubRepo, github_service, operator_token, web_url
from bernstein.features.forges.github.ci_results import list_check_runs
from bernstein.features.forges.protocol import (
    LINEAGE_CHECK_NAME,
    FailedCheck,
    NewPullRequest,
    PullRequest,
    PullRequestEdit,
)
from bernstein.git.remotes.remote import GitRemote
from bernstein.net.client import Client, Service, ServiceError, path_segment


@dataclass(frozen=True)
class GitHubForge:
    """A repository on GitHub or GitHub Enterprise."""

    connections: Connections
    service: Service = field(repr=False)
    repo: GitHubRepo
    head_repo: GitHubRepo
    """The repository that holds our branches: `repo` itself, or a fork of it."""

    @classmethod
    def recognises(cls, remote: GitRemote) -> bool:
        """Accept every remote, because an Enterprise server, an SSH alias or a mirror can have any host name."""
        return True

    @classmethod
    def parse_repository(cls, text: str) -> str:
        return str(GitHubRepo.parse(text))

    @classmethod
    def for_remote(cls, remote: GitRemote, repository: str | None, connections: Connections) -> Self:
        service = github_service(operator_token())
        head_name = "/".join(remote.path.strip("/").removesuffix(".git").split("/")[-2:])
        if not remote.host:
            # The remote is a local folder, whose path is only a last resort for the name.
            head_name = repository or os.environ.get("GITHUB_REPOSITORY") or head_name
        try:
            head_repo = GitHubRepo.parse(head_name)
        except UsageError:
            if not repository:
                remedy = "Correct its URL, or use `bernstein pr --repo OWNER/NAME`"
                raise UsageError(f"the remote {remote.name} names no GitHub repository. {remedy}.") from None
            head_repo = GitHubRepo.parse(repository)
        return cls(connections, service, GitHubRepo.parse(repository) if repository else head_repo, head_repo)

    @property
    def repository(self) -> str:
        return str(self.repo)

    @property
    def fork_url(self) -> str | None:
        if str(self.head_repo).lower() == str(self.repo).lower():
            return None
        return f"{web_url()}/{self.head_repo}.git"

    async def default_branch(self, client: Client) -> str:
        reply = await client.request("GET", self.repo.path, accept=[404])
        if reply.status == 404:
            raise UsageError(
                f"GitHub has no {self.repo}, or the token may not see it. Check GITHUB_TOKEN and the remote."
            )
        return responses.parse(responses.Repository, reply.json()).default_branch

    async def has_branch(self, client: Client, branch: str) -> bool:
        path = f"{self.repo.path}/branches/{'/'.join(map(path_segment, branch.split('/')))}"
        # GitHub answers 301 for the old name of a branch that was renamed.
        reply = await client.request("GET", path, accept=[301, 404])
        return reply.status == 200

    async def get_pull(self, client: Client, number: int) -> PullRequest:
        reply = await client.request("GET", f"{self.repo.path}/pulls/{number}")
        return _to_pull_request(responses.parse(responses.Pull, reply.json()))

    async def find_pull(self, client: Client, branch: str) -> PullRequest | None:
        query: dict[str, str | int] = {"head": f"{self.head_repo.owner}:{branch}", "state": "all", **LARGEST_PAGE}
        matches = []
        async for item in client.pages(f"{self.repo.path}/pulls", params=query):
            pull = responses.parse(responses.Pull, item)
            from_our_repo = pull.head.repo and pull.head.repo.full_name.lower() == str(self.head_repo).lower()
            if from_our_repo and pull.head.ref == branch:
                matches.append(_to_pull_request(pull))
        return min(matches, key=lambda match: (not match.is_open, match.number), default=None)

    async def create_pull(self, client: Client, new: NewPullRequest) -> tuple[PullRequest, bool]:
        fields = {
            "base": new.base_branch,
            "title": new.title,
            "draft": new.draft,
            "body": new.body,
            "head": f"{self.head_repo.owner}:{new.branch}",
        }
        if self.fork_url:
            # The owner alone does not tell two repositories of one organisation apart.
            fields["head_repo"] = str(self.head_repo)
        try:
            # GitHub allows one open pull request for a head and a base, so repeating this request cannot make two.
            reply = await client.request("POST", f"{self.repo.path}/pulls", body=fields, repeatable=True)
            return _to_pull_request(responses.parse(responses.Pull, reply.json())), True
        except ServiceError as error:
            may_exist = error.may_have_applied or error.status == 422
            existing = await self.find_pull(client, new.branch) if may_exist else None
            if existing is None:
                raise
            # If it has our description, our own request opened it and only the reply was lost.
            return existing, existing.body == new.body

    async def update_pull(self, client: Client, number: int, edit: PullRequestEdit) -> None:
        fields = {"body": edit.body, "title": edit.title, "base": edit.base_branch}
        changes = {name: value for name, value in fields.items() if value is not None}
        await client.request("PATCH", f"{self.repo.path}/pulls/{number}", body=changes, repeatable=True)

    async def list_comments(self, client: Client, number: int) -> list[str]:
        items = client.pages(f"{self.repo.path}/issues/{number}/comments", params=LARGEST_PAGE)
        return [responses.parse(responses.Comment, item).body or "" async for item in items]

    async def add_comment(self, client: Client, number: int, text: str) -> None:
        await client.request("POST", f"{self.repo.path}/issues/{number}/comments", body={"body": text})

    async def failed_checks(self, client: Client, commit: str, ignored: Collection[str]) -> list[FailedCheck]:
        path = f"{self.repo.path}/commits/{commit}"
        check_runs = []
        for check_run in await list_check_runs(client, self.repo, commit):
            # A fixer is no help with the lineage check: no new commit can repair the lineage of an earlier one.
            if check_run.name not in ignored and check_run.name.partition(" (")[0] != LINEAGE_CHECK_NAME:
                check_runs.append(check_run)
        if any(check_run.status != "completed" for check_run in check_runs):
            return []
        failures = [_to_failed_check(run) for run in check_runs if run.conclusion in ("failure", "timed_out")]
        async for item in client.pages(f"{path}/status", params=LARGEST_PAGE, key="statuses"):
            status = responses.parse(responses.CommitStatus, item)
            if status.state in ("failure", "error") and status.context not in ignored:
                failures.append(FailedCheck(status.context, status.description or ""))
        return failures

    async def read_job_log(self, client: Client, job_id: int) -> bytes:
        path = f"{self.repo.path}/actions/jobs/{job_id}/logs"
        reply = await client.request("GET", path, accept=[302, 403, 404, 410], tail=True)
        if reply.status == 302:
            # The redirect is to a signed URL on another host, which gets a permit of its own and not our token.
            storage = Service("github-logs", reply.headers.get("location", ""), "the URL of GitHub's job log")
            both_local = all(is_this_machine(host_and_port(service.url)[0]) for service in (storage, self.service))
            if not (storage.secure or both_local):
                raise ServiceError("GitHub sent a job's log to a URL that is not https, so it was not read.")
            async with self.connections.open(storage, "read job log", f"{self.repo} job {job_id}") as storage_client:
                reply = await storage_client.request("GET", accept=[404], tail=True)
        return reply.body if reply.status == 200 else b""


def _to_pull_request(pull: responses.Pull) -> PullRequest:
    return PullRequest(
        number=pull.number,
        url=pull.html_url,
        is_open=pull.state == "open",
        title=pull.title,
        body=pull.body or "",
        base_branch=pull.base.ref,
        head_commit=pull.head.sha,
    )


def _to_failed_check(check_run: responses.CheckRun) -> FailedCheck:
    output = check_run.output
    summary = "\n".join(filter(None, [output.title, output.summary, output.text]))
    # Only GitHub Actions keeps logs that we can read. Its jobs have the same ids as their check runs.
    is_actions_job = check_run.app and check_run.app.slug == "github-actions"
    return FailedCheck(check_run.name, summary, check_run.id if is_actions_job else None)
