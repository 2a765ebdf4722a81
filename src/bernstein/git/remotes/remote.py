"""Fetches from and pushes to a git remote with the operator's credentials. It never prompts and never forces."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.operator_actions import ContactService
from bernstein.git.command import Git
from bernstein.git.repository import Repository
from bernstein.policy.gate import Permit, PermitError
from bernstein.text.display import one_line, output_end

TIMEOUT_S = 600
_PORTS = {"https": 443, "http": 80, "ssh": 22, "file": 0}
_SCP_STYLE_URL = re.compile(r"((?:[^/@]+@)?(?:\[[^/]+\]|[^/:]+)):(?!:)(.*)")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
ALIAS = "bernstein-permitted"
"""The name of a temporary remote that has one URL and no other settings.

The user's own remote may be a mirror, or may fetch from another host than it pushes to.
"""
_NO_PROMPTS = {"GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}


def _with_scheme(url: str) -> str:
    """Rewrite git's short forms, `user@host:path` and a folder's path, as URLs."""
    if "://" not in url and (scp := _SCP_STYLE_URL.fullmatch(url)):
        return f"ssh://{scp[1]}/{scp[2]}"
    return url if ":" in url else f"file:{url}"


@dataclass(frozen=True)
class GitRemote:
    """One of the repository's remotes, with its push URL taken apart for the policy gate."""

    repo: Repository
    name: str
    url: str = field(repr=False)
    """The push URL. It may hold a password, so it is left out of `repr`."""
    scheme: str
    host: str
    port: int
    path: str

    @classmethod
    def named(cls, repo: Repository, name: str | None) -> "GitRemote":
        """Look a remote up by name. With no name, take the only remote, or else `origin`.

        Raises:
            UsageError: There is no such remote, or it does not have exactly one push URL of a supported form.
        """
        names = repo.git.text("remote").split()
        name = name or (names[0] if len(names) == 1 else "origin")
        if name not in names:
            raise UsageError(f'there is no git remote "{one_line(name)}". Add it: git remote add {one_line(name)} URL')
        url, *other_urls = repo.git.text("remote", "get-url", "--push", "--all", "--", name).split("\n")
        with contextlib.suppress(ValueError):
            if not other_urls:
                return cls.at(repo, name, url)
        remedy = f"Fix it: git remote set-url {name} URL"
        raise UsageError(f"the remote {name} must push to one https, ssh or folder URL. {remedy}")

    @classmethod
    def at(cls, repo: Repository, name: str, url: str) -> "GitRemote":
        """Return the named remote as it is reached at this URL.

        Raises:
            ValueError: The URL is not of a supported form.
        """
        parts = urlsplit(_with_scheme(url))
        host = parts.hostname or ""
        port = parts.port or _PORTS.get(parts.scheme, 0)
        is_supported = parts.scheme in _PORTS and bool(host) != (parts.scheme == "file") and url.isprintable()
        if not is_supported or "\\" in url or not re.fullmatch(r"(?!-)[\w.:-]*", host):
            raise ValueError("unsupported URL")
        return cls(repo, name, url, parts.scheme, host, port, parts.path)

    @property
    def own_proxy(self) -> str | None:
        """The proxy that git's configuration sets, which overrides the environment. An empty string means no proxy."""
        remote_proxy = self.repo.git.text_or_none("config", f"remote.{self.name}.proxy")
        query = ("config", "--get-urlmatch", "http.proxy", _URL_CREDENTIALS.sub("", self.url))
        return self.repo.git.text_or_none(*query) if remote_proxy is None else remote_proxy

    def permitted_git(self, action: ContactService) -> Git:
        """Return a git that can reach this remote and no other host, after checking that the permit names it."""
        if (action.service, action.host, action.port) != ("git", self.host, self.port):
            raise PermitError("the permit is for another remote")
        settings = {f"remote.{ALIAS}.{key}": self.url for key in ("url", "pushurl")}
        settings |= {"credential.interactive": "false"}
        if not action.proxy or self.own_proxy:
            settings[f"remote.{ALIAS}.proxy"] = (action.proxy and self.own_proxy) or ""
        if self.scheme.startswith("http"):
            # A redirect would reach a host that the policy gate did not judge.
            settings[f"http.{_URL_CREDENTIALS.sub('', self.url)}.followRedirects"] = "false"
        transport_env = {name: value for name, value in os.environ.items() if name.startswith(("GIT_SSH", "GIT_SSL"))}
        git = self.repo.git.with_env(transport_env | _NO_PROMPTS | {"GIT_ALLOW_PROTOCOL": self.scheme}).with_config(
            settings
        )
        if git.text("ls-remote", "--get-url", ALIAS) != self.url:
            raise UsageError(f"an `insteadOf` rule rewrites the URL of {self.name} twice. Fix git's configuration.")
        return git

    def run(self, git: Git, *args: str) -> str:
        """Run git and return its output. The error for a failure never shows the credentials of a URL."""
        code, stdout, stderr = git.run_unchecked(*args, timeout_s=TIMEOUT_S)
        if code:
            reason = output_end(_URL_CREDENTIALS.sub("", re.sub(r"(?m)^hint:.*", "", stderr)), 600) or "no answer"
            remedy = f"Check that `git push {self.name}` works here with no prompt"
            raise BernsteinError(f"git {args[0]} failed for the remote {self.name}: {reason.rstrip('.')}. {remedy}.")
        return os.fsdecode(stdout)

    def fetch(self, permit: Permit[ContactService], ref: str) -> str | None:
        """Fetch the commit that the remote has under `ref`, and return its id, or None. No local ref moves."""
        git = self.permitted_git(permit.redeem())
        rows = (row.split("\t") for row in self.run(git, "ls-remote", ALIAS, ref).splitlines())
        commit = next((row[0] for row in rows if row[1:] == [ref]), None)
        if commit and not self.repo.tree_and_parents(commit):
            self.run(git, "fetch", "--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", ALIAS, ref)
        return commit

    def push(self, permit: Permit[ContactService], commits: Mapping[str, str]) -> None:
        """Push each commit to its ref atomically: either every ref moves forward, or none moves."""
        if not (action := permit.redeem()).writes:
            raise PermitError("the permit is only for reading")
        options = ("--quiet", "--atomic", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
        self.run(
            self.permitted_git(action),
            "push",
            *options,
            ALIAS,
            *(f"{commit}:{ref}" for ref, commit in commits.items()),
        )
