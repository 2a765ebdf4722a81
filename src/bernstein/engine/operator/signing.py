"""People's SSH signatures: signing the start of a run, and finding out who signed an approval."""

import getpass
import os
import time
from pathlib import Path

from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.evidence.records import statements
from bernstein.evidence.records.actions import Signature, StartRun
from bernstein.identity import ssh
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.policy.rules import Rules
from bernstein.text.display import one_line
from bernstein.verify.approvals import recorded_allowed_signers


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
