"""The `wheelhouse` commands. A wheelhouse is a signed folder to install from where there is no package index."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click

from bernstein.api.evidence.result import VERIFIED, VerificationResult
from bernstein.api.formatting import count
from bernstein.cli import options, verdict
from bernstein.cli.setup.wheelhouse_options import Command, signature_options, unsupported_option
from bernstein.cli.terminal import show, show_json, show_on_stderr, warn
from bernstein.features.wheelhouse import sign as signing
from bernstein.features.wheelhouse import verify as verifying
from bernstein.features.wheelhouse.keys import NamedPublicKey, read_private, read_public, read_trust_folder
from bernstein.features.wheelhouse.manifest import CUSTOMER_SIGNATURE, MANUAL, VERIFY_PAGE
from bernstein.features.wheelhouse.verify import IntactFolder

_PATH = click.Path(path_type=Path, readable=False)


def _vendor_keys_option(*aliases: str) -> Callable[[Command], Command]:
    text = "Trust this vendor's Ed25519 public key. Can be repeated."
    return click.option("--public-key", *aliases, "vendor_keys", multiple=True, type=_PATH, metavar="PEM", help=text)


def _key_option(*, required: bool) -> Callable[[Command], Command]:
    return click.option("--key", required=required, type=_PATH, metavar="PEM", help="The Ed25519 key to sign with.")


def _manifest_fields(contents: IntactFolder) -> dict[str, Any]:
    return {"manifest_sha256": hashlib.sha256(contents.raw).hexdigest(), **contents.manifest.model_dump(mode="json")}


def _summary(contents: IntactFolder) -> str:
    manifest = contents.manifest
    return (
        f"{count(len(manifest.wheels), 'wheel')} for Bernstein {manifest.version}, Python {manifest.python}, "
        f"{manifest.platform}"
    )


def _show_result(verb: str, folder: Path, contents: IntactFolder, signer: NamedPublicKey | None, as_json: bool) -> None:
    if as_json:
        show_json({"folder": str(folder), "key_sha256": signer and signer.sha256, **_manifest_fields(contents)})
        return
    show(f"{verb} {folder}: {_summary(contents)}.")
    if signer:
        show(f"Your key's SHA-256 is {signer.sha256}.")


@click.group()
def wheelhouse() -> None:
    """Build, sign and verify a folder from which Bernstein installs with no network."""


@wheelhouse.command()
@click.option("--source", default=".", type=_PATH, help="Bernstein's source folder or .whl (default: this folder).")
@click.option("-o", "--output", default="dist/wheelhouse", type=_PATH, show_default=True, help="A new or empty folder.")
@click.option("--python", "--python-version", "python", metavar="3.N", help="The site's CPython (default: this one).")
@click.option("--platform", metavar="TAG", help="Such as manylinux_2_28_x86_64 (default: this machine's).")
@click.option(
    "--extra",
    "extras",
    multiple=True,
    metavar="NAME",
    help="Also what this extra needs, such as k8s or all. Repeatable.",
)
@click.option("--lock", type=_PATH, help="Hashed pins (default: those in the source's requirements/).")
@click.option(
    "--include", multiple=True, type=_PATH, help="Another file to carry under the signature. Can be repeated."
)
@_key_option(required=False)
@click.option("--version", metavar="VERSION", help="Stop unless the source has this version.")
@click.option("--skip-project", is_flag=True, help="Leave Bernstein's own wheel out.")
@options.as_json
def build(
    output: Path, python: str | None, platform: str | None, key: Path | None, as_json: bool, **flags: Any
) -> None:
    """Collect Bernstein and every wheel that it needs, with hashes, an SBOM and a manifest."""
    from bernstein.features.wheelhouse.build import BuildOptions, build
    from bernstein.features.wheelhouse.target import Target

    target = Target.parse(python, platform)
    private_key = read_private(key) if key else None
    show_on_stderr(f"Collecting wheels for Python {target.python} on {target.platform}.")
    contents = build(BuildOptions(target=target, **flags), output, private_key)
    if not contents.manifest.locked:
        warn("there was no lock, so the dependencies are as the index served them. Pin them with --lock.")
    if not contents.manifest.has_documents:
        warn("that wheel holds no verifiers for auditors and no manual, so the wheelhouse has none.")
    if not private_key:
        warn(f"it will not verify until it is signed: bernstein wheelhouse sign {output} --key KEY")
    _show_result(
        "Wrote",
        output,
        contents,
        NamedPublicKey(key.name, private_key.public_key()) if key and private_key else None,
        as_json,
    )


@wheelhouse.command()
@click.argument("folder", type=_PATH)
@_key_option(required=True)
@options.as_json
def sign(folder: Path, key: Path, as_json: bool) -> None:
    """Add the vendor's signature to a FOLDER that you built."""
    private_key = read_private(key)
    contents = verdict.verify_or_exit(lambda: signing.sign(folder, private_key), as_json)
    _show_result("Signed", folder, contents, NamedPublicKey(key.name, private_key.public_key()), as_json)


@wheelhouse.command()
@click.option("--in", "folder", required=True, type=_PATH, metavar="FOLDER", help="The wheelhouse.")
@_key_option(required=True)
@_vendor_keys_option("--ca-pubkey")
@click.option("--out", type=_PATH, metavar="FOLDER", help="Sign a copy in this new folder.")
@unsupported_option(
    "--org-name", "Leave it out, and name your public key's file after the organisation: `verify` prints that."
)
@options.as_json
def countersign(folder: Path, key: Path, vendor_keys: tuple[Path, ...], out: Path | None, as_json: bool) -> None:
    """Verify the files and the vendor's signature, then add the customer's."""
    private_key = read_private(key)
    vendors = [read_public(path) for path in vendor_keys]
    contents = verdict.verify_or_exit(lambda: signing.countersign(folder, private_key, vendors, out), as_json)
    _show_result("Countersigned", out or folder, contents, NamedPublicKey(key.name, private_key.public_key()), as_json)


@wheelhouse.command()
@click.argument("folder", type=_PATH)
@_vendor_keys_option()
@signature_options
@options.as_json
def verify(folder: Path, vendor_keys: tuple[Path, ...], as_json: bool, **signatures: Any) -> None:
    """Check that FOLDER holds exactly the files that a key you trust has signed.

    \b
    Exit codes: 0 verified; 1 bad or missing evidence; 2 wrong usage; 3 no trusted key was given.
    """
    verify_and_exit(folder, vendor_keys, as_json, **signatures)


def verify_and_exit(
    folder: Path,
    vendor_keys: tuple[Path, ...],
    as_json: bool,
    *,
    ca_pubkey: tuple[Path, ...],
    customer_trust_dir: Path | None,
    require_signatures: bool,
    require_customer_sig: bool,
) -> NoReturn:
    """Verify a wheelhouse against the vendor's and the customer's keys, print the result, and exit."""
    vendors = [read_public(path) for path in (*vendor_keys, *ca_pubkey)]
    customers = read_trust_folder(customer_trust_dir) if customer_trust_dir else []
    verified = verdict.verify_or_exit(
        lambda: verifying.verify(
            folder, vendors, customers, need_vendor=require_signatures, need_customer=require_customer_sig
        ),
        as_json,
    )
    contents = verified.intact_folder
    signers = {"vendor": verified.vendor, "customer": verified.customer}
    lines = [f"{_summary(contents)}.", "No file is changed, missing or extra."]
    if contents.manifest.has_documents:
        lines.append(f"That covers the auditors' {VERIFY_PAGE} and verify.py, and the manual in {MANUAL}.")
    for role, signer in signers.items():
        if signer:
            lines.append(f"Signed by the {role}'s key {signer.name} (SHA-256 {signer.sha256}).")
    if not verified.vendor:
        lines.append("Not checked: the vendor's signature. Add --public-key.")
    if CUSTOMER_SIGNATURE in contents.signatures and not verified.customer:
        lines.append("Not checked: the customer's signature. Add --customer-trust-dir.")
    if not contents.manifest.locked:
        lines.append("Note: it was built with no lock.")
    fields = {role: signer and {"key": signer.name, "key_sha256": signer.sha256} for role, signer in signers.items()}
    verdict.exit_with(VerificationResult(VERIFIED, fields | _manifest_fields(contents), lines), as_json)
