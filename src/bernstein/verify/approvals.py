"""Checks the SSH signatures on a run's start, on its resumes and on its approvals."""

import json
from dataclasses import dataclass, field
from datetime import datetime

from bernstein.errors import EvidenceError, UsageError
from bernstein.evidence.records import actions as act
from bernstein.evidence.records import statements
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import RunState
from bernstein.identity import ssh
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.log.blobs import BlobSource

_CLOCK_SLACK_S = 86400
"""How far the time for which a signature was checked may lie from its record's timestamp."""


_RUN_START = ("", 0)
"""Stands for a run's start, where an approval has its task and attempt."""


def recorded_allowed_signers(policy: bytes) -> AllowedSigners | None:
    """Return the allowed signers that a run stored with its policies, or None if it has none."""
    try:
        text = json.loads(policy).get("allowed_signers")
        return None if text is None else AllowedSigners.parse(text, "the run's allowed signers")
    except (ValueError, AttributeError, RecursionError, UsageError) as error:
        raise EvidenceError(f"the run's allowed signers cannot be read ({error})") from error


@dataclass
class SignatureChecker:
    """Checks that the signers who are named in the records really signed.

    `evidence.apply` has already checked the recorded names against the rules, such as that no starter approves.
    """

    blobs: BlobSource
    own_signers: AllowedSigners | None = None
    """The reviewer's allowed signers. The run's list comes from the operator, who could list one person twice."""
    by_own_list: dict[str, act.Signature] = field(default_factory=dict)
    """Who made each signature according to `own_signers`, by the signature's text."""
    _signers_by_subject: dict[tuple[str, str, int], list[act.Signature]] = field(default_factory=dict)
    _signers_by_policy: dict[str, AllowedSigners | None] = field(default_factory=dict)

    def check(self, record: Record, state: RunState, log_origin: str) -> None:
        """Check the record's signature, if it has one or needs one. `state` must already include the record."""
        event = record.event
        if not (isinstance(event, Decided) and event.allowed):
            return
        is_signed_resume = isinstance(event.action, act.ResumeRun) and event.action.signature
        if not (is_signed_resume or event.action.kind in ("start_run", "approve")):
            return
        if event.policy not in self._signers_by_policy:
            self._signers_by_policy[event.policy] = recorded_allowed_signers(self.blobs.get(event.policy))
        action = event.action
        signers = self._signers_by_policy[event.policy]
        run = state.run_id
        assert isinstance(action, act.StartRun | act.ResumeRun | act.ReviewChange)
        if action.signature is None and signers is None:
            return
        if action.signature is None or signers is None:
            raise EvidenceError("the record must be signed if the run has allowed signers, and unsigned if it has none")
        subject: tuple[str, int] | None
        if isinstance(action, act.StartRun):
            message = statements.start_statement(log_origin, run, event.policy, action)
            by = action.started_by
            subject = _RUN_START
        elif isinstance(action, act.ResumeRun):
            message = statements.resume_statement(log_origin, run, state.records - 1, action)
            by = action.signature.names[0]
            subject = None
        else:
            message = state.approval_statement(log_origin, state.tasks[action.task])
            by = action.by
            subject = (action.patch_sha256 if action.of_call else action.task, action.attempt)
        claimed = action.signature
        if abs(_unix_time(record) - claimed.at) > _CLOCK_SLACK_S:
            raise EvidenceError("the signature was checked for a time that is more than a day from its record's")
        if _verify_signature(message, claimed, signers, "the run's") != claimed or by != claimed.names[0]:
            raise EvidenceError(f"the signature is not that of {by}")
        if self.own_signers:
            signer = _verify_signature(message, claimed, self.own_signers, "your")
            self.by_own_list[claimed.armoured] = signer
            if subject is None:
                return  # anybody on the list may resume a run, whatever else they have signed
            earlier_signers = self._signers_by_subject.setdefault((run, *subject), [])
            starters = self._signers_by_subject[run, *_RUN_START]
            if any(signer.is_same_person(other) for other in (*starters, *earlier_signers)):
                raise EvidenceError(f"by your list, {signer.names[0]} started the run or had approved this already")
            earlier_signers.append(signer)


def _unix_time(record: Record) -> float:
    try:
        return datetime.fromisoformat(record.timestamp).timestamp()
    except ValueError as error:
        raise EvidenceError("the timestamp is malformed") from error


def _verify_signature(message: bytes, claimed: act.Signature, signers: AllowedSigners, whose: str) -> act.Signature:
    try:
        return ssh.verify(message, claimed.armoured, signers, claimed.at)
    except EvidenceError as error:
        raise EvidenceError(f"the signature does not verify against {whose} allowed signers: {error}") from error
