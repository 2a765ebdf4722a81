"""The options with which a reviewer says what the CI gate must require."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from bernstein.api.evidence.ci_gate import EXCEPTION_KINDS, Requirements, required_rules
from bernstein.errors import UsageError


def allowed_exceptions(flag: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return the option, under the name `flag`, that makes the CI gate accept one kind of exception."""
    return click.option(
        flag,
        "allowed_exceptions",
        multiple=True,
        type=click.Choice(EXCEPTION_KINDS, case_sensitive=False),
        metavar="EXCEPTION",
        help=f"With --require, accept one of: {', '.join(EXCEPTION_KINDS)}. Repeatable.",
    )


def required_rule_options(prefix: str = "--") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return the options for the reviewer's own profiles, policies and people. Each name begins with `prefix`."""
    file = click.Path(path_type=Path)
    profile = click.option(
        f"{prefix}profile",
        "required_profiles",
        multiple=True,
        metavar="NAME",
        help="Each run must have met this profile. Repeatable.",
    )
    policy = click.option(
        f"{prefix}policy",
        "required_policies",
        multiple=True,
        type=file,
        metavar="FILE",
        help="Each run must have met these Cedar rules. Repeatable.",
    )
    signers = click.option(
        f"{prefix}allowed-signers",
        "required_signers",
        type=file,
        metavar="FILE",
        help="Each run's start and approvals must be signed by these people.",
    )
    org = click.option(
        f"{prefix}org",
        "required_org",
        type=file,
        metavar="FILE",
        help="Trust the people of this organisation's policy, and require all its rules.",
    )
    return lambda command: org(profile(policy(signers(command))))


def requirements(flags: Mapping[str, Any]) -> Requirements:
    """Return the CI gate's requirements for a command's flags."""
    if flags["allowed_exceptions"] and flags["required_org"]:
        raise UsageError(
            "an organisation's policy says which exceptions it accepts, under allow_exceptions. No flag adds to that."
        )
    if flags["allowed_exceptions"] and not flags["require"]:
        raise UsageError("exceptions fail a commit only under --require, so there is nothing to allow. Add --require.")
    rules = required_rules(
        flags["required_profiles"], flags["required_policies"], flags["required_signers"], flags["required_org"]
    )
    return Requirements(flags["require"], flags["allowed_exceptions"], rules)
