"""The policy gate: the only source of permits.

The policy gate judges an action, waits until the facts and the verdict are synced to the log, and only then creates a
`Permit`. Every function with an effect takes a permit. docs/policies.md lists the few exceptions.
"""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, NoReturn, TypeVar, final

from bernstein.errors import BernsteinError
from bernstein.evidence.records.actions import Action, Facts
from bernstein.evidence.records.events import Decided, Event
from bernstein.log.writer import Receipt

if TYPE_CHECKING:  # a module that only uses `Permit` as a type need not load Cedar
    from bernstein.policy.rules import Rules

A = TypeVar("A", bound=Action)
A_co = TypeVar("A_co", bound=Action, covariant=True)
Append = Callable[[str, Sequence[Event]], Awaitable[Receipt]]
"""Appends an actor's events to the log. The result is ready once they are on disk."""

_ISSUER = object()
"""Only this module has this object, so only this module can construct a `Permit`."""


class PermitError(BernsteinError):
    """A permit was forged, copied or used twice. That is a bug, and the effect does not happen."""


@final
class Permit(Generic[A_co]):
    """Permission to carry out one action, once.

    `seq` is the number of the record that allowed the action, and `checkpoint` is a signed checkpoint that covers it.
    """

    __slots__ = ("_action", "_spent", "checkpoint", "seq")

    def __init__(self, action: A_co, receipt: Receipt, issuer: object) -> None:
        if issuer is not _ISSUER:
            raise PermitError("only the gate issues permits")
        self._action = action
        self._spent = False
        self.seq = receipt.records[-1].seq
        self.checkpoint = receipt.checkpoint

    @property
    def action(self) -> A_co:
        """The action, for code that only prepares. The code with the effect must call `redeem` instead."""
        return self._action

    def redeem(self) -> A_co:
        """Use the permit up, and return its action.

        Raises:
            PermitError: The permit was already used.
        """
        if self._spent:
            raise PermitError(f"permit {self.seq} was used twice")
        self._spent = True
        return self._action

    def __reduce__(self) -> NoReturn:
        raise PermitError("a permit cannot be copied")


class Denial(NamedTuple):
    """The policy gate's answer when it denies an action: the ids of the rules, and an explanation for people."""

    rules: tuple[str, ...]
    reason: str


class PolicyGate:
    """Judges actions by one set of policies, and records each verdict, for one run or outside any run."""

    def __init__(self, rules: "Rules", run_id: str | None, append: Append) -> None:
        self._rules = rules
        self._run_id = run_id
        self._append = append

    def request(self, actor: str, action: A, facts: Facts) -> Coroutine[None, None, Permit[A] | Denial]:
        """Judge an action, and return a coroutine that gives the permit or the denial once its record is on disk.

        This method is deliberately not `async`: it hands the record to `append` before the caller awaits anything, so
        that verdicts keep their order. If the record cannot be written, the coroutine raises and no permit exists.
        """
        facts = self._rules.declared_only(action.kind, facts)
        verdict = self._rules.judge(actor, action.kind, self._run_id, facts)
        decision = Decided(
            action=action,
            facts=facts,
            policy=self._rules.digest,
            allowed=verdict.allowed,
            rules=verdict.rules,
            errors=verdict.errors,
            approvable=verdict.approvable,
        )
        return self._answer_when_written(action, decision, self._append(actor, [decision]))

    async def _answer_when_written(
        self, action: A, decision: Decided, appended: Awaitable[Receipt]
    ) -> Permit[A] | Denial:
        receipt = await appended
        if not decision.allowed:
            return Denial(decision.rules, self._rules.explain(decision.rules + decision.errors))
        return Permit(action, receipt, _ISSUER)
