"""The `keys` commands, which export the trust file and rotate, revoke and share a log's keys."""

import sys
from pathlib import Path

import click

from bernstein.api.evidence.administration import EvidenceAdmin
from bernstein.api.evidence.keys import (
    KeyHistory,
    describe_keys,
    generate_shared_key,
    import_shared_key,
    is_machine_key,
)
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.cli import options
from bernstein.cli.evidence.exports import keys_export
from bernstein.cli.terminal import show, show_json, show_table

_signer_option = click.option(
    "--signer", metavar="ADDRESS", help="Use this key in a device: ssh-agent:…, pkcs11:… or vault:…"
)

_SHARED_KEY_NOTE = (
    "That is this machine's key, which your other logs and every new one still sign with. "
    "Move machine.key out of the state folder, run `bernstein org enrol` again, and rotate those logs."
)


@click.group()
def keys() -> None:
    """Export, rotate and revoke keys, and make one for CI."""


keys.add_command(keys_export)


@keys.command()
@click.argument("file", type=click.Path(path_type=Path))
@_signer_option
def generate(file: Path, signer: str | None) -> None:
    """Write a new signing key for CI to FILE, and print the trust file that verifies every log made with it."""
    show_json(generate_shared_key(file, signer))


@keys.command("import")
def import_key() -> None:
    """Begin this clone's log under the signing key on standard input, which `keys generate` wrote."""
    data = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(4096)
    show(f"The log {import_shared_key(Path.cwd(), data)} is signed with that key.")


@keys.command()
@click.option("--reviewer", is_flag=True, help="The one that can only read.")
def token(reviewer: bool) -> None:
    """Print the operator's bearer token for the task server, MCP over HTTP and the web page."""
    show(EvidenceAdmin(Path.cwd()).bearer_token("reviewer" if reviewer else "operator"))


def _show_keys(key_history: KeyHistory, as_json: bool, *notes: str) -> None:
    if as_json:
        show_json(describe_keys(key_history))
        return
    rows = [[row["id"], row["status"], row["first_seq"], row["revoked_from_seq"]] for row in describe_keys(key_history)]
    show_table([["KEY", "STATUS", "SINCE RECORD", "UNTRUSTED FROM RECORD"], *rows])
    for note in notes:
        show(note)


@keys.command("list")
@options.with_evidence_reader
@options.as_json
def list_keys(reader: EvidenceReader, as_json: bool) -> None:
    """List each generation of this log's keys."""
    _show_keys(reader.verified_head.key_history, as_json)


@keys.command()
@_signer_option
@options.as_json
def rotate(signer: str | None, as_json: bool) -> None:
    """Replace all four keys. A trust file that was exported before still verifies the whole log."""
    notes = ["The keys were rotated. Back up the key folder again."]
    if signer:
        notes.append("Earlier keys that are files can still sign bundles, until you revoke them with `keys revoke`.")
    _show_keys(EvidenceAdmin(Path.cwd()).rotate_keys(signer), as_json, *notes)


@keys.command()
@click.argument("key")
@click.option(
    "--from",
    "--from-seq",
    "from_seq",
    type=click.IntRange(0),
    metavar="SEQ",
    help="The first record that it no longer vouches for (default: the next one).",
)
@options.reason
@options.as_json
def revoke(key: str, from_seq: int | None, reason: str, as_json: bool) -> None:
    """Stop trusting KEY, an id from `keys list`. The current key is rotated out first."""
    revoked, key_history = EvidenceAdmin(Path.cwd()).revoke_key(key, from_seq, reason)
    _show_keys(
        key_history,
        as_json,
        f"Key {revoked.key.key_id_hex} is no longer trusted from record {revoked.revoked_from}.",
        "Give every reviewer a new `keys export`: whoever has the old key can still deceive an old trust file.",
        "Then run `bernstein audit seal`, which signs the bundles in git again.",
        *([_SHARED_KEY_NOTE] if is_machine_key(revoked) else []),
        "This speaks for one log. If an organisation's policy lists the key, have its device revoked there too.",
    )
