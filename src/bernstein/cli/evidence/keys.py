"""`keys`: the trust file, and the succession of a log's keys."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from bernstein.api.evidence_admin import Keeper
from bernstein.api.review import Review
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, show_table
from bernstein.errors import UsageError
from bernstein.git.repository import Repository
from bernstein.identity.bearer_tokens import bearer
from bernstein.identity.key_history import Signers
from bernstein.identity.keyring import make_once
from bernstein.identity.shared_key import SharedKey, new_secret
from bernstein.log.store import Store
from bernstein.system.text import decode


@click.group()
def keys() -> None:
    """Export, rotate and revoke keys, and make one for CI."""


@keys.command()
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def export() -> None:
    """Print the trust file: the public keys that a reviewer passes with --public-key."""
    show_json(Keeper(Path.cwd()).signers().export())


@keys.command()
@click.argument("file", type=click.Path(path_type=Path))
def generate(file: Path) -> None:
    """Write a new signing key for CI to FILE, and print the trust file that verifies every log made with it."""
    secret = new_secret()
    if os.path.lexists(file) or not file.parent.is_dir():
        raise UsageError(f"{file}: a key is never replaced. Name a new file in a folder that exists.")
    make_once(file, f"{secret}\n".encode)
    show_json(SharedKey.read(secret).export())


@keys.command("import")
def import_key() -> None:
    """Begin this clone's log under the signing key on standard input, which `keys generate` wrote."""
    data = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(4096)
    key = SharedKey.read(decode(data, "standard input", []))
    show(f"The log {Store(Repository.open(Path.cwd()).root).adopt(key).keys.origin} is signed with that key.")


@keys.command()
@click.option("--reviewer", is_flag=True, help="The one that can only read.")
def token(reviewer: bool) -> None:
    """Print the operator's bearer token for the task server, MCP over HTTP and the web page."""
    show(bearer(Keeper(Path.cwd()).begun_log(), "reviewer" if reviewer else "operator"))


def _rows(signers: Signers) -> list[dict[str, Any]]:
    return [
        {
            "id": generation.key.short,
            "status": "current"
            if generation is signers.current
            else "retired"
            if generation.revoked_from is None
            else "revoked",
            "first_seq": generation.first_seq,
            "revoked_from_seq": generation.revoked_from,
            "checkpoint_key": str(generation.key),
            "kids": [key["kid"] for key in generation.document["jwks"]["keys"]],
        }
        for generation in signers.generations
    ]


def _show(signers: Signers, as_json: bool, *lines: str) -> None:
    if as_json:
        show_json(_rows(signers))
        return
    rows = [[row["id"], row["status"], row["first_seq"], row["revoked_from_seq"]] for row in _rows(signers)]
    show_table([["KEY", "STATUS", "SINCE RECORD", "UNTRUSTED FROM RECORD"], *rows])
    for line in lines:
        show(line)


@keys.command("list")
@options.reviewing
@options.as_json
def list_keys(review: Review, as_json: bool) -> None:
    """List each generation of this log's keys."""
    _show(review.proof.signers, as_json)


@keys.command()
@options.as_json
def rotate(as_json: bool) -> None:
    """Replace all four keys. A trust file that was exported before still verifies the whole log."""
    _show(Keeper(Path.cwd()).rotate(), as_json, "The keys were rotated. Back up the key folder again.")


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
    revoked, signers = Keeper(Path.cwd()).revoke(key, from_seq, reason)
    _show(
        signers,
        as_json,
        f"Key {revoked.key.short} is no longer trusted from record {revoked.revoked_from}.",
        "Give every reviewer a new `keys export`: whoever has the old key can still deceive an old trust file.",
        "Then run `bernstein audit seal`, which signs the bundles in git again.",
    )
