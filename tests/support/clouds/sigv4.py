"""Checks AWS Signature Version 4. It follows the specification, and shares no code with the signer under test."""

import hashlib
import hmac
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, unquote

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(\w+)/(\d{8})/([\w-]+)/([\w-]+)/aws4_request, ?"
    r"SignedHeaders=([^,]+), ?Signature=([0-9a-f]{64})"
)
_CLOCK_SKEW = timedelta(minutes=5)


@dataclass
class Signature:
    key_id: str
    day: str
    region: str
    service: str
    signed_headers: str
    value: str


def parse(authorization):
    found = _AUTHORIZATION.fullmatch(authorization)
    return Signature(*found.groups()) if found else None


def _canonical_request(call, signed_headers):
    pairs = (pair.partition("=")[::2] for pair in call.path.partition("?")[2].split("&") if pair)
    query = sorted([quote(unquote(part), safe="") for part in pair] for pair in pairs)
    headers = (f"{name}:{' '.join(call.headers.get(name, '').split())}\n" for name in signed_headers.split(";"))
    lines = (
        call.method,
        # Every service but S3 encodes the path as it was sent a second time, so an ARN's %2F becomes %252F.
        quote(call.route),
        "&".join(map("=".join, query)),
        "".join(headers),
        signed_headers,
        hashlib.sha256(call.raw).hexdigest(),
    )
    return "\n".join(lines)


def fault(call, signature, secret, region, service):
    """Return what is wrong with the call's signature, or None if it is valid."""
    stamp = call.headers.get("x-amz-date", "")
    if signature.region != region:
        return "Credential should be scoped to a valid region."
    if signature.service != service:
        return f"Credential should be scoped to correct service: '{service}'."
    if "host" not in signature.signed_headers.split(";"):
        return "'Host' must be a 'SignedHeader' in the AWS Authorization."
    if not re.fullmatch(rf"{signature.day}T\d{{6}}Z", stamp):
        return "Date in Credential scope does not match the X-Amz-Date header."
    if abs(datetime.now(UTC) - datetime.fromisoformat(stamp)) > _CLOCK_SKEW:
        return f"Signature expired: {stamp} is more than 5 min. from now."
    scope = (signature.day, region, service, "aws4_request")
    key = f"AWS4{secret}".encode()
    for part in scope:
        key = hmac.digest(key, part.encode(), "sha256")
    digest = hashlib.sha256(_canonical_request(call, signature.signed_headers).encode()).hexdigest()
    signed = "\n".join(("AWS4-HMAC-SHA256", stamp, "/".join(scope), digest))
    if hmac.digest(key, signed.encode(), "sha256").hex() != signature.value:
        return "The request signature we calculated does not match the signature you provided."
    return None
