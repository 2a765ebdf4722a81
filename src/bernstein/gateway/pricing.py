"""What a call cost, from the bundled price table and the prices in the settings."""

from collections.abc import Mapping
from decimal import Decimal

from bernstein.model.money import MICRO, Price, Usage
from bernstein.model.spec import Provider


def listed_cost(provider: Provider, model: str, usage: Usage) -> Decimal | None:
    """In micro-dollars, or None if the table does not know the model."""
    import genai_prices  # a quarter of a second that a run with no model calls need not pay

    counts = genai_prices.Usage(
        input_tokens=usage.prompt,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write + usage.cache_write_1h,
        cache_write_1h_tokens=usage.cache_write_1h,
    )
    try:
        return genai_prices.calc_price(counts, model, provider_id=provider).total_price * MICRO
    except (LookupError, ValueError):
        return None


def cost(provider: Provider, model: str, asked: str, usage: Usage, prices: Mapping[str, Price]) -> int | None:
    """`model` is what the reply named and `asked` what the request did. None means that no price is known."""
    listed = listed_cost(provider, model, usage)
    # Providers answer an alias with its dated name. Any other difference is another model, with another price.
    price = prices.get(model) or (prices.get(asked) if model.startswith(f"{asked}-2") else None)
    if price is None:
        return None if listed is None else round(listed)
    own = Decimal(usage.input * price.input + usage.output * price.output) / MICRO
    writes = Usage(cache_write=usage.cache_write, cache_write_1h=usage.cache_write_1h)
    for part, rate in ((Usage(cache_read=usage.cache_read), price.cache_read), (writes, price.cache_write)):
        by_table = listed_cost(provider, model, part) if rate is None else None
        own += Decimal(part.prompt * (price.input if rate is None else rate)) / MICRO if by_table is None else by_table
    # The settings are a file in the repository, so they may raise a known price and never lower it.
    return round(max(own, listed or 0))
