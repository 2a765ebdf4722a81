"""The options with which a reviewer says what the CI gate must require."""

from collections.abc import Callable
from typing import Any

import click

from bernstein.api.evidence.lineage import EXCEPTION_KINDS, Requirements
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


def requirements(require: bool, allowed: tuple[str, ...]) -> Requirements:
    """Return the CI gate's requirements for these flags."""
    if allowed and not require:
        raise UsageError("exceptions fail a commit only under --require, so there is nothing to allow. Add --require.")
    return Requirements(require, allowed)
