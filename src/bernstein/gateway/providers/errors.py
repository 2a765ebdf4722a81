"""Tells a provider's refusals apart: a bad key or an empty account, a rate limit or overload, and all else."""

import contextlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Literal

Refusal = Literal["provider_auth", "rate_limited"]

# Waiting mends none of these, though some come as 429.
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|\w*(usage|spend)_limit_exceeded|usage_not_included"
    r"|enforced_spend_limit_reached|API_KEY_INVALID|[\w-]*(PerDay|Daily)[\w-]*"
)
_NO_CREDIT_SAID = ("Your credit balance is too low", "You have reached your specified")
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_YEAR = 366 * 86400


def refusal_of(status: int | None, body: bytes) -> Refusal | None:
    """Only the error's own fields are read, since the rest may quote the agent's request."""
    try:
        document = json.loads(body)
        error = (document[0] if isinstance(document, list) else document)["error"]
        said, codes = str(error.get("message")), list(_codes(error))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        said, codes = "", []
    empty = said.startswith(_NO_CREDIT_SAID) or any(map(_NO_CREDIT.fullmatch, codes))
    if status in (401, 402) or (status in (400, 403, 429) and empty):
        return "provider_auth"
    return "rate_limited" if status in (429, 503, 529) and not said.startswith("Request too large") else None


def _codes(error: object) -> Iterator[str]:
    for part in error if isinstance(error, list) else [error]:
        if isinstance(part, dict):
            yield from (str(part.get(name))[:200] for name in ("code", "type", "error_code", "reason", "quotaId"))
            yield from _codes(part.get("details"))
            yield from _codes(part.get("violations"))


def reset_time(headers: Mapping[str, str], body: bytes, now: float) -> int | None:
    """When a rate limit ends, in seconds since 1970, if the reply says."""
    for way in (_retry_after, _spent_limits, _in_the_body):
        with contextlib.suppress(ValueError, OverflowError):
            if (wait := max(way(headers, body, now), default=math.nan)) < _YEAR:
                return math.ceil(now + max(wait, 1))
    return None


def _retry_after(headers: Mapping[str, str], _body: bytes, now: float) -> Iterator[float]:
    if "retry-after-ms" in headers:
        yield float(headers["retry-after-ms"]) / 1000
    elif value := headers.get("retry-after"):
        yield float(value) if value[0].isdigit() else parsedate_to_datetime(value).timestamp() - now


def _spent_limits(headers: Mapping[str, str], _body: bytes, now: float) -> Iterator[float]:
    """Every limit's reset time is sent, so only those with nothing left count."""
    for name, value in headers.items():
        if name == "anthropic-ratelimit-unified-reset":
            if headers.get("anthropic-ratelimit-unified-status") == "rejected":
                yield float(value) - now
        elif "-reset" in name and headers.get(name.replace("-reset", "-remaining")) == "0":
            if name.startswith("anthropic-ratelimit-"):
                yield datetime.fromisoformat(value).timestamp() - now
            elif parts := re.findall(r"([0-9.]{1,20})(ms|[hms])", value):
                yield sum(float(number) * _SECONDS[unit] for number, unit in parts)


def _in_the_body(_headers: Mapping[str, str], body: bytes, now: float) -> Iterator[float]:
    yield from map(float, re.findall(rb'"retryDelay": *"([0-9.]{1,20})s"', body))
    yield from (float(at) - now for at in re.findall(rb'"resets_at": *([0-9]{10})\b', body))
