"""The statements that people sign with their SSH keys. Each is plain text that the signer can read."""

from bernstein.crypto.canonical import jcs, sha256
from bernstein.evidence.records.actions import ResumeRun, StartRun

NAMESPACE = "bernstein"
"""The `ssh-keygen -Y` namespace, which keeps a signature made for another purpose from being accepted here."""
TOOL_APPROVAL = b"bernstein tool-approval "
"""How the statement about a tool call begins."""


def _statement(kind: str, **lines: object) -> bytes:
    return "".join([f"bernstein {kind} v1\n", *(f"{name} {value}\n" for name, value in lines.items())]).encode()


def start_statement(log: str, run: str, policy: str, start: StartRun) -> bytes:
    """Return the statement that the person who starts a run signs.

    `start` must be the action as it is read back from a record. Only the fields that the record holds are then hashed,
    so a field that a later release adds does not invalidate an older signature.
    """
    recorded = start.model_dump(mode="json", exclude_unset=True, exclude={"started_by", "signature"})
    readable = {"base": start.base, "target": start.target, "spec": start.spec, "policy": policy}
    return _statement("start", log=log, run=run, **readable, action=sha256(jcs(recorded)))


def resume_statement(log: str, run: str, records: int, resume: ResumeRun) -> bytes:
    """Return the statement that the person who resumes a run signs, when the run has that many records.

    `resume` must be the action as it is read back from a record, as for `start_statement`.
    """
    recorded = resume.model_dump(mode="json", exclude_unset=True, exclude={"signature"})
    return _statement("resume", log=log, run=run, records=records, tip=resume.tip, action=sha256(jcs(recorded)))


def approval_statement(log: str, run: str, task: str, attempt: int, base: str, commit: str, patch: str) -> bytes:
    """Return the statement that a person signs to approve one attempt's change."""
    return _statement("approval", log=log, run=run, task=task, attempt=attempt, base=base, commit=commit, patch=patch)


def tool_approval_statement(log: str, run: str, task: str, attempt: int, call: str) -> bytes:
    """Return the statement that a person signs to approve one tool call, whose digest is `call`."""
    return _statement("tool-approval", log=log, run=run, task=task, attempt=attempt, call=call)
