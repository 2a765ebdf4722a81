"""The `org` commands, for an organisation's signed policy."""

from pathlib import Path
from typing import Any

import click

from bernstein.api import organisation
from bernstein.api.evidence.result import VERIFIED, VerificationResult
from bernstein.api.formatting import count
from bernstein.cli import options, verdict
from bernstein.cli.terminal import show, show_json, show_on_stderr, show_table
from bernstein.errors import UsageError

_FILE = click.Path(path_type=Path)
_policy_file = click.argument("path", metavar="[FILE]", type=_FILE, default="organisation.yaml")
_previous = click.option(
    "--previous", type=_FILE, metavar="FILE", help="The version that this one replaces, if not the one in force here."
)
_FIRST_USE = (
    "No earlier version here vouches for it, so compare this SHA-256 with the one that an administrator gives you:"
)


@click.group()
def org() -> None:
    """Write, sign and install the policy that all of an organisation's runs must meet."""


def _parse_administrators(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> list[tuple[str, Path]]:
    pairs = [text.partition("=") for text in texts]
    if not all(name.strip() and path for name, _, path in pairs):
        raise click.BadParameter("write a name and a public key's file, as in ann=~/.ssh/id_ed25519.pub.")
    return [(name.strip(), Path(path)) for name, _, path in pairs]


@org.command()
@_policy_file
@click.option("--name", required=True, help="The organisation's name, which every later version must keep.")
@click.option(
    "--admin",
    "administrators",
    required=True,
    multiple=True,
    callback=_parse_administrators,
    metavar="NAME=KEY.pub",
    help="An administrator and their SSH key. Repeatable.",
)
@click.option("--threshold", type=click.IntRange(1, 100), help="How many of them must sign. The default is a majority.")
def init(path: Path, name: str, administrators: list[tuple[str, Path]], threshold: int | None) -> None:
    """Write the first version of a policy to FILE (default: organisation.yaml)."""
    policy = organisation.write_first(path, name, administrators, threshold)
    needed = policy.administrators.threshold
    show(f"Wrote {path}. Add your people and rules. Then {needed} of you must run: bernstein org sign {path}")


@org.command()
@_policy_file
@options.key
@_previous
def sign(path: Path, key: Path | None, previous: Path | None) -> None:
    """Add your signature to FILE, and drop the signatures of any earlier text."""
    policy, lacks = organisation.sign(path, key, previous, Path.cwd())
    show(f"Signed the policy of {policy}, whose SHA-256 is {policy.file.digest}.")
    show(
        f"It is not complete yet. {lacks}"
        if lacks
        else f"It has enough signatures. To use it: bernstein org install {path}"
    )


@org.command()
@_policy_file
@_previous
@options.as_json
def verify(path: Path, previous: Path | None, as_json: bool) -> None:
    """Check that FILE is well formed, signed, not expired and not rolled back. If it is not, the exit code is 2."""
    policy, earlier = organisation.verify(path, previous, Path.cwd())
    fields = organisation.describe(policy)
    lines = [
        f"the policy of {policy} is signed by {', '.join(fields['signed_by'])}, and expires at {fields['expires']}."
    ]
    lines += [f"The administrators of version {each.version} in {each.file.name} signed it." for each in earlier]
    lines += [] if earlier else [f"{_FIRST_USE} {policy.file.digest}"]
    verdict.exit_with(VerificationResult(VERIFIED, fields, lines), as_json)


@org.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=_FILE)
@click.option("--system", is_flag=True, help="Install it for every user of this machine, in /etc/bernstein.")
@click.option("--pin", is_flag=True, help=f"Put it in this repository, as {organisation.PIN}, for you to commit.")
def install(paths: tuple[Path, ...], system: bool, pin: bool) -> None:
    """Make every run of yours meet the policy in FILE. If its administrators changed, name each version between."""
    if system and pin:
        raise UsageError("--system and --pin name different places. Run the command once for each.")
    policy, target, vouched_for = organisation.install(paths, Path.cwd(), system=system, pin=pin)
    show(f"Installed the policy of {policy} in {target}." + (" It holds once you have committed it." if pin else ""))
    if not vouched_for:
        show(f"{_FIRST_USE} {policy.file.digest}")


@org.command("show")
@click.argument("path", metavar="[FILE]", type=_FILE, required=False)
@click.option(
    "--trust-files",
    type=_FILE,
    metavar="FOLDER",
    help="Check FILE, and write its log keys there as trust files, for verify.html.",
)
@options.as_json
def show_policy(path: Path | None, trust_files: Path | None, as_json: bool) -> None:
    """Show the policy in FILE, or else each one that is in force here."""
    if trust_files:
        if path is None:
            raise UsageError("--trust-files needs the policy's file: bernstein org show FILE --trust-files FOLDER")
        written = organisation.write_trust_files(path, trust_files, Path.cwd())
        show_on_stderr(
            f"Wrote {count(len(written), 'trust file')} to {trust_files}. They hold no dates, so they include the keys "
            "of leavers and lost devices. Compare the policy's SHA-256 with the one that an administrator gives you."
        )
    described = [organisation.describe(policy) for policy in organisation.find_policies(path, Path.cwd())]
    if as_json:
        show_json(described)
        return
    for fields in described:
        _show_policy(fields)


def _show_policy(fields: dict[str, Any]) -> None:
    show(f"{fields['organisation']}, version {fields['version']}, until {fields['expires']}, from {fields['file']}")
    show(f"SHA-256: {fields['sha256']}")
    signed_by = ", ".join(fields["signed_by"]) or "nobody"
    show(f"Signed by {signed_by}. It needs {fields['threshold']} of: {', '.join(fields['administrators'])}.")
    if fields["problem"]:
        show(f"It cannot be used. {fields['problem']}")
    show()
    for name, value in {**fields["require"], **fields["evidence"], "witnesses": fields["witnesses"]}.items():
        if value or name in ("signatures", "erasure"):
            show(f"{name}: {_as_text(value)}")
    table: list[list[object]] = [["NAME", "TEAM", "FROM", "UNTIL", "DEVICE", "SSH KEYS", "LOG KEYS", "REVOKED FROM"]]
    for member in fields["members"]:
        name = member["name"] + (" (CI)" if member["ci"] else "")
        about = [name, member["team"] or None, member["from"], member["until"]]
        devices = [
            [each["name"], len(each["ssh_keys"]), len(each["log_keys"]), each["revoked_from"]]
            for each in member["devices"]
        ]
        table += [about + device for device in devices or [[None] * 4]]
    show()
    show_table(table)


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name} = {_as_text(each)}" for name, each in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(value) if isinstance(value, tuple | list) else str(value)


@org.command()
@click.argument("name")
@click.option("--device", metavar="NAME", help="What to call this machine. The default is its host name.")
@click.option(
    "--key", "ssh_keys", multiple=True, type=_FILE, metavar="FILE", help="Your SSH key, if not ~/.ssh/id_*. Repeatable."
)
@click.option("--signer", metavar="ADDRESS", help="Sign logs with a key in ssh-agent, PKCS#11 or Vault.")
@click.option(
    "--public-key",
    "trust_files",
    multiple=True,
    type=_FILE,
    metavar="TRUST",
    help="List this trust file's key, such as CI's, and not this machine's.",
)
def enrol(
    name: str, device: str | None, ssh_keys: tuple[Path, ...], signer: str | None, trust_files: tuple[Path, ...]
) -> None:
    """Give this machine one key for all its repositories, and print NAME's entry for the policy."""
    if signer and trust_files:
        raise UsageError("--signer is for this machine's key, and --public-key lists another. Leave one out.")
    entry = organisation.enrol(name, device, ssh_keys, signer, trust_files)
    show(entry)
    if "ssh_keys:" not in entry:
        show_on_stderr("The entry has no SSH key, so it cannot sign starts or approvals. To add one, pass --key FILE.")
    show_on_stderr("Send this to an administrator, who adds it to the policy. It holds only public keys.")
