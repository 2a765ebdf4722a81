"""What a call cost, from the bundled price table and the prices in the settings."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from bernstein.evidence.records.aliases import ALIASES
from bernstein.evidence.records.money import MICRO, Price, Usage
from bernstein.gateway.providers.endpoints import Account
from bernstein.gateway.providers.meter import Bill, Item

_RELATIVES = {
    **{f"claude-.*{name}": ALIASES[name] for name in ("haiku", "sonnet", "opus")},
    "claude-": ALIASES["fable"],
    "gemini-": ALIASES["pro"],
    "gpt-[0-9]": "gpt-5.5",
}
"""For a vendor's model that the table does not know yet. A budget must not go blind each time one comes out."""
_REGIONAL = Decimal("1.1")
"""Anthropic's surcharge for inference that stays in the United States."""


@dataclass(frozen=True)
class Prices:
    own: Mapping[str, Price]
    may_lower: bool = False
    """The settings are a file in the repository, so until they are trusted they can only raise a known price."""

    def cost(self, account: Account, bill: Bill) -> int | None:
        """None means that no price is known."""
        if bill.stated is not None:
            return round(bill.stated)
        parts = [self._item(account, item, bill.variant) for item in bill.items]
        known = [part for part in parts if part is not None]
        return round(sum(known) * (_REGIONAL if bill.regional else Decimal(1))) if len(known) == len(parts) else None

    def of(self, account: Account, model: str, usage: Usage) -> int | None:
        return self.cost(account, Bill((Item(model, usage),)))

    def guess(self, account: Account, models: Sequence[str], usage: Usage) -> int | None:
        """What a budget is charged where no cost is known: by the first of these, or their kin, with a price."""
        costs = (self.of(account, name, usage) for name in (*models, *filter(None, map(relative, models))))
        return next((cost for cost in costs if cost is not None), None)

    def _item(self, account: Account, item: Item, variant: dict[str, str]) -> Decimal | None:
        listed, usage = _listed(account, item, variant), item.usage
        price = self.own.get(item.model) or next(
            (one for name, one in self.own.items() if _plain(item.model) == _plain(name, dated=True)), None
        )
        if price is None:
            return listed
        own = Decimal(usage.input * price.input + usage.output * price.output) / MICRO
        writes = Usage(cache_write=usage.cache_write, cache_write_1h=usage.cache_write_1h)
        for part, rate in ((Usage(cache_read=usage.cache_read), price.cache_read), (writes, price.cache_write)):
            table = _listed(account, Item(item.model, part), variant) if rate is None and part.prompt else None
            own += Decimal(part.prompt * (price.input if rate is None else rate)) / MICRO if table is None else table
        return own if self.may_lower else max(own, listed or own)


def _plain(model: str, *, dated: bool = False) -> str:
    """Servers answer a name in another case, with its date or as `:latest`. Any other difference is another model."""
    name = re.sub(r"[-:]latest$", "", model.lower())
    return name if dated else re.sub(r"-20[0-9]{2}-?[0-9]{2}-?[0-9]{2}$", "", name)


def relative(model: str) -> str | None:
    return next((kin for family, kin in _RELATIVES.items() if re.match(family, model.lower())), None)


def _listed(account: Account, item: Item, variant: dict[str, str]) -> Decimal | None:
    """In micro-dollars, or None if the table does not know the model."""
    import genai_prices  # a quarter of a second that a run with no model calls need not pay
    from genai_prices.data_snapshot import get_snapshot

    seller: str = "google" if account.endpoint.provider == "gemini" else account.endpoint.provider
    # Many companies speak OpenAI's protocol, each with its own prices.
    with contextlib.suppress(LookupError):
        seller = get_snapshot().find_provider(None, None, account.base_url).id
    usage = item.usage
    try:
        counts = genai_prices.Usage(
            input_tokens=usage.prompt,
            output_tokens=usage.output,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write + usage.cache_write_1h,
            cache_write_1h_tokens=usage.cache_write_1h,
            **({"cache_audio_read_tokens": 0} | item.kinds if any(item.kinds.values()) else {}),
        )
        return (
            genai_prices.calc_price(counts, item.model, provider_id=seller, price_context=variant).total_price * MICRO
        )
    except (LookupError, ValueError):
        return None
