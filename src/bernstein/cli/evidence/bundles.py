"""The `verify` and `replay` commands, which each check one run's evidence as a whole."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.cli import options, verdict
from bernstein.cli.evidence.audit_witness import required_witnesses
from bernstein.cli.setup.wheelhouse_options import signature_options, unsupported_option
from bernstein.errors import UsageError


@click.command()
@click.argument("file", metavar="FILE|FOLDER", type=click.Path(path_type=Path))
@options.public_key
@options.allowed_signers
@required_witnesses
@click.option(
    "--cosignatures", type=click.Path(path_type=Path), metavar="FILE", help="The run's cosignatures, for --witnesses."
)
@signature_options
@unsupported_option("--wal-integrity", "The log is checked by `bernstein audit verify`.")
@unsupported_option("--determinism", "A run's decisions are derived again by `bernstein replay`.")
@unsupported_option("--memory-audit", "Agents keep no memory here. For the log, run `bernstein audit verify`.")
@unsupported_option("--formal", "There is no formal checker. For a run's decisions, run `bernstein replay`.")
@options.as_json
def verify(
    file: Path,
    trust_files: tuple[Path, ...],
    allowed_signers: Path | None,
    witnesses: Path | None,
    cosignatures: Path | None,
    as_json: bool,
    **signatures: Any,
) -> None:
    """Check a FILE from `audit export`. It needs no repository, no secret and no network.

    A FOLDER is checked as by `wheelhouse verify`, and --public-key is then the vendor's PEM key.
    """
    from bernstein.api.evidence.bundles import explain_bundle
    from bernstein.api.evidence.witness_verdict import check_bundle_witnessed, read_witness_policy

    if (witnesses or cosignatures) and (file.is_dir() or not (witnesses and cosignatures)):
        raise UsageError(
            "--witnesses and --cosignatures go together, with a bundle. See `bernstein audit export --help`."
        )
    policy = read_witness_policy(witnesses) if witnesses else None
    has_wheelhouse_flags = any(signatures.values())
    if file.is_dir() or (has_wheelhouse_flags and not file.exists()):
        from bernstein.cli.setup import wheelhouse

        wheelhouse.verify_and_exit(file, trust_files, as_json, **signatures)
    if has_wheelhouse_flags:
        raise UsageError(f"{file} is a file, and these flags are for a wheelhouse folder. A bundle takes --public-key.")
    verified = verdict.verify_or_exit(
        lambda: EvidenceReader(Path.cwd(), trust_files).with_allowed_signers(allowed_signers).verify_bundle(file),
        as_json,
    )
    witnessed = None
    if policy and cosignatures:
        witnessed = verdict.verify_or_exit(
            partial(check_bundle_witnessed, verified.bundle, cosignatures, policy), as_json
        )
    verdict.exit_with(explain_bundle(verified, own_signers=bool(allowed_signers), witnessed=witnessed), as_json)


@click.command()
@options.run_argument
@options.with_evidence_reader
@options.as_json
def replay(reader: EvidenceReader, run_id: str, as_json: bool) -> None:
    """Derive every decision of RUN again from its records and its recorded policies. Nothing is run."""
    from bernstein.api.evidence.replay import (  # it loads the scheduler, which `verify` must not need
        explain_replay,
        replay,
    )

    replayed = verdict.verify_or_exit(lambda: replay(reader.load_evidence(run_id)), as_json)
    verdict.exit_with(explain_replay(replayed, reader.git_problem), as_json)
