"""Tokens and money. An amount is a whole number of micro-dollars, and None means unknown, never zero."""

from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from bernstein.evidence.records.base import FrozenModel

MICRO = 1_000_000
MAX_USD = 1_000_000_000
MAX_TOKEN_BUDGET = 10**15


def parse_usd(text: str) -> int:
    """Parse an amount such as `10`, `5.00` or `$10` into micro-dollars.

    Raises:
        ValueError: The text is not such an amount.
    """
    number = text.strip().upper().removeprefix("USD").removesuffix("USD").strip().removeprefix("$")
    try:
        amount = Decimal(number)
    except InvalidOperation:
        amount = Decimal("NaN")
    if not amount.is_finite() or not 0 <= amount <= MAX_USD:
        raise ValueError(f'"{text}" is not an amount in US dollars. Write it like 10, 5.50 or "$10", with no commas.')
    # A tiny cap must not round to zero, which means no cap.
    return max(round(amount * MICRO), 1) if amount else 0


def to_usd(micro: int | None) -> float | None:
    """Convert micro-dollars to a number of dollars, for JSON output."""
    return None if micro is None else micro / MICRO


def format_dollars(micro: int | None) -> str:
    """Format micro-dollars for people, with at least two decimal places and no rounding."""
    if micro is None:
        return "unknown"
    whole, fraction = divmod(micro, MICRO)
    decimals = f"{fraction:06d}".rstrip("0").ljust(2, "0")
    return f"${whole}.{decimals}"


class Price(FrozenModel):
    """A model's prices, in micro-dollars for a million tokens."""

    input: int
    output: int
    cache_read: int | None = None
    cache_write: int | None = None


class Usage(FrozenModel):
    """The tokens of one call, by how they are billed. No token is counted in two fields."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0

    @property
    def prompt(self) -> int:
        """All input tokens, whether cached or not."""
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h

    @property
    def total(self) -> int:
        return self.prompt + self.output


@dataclass(frozen=True)
class Spend:
    """The totals of some model calls."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    known: int = 0
    """The sum of the costs that are known, in micro-dollars."""
    unpriced: int = 0
    """How many calls have no known cost."""
    estimated: int = 0
    """How many calls were cut off, so that their cost is only a lower bound."""

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def cost(self) -> int | None:
        """The total cost, or None if there was no call or some call has no known cost."""
        return self.known if self.calls and not self.unpriced else None
