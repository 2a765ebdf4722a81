"""Linear."""

import math
import os
import re
import time
from typing import Any
from urllib.parse import urlsplit

from bernstein.errors import UsageError
from bernstein.evidence.records.text import one_line
from bernstein.features.tickets.ticket import Source, Ticket, text_of
from bernstein.net.client import MAX_PAGES, Client, Service, ServiceError
from bernstein.net.redaction import Redactor

_PATH = re.compile(r"/([^/]+)/issue/(\w{1,20}-[0-9]{1,12})(/.*)?", re.ASCII)
_QUERY = """query ($id: String!, $after: String) {
  organization { urlKey }
  issue(id: $id) {
    id identifier title description priority
    comments(first: 100, after: $after) { nodes { body createdAt user { name } } pageInfo { hasNextPage endCursor } }
  }
}"""
_REMEDY = "Check the URL and LINEAR_API_KEY."


async def _ask(client: Client, key: str, after: str | None) -> Any:
    """Errors come in the body, with the status 200 or 400. So does the rate limit, which counts by the hour."""
    body = {"query": _QUERY, "variables": {"id": key, "after": after}}
    reply = await client.request("POST", body=body, reads=True, accept=(400,))
    for error in (answer := reply.json()).get("errors") or ():
        if (error.get("extensions") or {}).get("code") == "RATELIMITED":
            wait = int(reply.headers.get("x-ratelimit-requests-reset", 0)) / 1000 - time.time()
            raise ServiceError(f"linear limits the rate of requests. Try again in {max(math.ceil(wait), 1)} s.")
        raise ServiceError(f"linear answered: {one_line(Redactor().text(error['message']))}. {_REMEDY}")
    return answer["data"]


def source(url: str) -> Source | None:
    parts = urlsplit(url)
    if not (parts.hostname in ("linear.app", "www.linear.app") and (found := _PATH.fullmatch(parts.path))):
        return None
    if not (token := os.environ.get("LINEAR_API_KEY", "").strip()):
        raise UsageError("Linear needs a personal API key. Set LINEAR_API_KEY.")
    workspace, key = found[1].lower(), found[2].upper()

    async def read(client: Client) -> Ticket:
        notes, after = [], None
        for _ in range(MAX_PAGES):
            data = await _ask(client, key, after)
            # Every workspace can have an ENG-1.
            if (own := data["organization"]["urlKey"]).lower() != workspace:
                raise UsageError(f'LINEAR_API_KEY is for the workspace "{one_line(own)}", and this ticket is not.')
            page = (issue := data["issue"])["comments"]
            notes += page["nodes"]
            if not page["pageInfo"]["hasNextPage"]:
                break
            after = page["pageInfo"]["endCursor"]
        else:
            raise ServiceError(f"the ticket's comments fill more than the limit of {MAX_PAGES} pages.")
        notes.sort(key=lambda one: one["createdAt"])
        comments = [(text_of((one["user"] or {}).get("name")) or "someone", text_of(one["body"])) for one in notes]
        name, title, body = (text_of(issue[field]) for field in ("identifier", "title", "description"))
        return Ticket(
            "linear " + issue["id"], name, title, body, comments, {1: 1, 2: 1, 4: 3}.get(issue["priority"], 2)
        )

    api = os.environ.get("LINEAR_API_URL", "").strip() or "https://api.linear.app/graphql"
    return Source(Service("linear", api, "LINEAR_API_URL", {"authorization": token}, _REMEDY), key, read)
