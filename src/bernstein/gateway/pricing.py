"""Works out what a model call cost, from the bundled price table and the prices in the settings."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from bernstein.evidence.records.model_aliases import ALIASES
from bernstein.evidence.records.money import MICRO, Price, Usage
from bernstein.gateway.accounts.account import Account
from bernstein.gateway.providers.bills import Bill, BillItem
from bernstein.gateway.providers.registry import PROVIDERS

_SIMILAR_MODELS = {
    **{f"(claude-.*)?{name}": ALIASES[name] for name in ("haiku", "sonnet", "opus")},
    "claude-|fable|best$|default$": ALIASES["fable"],
    **{f"{name}$": ALIASES[name] for name in ("flash-lite", "flash")},
    "pro$|auto$": ALIASES["pro"],
    "gemini-": ALIASES["pro"],
    "gpt-[0-9]": "gpt-5.5",
}
"""The model whose price stands in for each family's unknown models, so that budgets survive a vendor's new release."""
_REGIONAL_SURCHARGE = Decimal("1.1")
"""What Anthropic, OpenAI and Google each charge for keeping a call in one region."""


@dataclass(frozen=True)
class Prices:
    """The prices of one run. All costs are in micro-dollars."""

    configured: Mapping[str, Price]
    """The prices in the settings, by model."""
    may_lower: bool = False
    """Whether the settings are trusted. They come from the repository, so until then they can only raise a price."""

    def cost(self, account: Account, bill: Bill, requested_model: str) -> int | None:
        """Return what the call cost, or None if the price of any of its models is unknown."""
        if bill.stated_micro_usd is not None:
            return round(bill.stated_micro_usd + bill.fee_micro_usd)
        total = Decimal(0)
        for item in bill.items:
            names = account.api.priced_names(requested_model, item.model)
            costs = (self._item_cost(account, replace(item, model=name), bill.price_context) for name in names)
            cost = next((cost for cost in costs if cost is not None), None)
            if account.endpoint.cloud == "azure" and self._configured_price(requested_model):
                # The reply names the model behind the deployment, and the settings give the deployment's own price.
                own = self._item_cost(account, replace(item, model=requested_model), bill.price_context)
                cost = own if self.may_lower else max(cost or Decimal(0), own or Decimal(0))
            if cost is None:
                return None
            total += cost
        return round(total * (_REGIONAL_SURCHARGE if bill.has_regional_surcharge else 1) + bill.fee_micro_usd)

    def cost_of_usage(self, account: Account, model: str, usage: Usage) -> int | None:
        """Return what this usage of one model costs, or None if its price is unknown."""
        return self.cost(account, Bill((BillItem(model, usage),)), model)

    def estimate(self, account: Account, models: Sequence[str], usage: Usage) -> int | None:
        """Return what to charge a budget when the exact cost is unknown.

        The price is that of the first of `models` that has one, or else that of a similar model.
        """
        similar = filter(None, (similar_priced_model(account.api.plain_model_name(name)) for name in models))
        costs = (self.cost_of_usage(account, name, usage) for name in (*models, *similar))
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
    from genai_prices.data_snapshot import get_snapshot  # It is slow to import, and some runs call no model.

    api, endpoint = account.api, account.endpoint
    seller = api.price_table_id
    if not endpoint.cloud:
        # Many companies speak OpenAI's protocol, each with its own prices.
        with contextlib.suppress(LookupError):
            seller = get_snapshot().find_provider(None, None, account.base_url).id
    cost = _cost_in_table(seller, item, price_context)
    is_regional = api.has_regional_surcharge(endpoint, item.model)
    if cost is None and endpoint.cloud == "bedrock":
        # Bedrock charges the maker's price for a global profile, and a tenth more for any other.
        makers_item = replace(item, model=api.plain_model_name(item.model))
        cost = _cost_in_table(PROVIDERS[api.name].price_table_id, makers_item, price_context)
        is_regional = api.routed_to(item.model) != "global"
    return cost * _REGIONAL_SURCHARGE if cost and is_regional else cost


def _cost_in_table(seller: str, item: BillItem, price_context: dict[str, str]) -> Decimal | None:
    import genai_prices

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
        price = genai_prices.calc_price(counts, item.model, provider_id=seller, price_context=price_context)
    except (LookupError, ValueError):
        return None
    return price.total_price * MICRO
