"""What a provider's reply says that the call used, in the same terms for every provider."""

from dataclasses import dataclass, field
from decimal import Decimal

from bernstein.evidence.records.money import Usage


@dataclass(frozen=True)
class BillItem:
    """The tokens to which one model's prices apply."""

    model: str
    usage: Usage
    media_tokens: dict[str, int] = field(default_factory=dict)
    """How many of the tokens are audio or images, under the price table's names."""


@dataclass(frozen=True)
class Bill:
    """Everything that decides the price of one call. It has several items if several models served the call."""

    items: tuple[BillItem, ...]
    price_context: dict[str, str] = field(default_factory=dict)
    """The service tier and speed, which have their own prices."""
    has_regional_surcharge: bool = False
    stated_micro_usd: Decimal | None = None
    """The charge, if the server names its own, as OpenRouter does."""
    fee_micro_usd: Decimal = Decimal(0)
    """What a reseller charges on top of the provider's own bill."""

    @property
    def usage(self) -> Usage:
        """The sum of all the items' tokens."""
        return Usage(**{name: sum(getattr(item.usage, name) for item in self.items) for name in Usage.model_fields})
