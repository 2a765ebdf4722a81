"""The options by which a reviewer says what the CI gate must require."""

from collections.abc import Callable
from typing import Any, get_args

import click

from bernstein.errors import UsageError
from bernstein.verify.ci_gate import Requirements
from bernstein.verify.shortfalls import Shortfall


def allowed_exceptions(flag: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    names = get_args(Shortfall)
    return click.option(
        flag,
        "allowed_exceptions",
        multiple=True,
        type=click.Choice(names, case_sensitive=False),
        metavar="EXCEPTION",
        help=f"With --require, accept one of: {', '.join(names)}. Repeatable.",
    )


def requirements(require: bool, allowed: tuple[str, ...]) -> Requirements:
    if allowed and not require:
        raise UsageError("exceptions fail a commit only under --require, so there is nothing to allow. Add --require.")
    return Requirements(require, allowed)
