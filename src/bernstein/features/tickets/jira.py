"""Jira Cloud and Jira Data Center."""

import os
import re
from base64 import b64encode
from urllib.parse import parse_qs, urlsplit

from bernstein.errors import UsageError
from bernstein.evidence.records.network import host_and_port
from bernstein.features.tickets.adf import as_markdown
from bernstein.features.tickets.ticket import Comment, Source, Ticket, require_host, text_of
from bernstein.net.client import MAX_PAGES, Client, Service, ServiceError

_KEY = re.compile(r"(?:.*/(?:browse|issues)/)([A-Za-z]\w{0,99}-[0-9]{1,12})/?", re.ASCII)
_RANKS = {"highest": 1, "blocker": 1, "critical": 1, "high": 1, "low": 3, "lowest": 3, "minor": 3, "trivial": 3}


def _text(field: object) -> str:
    """Cloud sends a document, and Data Center its wiki markup."""
    return as_markdown(field) if isinstance(field, dict) else text_of(field)


async def _comments(client: Client, path: str) -> list[Comment]:
    found: list[Comment] = []
    for _ in range(MAX_PAGES):
        page = (await client.request("GET", path, params={"startAt": len(found), "maxResults": 100})).json()
        more = page.get("comments") or []
        found += [
            (text_of((one.get("author") or {}).get("displayName")) or "someone", _text(one.get("body"))) for one in more
        ]
        if not more or len(found) >= page["total"]:
            return found
    raise ServiceError(f"the ticket's comments fill more than the limit of {MAX_PAGES} pages.")


def source(url: str) -> Source | None:
    parts = urlsplit(url)
    on_board = [f"/browse/{key}" for key in parse_qs(parts.query).get("selectedIssue", ())]
    if not (found := next(filter(None, map(_KEY.fullmatch, [*on_board, parts.path])), None)):
        return None
    site, email, token = (os.environ.get(f"JIRA_{name}", "").strip() for name in ("URL", "EMAIL", "API_TOKEN"))
    if not (site and token):
        raise UsageError("Jira needs JIRA_URL and JIRA_API_TOKEN, and Jira Cloud needs JIRA_EMAIL too. Set them.")
    require_host(url, site, "JIRA_URL")
    if (host := host_and_port(site)[0]).endswith(".atlassian.net") and not email:
        raise UsageError("Jira Cloud needs the address of the token's account. Set JIRA_EMAIL.")
    login = f"Basic {b64encode(os.fsencode(f'{email}:{token}')).decode()}" if email else f"Bearer {token}"
    issues, remedy = f"/rest/api/{3 if email else 2}/issue", "Check JIRA_API_TOKEN. JIRA_EMAIL is only for Cloud."
    key = found[1].upper()

    async def read(client: Client) -> Ticket:
        asked = {"fields": "summary,description,priority"}
        issue = (await client.request("GET", f"{issues}/{key}", params=asked)).json()
        number, fields = int(issue["id"]), issue["fields"]
        rank = _RANKS.get(text_of((fields.get("priority") or {}).get("name")).lower(), 2)
        texts = text_of(issue["key"]), text_of(fields["summary"]), _text(fields.get("description"))
        return Ticket(f"jira {host} {number}", *texts, await _comments(client, f"{issues}/{number}/comment"), rank)

    service = Service("jira", site, "JIRA_URL", {"authorization": login}, remedy, {"accept": "application/json"})
    return Source(service, key, read)
