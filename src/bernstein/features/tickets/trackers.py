"""Finds the tracker that a pasted URL belongs to, and fetches the ticket through the gate."""

from bernstein.engine.operator.connections import Contacts
from bernstein.errors import UsageError
from bernstein.evidence.records.network import host_and_port
from bernstein.features.tickets import github_issues, jira, linear
from bernstein.features.tickets.ticket import Source, Ticket, as_described
from bernstein.net.client import ServiceError

_FORMS = """this is not a ticket's URL. Write one of these:
  https://github.com/OWNER/NAME/issues/12
  https://SITE.atlassian.net/browse/KEY-12
  https://linear.app/WORKSPACE/issue/KEY-12"""


def source_of(pasted: str) -> Source:
    url = pasted.strip().strip("<>")
    # The name in a Linear URL is made of the title, which may be in any script.
    url = (url if "://" in url else f"https://{url}").encode("ascii", "backslashreplace").decode().replace("\\", "%")
    try:
        host_and_port(url)
    except ValueError:
        raise UsageError(_FORMS) from None
    if found := linear.source(url) or jira.source(url) or github_issues.source(url):
        return found
    raise UsageError(_FORMS)


async def fetch(contacts: Contacts, source: Source) -> Ticket:
    async with contacts.open(source.service, "read_ticket", source.name) as client:
        try:
            with as_described(source.service.name):
                return await source.read(client)
        except ServiceError as error:
            if error.status in (404, 410):
                raise UsageError(f"there is no ticket {source.name}, or the token may not see it.") from error
            raise
