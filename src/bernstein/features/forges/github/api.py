"""Where GitHub's API is, and how we sign in to it."""

import os
import re
from dataclasses import dataclass

from bernstein.errors import UsageError
from bernstein.evidence.records.text import one_line
from bernstein.net.client import Service

GATE_CHECK = "lineage gate"
_NAME = re.compile(r"([A-Za-z0-9][\w-]{0,99})/(?!\.\.?$)([\w.-]{1,100})", re.ASCII)


@dataclass(frozen=True)
class Repo:
    owner: str
    name: str

    @classmethod
    def named(cls, text: str) -> "Repo":
        if not (found := _NAME.fullmatch(text)):
            raise UsageError(f'"{one_line(text)[:100]}" is not a GitHub repository. Write OWNER/NAME.')
        return cls(found[1], found[2])

    def __str__(self) -> str:
        return f"{self.owner}/{self.name}"

    @property
    def path(self) -> str:
        return f"/repos/{self}"


def api_url() -> str:
    """Only the operator's environment says where the token goes. A ticket's or a remote's URL never does."""
    return os.environ.get("GITHUB_API_URL", "").strip() or "https://api.github.com"


def web_url() -> str:
    """Where the pages and the git repositories of that API are."""
    url = api_url().rstrip("/")
    return url.removesuffix("/api/v3") if url.endswith("/api/v3") else url.replace("://api.", "://", 1)


def own_token() -> str:
    if token := os.environ.get("GITHUB_TOKEN", "").strip() or os.environ.get("GH_TOKEN", "").strip():
        return token
    raise UsageError("GitHub needs a token. Set GITHUB_TOKEN, for example to the output of `gh auth token`.")


def github(token: str, if_refused: str = "Check GITHUB_TOKEN and what it may do.") -> Service:
    usual = {"accept": "application/vnd.github+json", "x-github-api-version": "2022-11-28"}
    return Service("github", api_url(), "GITHUB_API_URL", {"authorization": f"Bearer {token}"}, if_refused, usual)
