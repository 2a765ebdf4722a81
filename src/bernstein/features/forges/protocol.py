"""The operations that a code forge must provide, in types that belong to no particular forge.

To add a forge, implement `Forge` in a subpackage and list the class in `registry.py`.
"""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Literal, Protocol, Self, TypeVar

from bernstein.engine.operator.connections import Connections
from bernstein.git.remotes.remote import GitRemote
from bernstein.net.client import Client, Service

LINEAGE_CHECK_NAME = "lineage gate"
"""The name under which the CI gate's verdict is shown on a commit."""

T = TypeVar("T")


@dataclass(frozen=True)
class PullRequest:
    """A pull request as the forge reports it at present."""

    number: int
    url: str
    is_open: bool
    title: str
    body: str
    base_branch: str
    head_commit: str


@dataclass(frozen=True)
class NewPullRequest:
    """The contents of a pull request that is about to be opened."""

    branch: str
    base_branch: str
    title: str
    body: str
    draft: bool


@dataclass(frozen=True)
class PullRequestEdit:
    """Changes to a pull request. A field that is None is left as it is."""

    body: str | None = None
    title: str | None = None
    base_branch: str | None = None


@dataclass(frozen=True)
class FailedCheck:
    """A CI job that failed on a commit. Its name and summary are untrusted text."""

    name: str
    summary: str
    job_id: int | None = None
    """The id under which the forge keeps the job's log, if it keeps one."""


class Forge(Protocol):
    """One repository on a forge, accessed with the operator's own token.

    The workflows get a permit from the policy gate and pass the `Client` that holds it, so that every forge leaves the
    same records in the log. A forge takes no part in pushing, which uses the operator's own git credentials.
    """

    @classmethod
    def recognises(cls, remote: GitRemote) -> bool:
        """Return whether the remote's URL belongs to this forge."""

    @classmethod
    def parse_repository(cls, text: str) -> str:
        """Return the repository name that the user typed, or raise UsageError if this forge allows no such name."""

    @classmethod
    def for_remote(cls, remote: GitRemote, repository: str | None, connections: Connections) -> Self:
        """Return the forge for `repository`, or for the remote's own repository, without contacting anything.

        Raises:
            UsageError: The token is missing, or no repository can be determined.
        """

    @property
    def service(self) -> Service:
        """The URL and the credentials of the forge's API."""

    @property
    def repository(self) -> str:
        """The name of the repository in which pull requests are opened."""

    @property
    def fork_url(self) -> str | None:
        """The URL from which reviewers fetch our branches, or None if the remote is the repository itself."""

    async def default_branch(self, client: Client) -> str:
        """Return the repository's default branch, or raise UsageError if the token cannot see the repository."""

    async def has_branch(self, client: Client, branch: str) -> bool:
        """Return whether the repository has a branch of exactly this name."""

    async def get_pull(self, client: Client, number: int) -> PullRequest:
        """Return the pull request with this number."""

    async def find_pull(self, client: Client, branch: str) -> PullRequest | None:
        """Return the oldest pull request from the remote's branch, preferring an open one.

        A branch of the same name in somebody else's fork must not match.
        """

    async def create_pull(self, client: Client, new: NewPullRequest) -> tuple[PullRequest, bool]:
        """Open a pull request, and return it together with whether this call opened it.

        A lost reply or a race must not produce two. If one exists already, it is returned with False.
        """

    async def update_pull(self, client: Client, number: int, edit: PullRequestEdit) -> None:
        """Apply the edit to a pull request."""

    async def list_comments(self, client: Client, number: int) -> list[str]:
        """Return the text of every comment on a pull request."""

    async def add_comment(self, client: Client, number: int, text: str) -> None:
        """Comment on a pull request. The request is not repeated if its reply is lost."""

    async def failed_checks(self, client: Client, commit: str, ignored: Collection[str]) -> list[FailedCheck]:
        """Return the checks that failed on a commit, leaving out the ignored names and our own lineage check.

        The list is empty while any other check is still running, so that one fixer sees every failure.
        """

    async def read_job_log(self, client: Client, job_id: int) -> bytes:
        """Return the end of a CI job's log, or nothing if it has expired or the token may not read it."""


@dataclass(frozen=True)
class CheckRequest:
    """A request to run the CI gate on the commits from `base` to `head`."""

    name: str
    base: str
    head: str
    request_id: str
    """Distinguishes this request from earlier ones for the same commits."""


@dataclass(frozen=True)
class CheckResult:
    """The CI gate's verdict, ready to be shown on a commit."""

    verdict: Literal["passed", "failed", "undecided"]
    title: str
    summary: str
    """The details, in Markdown."""


class CheckHost(Protocol):
    """A repository on a forge that can show our verdict on a commit.

    This is separate from `Forge` because it acts as an installed app and not as the operator. A forge needs it only
    for a webhook server such as `github serve`.
    """

    @property
    def name(self) -> str:
        """The forge's name in lower case, which also names the folder for fetched commits."""

    @property
    def repository(self) -> str:
        """The repository's name on the forge."""

    async def with_git_access(self, work: Callable[[Service], Awaitable[T]]) -> T:
        """Call `work` with the repository's git URL and a read-only credential.

        `work` may be called again with a fresh credential if it raises a ServiceError with status 401.
        """

    async def post_check(self, request: CheckRequest, result: CheckResult) -> str:
        """Show the result on the head commit, once for each request, and return the forge's word for the verdict.

        An undecided verdict must not satisfy a required check.
        """
