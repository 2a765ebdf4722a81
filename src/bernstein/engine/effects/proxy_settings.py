"""Configures the tools in a sandbox to use the gateway as their HTTP proxy."""

from collections.abc import Mapping

from bernstein.config.indexes import user_configuration
from bernstein.evidence.records.network import Allowlist
from bernstein.evidence.state import RunState
from bernstein.gateway.proxy.java import java_files
from bernstein.net.outbound import AUTHORITIES_FILE, authorities_for_sandbox

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_YARN_PROXY_VARIABLES = ("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY")


def _direct_hosts(state: RunState, allowed: Allowlist) -> list[str]:
    """Return the loopback hosts that bypass the proxy.

    They let an agent reach its own dev server, unless the operator allowed the host's loopback.
    """
    endpoints = {(endpoint.host, endpoint.port) for endpoint in state.environment.endpoints}
    rules = allowed.rules + allowed.indexes
    return [
        host
        for host in _LOOPBACK
        if not any(rule.names(host, rule.port or 1) and (host, rule.port) not in endpoints for rule in rules)
    ]


def _run_authority(state: RunState) -> bytes:
    """Return the certificate under which the proxy ends TLS."""
    from bernstein.gateway.proxy.authority import authority_of

    return authority_of(state.run_id).certificate


def proxy_settings(
    state: RunState,
    allowed: Allowlist,
    port: int,
    home: str,
    index_files: Mapping[str, bytes],
    *,
    adds_key: bool = False,
) -> tuple[dict[str, str], dict[str, bytes]]:
    """Return the proxy and certificate variables, and the files for the sandbox's home folder.

    The files include the `index_files` that `index_settings` gave, because Maven and Gradle keep their proxy there too.
    `adds_key` means that the proxy ends TLS for the agent's vendor, as it may for an index.
    """
    direct_hosts = _direct_hosts(state, allowed)
    env = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{port}")
    env |= dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(direct_hosts))
    if not (allowed.rules or allowed.indexes):
        return env, dict(index_files)
    tool_files = user_configuration().authority_files
    run_authority = _run_authority(state) if allowed.indexes or adds_key else b""
    certificate_env, files = authorities_for_sandbox(home, tool_files, run_authority)
    if files:
        # A `cafile` in npm's global configuration would make npm ignore the variables.
        files[".npmrc"] = index_files.get(".npmrc", b"") + f"cafile={home}/{AUTHORITIES_FILE}\n".encode()
    env |= certificate_env | dict.fromkeys(_YARN_PROXY_VARIABLES, env["HTTP_PROXY"])
    if allowed.indexes:
        env["NPM_CONFIG_AUDIT"] = "false"  # npm would post the list of packages after each install
    for_java = java_files(index_files, port, direct_hosts, files.get(AUTHORITIES_FILE, b""), home)
    return env, {**index_files, **files, **for_java}
