"""Tokens and money. Money is a whole number of micro-dollars, and None means unknown, never zero."""

from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from bernstein.evidence.records.base import Frozen

MICRO = 1_000_000
MAX_USD = 1_000_000_000


def parse_usd(text: str) -> int:
    """Read `10`, `5.00` or `$10`."""
    bare = text.strip().upper().removeprefix("USD").removesuffix("USD").strip().removeprefix("$")
    try:
        amount = Decimal(bare)
    except InvalidOperation:
        amount = Decimal("NaN")
    if not amount.is_finite() or not 0 <= amount <= MAX_USD:
        raise ValueError(f'"{text}" is not an amount in US dollars. Write it like 10, 5.50 or "$10", with no commas.')
    # A tiny cap must not round to zero, which means no cap.
    return max(round(amount * MICRO), 1) if amount else 0


def usd(micro: int | None) -> float | None:
    return None if micro is None else micro / MICRO


def dollars(micro: int | None) -> str:
    if micro is None:
        return "unknown"
    whole, fraction = divmod(micro, MICRO)
    return f"${whole}.{f'{fraction:06d}'.rstrip('0'):0<2}"


class Price(Frozen):
    """Micro-dollars for a million tokens."""

    input: int
    output: int
    cache_read: int | None = None
    cache_write: int | None = None


class Usage(Frozen):
    """Tokens by how they are billed. No token is in two fields."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h


@dataclass(frozen=True)
class Spend:
    """A sum of model calls."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    known: int = 0
    unpriced: int = 0
    estimated: int = 0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(**{name: mine + getattr(other, name) for name, mine in vars(self).items()})

    @property
    def cost(self) -> int | None:
        return self.known if self.calls and not self.unpriced else None
