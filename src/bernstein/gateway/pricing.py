"""Works out what a model call cost, from the bundled price table and the prices in the settings."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from bernstein.evidence.records.model_aliases import ALIASES
from bernstein.evidence.records.money import MICRO, Price, Usage
from bernstein.gateway.providers.bills import Bill, BillItem
from bernstein.gateway.providers.endpoints import Account

_SIMILAR_MODELS = {
    **{f"claude-.*{name}": ALIASES[name] for name in ("haiku", "sonnet", "opus")},
    "claude-": ALIASES["fable"],
    "gemini-": ALIASES["pro"],
    "gpt-[0-9]": "gpt-5.5",
}
"""The model whose price stands in for each family's unknown models, so that budgets survive a vendor's new release."""
_REGIONAL_SURCHARGE = Decimal("1.1")
"""Anthropic's surcharge for inference that stays in the United States."""


@dataclass(frozen=True)
class Prices:
    """The prices of one run. All costs are in micro-dollars."""

    configured: Mapping[str, Price]
    """The prices in the settings, by model."""
    may_lower: bool = False
    """Whether the settings are trusted. They come from the repository, so until then they can only raise a price."""

    def cost(self, account: Account, bill: Bill) -> int | None:
        """Return what the call cost, or None if the price of any of its models is unknown."""
        if bill.stated_micro_usd is not None:
            return round(bill.stated_micro_usd)
        item_costs = [self._item_cost(account, item, bill.price_context) for item in bill.items]
        known_costs = [cost for cost in item_costs if cost is not None]
        if len(known_costs) < len(item_costs):
            return None
        return round(sum(known_costs) * (_REGIONAL_SURCHARGE if bill.has_regional_surcharge else Decimal(1)))

    def cost_of_usage(self, account: Account, model: str, usage: Usage) -> int | None:
        """Return what this usage of one model costs, or None if its price is unknown."""
        return self.cost(account, Bill((BillItem(model, usage),)))

    def estimate(self, account: Account, models: Sequence[str], usage: Usage) -> int | None:
        """Return what to charge a budget when the exact cost is unknown.

        The price is that of the first of `models` that has one, or else that of a similar model.
        """
        costs = (
            self.cost_of_usage(account, name, usage)
            for name in (*models, *filter(None, map(similar_priced_model, models)))
        )
        return next((cost for cost in costs if cost is not None), None)

    def _item_cost(self, account: Account, item: BillItem, price_context: dict[str, str]) -> Decimal | None:
        list_cost = _list_cost(account, item, price_context)
        price = self._configured_price(item.model)
        if price is None:
            return list_cost
        usage = item.usage
        cost = Decimal(usage.input * price.input + usage.output * price.output) / MICRO
        cache_reads = Usage(cache_read=usage.cache_read)
        cache_writes = Usage(cache_write=usage.cache_write, cache_write_1h=usage.cache_write_1h)
        # Cached tokens cost the configured rate, or else the table's, or else the configured rate for input.
        for cached, rate in ((cache_reads, price.cache_read), (cache_writes, price.cache_write)):
            cache_cost = None
            if rate is None and cached.prompt:
                cache_cost = _list_cost(account, BillItem(item.model, cached), price_context)
            if cache_cost is None:
                cache_cost = Decimal(cached.prompt * (price.input if rate is None else rate)) / MICRO
            cost += cache_cost
        return cost if self.may_lower else max(cost, list_cost or cost)

    def _configured_price(self, model: str) -> Price | None:
        """Return the settings' price for the model that a reply names.

        A server may answer with the name in another case, with a date, or with `:latest`. Any other difference makes
        it another model.
        """
        if price := self.configured.get(model):
            return price
        undated = re.sub(r"-20[0-9]{2}-?[0-9]{2}-?[0-9]{2}$", "", _normalized(model))
        return next((price for name, price in self.configured.items() if _normalized(name) == undated), None)


def _normalized(model: str) -> str:
    return re.sub(r"[-:]latest$", "", model.lower())


def similar_priced_model(model: str) -> str | None:
    """Return a model of the same family that the price table knows, if there is one."""
    return next((similar for family, similar in _SIMILAR_MODELS.items() if re.match(family, model.lower())), None)


def _list_cost(account: Account, item: BillItem, price_context: dict[str, str]) -> Decimal | None:
    """Return the item's cost at list prices, in micro-dollars, or None if the table does not know the model."""
    import genai_prices  # The import takes a quarter of a second, which a run with no model calls need not pay.
    from genai_prices.data_snapshot import get_snapshot

    provider_id = account.provider.price_table_id
    # Many companies speak OpenAI's protocol, each with its own prices.
    with contextlib.suppress(LookupError):
        provider_id = get_snapshot().find_provider(None, None, account.base_url).id
    usage = item.usage
    media_tokens = {"cache_audio_read_tokens": 0} | item.media_tokens if any(item.media_tokens.values()) else {}
    try:
        counts = genai_prices.Usage(
            input_tokens=usage.prompt,
            output_tokens=usage.output,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write + usage.cache_write_1h,
            cache_write_1h_tokens=usage.cache_write_1h,
            **media_tokens,
        )
        return (
            genai_prices.calc_price(
                counts, item.model, provider_id=provider_id, price_context=price_context
            ).total_price
            * MICRO
        )
    except (LookupError, ValueError):
        return None
