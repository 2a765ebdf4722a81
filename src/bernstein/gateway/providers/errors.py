"""Classifies a provider's errors: a bad key or a spent account, a rate limit or overload, an outage, or anything else.

The codes and headers come from each provider's `Vocabulary`.
"""

import contextlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime

from bernstein.evidence.records.events import ProviderRefusal
from bernstein.gateway.providers.registry import VOCABULARIES

_ACCOUNT_CODE = re.compile("|".join(code for vocabulary in VOCABULARIES for code in vocabulary.account_error_codes))
_ACCOUNT_MESSAGES = tuple(text for vocabulary in VOCABULARIES for text in vocabulary.account_error_messages)
_OVERSIZED_MESSAGES = tuple(text for vocabulary in VOCABULARIES for text in vocabulary.oversized_request_messages)
_STATUS_BY_CODE = {code: status for each in VOCABULARIES for code, status in each.status_by_error_code.items()}
_CODE_FIELDS = ("code", "type", "error_code", "reason", "quotaId")
_MAX_WAIT_S = 366 * 86400
_OUTAGE_STATUSES = (408, 500, 502, 504, *range(520, 528))
"""Those from 520 are Cloudflare's, which stands in front of several providers."""


def _message_and_codes(body: bytes) -> tuple[str, list[str]]:
    """Return an error's message and codes. The rest of the body is not read, since it may quote the request."""
    try:
        document = json.loads(body)
        document = document[0] if isinstance(document, list) else document
        error = document.get("error", document)
        return str(error.get("message")), list(_error_codes(error))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return "", []


def status_of_stream_error(body: bytes) -> int | None:
    """Return the status that an error inside a reply would have had by itself, or None if it is of no known kind."""
    _, codes = _message_and_codes(body)
    for code in codes:
        if _ACCOUNT_CODE.fullmatch(code):
            return 402
        if re.fullmatch("[45][0-9]{2}", code):
            return int(code)
        if code in _STATUS_BY_CODE:
            return _STATUS_BY_CODE[code]
    return None


def classify_error(status: int | None, body: bytes) -> ProviderRefusal | None:
    """Return the kind of an error reply, or None if it may be the request's own fault."""
    message, codes = _message_and_codes(body)
    is_account_error = message.startswith(_ACCOUNT_MESSAGES) or any(map(_ACCOUNT_CODE.fullmatch, codes))
    if status in (401, 402) or (status in range(400, 500) and is_account_error):
        return "provider_auth"
    if status in (429, 503, 529) and not message.startswith(_OVERSIZED_MESSAGES):
        return "rate_limited"
    return "outage" if status in _OUTAGE_STATUSES else None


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
