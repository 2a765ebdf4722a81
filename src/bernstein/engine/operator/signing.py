"""People's SSH signatures: signing the start or the resume of a run, and finding out who signed an approval."""

import getpass
import os
import time
from pathlib import Path

from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.evidence.records import statements
from bernstein.evidence.records.actions import ResumeRun, Signature, StartRun
from bernstein.evidence.state import RunState
from bernstein.evidence.versions import scheduler_of
from bernstein.identity import ssh
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.policy.rules import Rules
from bernstein.text.display import one_line
from bernstein.verify.approvals import recorded_allowed_signers

_KEY_NOTE = "signing-key"
"""A file in a run's folder that holds the path of the key with which the run was started."""


def user_name() -> str:
    """Return the login name of this process's user. Nothing vouches for that name."""
    try:
        return one_line(getpass.getuser(), 64)
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def signer_of(message: bytes, armoured: str, signers: AllowedSigners) -> Signature:
    """Return the verified signature with its signer's names, or raise UsageError if no allowed signer made it."""
    try:
        return ssh.verify(message, armoured, signers, int(time.time()))
    except EvidenceError as error:
        remedy = "Sign with a key that the run's allowed signers list."
        raise UsageError(f"the signature is not accepted: {error}. {remedy}") from error


def signed_start(action: StartRun, log: str, run_id: str, rules: Rules, key: Path | None) -> StartRun:
    """Return the action with who starts the run, and with that person's signature if the policy has allowed signers.

    Raises:
        UsageError: No allowed signer's key is at hand, or nobody else is listed who could approve.
    """
    if not (signers := recorded_allowed_signers(rules.document)):
        if key:
            raise UsageError("--key signs for a run that has allowed signers. Add --allowed-signers FILE.")
        return action.model_copy(update={"started_by": user_name()})
    message = statements.start_statement(log, run_id, rules.digest, StartRun.model_validate(action.as_json_data()))
    try:
        signature = signer_of(message, ssh.sign(message, signers, key), signers)
    except (UndecidedError, UsageError) as error:
        raise UsageError(f"whoever starts this run must sign for it, and {error}") from error
    if not signers.lists_others(signature.names):
        raise UsageError(f"the allowed signers are only {signature.names[0]}, so nobody could approve. Add a person.")
    return action.model_copy(update={"started_by": signature.names[0], "signature": signature})


def remember_key(run_folder: Path, key: Path | None) -> None:
    """Note which key was named to start a run, so that resuming it on this machine needs no flag."""
    if key:
        (run_folder / _KEY_NOTE).write_bytes(os.fsencode(os.path.abspath(os.path.expanduser(key))))


def signed_resume(
    action: ResumeRun, log: str, state: RunState, rules: Rules, key: Path | None, run_folder: Path
) -> ResumeRun:
    """Return the action with the signature of whoever resumes the run, if its start was signed.

    Raises:
        UsageError: No allowed signer's key is at hand.
    """
    if not (signers := recorded_allowed_signers(rules.document)):
        if key:
            raise UsageError("--key signs for a run that has allowed signers, and this run has none. Leave it out.")
        return action
    if not (key or os.environ.get("BERNSTEIN_SSH_KEY")) and (run_folder / _KEY_NOTE).is_file():
        remembered = Path(os.fsdecode((run_folder / _KEY_NOTE).read_bytes()))
        key = remembered if remembered.exists() else None
    recorded = ResumeRun.model_validate(action.as_json_data())
    message = statements.resume_statement(log, state.run_id, state.records, recorded)
    try:
        signature = signer_of(message, ssh.sign(message, signers, key), signers)
    except (UndecidedError, UsageError) as error:
        if not (key or scheduler_of(state.start.version)):
            return action  # release 0.1.0 began the run, and noted no key to go on with
        raise UsageError(f"whoever resumes this run must sign for it, and {error}") from error
    return action.model_copy(update={"signature": signature})
