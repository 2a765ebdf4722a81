"""Finds the tracker that a pasted URL belongs to, and fetches the ticket under a permit from the policy gate."""

from bernstein.engine.operator.connections import Connections
from bernstein.errors import UsageError
from bernstein.evidence.records.network import host_and_port
from bernstein.features.tickets import github_issues, jira, linear
from bernstein.features.tickets.ticket import Ticket, TicketSource, reply_errors
from bernstein.net.client import ServiceError

_NOT_A_TICKET_URL = """this is not a ticket's URL. Write one of these:
  https://github.com/OWNER/NAME/issues/12
  https://SITE.atlassian.net/browse/KEY-12
  https://linear.app/WORKSPACE/issue/KEY-12"""


def source_of(pasted: str) -> TicketSource:
    """Return the source for a ticket's URL, without contacting anything.

    Raises:
        UsageError: No tracker recognises the URL, or the tracker's settings are missing.
    """
    url = pasted.strip().strip("<>")
    if "://" not in url:
        url = f"https://{url}"
    # A Linear URL ends in the ticket's title, which may be in any script. That part is ignored, but must be ASCII.
    url = url.encode("ascii", "backslashreplace").decode().replace("\\", "%")
    try:
        host_and_port(url)
    except ValueError:
        raise UsageError(_NOT_A_TICKET_URL) from None
    if source := linear.source(url) or jira.source(url) or github_issues.source(url):
        return source
    raise UsageError(_NOT_A_TICKET_URL)


async def fetch(connections: Connections, source: TicketSource) -> Ticket:
    """Read the ticket from its tracker."""
    async with connections.open(source.service, "read_ticket", source.name) as client:
        try:
            with reply_errors(source.service.name):
                return await source.read(client)
        except ServiceError as error:
            if error.status in (404, 410):
                raise UsageError(f"there is no ticket {source.name}, or the token may not see it.") from error
            raise
