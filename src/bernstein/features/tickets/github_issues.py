"""GitHub Issues."""

import re
from typing import Any
from urllib.parse import urlsplit

from bernstein.errors import UsageError
from bernstein.evidence.records.network import host_and_port
from bernstein.features.forges.github.api import GitHubRepo, github_service, operator_token, web_url
from bernstein.features.tickets.ticket import Comment, Source, Ticket, require_host, text_of
from bernstein.net.client import Client

_PATH = re.compile(r"/([^/]+/[^/]+)/(issues|pull)/([0-9]{1,12})(/.*)?", re.IGNORECASE)


def key_of(kind: str, number: int) -> str:
    return f"github {host_and_port(web_url())[0]} {kind} {number:d}"


def ticket_of(repo: GitHubRepo, issue: Any, comments: list[Comment]) -> Ticket:
    name = f"{repo}#{issue['number']:d}"
    return Ticket(key_of("issue", issue["id"]), name, text_of(issue["title"]), text_of(issue.get("body")), comments)


def source(url: str) -> Source | None:
    if not (found := _PATH.fullmatch(urlsplit(url).path)):
        return None
    repo, number = GitHubRepo.parse(found[1]), int(found[3])
    require_host(url, web_url(), "GITHUB_API_URL")

    async def read(client: Client) -> Ticket:
        # The repository was renamed, or the issue moved. The client follows this only on the same host.
        path = f"{repo.path}/issues/{number}"
        if (reply := await client.request("GET", path, accept=(301,))).status == 301:
            reply = await client.request("GET", path := reply.headers["location"])
        if (issue := reply.json()).get("pull_request"):
            raise UsageError(f"{repo}#{number} is a pull request. Give the URL of an issue.")
        comments = [
            (text_of((one["user"] or {}).get("login")) or "someone", text_of(one.get("body")))
            async for one in client.pages(f"{path}/comments", params={"per_page": 100})
        ]
        return ticket_of(GitHubRepo.parse("/".join(issue["repository_url"].split("/")[-2:])), issue, comments)

    return Source(github_service(operator_token()), f"{repo}#{number}", read)
