"""Holds a verified log or bundle to a reviewer's witness policy, and explains what the witnesses prove."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from bernstein.crypto.cosignature import MAX_PROOFS_BYTES
from bernstein.errors import EvidenceError, UsageError
from bernstein.identity.witness_policy import WitnessPolicy
from bernstein.log.bundle import Bundle
from bernstein.text.display import count
from bernstein.verify.log import VerifiedLog
from bernstein.verify.witnesses import cosigned_prefix, cosigning_times

_CAUSES = "Either the history was rewritten, or the operator has yet to run `bernstein audit witness submit`."


@dataclass(frozen=True)
class Witnessed:
    """A quorum had cosigned the log's first `records` records by `time`. The fields are those of the JSON output."""

    records: int
    time: str
    witnesses: list[str]


def read_witness_policy(path: Path) -> WitnessPolicy:
    """Read the witnesses from a C2SP tlog-policy, or from an organisation's signed policy if the file is YAML.

    Raises:
        UsageError: The file is malformed, is not in force, or requires no witness.
    """
    if path.suffix not in (".yaml", ".yml"):
        return WitnessPolicy.read(path)
    from bernstein.config.organisation.installed import read_trusted

    quorum = read_trusted(path).witnesses
    if quorum is None:
        raise UsageError(f"{path}: this organisation's policy names no witnesses. Leave out --witnesses.")
    return WitnessPolicy().requiring(quorum)


def format_time(time: datetime) -> str:
    """Return a witness's time, which is in UTC, as RFC 3339 writes it."""
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


def check_log_witnessed(log: VerifiedLog | None, policy: WitnessPolicy) -> Witnessed:
    """Check that each of the policy's quorums has cosigned every sealed run of the log.

    Raises:
        EvidenceError: One has not, or a listed witness's cosignature is false.
    """
    if log is None:
        raise EvidenceError("the original Bernstein's log has no cosignatures. Leave out --witnesses.")
    policy.check_log(log.verified_head.key_history.keys)
    prefix = cosigned_prefix(log.cosigned, policy.quorums)
    if prefix is None:
        raise EvidenceError(f"no quorum of the witnesses has cosigned any of this log. {_CAUSES}")
    if uncovered := [run_id for run_id, seq in log.seals.items() if seq >= prefix.size]:
        raise EvidenceError(
            f"a quorum of the witnesses has cosigned only the first {count(prefix.size, 'record')}, which leaves out "
            f"{count(len(uncovered), 'sealed run')}, the first being {uncovered[0]}. {_CAUSES}"
        )
    names = [witness.name for witness in policy.witnesses if witness.key in prefix.keys]
    return Witnessed(prefix.size, format_time(prefix.time), names)


def check_bundle_witnessed(bundle: Bundle, cosignatures_file: Path, policy: WitnessPolicy) -> Witnessed:
    """Check that each of the policy's quorums has cosigned the bundle's run.

    Raises:
        EvidenceError: One has not, or a listed witness's cosignature is false or is of another history.
    """
    policy.check_log(bundle.key_history.keys)
    try:
        with cosignatures_file.open("rb") as file:
            cosigned = file.read(MAX_PROOFS_BYTES + 1)
    except OSError as error:
        raise EvidenceError(f"{cosignatures_file}: cannot be read ({error.strerror}).") from error
    times = cosigning_times(bundle, cosigned, [witness.key for witness in policy.witnesses])
    names = [witness.name for witness in policy.witnesses if witness.key in times]
    met = [time for quorum in policy.quorums if (time := quorum.met_at(times))]
    if len(met) < len(policy.quorums):
        who = f"only {', '.join(names)}" if names else "none of them"
        raise EvidenceError(f"no quorum of the witnesses has cosigned run {bundle.header.run_id}: {who} did. {_CAUSES}")
    return Witnessed(bundle.checkpoint.size, format_time(max(met)), names)
