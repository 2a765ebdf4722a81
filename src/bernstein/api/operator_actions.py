"""Follows operator actions, which are the permits and outcomes that belong to no run."""

from abc import ABC, abstractmethod

from bernstein.evidence.records.actions import Action
from bernstein.evidence.records.events import Decided, Note, Outcome
from bernstein.evidence.records.record import Record
from bernstein.log.follower import LogFollower
from bernstein.log.store import Store

_NOTE = Note.TYPE.encode()


class OperatorActionFollower(ABC):
    """The base of a feature's state that is folded from operator actions, such as the list of schedules.

    Only one thread at a time may use it, and it cannot be used again after an error.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.open: dict[int, Action] = {}
        """The permits that have no outcome yet."""
        self._follower: LogFollower | None = None

    @abstractmethod
    def on_permit(self, action: Action, seq: int) -> None:
        """Handle an action that the policy gate allowed in record `seq`."""

    @abstractmethod
    def on_outcome(self, action: Action, outcome: Outcome) -> None:
        """Handle the outcome of an action that was permitted earlier."""

    def refresh(self) -> None:
        """Read the new records, calling `permitted` and `ended` for them."""
        if self._follower is None and self.store.has_log():
            trust_root = self.store.own_trust_root()
            self._follower = LogFollower(self.store, trust_root, lambda _, kind, run: not run and kind != _NOTE)
        if self._follower and self._follower.has_new_records():
            self._follower.read_new(self._visit)

    def is_revoked_at(self, seq: int) -> bool:
        """Return whether that record's key has since been revoked for that time."""
        return self._follower is not None and self._follower.key_history.is_revoked_between(seq, seq)

    def _visit(self, record: Record) -> None:
        match event := record.event:
            case Decided(allowed=True) if not record.run_id:
                self.open[record.seq] = event.action
                self.on_permit(event.action, record.seq)
            case Outcome() if event.permit in self.open:
                self.on_outcome(self.open.pop(event.permit), event)
