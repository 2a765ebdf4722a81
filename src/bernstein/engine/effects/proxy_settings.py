"""What a sandbox needs in order to use the gateway as its proxy."""

from bernstein.evidence.records.network import Reach
from bernstein.evidence.state import RunState
from bernstein.net.outbound import authorities_for_sandbox

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def proxy_settings(state: RunState, allowed: Reach, port: int, home: str) -> tuple[dict[str, str], dict[str, bytes]]:
    """Variables, and files for the home folder."""
    endpoints = {(endpoint.host, endpoint.port) for endpoint in state.conditions.endpoints}
    rules = allowed.rules + allowed.indexes
    # Loopback is the sandbox's own, with the agent's dev server on it, unless the operator allowed the host's.
    own = [
        host
        for host in _LOOPBACK
        if not any(rule.names(host, rule.port or 1) and (host, rule.port) not in endpoints for rule in rules)
    ]
    env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), f"http://127.0.0.1:{port}")
    env |= dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(own))
    trusted, files = authorities_for_sandbox(home) if rules else ({}, {})
    return env | trusted, files
