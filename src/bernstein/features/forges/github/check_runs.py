"""GitHub's implementation of the `CheckHost` protocol, which posts the CI gate's verdict as a check run."""

from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from bernstein.features.forges.github.api import github_service, web_url
from bernstein.features.forges.github.installation import Installation
from bernstein.features.forges.protocol import CheckRequest, CheckResult
from bernstein.features.tickets.ticket import reply_errors
from bernstein.net.client import Service, ServiceError

T = TypeVar("T")

# An undecided verdict is not `neutral`, because that would satisfy a required check.
_CONCLUSIONS = {"passed": "success", "failed": "failure", "undecided": "action_required"}


@dataclass(frozen=True)
class GitHubCheckHost:
    """A repository on which the App is installed. Each operation uses a token with only the permission it needs."""

    installation: Installation
    name = "github"

    @property
    def repository(self) -> str:
        return str(self.installation.repo)

    async def with_git_access(self, work: Callable[[Service], Awaitable[T]]) -> T:
        def work_with_token(token: str) -> Awaitable[T]:
            login = {"authorization": "Basic " + b64encode(f"x-access-token:{token}".encode()).decode()}
            return work(Service("git", f"{web_url()}/{self.repository}.git", "GITHUB_API_URL", login))

        return await self.installation.with_token("contents", "read", work_with_token)

    async def post_check(self, request: CheckRequest, result: CheckResult) -> str:
        conclusion = _CONCLUSIONS[result.verdict]
        check_run = {
            "name": request.name,
            "head_sha": request.head,
            # The App reads the base commit back from this id when somebody re-runs the check.
            "external_id": f"{request.base} {request.request_id}",
            "status": "completed",
            "conclusion": conclusion,
            "output": {"title": result.title, "summary": result.summary},
        }
        await self.installation.with_token("checks", "write", partial(self._create_once, request, check_run))
        return conclusion

    async def _create_once(self, request: CheckRequest, check_run: Mapping[str, object], token: str) -> None:
        """Create the check run unless it exists. Look before each try, because an earlier reply may have been lost."""
        repo = self.installation.repo
        service = github_service(token, "Give the App the permission Checks: write.")
        list_path = f"{repo.path}/commits/{request.head}/check-runs"
        query = {"check_name": request.name, "filter": "all"}
        subject = f"{repo} {request.head}"
        async with self.installation.connections.open(service, "post_check", subject, writes=True) as client:
            for tries_left in (2, 1, 0):
                with reply_errors("github"):
                    existing = client.pages(list_path, params=query, key="check_runs")
                    existing_ids = [item["external_id"] async for item in existing]
                try:
                    if check_run["external_id"] not in existing_ids:
                        await client.request("POST", f"{repo.path}/check-runs", body=check_run)
                    return
                except ServiceError as error:
                    if not (error.may_have_applied and tries_left):
                        raise
