"""The options that `wheelhouse verify` shares with `verify`, which must not load the wheelhouse's code for a bundle."""

from collections.abc import Callable
from pathlib import Path

import click

from bernstein.errors import UsageError

Command = Callable[..., None]
_PATH = click.Path(path_type=Path, readable=False)
_ONLY_ED25519 = "Signatures here are Ed25519. Pass the signer's PEM key with --public-key."


def unsupported_option(flag: str, remedy: str) -> Callable[[Command], Command]:
    """Return an option that refuses a flag of the original Bernstein, with or without a value, and names the remedy."""

    def refuse(_context: click.Context, _option: click.Parameter, value: str | None) -> None:
        if value is not None:
            raise UsageError(f"{flag} is not supported. {remedy}")

    return click.option(flag, is_flag=False, flag_value="", hidden=True, expose_value=False, callback=refuse)


def _check_verifier(_context: click.Context, _option: click.Parameter, value: str | None) -> None:
    if value not in (None, "auto", "crypto"):
        raise UsageError(f"--verifier {value} is not supported. {_ONLY_ED25519}")


def signature_options(command: Command) -> Command:
    """Add the flags that say which of a wheelhouse's signatures are required."""
    for option in (
        click.option("--ca-pubkey", multiple=True, type=_PATH, hidden=True),
        click.option("--require-signatures", is_flag=True, hidden=True),
        click.option("--require-customer-sig", is_flag=True, help="Demand a wheelhouse's countersignature."),
        click.option(
            "--customer-trust-dir",
            type=_PATH,
            metavar="FOLDER",
            help="Demand a wheelhouse's countersignature by one of the *.pem and *.pub keys here.",
        ),
        click.option("--verifier", hidden=True, expose_value=False, callback=_check_verifier),
        unsupported_option("--keyring", _ONLY_ED25519),
        unsupported_option("--sigstore", _ONLY_ED25519),
    ):
        command = option(command)
    return command
