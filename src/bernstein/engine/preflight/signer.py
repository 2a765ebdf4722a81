"""Has the policy judge the connection to a signer on the network, which can take no permit."""

from bernstein.errors import UsageError
from bernstein.evidence.facts import unlisted_endpoints
from bernstein.log.store import Store
from bernstein.policy.rules import Rules


def check_signer_allowed(store: Store, rules: Rules, allow_network: tuple[str, ...]) -> None:
    """Raise UsageError if the run's rules forbid contacting the log's signer. Nothing is recorded."""
    device = store.device()
    if device is None or device.url is None:
        return
    from bernstein.net.client import Service  # a plain run does not need it

    action = Service("vault", device.url, "the log's signer").contact_action("sign", "log", writes=False)
    missing = unlisted_endpoints(allow_network, action)
    facts = action.model_dump(include={"service", "purpose", "subject", "writes", "host", "port"})
    ruling = rules.judge("operator", action.kind, None, facts | {"named": not missing})
    if not ruling.allowed:
        flags = " ".join(f"--allow-network {name}" for name in missing)
        remedy = f" To name it, add: {flags}" if missing else ""
        reason = rules.explain([*ruling.rules, *ruling.errors])
        raise UsageError(f"the policy denies contacting the signer {device.address}: {reason}.{remedy}")
