"""Holds back the steps of a session that are the person's to choose: landing the work, and starting the agent again."""

from bernstein.engine.control.commands import submit_command
from bernstein.engine.interactive.person import NextStep, Person
from bernstein.engine.journal import Journal
from bernstein.engine.operator.signing import user_name
from bernstein.engine.stop_signal import StopSignal
from bernstein.errors import BernsteinError
from bernstein.evidence.records import actions as act
from bernstein.evidence.records.commands import Withdraw
from bernstein.evidence.records.events import Stopping
from bernstein.evidence.state import RunState
from bernstein.policy.gate import Denial

_CUT_OFF = ("interrupted", "run_budget", "provider_auth")


class SessionChoices:
    """Delays the scheduler's decisions, and never changes them. A session therefore replays like any other run."""

    def __init__(self, journal: Journal, stop_signal: StopSignal, person: Person | None) -> None:
        """With no `person`, the session only lands work that has been approved."""
        self._journal = journal
        self._stop_signal = stop_signal
        self._person = person
        self._chosen: set[tuple[str, int]] = set()
        self._held: act.Land | act.Retry | act.Route | None = None
        self._held_at = -1
        """How many records the run had when that decision was due."""

    @property
    def is_due(self) -> bool:
        """Whether the run's next decision waits for the person, and all that led to it is on disk."""
        return self._held is not None and self._held_at == self._journal.state.records and not self._journal.busy

    def holds(self, state: RunState, action: act.Action) -> bool:
        """Return whether the action must wait for the person's choice."""
        if not (state.spec.session and isinstance(action, act.Land | act.Retry | act.Route)):
            return False
        if (action.kind, action.attempt) in self._chosen:
            return False
        task = state.tasks[action.task]
        if isinstance(action, act.Land):
            # Only work that the person chose to land comes up for approval.
            must_wait = not task.last_attempt.approvals
        elif isinstance(action, act.Retry):
            # Resuming a session that was cut off is itself the choice to go back, and a halted run pauses by itself.
            collected = task.last_attempt.collected
            lacks_files = collected is not None and collected.commit is None
            must_wait = action.cause not in _CUT_OFF or lacks_files or not self._person
        else:
            must_wait = not self._person
        if must_wait:
            self._held, self._held_at = action, state.records
        return must_wait

    async def ask(self) -> None:
        """Ask about the held decision, and act on the answer."""
        action, self._held = self._held, None
        assert action
        offered: tuple[NextStep, ...] = ("back", "keep", "discard")
        if isinstance(action, act.Land):
            offered = ("land", *offered)
        with self._stop_signal.subscribe(idle=True) as stop:
            choice = await self._person.choose(self._journal.state, offered, stop) if self._person else "keep"
        if choice == "keep":
            reason: act.StopReason = "approval" if isinstance(action, act.Land) else "drained"
            await self._journal.record(Stopping(reason=reason, by=self._stop_signal.by or user_name()))
        elif choice == "discard":
            await submit_command(self._journal, Withdraw(kind="cancel_task", task=action.task, by=user_name()))
        elif choice == "back" and isinstance(action, act.Land):
            reopen = act.Reopen(task=action.task, attempt=action.attempt)
            if isinstance(verdict := await self._journal.request_permit("operator", reopen), Denial):
                raise BernsteinError(f"the policy denies going back to the agent: {verdict.reason}.")
        else:
            self._chosen.add((action.kind, action.attempt))
