"""`verify_bundle` and `verify_log`, which call the code behind `bernstein verify` and `bernstein audit verify`.

This module must load no scheduler or engine, and nothing that only POSIX has.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bernstein.api.evidence.bundles import explain_bundle
from bernstein.api.evidence.log_verdict import explain_audit
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.api.evidence.result import VERIFIED, VerificationResult
from bernstein.api.public.arguments import PathArgument, PathArguments, as_path, as_paths
from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.log import days, layout
from bernstein.log.store import Store


@dataclass(frozen=True)
class BundleVerification:
    """What a bundle that verified holds."""

    run_id: str
    run_status: str
    """How the run ended. The evidence of a failed run verifies too."""
    log: str
    """The name of the log that the run was recorded in."""
    records: int
    explanation: tuple[str, ...] = field(repr=False)
    """What was proved and what was not, as the command prints it."""
    details: dict[str, Any] = field(repr=False)
    """The figures that `bernstein verify --json` prints."""


@dataclass(frozen=True)
class LogVerification:
    """What a log that verified holds."""

    log: str | None
    """The log's name. A log of the original Bernstein has none."""
    records: int
    run_ids: tuple[str, ...]
    explanation: tuple[str, ...] = field(repr=False)
    """What was proved and what was not, as the command prints it."""
    details: dict[str, Any] = field(repr=False)
    """The figures that `bernstein audit verify --json` prints."""


def verify_bundle(
    path: PathArgument, trust: PathArguments | None = None, *, allowed_signers: PathArgument | None = None
) -> BundleVerification:
    """Verify a file from `bernstein audit export`. This needs no repository, no secret and no network.

    `trust` is one or more files from `bernstein keys export`. With None, this machine's own keys are used. With
    `allowed_signers`, each person's SSH signature must also verify against that file.

    Raises:
        EvidenceError: The bundle is missing or was altered, or no trusted key signed it.
        UndecidedError: No answer is possible, as when the key is unknown or revoked, or a newer release wrote it.
        UsageError: An argument is wrong, or the trust file or the allowed signers cannot be read.
    """
    reader = _open_reader(Path.cwd(), trust, allowed_signers)
    result = explain_bundle(reader.verify_bundle(as_path(path)), own_signers=allowed_signers is not None)
    _require_verified(result)
    return BundleVerification(
        run_id=result.fields["run_id"],
        run_status=result.fields["run"]["status"],
        log=result.fields["log"],
        records=result.fields["records"],
        explanation=tuple(result.lines),
        details=result.fields,
    )


def verify_log(
    path: PathArgument,
    trust: PathArguments | None = None,
    *,
    since: PathArguments | None = None,
    allowed_signers: PathArgument | None = None,
) -> LogVerification:
    """Verify a whole log. `path` is a repository's top folder, its `.sdd/audit` folder, or a copy of the latter.

    `trust` and `allowed_signers` are as for `verify_bundle`. `since` is one or more checkpoints or bundles that the
    caller kept, and that the log must still hold.

    Raises:
        EvidenceError: The log is missing, was altered or cut short, or no trusted key signed it.
        UndecidedError: No answer is possible, as when the key is unknown or revoked, or a newer release wrote it.
        UsageError: An argument is wrong, or the trust file or the allowed signers cannot be read.
    """
    folder = as_path(path).resolve()
    if not folder.is_dir():
        raise EvidenceError(f"{path}: there is no such folder. Name a repository, or its .sdd/audit folder.")
    reader = _open_reader(folder, trust, allowed_signers)
    own_log = reader.store.audit.resolve()
    if folder != own_log and _holds_a_log(folder):
        if trust is None:
            raise UsageError(f"{path} is a copy of a log. Pass the output of `bernstein keys export` as `trust`.")
        reader.store = _CopiedLog(folder)
    elif folder not in (reader.store.root, own_log):
        # Otherwise the log of whichever repository lies above the folder would be verified in its place.
        raise EvidenceError(f"{path} holds no log. Name the top folder of a repository, or its .sdd/audit folder.")
    result = explain_audit(reader.verify_log(as_paths(since)), own_signers=allowed_signers is not None)
    _require_verified(result)
    return LogVerification(
        log=result.fields.get("log"),
        records=result.fields.get("records") or result.fields["original_records"],
        run_ids=tuple(run["run_id"] for run in result.fields.get("runs", ())),
        explanation=tuple(result.lines),
        details=result.fields,
    )


class _CopiedLog(Store):
    """A log's folder that is not the `.sdd/audit` of any repository."""

    @property
    def audit(self) -> Path:
        return self.root


def _holds_a_log(folder: Path) -> bool:
    return (folder / layout.CHECKPOINT).is_file() or bool(days.day_names(folder))


def _open_reader(folder: Path, trust: PathArguments | None, allowed_signers: PathArgument | None) -> EvidenceReader:
    trust_files = as_paths(trust)
    if trust is not None and not trust_files:
        # An empty list, as from a glob that matched nothing, must not fall back on this machine's keys.
        raise UsageError("`trust` names no file. Name one, or pass None to use this machine's own keys.")
    return EvidenceReader(folder, trust_files).with_allowed_signers(
        None if allowed_signers is None else as_path(allowed_signers)
    )


def _require_verified(result: VerificationResult) -> None:
    """Raise if the evidence is whole but proves nothing, so that a caller cannot take that for a pass."""
    if result.exit_code != VERIFIED:
        raise UndecidedError("\n".join(result.lines))
