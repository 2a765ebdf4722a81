"""The programs and the verdict of the probe that shows whether a cluster blocks a sandbox's traffic.

A sandbox must fail to reach a listener that a control pod reaches both before and after.
"""

from collections.abc import Sequence

from bernstein.sandbox.kubernetes.api import Json
from bernstein.sandbox.kubernetes.pod import START_TIMEOUT_S
from bernstein.sandbox.kubernetes.pod_spec import ROLE_LABEL
from bernstein.text.display import one_line

PROBE_PORT = 18053

LISTEN = f"""
import socket, time
family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
server = socket.create_server(("", {PROBE_PORT}), family=family, dualstack_ipv6=family == socket.AF_INET6)
time.sleep({START_TIMEOUT_S})
"""
IDLE = f"import time; time.sleep({START_TIMEOUT_S})"
CONNECT = f"""
import socket, sys, time
for _ in range(int(sys.argv[2])):
    began = time.monotonic()
    try:
        socket.create_connection((sys.argv[1], {PROBE_PORT}), 1.5)
    except OSError:
        time.sleep(max(0, began + 0.5 - time.monotonic()))
    else:
        sys.exit(print("reached"))
print("blocked")
"""


def network_problem(from_sandbox: str, from_control: Sequence[str], policies: Sequence[Json]) -> str | None:
    """Return why sandboxes may have a network, or None. The first two arguments are what `CONNECT` printed."""
    if from_sandbox != "blocked":
        return "a sandbox reached another pod, so the cluster does not enforce the deny-all NetworkPolicy"
    if any(outcome != "reached" for outcome in from_control):
        return "the probe shows nothing, since its control did not reach the listener either"
    return egress_policy_gap(policies)


def egress_policy_gap(policies: Sequence[Json]) -> str | None:
    """Return why a namespace's NetworkPolicies may let a sandbox out even if they are enforced, or None."""
    specs = {policy["metadata"]["name"]: policy["spec"] for policy in policies}
    for name, spec in specs.items():
        if spec.get("egress") and spec.get("podSelector", {}).get("matchLabels", {}).get(ROLE_LABEL) != "probe":
            return f"the NetworkPolicy {one_line(name)} may let a sandbox out"
    # Without such a policy, the probe may have been blocked only by the listener's ingress rules.
    if not any("Egress" in spec["policyTypes"] and not spec.get("podSelector") for spec in specs.values()):
        return "no NetworkPolicy denies egress to every pod in the namespace"
    return None
