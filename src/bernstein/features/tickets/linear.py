"""Reads a ticket from Linear."""

import math
import os
import re
import time
from typing import Any
from urllib.parse import urlsplit

from bernstein.errors import UsageError
from bernstein.features.tickets.ticket import Ticket, TicketSource, text_of
from bernstein.gateway.redaction import Redactor
from bernstein.net.client import MAX_PAGES, Client, Service, ServiceError
from bernstein.text.display import one_line

_ISSUE_PATH = re.compile(r"/([^/]+)/issue/(\w{1,20}-[0-9]{1,12})(/.*)?", re.ASCII)
_QUERY = """query ($id: String!, $after: String) {
  organization { urlKey }
  issue(id: $id) {
    id identifier title description priority
    comments(first: 100, after: $after) { nodes { body createdAt user { name } } pageInfo { hasNextPage endCursor } }
  }
}"""
_REMEDY = "Check the URL and LINEAR_API_KEY."
# Linear's 1 is urgent, 2 is high and 4 is low. Anything else becomes our normal priority, 2.
_PRIORITIES = {1: 1, 2: 1, 4: 3}


async def _query_issue(client: Client, key: str, cursor: str | None) -> Any:
    """Return the issue with one page of its comments.

    Linear reports errors in the body, with the status 200 or 400. That includes its rate limit, which is counted by the
    hour and is therefore not waited out.
    """
    body = {"query": _QUERY, "variables": {"id": key, "after": cursor}}
    reply = await client.request("POST", body=body, reads=True, accept=(400,))
    answer = reply.json()
    for error in answer.get("errors") or ():
        if (error.get("extensions") or {}).get("code") == "RATELIMITED":
            wait_s = int(reply.headers.get("x-ratelimit-requests-reset", 0)) / 1000 - time.time()
            raise ServiceError(f"linear limits the rate of requests. Try again in {max(math.ceil(wait_s), 1)} s.")
        raise ServiceError(f"linear answered: {one_line(Redactor().text(error['message']))}. {_REMEDY}")
    return answer["data"]


def source(url: str) -> TicketSource | None:
    """Return the source for the URL of a Linear issue, or None for any other URL."""
    parts = urlsplit(url)
    match = _ISSUE_PATH.fullmatch(parts.path)
    if parts.hostname not in ("linear.app", "www.linear.app") or not match:
        return None
    if not (token := os.environ.get("LINEAR_API_KEY", "").strip()):
        raise UsageError("Linear needs a personal API key. Set LINEAR_API_KEY.")
    workspace = match[1].lower()
    key = match[2].upper()

    async def read(client: Client) -> Ticket:
        nodes = []
        cursor = None
        for _ in range(MAX_PAGES):
            data = await _query_issue(client, key, cursor)
            # The token decides which workspace is asked, and every workspace can have its own ENG-1.
            token_workspace = data["organization"]["urlKey"]
            if token_workspace.lower() != workspace:
                raise UsageError(
                    f'LINEAR_API_KEY is for the workspace "{one_line(token_workspace)}", but this ticket is in another.'
                )
            issue = data["issue"]
            page = issue["comments"]
            nodes += page["nodes"]
            if not page["pageInfo"]["hasNextPage"]:
                break
            cursor = page["pageInfo"]["endCursor"]
        else:
            raise ServiceError(f"the ticket's comments fill more than the limit of {MAX_PAGES} pages.")
        nodes.sort(key=lambda node: node["createdAt"])
        comments = [(text_of((node["user"] or {}).get("name")) or "someone", text_of(node["body"])) for node in nodes]
        name, title, body = (text_of(issue[field]) for field in ("identifier", "title", "description"))
        return Ticket("linear " + issue["id"], name, title, body, comments, _PRIORITIES.get(issue["priority"], 2))

    api = os.environ.get("LINEAR_API_URL", "").strip() or "https://api.linear.app/graphql"
    return TicketSource(Service("linear", api, "LINEAR_API_URL", {"authorization": token}, _REMEDY), key, read)
