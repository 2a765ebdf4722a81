"""What `doctor` says about the organisations' policies that are in force."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bernstein.api.evidence.administration import EvidenceAdmin
from bernstein.api.setup.findings import Finding, finding_from_error
from bernstein.engine.preflight.organisation import ENROL, require_listed_keys
from bernstein.errors import BernsteinError
from bernstein.identity.machine_key import read_machine_key
from bernstein.identity.organisation.members import LogKey
from bernstein.identity.organisation.policy import Organisation

_EXPIRY_WARNING = timedelta(days=30)


def organisation_findings(policies: Sequence[Organisation], folder: Path) -> Iterator[Finding]:
    """Say of each policy whether it accepts this machine's key, and whether it expires soon."""
    for policy in policies:
        detail = f"The policy of {policy} is in force until {policy.expires:%Y-%m-%d %H:%M} UTC."
        try:
            admin = EvidenceAdmin(folder)
            if admin.store.has_log():
                require_listed_keys([policy], admin.key_history(), [])
            elif not ((key := read_machine_key()) and policy.roster.find_log_key(LogKey.of(key.export()).checkpoint)):
                yield Finding("organisation", "problem", f"{detail} It lists no key of this machine.", ENROL)
                continue
        except BernsteinError as error:
            yield finding_from_error("organisation", error)
            continue
        if policy.expires - datetime.now(UTC) < _EXPIRY_WARNING:
            yield Finding("organisation", "warning", detail, "No run starts after that. Get a newer version.")
        else:
            yield Finding("organisation", "ok", detail)
