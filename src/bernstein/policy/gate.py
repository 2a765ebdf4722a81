"""The gate: the only source of permits.

It judges an action, has the facts and the verdict appended and synced, and only then makes a `Permit`. A
function with an effect takes one. docs/architecture.md lists the few that cannot or need not.
"""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NoReturn, TypeVar, final

from bernstein.errors import BernsteinError
from bernstein.evidence.records.actions import Action, Facts
from bernstein.evidence.records.events import Decided, Event
from bernstein.log.writer import Receipt

if TYPE_CHECKING:  # whoever only names a `Permit` need not load Cedar
    from bernstein.policy.rules import Rules

A = TypeVar("A", bound=Action)
A_co = TypeVar("A_co", bound=Action, covariant=True)
Append = Callable[[str, Sequence[Event]], Awaitable[Receipt]]

_MINT = object()


class PermitError(BernsteinError):
    """A permit was forged, copied or used twice. That is a bug, and the effect does not happen."""


@final
class Permit(Generic[A_co]):
    """Leave to carry out one action, once."""

    __slots__ = ("_action", "_spent", "checkpoint", "seq")

    def __init__(self, action: A_co, receipt: Receipt, mint: object) -> None:
        if mint is not _MINT:
            raise PermitError("only the gate issues permits")
        self._action, self._spent = action, False
        self.seq = receipt.records[-1].seq
        self.checkpoint = receipt.checkpoint

    @property
    def action(self) -> A_co:
        """For getting ready. The effect itself calls `redeem`."""
        return self._action

    def redeem(self) -> A_co:
        if self._spent:
            raise PermitError(f"permit {self.seq} was used twice")
        self._spent = True
        return self._action

    def __reduce__(self) -> NoReturn:
        raise PermitError("a permit cannot be copied")


@dataclass(frozen=True)
class Denial:
    rules: tuple[str, ...]
    reason: str


class Gate:
    def __init__(self, rules: "Rules", run_id: str | None, append: Append) -> None:
        self._rules, self._run_id, self._append = rules, run_id, append

    def request(self, actor: str, action: A, facts: Facts) -> Coroutine[None, None, Permit[A] | Denial]:
        """The verdict takes its place in the log at once, and is told once it is on disk. Otherwise this raises."""
        facts = self._rules.told(action.kind, facts)
        ruling = self._rules.judge(actor, action.kind, self._run_id, facts)
        decision = Decided(
            action=action,
            facts=facts,
            policy=self._rules.digest,
            allowed=ruling.allowed,
            rules=ruling.rules,
            errors=ruling.errors,
            approvable=ruling.approvable,
        )
        return self._tell(action, decision, self._append(actor, [decision]))

    async def _tell(self, action: A, decision: Decided, appended: Awaitable[Receipt]) -> Permit[A] | Denial:
        receipt = await appended
        if not decision.allowed:
            return Denial(decision.rules, self._rules.explain(decision.rules + decision.errors))
        return Permit(action, receipt, _MINT)
