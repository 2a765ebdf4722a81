"""Posts `lineage gate` for a pull request's commits as a check run."""

import ssl
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from bernstein.errors import BernsteinError
from bernstein.evidence.records.text import fenced, one_line
from bernstein.features.forges.github.api import github, web_url
from bernstein.features.forges.github.installation import Installation
from bernstein.features.tickets.ticket import as_described
from bernstein.git.command import GitError
from bernstein.git.commits import in_range
from bernstein.git.untrusted_fetch import fetch_range
from bernstein.identity.trust import Trust
from bernstein.log.store import Store
from bernstein.net.client import Service, ServiceError
from bernstein.net.outbound import added_authorities
from bernstein.reports.ci_gate import gate_verdict
from bernstein.system import locks
from bernstein.verify.ci_gate import Requirements, judge
from bernstein.verify.git_evidence import Bundles

MAX_COMMITS = 1000
MAX_SUMMARY_BYTES = 20_000
"""With a fence as long on each side, it stays under GitHub's 65,535."""
# Not `neutral`, which satisfies a required check.
_CONCLUSIONS = {0: "success", 1: "failure", 3: "action_required"}


@dataclass(frozen=True)
class Asked:
    name: str
    base: str
    head: str
    mark: str
    """Tells this check run from earlier ones of the same commits."""


@dataclass(frozen=True)
class LineageCheck:
    installation: Installation
    store: Store
    trust: Trust
    requirements: Requirements

    async def post(self, asked: Asked) -> str:
        """Returns the conclusion."""
        try:
            code, lines = await self.installation.using("contents", "read", partial(self._gate, asked))
        except (BernsteinError, OSError) as error:
            code, lines = 1, ["Nothing was verified. Mend the cause, and re-run this check.", one_line(str(error), 600)]
        whole = "\n".join(lines).encode(errors="replace")
        text = whole[:MAX_SUMMARY_BYTES].decode(errors="ignore") + "\n[cut short]" * (len(whole) > MAX_SUMMARY_BYTES)
        command = " ".join(
            [
                "bernstein lineage gate",
                f"{asked.base}..{asked.head}",
                *self.requirements.as_flags(),
                "--public-key TRUST",
            ]
        )
        run = {
            "name": asked.name,
            "head_sha": asked.head,
            "external_id": f"{asked.base} {asked.mark}",
            "status": "completed",
            "conclusion": _CONCLUSIONS[code],
            "output": {"title": lines[0], "summary": f"{fenced(text)}\n\nTo check it yourself: `{command}`"},
        }
        await self.installation.using("checks", "write", partial(self._create, asked, run))
        return _CONCLUSIONS[code]

    async def _gate(self, asked: Asked, token: str) -> tuple[int, list[str]]:
        repo, folder = self.installation.repo, self.store.runtime / "github"
        login = {"authorization": "Basic " + b64encode(f"x-access-token:{token}".encode()).decode()}
        service = Service("git", f"{web_url()}/{repo}.git", "GITHUB_API_URL", login)
        self.store.make_folders("runtime/github")
        with locks.lock_directory(folder, write=True), tempfile.NamedTemporaryFile() as authorities:
            settings = {"http.extraHeader": f"authorization: {login['authorization']}"} | _route(
                service, authorities.name
            )
            contact = service.contact("fetch_pull", f"{repo} {asked.head}", writes=False)
            async with self.installation.contacts.effect(contact) as permit:
                try:
                    copy = fetch_range(permit, folder, service.url, (asked.base, asked.head), settings)
                except GitError as error:
                    # After a 401, git would ask for a name and a password.
                    raise ServiceError(str(error), status=401 if "Username" in error.stderr else None) from error
            if len(commits := in_range(copy, f"{asked.base}..{asked.head}")) > MAX_COMMITS:
                raise BernsteinError(f"the pull request is over the limit of {MAX_COMMITS} commits.")
            bundles = Bundles(copy, self.trust.for_log)
            judged = [judge(one, bundles, self.requirements) for one in reversed(commits)]
            return gate_verdict(judged, require=self.requirements.require)

    async def _create(self, asked: Asked, run: Mapping[str, object], token: str) -> None:
        """It looks before each try, since a reply may have been lost."""
        repo, service = self.installation.repo, github(token, "Give the App the permission Checks: write.")
        listed, wanted = f"{repo.path}/commits/{asked.head}/check-runs", {"check_name": asked.name, "filter": "all"}
        async with self.installation.contacts.open(
            service, "post_check", f"{repo} {asked.head}", writes=True
        ) as client:
            for tries_left in (2, 1, 0):
                with as_described("github"):
                    marks = [one["external_id"] async for one in client.pages(listed, params=wanted, key="check_runs")]
                try:
                    if run["external_id"] not in marks:
                        await client.request("POST", f"{repo.path}/check-runs", body=run)
                    return
                except ServiceError as error:
                    if not (error.unsure and tries_left):
                        raise


def _route(service: Service, scratch: str) -> dict[str, str]:
    """Git's settings for the proxy and the certificate authorities that our own client would use."""
    # Left to itself, git would first try the proxy without the password.
    settings = {"http.proxy": "", "http.proxyAuthMethod": "basic"}
    if proxy := service.proxy:
        login = "".join(b64decode(value.split()[-1]).decode() for value in proxy.headers.values())
        user = ":".join(quote(part, safe="") for part in login.split(":", 1))
        settings["http.proxy"] = proxy.url.replace("://", f"://{user}@" if user else "://")
    if added := added_authorities():
        system = ssl.get_default_verify_paths().cafile
        Path(scratch).write_bytes((Path(system).read_bytes() if system else b"") + b"\n" + added)
        settings["http.sslCAInfo"] = scratch
    return settings
