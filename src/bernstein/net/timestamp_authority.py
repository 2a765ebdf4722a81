"""Asks an RFC 3161 timestamp authority for a token. Only the digest of a checkpoint leaves the machine."""

from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.network import authority, host_and_port
from bernstein.evidence.records.operator_actions import Timestamp
from bernstein.net.outbound import Proxy, httpx_options, proxy_for, tls_context
from bernstein.policy.gate import Permit, PermitError

MAX_REPLY_BYTES = 2**20
TIMEOUT_S = 30


def timestamp_action(url: str) -> Timestamp:
    """Return the action of contacting the authority at this URL, for the policy gate to judge."""
    try:
        host, port = host_and_port(url)
    except ValueError:
        raise UsageError("--tsa: this is not a URL. Write one like http://tsa.example.org/tsr") from None
    proxy = _proxy(url)
    return Timestamp(host=host, port=port, proxy=proxy.hop if proxy else None)


def _proxy(url: str) -> Proxy | None:
    return proxy_for(*host_and_port(url), secure=url.lower().startswith("https:"))


def request_timestamp(permit: Permit[Timestamp], url: str) -> tuple[bytes, int | None]:
    """Request a timestamp for the checkpoint that covers the permit. Return the reply and the nonce it must hold.

    Raises:
        BernsteinError: The authority did not answer, refused, or sent too much.
    """
    import httpx2
    from rfc3161_client import HashAlgorithm, TimestampRequestBuilder

    action = permit.redeem()
    if timestamp_action(url) != action:
        raise PermitError("the permit is for another authority")
    request = TimestampRequestBuilder().data(permit.checkpoint).hash_algorithm(HashAlgorithm.SHA256).build()
    headers = {"content-type": "application/timestamp-query", "accept-encoding": "identity"}
    name = authority(action.host, action.port)
    body = b""
    tls = tls_context(client_certificate=False)
    try:
        with (
            httpx2.Client(**httpx_options(_proxy(url)), verify=tls, timeout=TIMEOUT_S) as client,
            client.stream("POST", url, content=request.as_bytes(), headers=headers) as reply,
        ):
            if reply.status_code != 200:
                raise BernsteinError(
                    f"{name} answered {reply.status_code}. Check that --tsa is the authority's own URL."
                )
            for chunk in reply.iter_raw():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise BernsteinError(f"{name} sent more than the limit of {MAX_REPLY_BYTES} bytes. Check --tsa.")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise BernsteinError(f"no reply from {name} ({error}). Check --tsa, and try again.") from error
    return body, request.nonce
