"""A git remote, reached with the operator's own credentials. Nothing here prompts, and nothing is forced."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.operator_actions import Contact
from bernstein.evidence.records.text import one_line, output_end
from bernstein.git.command import Git
from bernstein.git.repository import Repository
from bernstein.policy.gate import Permit, PermitError

TIMEOUT_S = 600
_PORTS = {"https": 443, "http": 80, "ssh": 22, "file": 0}
_SCP = re.compile(r"((?:[^/@]+@)?(?:\[[^/]+\]|[^/:]+)):(?!:)(.*)")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_ALIAS = "bernstein-permitted"
"""A remote with one URL and no other settings: the user's may mirror, or fetch from another host than it pushes to."""
_SILENT = {"GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}


@dataclass(frozen=True)
class Remote:
    repo: Repository
    name: str
    url: str = field(repr=False)
    """It may hold a password."""
    scheme: str
    host: str
    port: int
    path: str

    @classmethod
    def named(cls, repo: Repository, name: str | None) -> "Remote":
        """With no name it is origin, or the only one."""
        names = repo.git.text("remote").split()
        name = name or (names[0] if len(names) == 1 else "origin")
        if name not in names:
            raise UsageError(f'there is no git remote "{one_line(name)}". Add it: git remote add {one_line(name)} URL')
        url, *more = repo.git.text("remote", "get-url", "--push", "--all", "--", name).split("\n")
        scp = None if "://" in url else _SCP.fullmatch(url)
        try:
            parts = urlsplit(f"ssh://{scp[1]}/{scp[2]}" if scp else url if ":" in url else f"file:{url}")
            host, port = parts.hostname or "", parts.port or _PORTS.get(parts.scheme, 0)
            plain = parts.scheme in _PORTS and bool(host) != (parts.scheme == "file") and url.isprintable()
            if more or not plain or "\\" in url or not re.fullmatch(r"(?!-)[\w.:-]*", host):
                raise ValueError
        except ValueError:
            remedy = f"Mend it: git remote set-url {name} URL"
            raise UsageError(f"the remote {name} must push to one https, ssh or folder URL. {remedy}") from None
        return cls(repo, name, url, parts.scheme, host, port, parts.path)

    @property
    def own_proxy(self) -> str | None:
        """What git's configuration says, which outranks the environment. Empty turns a proxy off."""
        named = self.repo.git.answer("config", f"remote.{self.name}.proxy")
        asked = ("config", "--get-urlmatch", "http.proxy", _LOGIN.sub("", self.url))
        return self.repo.git.answer(*asked) if named is None else named

    def _git(self, action: Contact) -> Git:
        if (action.service, action.host, action.port) != ("git", self.host, self.port):
            raise PermitError("the permit is for another remote")
        settings = {f"remote.{_ALIAS}.{key}": self.url for key in ("url", "pushurl")}
        settings |= {f"protocol.{self.scheme}.allow": "always", "credential.interactive": "false"}
        if not action.proxy or self.own_proxy:
            settings[f"remote.{_ALIAS}.proxy"] = (action.proxy and self.own_proxy) or ""
        if self.scheme.startswith("http"):
            # A redirect would reach a host that the gate did not judge.
            settings[f"http.{_LOGIN.sub('', self.url)}.followRedirects"] = "false"
        own = {name: value for name, value in os.environ.items() if name.startswith(("GIT_SSH", "GIT_SSL"))}
        git = self.repo.git.with_env(own | _SILENT).with_config(settings)
        if git.text("ls-remote", "--get-url", _ALIAS) != self.url:
            raise UsageError(f"an `insteadOf` rule rewrites the URL of {self.name} twice. Mend git's configuration.")
        return git

    def _run(self, git: Git, *args: str) -> str:
        code, stdout, stderr = git.attempt(*args, timeout_s=TIMEOUT_S)
        if code:
            said = output_end(_LOGIN.sub("", re.sub(r"(?m)^hint:.*", "", stderr)), 600) or "no answer"
            remedy = f"Check that `git push {self.name}` works here with no prompt"
            raise BernsteinError(f"git {args[0]} failed for the remote {self.name}: {said.rstrip('.')}. {remedy}.")
        return os.fsdecode(stdout)

    def fetch(self, permit: Permit[Contact], ref: str) -> str | None:
        """The commit that it has under that ref, which this repository then has too. No ref here moves."""
        git = self._git(permit.redeem())
        rows = (row.split("\t") for row in self._run(git, "ls-remote", _ALIAS, ref).splitlines())
        commit = next((row[0] for row in rows if row[1:] == [ref]), None)
        if commit and not self.repo.commit(commit):
            self._run(git, "fetch", "--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", _ALIAS, ref)
        return commit

    def push(self, permit: Permit[Contact], commits: Mapping[str, str]) -> None:
        """Each ref moves forward to its commit, or none moves."""
        if not (action := permit.redeem()).writes:
            raise PermitError("the permit is only for reading")
        only = ("--quiet", "--atomic", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
        self._run(self._git(action), "push", *only, _ALIAS, *(f"{commit}:{ref}" for ref, commit in commits.items()))
