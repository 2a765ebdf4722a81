"""Classifies a provider's error replies: a bad key or a spent account, a rate limit or overload, or anything else.

The codes and headers come from each provider's `Vocabulary`.
"""

import contextlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Literal

from bernstein.gateway.providers.registry import VOCABULARIES

ProviderErrorKind = Literal["provider_auth", "rate_limited"]
"""The kinds of error that are no fault of the task."""

_ACCOUNT_CODE = re.compile("|".join(code for vocabulary in VOCABULARIES for code in vocabulary.account_error_codes))
_ACCOUNT_MESSAGES = tuple(text for vocabulary in VOCABULARIES for text in vocabulary.account_error_messages)
_OVERSIZED_MESSAGES = tuple(text for vocabulary in VOCABULARIES for text in vocabulary.oversized_request_messages)
_CODE_FIELDS = ("code", "type", "error_code", "reason", "quotaId")
_MAX_WAIT_S = 366 * 86400


def classify_error(status: int | None, body: bytes) -> ProviderErrorKind | None:
    """Return the kind of an error reply, or None if it is neither kind.

    Only the error's message and codes are read, since the rest of the body may quote the agent's request.
    """
    try:
        document = json.loads(body)
        error = (document[0] if isinstance(document, list) else document)["error"]
        message = str(error.get("message"))
        codes = list(_error_codes(error))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        message, codes = "", []
    is_account_error = message.startswith(_ACCOUNT_MESSAGES) or any(map(_ACCOUNT_CODE.fullmatch, codes))
    if status in (401, 402) or (status in (400, 403, 429) and is_account_error):
        return "provider_auth"
    if status in (429, 503, 529) and not message.startswith(_OVERSIZED_MESSAGES):
        return "rate_limited"
    return None


def _error_codes(error: object) -> Iterator[str]:
    for part in error if isinstance(error, list) else [error]:
        if isinstance(part, dict):
            yield from (str(part.get(name))[:200] for name in _CODE_FIELDS)
            yield from _error_codes(part.get("details"))
            yield from _error_codes(part.get("violations"))


def rate_limit_reset_time(headers: Mapping[str, str], body: bytes, now: float) -> int | None:
    """Return when a rate limit ends, in seconds since 1970, or None if the reply does not say.

    The first source with a usable answer wins: Retry-After, then the providers' own headers, then the body.
    """
    # These are generators, so a malformed value raises only inside the loop.
    sources = (
        _retry_after(headers, now),
        (wait for vocabulary in VOCABULARIES for wait in vocabulary.waits_in_headers(headers, now)),
        (wait for vocabulary in VOCABULARIES for wait in vocabulary.waits_in_body(body, now)),
    )
    for waits in sources:
        with contextlib.suppress(ValueError, OverflowError):
            wait_s = max(waits, default=math.inf)
            if wait_s < _MAX_WAIT_S:
                return math.ceil(now + max(wait_s, 1))
    return None


def _retry_after(headers: Mapping[str, str], now: float) -> Iterator[float]:
    if "retry-after-ms" in headers:
        yield float(headers["retry-after-ms"]) / 1000
    elif value := headers.get("retry-after"):
        yield float(value) if value[0].isdigit() else parsedate_to_datetime(value).timestamp() - now
