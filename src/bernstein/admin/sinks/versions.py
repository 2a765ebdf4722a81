"""Implements S3's ListObjectVersions and the deletion of one version, which obstore lacks.

Object lock keeps a version, but still lets a delete hide that version from every other listing. Whoever rewrote a log
would hide its old checkpoints that way.
"""

import hmac
from collections.abc import Iterator
from datetime import UTC, datetime
from urllib.parse import quote, urlencode, urlsplit
from xml.etree import ElementTree

import httpx2

from bernstein.admin.sinks.address import SinkAddress
from bernstein.admin.sinks.credentials import AccessKey, access_key
from bernstein.admin.sinks.protocol import SinkError, StoredObject
from bernstein.crypto.canonical import hmac_sha256, sha256
from bernstein.net.outbound import httpx_options, tls_context

MAX_PAGE_BYTES = 16 * 2**20
MAX_PAGES = 10_000
PAGE_SIZE = 1000


def error_for_status(status: int, permission: str = "") -> SinkError:
    """Return the error for a sink's HTTP status, with a remedy. `permission` is added to the remedy for a 403."""
    remedies = {
        400: "Check its region, and that the credentials have not expired",
        401: "Check the credentials",
        403: f"Check the credentials, and what they may do{permission}",
        404: "Check that the bucket exists",
    }
    default_remedy = "Check its region and endpoint" if status < 500 or status == 501 else "Try again later"
    return SinkError(f"it answered {status}. {remedies.get(status, default_remedy)}")


def sigv4_headers(method: str, url: str, region: str, key: AccessKey, body: bytes = b"") -> dict[str, str]:
    """Return the headers of AWS Signature Version 4. The URL's query must already be sorted and encoded."""
    now = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    parts = urlsplit(url)
    headers = {"host": parts.netloc, "x-amz-content-sha256": sha256(body), "x-amz-date": now}
    if key.token:
        headers["x-amz-security-token"] = key.token
    header_names = ";".join(headers)
    scope = f"{now[:8]}/{region}/s3/aws4_request"
    canonical_headers = "".join(f"{name}:{value}\n" for name, value in headers.items())
    canonical_request = "\n".join([method, parts.path, parts.query, canonical_headers, header_names, sha256(body)])
    signing_key = f"AWS4{key.secret}".encode()
    for part in scope.split("/"):
        signing_key = hmac.digest(signing_key, part.encode(), "sha256")
    signature = hmac_sha256(
        signing_key, f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{sha256(canonical_request.encode())}".encode()
    )
    fields = f"Credential={key.id}/{scope}, SignedHeaders={header_names}, Signature={signature}"
    return headers | {"authorization": f"AWS4-HMAC-SHA256 {fields}"}


def _fetch_page(client: httpx2.Client, address: SinkAddress, query: dict[str, str]) -> ElementTree.Element:
    """Fetch and parse one page of the listing of versions."""
    bucket = "" if address.bucket_in_host else address.bucket
    url = f"{address.base_url}/{bucket}?{urlencode(sorted(query.items()), quote_via=quote)}"
    body = bytearray()
    headers = sigv4_headers("GET", url, address.region, access_key("s3")) | {"accept-encoding": "identity"}
    try:
        with client.stream("GET", url, headers=headers) as reply:
            if reply.status_code != 200:
                raise error_for_status(reply.status_code, ": verifying needs s3:ListBucketVersions")
            for chunk in reply.iter_raw():
                body += chunk
                if len(body) > MAX_PAGE_BYTES:
                    raise SinkError(f"a page of its listing is over the limit of {MAX_PAGE_BYTES // 2**20} MiB")
        # With no document type there is no entity to expand.
        page = None if b"<!DOCTYPE" in body else ElementTree.fromstring(body.decode())  # noqa: S314
    except (httpx2.HTTPError, httpx2.InvalidURL):
        raise SinkError("no usable reply came. Check its endpoint and certificate, and the network") from None
    except (ElementTree.ParseError, UnicodeDecodeError):
        page = None
    if page is None or not page.tag.endswith("ListVersionsResult"):
        raise SinkError("its reply is not a listing of versions. Check its endpoint")
    return page


def _next_markers(page: ElementTree.Element) -> dict[str, str]:
    """Return the query parameters that say where the next page begins.

    A page that ends on a common prefix has no version marker, and S3 refuses an empty one.
    """
    names = {"key-marker": "{*}NextKeyMarker", "version-id-marker": "{*}NextVersionIdMarker"}
    return {name: marker for name, tag in names.items() if (marker := page.findtext(tag))}


def _fetch_pages(address: SinkAddress, **parameters: str) -> Iterator[ElementTree.Element]:
    """Yield each page of a listing. A listing that repeats itself or never ends raises `SinkError`."""
    tls = tls_context(client_certificate=False)
    query = {"max-keys": str(PAGE_SIZE), "versions": "", **parameters}
    markers: dict[str, str] = {}
    with httpx2.Client(**httpx_options(address.proxy), verify=tls, timeout=30) as client:
        for _ in range(MAX_PAGES):
            page = _fetch_page(client, address, query | markers)
            yield page
            if page.findtext("{*}IsTruncated") != "true":
                return
            previous = markers
            markers = _next_markers(page)
            if "key-marker" not in markers or markers == previous:
                raise SinkError("its listing is cut short, and does not say where to go on. Check its endpoint")
    raise SinkError(f"its listing is longer than the limit of {MAX_PAGES} pages")


def list_versions(address: SinkAddress, prefix: str) -> Iterator[StoredObject]:
    """Yield every version of every object below the prefix, including the hidden ones."""
    for page in _fetch_pages(address, prefix=prefix):
        for element in page.iterfind("{*}Version"):
            hidden = element.findtext("{*}IsLatest") != "true"
            yield StoredObject(element.findtext("{*}Key", ""), element.findtext("{*}VersionId"), hidden)


def delete_version(address: SinkAddress, name: str, version: str | None) -> None:
    """Delete one version for good. In a versioned bucket, a delete that names no version only hides the object."""
    bucket = "" if address.bucket_in_host else f"{address.bucket}/"
    url = f"{address.base_url}/{bucket}{quote(name)}" + (f"?versionId={quote(version, safe='')}" if version else "")
    headers = sigv4_headers("DELETE", url, address.region or "auto", access_key(address.service))
    tls = tls_context(client_certificate=False)
    try:
        with (
            httpx2.Client(**httpx_options(address.proxy), verify=tls, timeout=30) as client,
            client.stream("DELETE", url, headers=headers) as reply,
        ):
            if not reply.is_success:
                raise error_for_status(reply.status_code)
    except (httpx2.HTTPError, httpx2.InvalidURL):
        raise SinkError("no usable reply came. Check its endpoint and certificate, and the network") from None


def list_folders(address: SinkAddress, prefix: str) -> Iterator[str]:
    """Yield the folders directly below the prefix, including those whose objects are all hidden."""
    for page in _fetch_pages(address, prefix=prefix, delimiter="/"):
        yield from (element.text or "" for element in page.iterfind("{*}CommonPrefixes/{*}Prefix"))
