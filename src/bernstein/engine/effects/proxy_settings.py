"""Configures a sandbox to use the gateway as its HTTP proxy."""

from bernstein.evidence.records.network import Allowlist
from bernstein.evidence.state import RunState
from bernstein.net.outbound import authorities_for_sandbox

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def proxy_settings(
    state: RunState, allowed: Allowlist, port: int, home: str
) -> tuple[dict[str, str], dict[str, bytes]]:
    """Return the proxy and certificate variables, and the files that they name in the sandbox's home folder."""
    endpoints = {(endpoint.host, endpoint.port) for endpoint in state.environment.endpoints}
    rules = allowed.rules + allowed.indexes
    # Loopback bypasses the proxy, so that an agent reaches its own dev server, unless the operator allowed the host's.
    direct_hosts = [
        host
        for host in _LOOPBACK
        if not any(rule.names(host, rule.port or 1) and (host, rule.port) not in endpoints for rule in rules)
    ]
    env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), f"http://127.0.0.1:{port}")
    env |= dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(direct_hosts))
    certificate_env, files = authorities_for_sandbox(home) if rules else ({}, {})
    return env | certificate_env, files
