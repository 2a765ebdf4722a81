"""Reads a ticket from GitHub Issues."""

import re
from typing import Any
from urllib.parse import urlsplit

from bernstein.errors import UsageError
from bernstein.evidence.records.network import host_and_port
from bernstein.features.forges.github.api import GitHubRepo, github_service, operator_token, web_url
from bernstein.features.tickets.ticket import Comment, Ticket, TicketSource, require_host, text_of
from bernstein.net.client import Client

_ISSUE_PATH = re.compile(r"/([^/]+/[^/]+)/(issues|pull)/([0-9]{1,12})(/.*)?", re.IGNORECASE)


def key_of(kind: str, number: int) -> str:
    """Return the permanent key of an issue or a comment. `number` is GitHub's id, not the issue's visible number."""
    return f"github {host_and_port(web_url())[0]} {kind} {number:d}"


def ticket_of(repo: GitHubRepo, issue: Any, comments: list[Comment]) -> Ticket:
    """Return the ticket for an issue, as GitHub's API or a webhook sends it."""
    name = f"{repo}#{issue['number']:d}"
    return Ticket(key_of("issue", issue["id"]), name, text_of(issue["title"]), text_of(issue.get("body")), comments)


def source(url: str) -> TicketSource | None:
    """Return the source for the URL of a GitHub issue, or None for any other URL."""
    match = _ISSUE_PATH.fullmatch(urlsplit(url).path)
    if not match:
        return None
    repo = GitHubRepo.parse(match[1])
    number = int(match[3])
    require_host(url, web_url(), "GITHUB_API_URL")

    async def read(client: Client) -> Ticket:
        path = f"{repo.path}/issues/{number}"
        reply = await client.request("GET", path, accept=(301,))
        if reply.status == 301:
            # The repository was renamed, or the issue was moved. The client refuses a location on another host.
            path = reply.headers["location"]
            reply = await client.request("GET", path)
        issue = reply.json()
        if issue.get("pull_request"):
            raise UsageError(f"{repo}#{number} is a pull request. Give the URL of an issue.")
        comments = [
            (text_of((comment["user"] or {}).get("login")) or "someone", text_of(comment.get("body")))
            async for comment in client.pages(f"{path}/comments", params={"per_page": 100})
        ]
        return ticket_of(GitHubRepo.parse("/".join(issue["repository_url"].split("/")[-2:])), issue, comments)

    return TicketSource(github_service(operator_token()), f"{repo}#{number}", read)
