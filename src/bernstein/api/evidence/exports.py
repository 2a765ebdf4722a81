"""Exports a run's lineage in the formats of other tools, and the key that verifies its attestations."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.evidence.result import rollback_doubts
from bernstein.crypto import sigstore
from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.identity.trust import TrustedKeys
from bernstein.reports import caveats
from bernstein.reports.lineage import lineage_rows

_MAX_BUNDLE_BYTES = 2**26


@dataclass(frozen=True)
class LineageExport:
    """A run's landed file changes, encoded in an export format."""

    run_id: str
    data: bytes
    file_count: int
    parts: Mapping[str, bytes] = field(default_factory=dict)
    """For a format that is written as a folder, the pieces of `data` by their file names."""


def export_lineage(reader: EvidenceReader, run_id: str, format_name: str) -> LineageExport:
    """Verify a run's lineage, and encode what landed as `csv`, `html`, `in-toto`, `sigstore` or `agent-trace`.

    Raises:
        UndecidedError: The run is not sealed, its key has been revoked, or git could not be searched for a rollback.
    """
    from bernstein.reports import attestations, tables  # only an export needs these

    verified = reader.verify_lineage(run_id)
    run = verified.run
    key_history = verified.verified_head.key_history
    notes = caveats.exception_notes(run, key_history)
    if not run.sealed or run.has_revoked_key(key_history):
        raise UndecidedError(f"nothing was exported. {notes[0]}")
    if doubts := rollback_doubts(reader.git_problem):
        raise UndecidedError(f"nothing was exported, since {doubts[0]}")
    rows = lineage_rows(verified.history, everything=False)
    if format_name == "sigstore":
        bundles = attestations.as_sigstore_bundles(verified.history, key_history.private_keys())
        return LineageExport(run.run_id, b"".join(bundles.values()), len(rows), bundles)
    if format_name == "in-toto":
        data = attestations.as_in_toto(verified.history, key_history.private_keys())
    elif format_name == "agent-trace":
        data = attestations.as_agent_trace(verified.history, reader.repo)
    elif format_name == "csv":
        data = tables.as_csv(rows)
    else:
        data = tables.as_html(run.run_id, rows, notes)
    return LineageExport(run.run_id, data, len(rows))


def attestation_key_pem(folder: Path, trust_file: Path | None, bundle: Path | None) -> str:
    """Return the public key that verifies attestations, as PEM, from a trust file or else from the folder's log.

    It is the current key, or with `bundle` the one that this Sigstore bundle names, which may have been rotated out.
    The bundle only chooses among the trusted keys. Its signature is left for the caller's own verifier.

    Raises:
        EvidenceError: The bundle names a key that is unknown or revoked.
    """
    if trust_file:
        trust = TrustedKeys.read([trust_file])
    else:
        from bernstein.api.evidence.administration import EvidenceAdmin  # a reviewer needs no policy gate

        trust = TrustedKeys.of([EvidenceAdmin(folder).key_history().export()])
    # A trust file lists the current card key first, and no revoked one.
    keys = list(trust.card_keys.values())
    if not (keys and trust.checkpoint_keys):
        raise UsageError(f"{trust_file}: it holds no current key. Ask the operator for a new `bernstein keys export`.")
    if bundle is None:
        return sigstore.public_pem(keys[0])
    hint = _read_key_hint(bundle)
    for key in keys:
        if sigstore.key_hint(key) == hint:
            return sigstore.public_pem(key)
    raise EvidenceError(
        f"{bundle}: no trusted key signed it. Its key was revoked, belongs to another log, or is newer than the trust "
        "file. Ask the operator to export the trust file and the attestation again."
    )


def _read_key_hint(bundle: Path) -> object:
    try:
        with bundle.open("rb") as file:
            return json.loads(file.read(_MAX_BUNDLE_BYTES))["verificationMaterial"]["publicKey"]["hint"]
    except OSError as error:
        raise UsageError(f"{bundle}: cannot be read ({error.strerror}). Name one bundle's file.") from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        remedy = "Name one file that `bernstein lineage export --format sigstore` wrote."
        raise UsageError(f"{bundle}: not a Sigstore bundle of at most 64 MiB that names a key. {remedy}") from error
