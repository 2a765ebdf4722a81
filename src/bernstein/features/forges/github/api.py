"""The URL of GitHub's API, the credentials for it, and the form of a repository's name."""

import os
import re
from dataclasses import dataclass

from bernstein.errors import UsageError
from bernstein.net.client import Service
from bernstein.text.display import one_line

LARGEST_PAGE = {"per_page": 100}
_REPO_NAME = re.compile(r"([A-Za-z0-9][\w-]{0,99})/(?!\.\.?$)([\w.-]{1,100})", re.ASCII)


@dataclass(frozen=True)
class GitHubRepo:
    """The name of a repository on GitHub."""

    owner: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "GitHubRepo":
        """Parse OWNER/NAME. The result is safe to put in the path of a URL."""
        match = _REPO_NAME.fullmatch(text)
        if not match:
            raise UsageError(f'"{one_line(text)[:100]}" is not a GitHub repository. Write OWNER/NAME.')
        return cls(match[1], match[2])

    def __str__(self) -> str:
        return f"{self.owner}/{self.name}"

    @property
    def path(self) -> str:
        """The repository's path in the REST API."""
        return f"/repos/{self}"


def api_url() -> str:
    """Return the API's URL.

    Only the operator's environment decides where the token is sent. The URL of a ticket or a remote never does.
    """
    return os.environ.get("GITHUB_API_URL", "").strip() or "https://api.github.com"


def web_url() -> str:
    """Return the URL of the web pages and git repositories that belong to the configured API."""
    url = api_url().rstrip("/")
    return url.removesuffix("/api/v3") if url.endswith("/api/v3") else url.replace("://api.", "://", 1)


def operator_token() -> str:
    """Return the operator's token from the environment, or raise UsageError."""
    if token := os.environ.get("GITHUB_TOKEN", "").strip() or os.environ.get("GH_TOKEN", "").strip():
        return token
    raise UsageError("GitHub needs a token. Set GITHUB_TOKEN, for example to the output of `gh auth token`.")


def github_service(token: str, if_refused: str = "Check GITHUB_TOKEN and its permissions.") -> Service:
    """Return GitHub's API, authenticated with this token. `if_refused` is the remedy shown for a 401 or a 403."""
    headers = {"accept": "application/vnd.github+json", "x-github-api-version": "2022-11-28"}
    return Service("github", api_url(), "GITHUB_API_URL", {"authorization": f"Bearer {token}"}, if_refused, headers)
