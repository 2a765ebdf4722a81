"""What people sign with their SSH keys. Each is text that the signer can read."""

from bernstein.crypto.canonical import jcs, sha256
from bernstein.evidence.records.actions import StartRun

NAMESPACE = "bernstein"


def _statement(what: str, **lines: object) -> bytes:
    return "".join([f"bernstein {what} v1\n", *(f"{name} {value}\n" for name, value in lines.items())]).encode()


def of_start(log: str, run: str, policy: str, start: StartRun) -> bytes:
    """`start` must be as it is read from a record. A field that a later release adds then spoils no older signature."""
    recorded = start.model_dump(mode="json", exclude_unset=True, exclude={"started_by", "signature"})
    named = {"base": start.base, "target": start.target, "spec": start.spec, "policy": policy}
    return _statement("start", log=log, run=run, **named, action=sha256(jcs(recorded)))


def of_approval(log: str, run: str, task: str, attempt: int, base: str, commit: str, patch: str) -> bytes:
    return _statement("approval", log=log, run=run, task=task, attempt=attempt, base=base, commit=commit, patch=patch)
