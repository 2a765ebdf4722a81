"""What the organisations' policies that are in force add to a new run's options."""

from collections.abc import Sequence
from datetime import UTC, datetime

from bernstein.config.organisation.cedar import machine_sources, people_sources
from bernstein.config.sections.policy_options import PolicyOptions
from bernstein.errors import UsageError
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.identity.organisation.policy import Organisation


def sources(policies: Sequence[Organisation]) -> dict[str, str]:
    """Return the Cedar rules of all the policies, by the names under which a run records them."""
    return {
        name: text for policy in policies for name, text in (machine_sources(policy) | people_sources(policy)).items()
    }


def preferences(policies: Sequence[Organisation]) -> PolicyOptions:
    """Return the options that make `cli: auto` choose an agent that the policies allow."""
    names = (name for policy in policies for name in (*policy.runs.agents, *policy.runs.providers))
    return PolicyOptions(preferred_providers=tuple(names))


def signers(policies: Sequence[Organisation], own: str | None) -> str | None:
    """Return the text of a run's allowed signers. The operator's `own` list can only narrow the organisation's.

    Raises:
        UsageError: The operator's list has a key that the organisation lacks, or has under another name.
    """
    policy = next((policy for policy in policies if policy.runs.signatures or own), None)
    if policy is None:
        return None
    text = "".join(policy.roster.allowed_signers(datetime.now(UTC)))
    if own is None:
        return text or None
    listed = AllowedSigners.parse(text, policy.file.name).keys if text else {}
    narrower = AllowedSigners.parse(own, "the allowed signers")
    strangers = [min(names) for key, names in narrower.keys.items() if listed.get(key) != names]
    if strangers or narrower.authorities:
        raise UsageError(
            f"the allowed signers list {strangers[0] if strangers else 'a certificate authority'} with a key that the "
            f"policy of {policy} does not give that name. Leave out --allowed-signers and the setting, so that the "
            "policy's own people sign."
        )
    return own
