"""Runs the CI gate (`lineage gate`) on a pull request's commits, and posts the verdict to the forge as a check."""

import ssl
import tempfile
from base64 import b64decode
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from bernstein.api.evidence.ci_gate import judge_range, with_current_policy
from bernstein.engine.operator.connections import Connections
from bernstein.errors import BernsteinError
from bernstein.features.forges.protocol import CheckHost, CheckRequest, CheckResult
from bernstein.git.command import GitError
from bernstein.git.remotes.untrusted_fetch import fetch_range
from bernstein.identity.trust import TrustedKeys
from bernstein.log.store import Store
from bernstein.net.client import Service, ServiceError
from bernstein.net.outbound import added_authorities
from bernstein.reports.ci_gate import gate_verdict
from bernstein.system.locks import lock_directory
from bernstein.text.display import fenced, one_line
from bernstein.verify.requirements import Requirements

MAX_COMMITS = 1000
MAX_SUMMARY_BYTES = 20_000
"""Even with a code fence of the same length on each side, the summary stays under GitHub's limit of 65,535."""
_VERDICT_BY_EXIT_CODE: dict[int, Literal["passed", "failed", "undecided"]] = {0: "passed", 1: "failed", 3: "undecided"}


@dataclass
class LineageCheck:
    """The CI gate for one repository, with the keys that it trusts and the requirements that it enforces."""

    host: CheckHost
    connections: Connections
    store: Store
    trust: TrustedKeys
    requirements: Requirements

    async def post(self, request: CheckRequest) -> str:
        """Judge the commits, post the result, and return the forge's word for it. An error fails the check."""
        try:
            self.requirements = with_current_policy(self.requirements)
            exit_code, lines = await self.host.with_git_access(partial(self._fetch_and_judge, request))
        except (BernsteinError, OSError) as error:
            exit_code = 1
            lines = ["Nothing was verified. Fix the cause, and re-run this check.", one_line(str(error), 600)]
        encoded = "\n".join(lines).encode(errors="replace")
        details = encoded[:MAX_SUMMARY_BYTES].decode(errors="ignore")
        if len(encoded) > MAX_SUMMARY_BYTES:
            details += "\n[cut short]"
        arguments = [f"{request.base}..{request.head}", *self.requirements.as_flags()]
        summary = f"{fenced(details)}\n\nTo check it yourself: `bernstein lineage gate {' '.join(arguments)}`"
        return await self.host.post_check(request, CheckResult(_VERDICT_BY_EXIT_CODE[exit_code], lines[0], summary))

    async def _fetch_and_judge(self, request: CheckRequest, git_server: Service) -> tuple[int, list[str]]:
        """Fetch the commits into a private repository, and return the CI gate's exit code and output."""
        folder = self.store.runtime / self.host.name
        self.store.make_folders(f"runtime/{self.host.name}")
        with lock_directory(folder, write=True), tempfile.NamedTemporaryFile() as ca_file:
            git_config = {"http.extraHeader": f"authorization: {git_server.credential['authorization']}"}
            git_config |= _git_network_config(git_server, ca_file.name)
            contact = git_server.contact_action("fetch_pull", f"{self.host.repository} {request.head}", writes=False)
            async with self.connections.effect(contact) as permit:
                try:
                    repo = fetch_range(permit, folder, git_server.url, (request.base, request.head), git_config)
                except GitError as error:
                    # Git does not print the status. After a 401, it tries to ask for a user name.
                    raise ServiceError(str(error), status=401 if "Username" in error.stderr else None) from error
            commit_range = f"{request.base}..{request.head}"
            judged = judge_range(repo, commit_range, self.trust.for_log, self.requirements, request.base, MAX_COMMITS)
            return gate_verdict(judged, self.requirements)


def _git_network_config(service: Service, ca_path: str) -> dict[str, str]:
    """Return the settings that give git the same proxy and certificate authorities as our own HTTP client.

    If the operator added authorities, they are written to `ca_path` together with the system's.
    """
    # Without `proxyAuthMethod`, git would first try the proxy without the password.
    config = {"http.proxy": "", "http.proxyAuthMethod": "basic"}
    if proxy := service.proxy:
        login = "".join(b64decode(value.split()[-1]).decode() for value in proxy.headers.values())
        userinfo = ":".join(quote(part, safe="") for part in login.split(":", 1))
        config["http.proxy"] = proxy.url.replace("://", f"://{userinfo}@") if userinfo else proxy.url
    if added := added_authorities():
        system_path = ssl.get_default_verify_paths().cafile
        system_authorities = Path(system_path).read_bytes() if system_path else b""
        Path(ca_path).write_bytes(system_authorities + b"\n" + added)
        config["http.sslCAInfo"] = ca_path
    return config
