"""Reads a ticket from Jira Cloud or Jira Data Center."""

import os
import re
from base64 import b64encode
from urllib.parse import parse_qs, urlsplit

from bernstein.errors import UsageError
from bernstein.evidence.records.network import host_and_port
from bernstein.features.tickets.adf import as_markdown
from bernstein.features.tickets.ticket import Comment, Ticket, TicketSource, require_host, text_of
from bernstein.net.client import MAX_PAGES, Client, Service, ServiceError

_ISSUE_PATH = re.compile(r"(?:.*/(?:browse|issues)/)([A-Za-z]\w{0,99}-[0-9]{1,12})/?", re.ASCII)
_PRIORITY_BY_NAME = {
    "highest": 1,
    "blocker": 1,
    "critical": 1,
    "high": 1,
    "low": 3,
    "lowest": 3,
    "minor": 3,
    "trivial": 3,
}


def _field_text(field: object) -> str:
    """Return a rich-text field as text. Jira Cloud sends a structured document, and Data Center sends wiki markup."""
    return as_markdown(field) if isinstance(field, dict) else text_of(field)


async def _read_comments(client: Client, path: str) -> list[Comment]:
    comments: list[Comment] = []
    for _ in range(MAX_PAGES):
        page = (await client.request("GET", path, params={"startAt": len(comments), "maxResults": 100})).json()
        page_comments = page.get("comments") or []
        comments += [
            (text_of((comment.get("author") or {}).get("displayName")) or "someone", _field_text(comment.get("body")))
            for comment in page_comments
        ]
        if not page_comments or len(comments) >= page["total"]:
            return comments
    raise ServiceError(f"the ticket's comments fill more than the limit of {MAX_PAGES} pages.")


def source(url: str) -> TicketSource | None:
    """Return the source for the URL of a Jira issue, or of a board with an issue selected. Otherwise return None."""
    parts = urlsplit(url)
    board_paths = [f"/browse/{key}" for key in parse_qs(parts.query).get("selectedIssue", ())]
    match = next(filter(None, map(_ISSUE_PATH.fullmatch, [*board_paths, parts.path])), None)
    if not match:
        return None
    site, email, token = (os.environ.get(f"JIRA_{name}", "").strip() for name in ("URL", "EMAIL", "API_TOKEN"))
    if not (site and token):
        raise UsageError("Jira needs JIRA_URL and JIRA_API_TOKEN, and Jira Cloud needs JIRA_EMAIL too. Set them.")
    require_host(url, site, "JIRA_URL")
    host = host_and_port(site)[0]
    if host.endswith(".atlassian.net") and not email:
        raise UsageError("Jira Cloud needs the address of the token's account. Set JIRA_EMAIL.")
    if email:  # Jira Cloud
        login = "Basic " + b64encode(os.fsencode(f"{email}:{token}")).decode()
        issues_path = "/rest/api/3/issue"
    else:  # Jira Data Center
        login = f"Bearer {token}"
        issues_path = "/rest/api/2/issue"
    remedy = "Check JIRA_API_TOKEN. JIRA_EMAIL is only for Cloud."
    key = match[1].upper()

    async def read(client: Client) -> Ticket:
        query = {"fields": "summary,description,priority"}
        issue = (await client.request("GET", f"{issues_path}/{key}", params=query)).json()
        issue_id = int(issue["id"])
        fields = issue["fields"]
        priority_name = text_of((fields.get("priority") or {}).get("name")).lower()
        return Ticket(
            key=f"jira {host} {issue_id}",
            name=text_of(issue["key"]),
            title=text_of(fields["summary"]),
            body=_field_text(fields.get("description")),
            comments=await _read_comments(client, f"{issues_path}/{issue_id}/comment"),
            priority=_PRIORITY_BY_NAME.get(priority_name, 2),
        )

    service = Service("jira", site, "JIRA_URL", {"authorization": login}, remedy, {"accept": "application/json"})
    return TicketSource(service, key, read)
