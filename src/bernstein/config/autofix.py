"""The `autofix` section of the settings."""

from dataclasses import dataclass

from bernstein.config.fields import Fields
from bernstein.evidence.records.money import MICRO


@dataclass(frozen=True)
class Autofix:
    max_attempts: int = 3
    max_spend: int = 15 * MICRO
    """Like `max_attempts`, for one pull request in all."""
    budget: int = 5 * MICRO
    """For one fixer."""
    interval_s: int = 60
    ignore_checks: tuple[str, ...] = ()


def read_autofix(fields: Fields) -> Autofix:
    numbers = {name: fields.money(name) for name in ("max_spend", "budget")}
    if 0 in numbers.values():
        raise fields.node.error("autofix always has a cap on spend, so 0 cannot mean none. Write an amount.")
    numbers["max_attempts"] = fields.integer("max_attempts", 1, 100)
    numbers["interval_s"] = fields.integer("interval_s", 1, 86400)
    ignored = tuple(name.strip() for name in fields.texts("ignore_checks"))
    fields.refuse_rest()
    return Autofix(**{name: value for name, value in numbers.items() if value}, ignore_checks=ignored)
