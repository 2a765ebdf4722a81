"""Parses and formats amounts of money.

Bernstein counts in millionths of a dollar, and its JSON results are in dollars.
"""

from bernstein.evidence.records.money import MICRO, format_dollars, parse_usd, to_usd

__all__ = ["MICRO", "format_dollars", "format_usd", "parse_usd", "to_usd"]


def format_usd(amount: float | None) -> str:
    """Format a `cost_usd` value of a JSON result, which is None if the cost is unknown."""
    return format_dollars(None if amount is None else round(amount * MICRO))
