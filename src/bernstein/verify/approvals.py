"""Checks the SSH signatures on a run's start and on its approvals."""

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
from bernstein.identity.allowed_signers import People
from bernstein.log.blobs import BlobSource

_CLOCK_SLACK_S = 86400


def listed_in(policy: bytes) -> People | None:
    """The allowed signers that a run stored with its policies."""
    try:
        text = json.loads(policy).get("allowed_signers")
        return None if text is None else People.parse(text, "the run's allowed signers")
    except (ValueError, AttributeError, RecursionError, UsageError) as error:
        raise EvidenceError(f"the run's allowed signers cannot be read ({error})") from error


@dataclass
class Signatures:
    """`evidence.apply` has held the recorded names to the rules. This shows that they are the signers' own."""

    blobs: BlobSource
    own_list: People | None = None
    """The reviewer's. The run's list is the operator's word, and could give one person two keys under two names."""
    _signers: dict[tuple[str, str, int], list[act.Signature]] = field(default_factory=dict)
    _lists: dict[str, People | None] = field(default_factory=dict)

    def check(self, record: Record, state: RunState, log: str) -> None:
        """Check the record's signature, if it has one or needs one. `state` holds the record already."""
        event = record.event
        if not (isinstance(event, Decided) and event.allowed and event.action.kind in ("start_run", "approve")):
            return
        if event.policy not in self._lists:
            self._lists[event.policy] = listed_in(self.blobs.get(event.policy))
        action, people, run = event.action, self._lists[event.policy], state.run_id
        assert isinstance(action, act.StartRun | act.Judge)
        if action.signature is None and people is None:
            return
        if action.signature is None or people is None:
            raise EvidenceError("a run is signed exactly when it has allowed signers")
        if isinstance(action, act.StartRun):
            message, by, place = statements.of_start(log, run, event.policy, action), action.started_by, ("", 0)
        else:
            message, by = state.approval_statement(log, state.tasks[action.task]), action.by
            place = (action.task, action.attempt)
        claimed = action.signature
        if abs(_seconds(record) - claimed.at) > _CLOCK_SLACK_S:
            raise EvidenceError("the signature was checked for another time than its record's")
        if _verified(message, claimed, people, "the run's") != claimed or by != claimed.names[0]:
            raise EvidenceError(f"the signature is not that of {by}")
        if self.own_list:
            signer = _verified(message, claimed, self.own_list, "your")
            earlier = self._signers.setdefault((run, *place), [])
            if any(signer.same_person(other) for other in (*self._signers[run, "", 0], *earlier)):
                raise EvidenceError(f"by your list, {signer.names[0]} started the run or had approved this already")
            earlier.append(signer)


def _seconds(record: Record) -> float:
    try:
        return datetime.fromisoformat(record.timestamp).timestamp()
    except ValueError as error:
        raise EvidenceError("the timestamp is malformed") from error


def _verified(message: bytes, claimed: act.Signature, people: People, whose: str) -> act.Signature:
    try:
        return ssh.verify(message, claimed.armoured, people, claimed.at)
    except EvidenceError as error:
        raise EvidenceError(f"the signature does not verify against {whose} allowed signers: {error}") from error
