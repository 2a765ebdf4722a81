"""Uses a bucket on S3, R2, GCS or Azure Blob as a sink, through the obstore library."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from urllib.parse import quote

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import AzureStore, GCSStore, S3Store

from bernstein.admin.sinks import credentials, versions
from bernstein.admin.sinks.address import SinkAddress
from bernstein.admin.sinks.protocol import SinkError, StoredObject
from bernstein.errors import UsageError
from bernstein.evidence.records.network import host_and_port
from bernstein.net.outbound import added_authorities

_STATUS = re.compile(r"status code: ([0-9]{3})")
_VERSION = re.compile(r"[\w.:+/=-]{1,200}", re.ASCII)


def _client_options(address: SinkAddress) -> dict[str, Any]:
    """Return obstore's options for timeouts, retries, the proxy and certificates."""
    client: dict[str, Any] = {
        "allow_http": address.base_url.startswith("http:"),
        "allow_invalid_certificates": False,
        "connect_timeout": "10s",
        "read_timeout": "600s",
        "timeout": "600s",
    }
    if proxy := address.proxy:
        login = b64decode(proxy.headers.get("proxy-authorization", "").removeprefix("Basic "))
        client["proxy_url"] = proxy.url.replace("://", f"://{quote(login, safe=':')}@") if login else proxy.url
    else:
        # obstore follows redirects, and reads the proxy variables by rules of its own unless it is given a proxy.
        # With the sink as the proxy for every other host, no other host is ever contacted.
        client |= {"proxy_url": address.base_url, "proxy_excludes": host_and_port(address.base_url)[0]}
    if authorities := added_authorities():
        client["root_certificate"] = authorities
    return {"client_options": client, "retry_config": {"max_retries": 2, "retry_timeout": timedelta(seconds=15)}}


def _open_store(address: SinkAddress) -> AzureStore | GCSStore | S3Store:
    """Return obstore's client for the bucket.

    obstore takes each setting that it is not given from the environment, so every setting that chooses a host is given.
    """
    options: dict[str, Any] = _client_options(address) | {"skip_signature": False}
    if address.service == "gcs":
        return GCSStore(address.bucket, base_url=address.base_url, **credentials.gcs_credential(), **options)
    if address.service == "azure":
        options |= {"account_name": address.account, "endpoint": address.base_url, "use_emulator": False}
        azure_credential = credentials.azure_credential()
        return AzureStore(address.bucket, credential_provider=lambda: azure_credential, **options)
    key = credentials.access_key(address.service)
    options |= {
        "endpoint": address.base_url,
        "aws_endpoint_url_s3": address.base_url,
        "region": address.region or "auto",
    }
    options |= {"virtual_hosted_style_request": address.bucket_in_host, "s3_express": False, "conditional_put": "etag"}
    # S3 takes nothing into a bucket with object lock unless it comes with a checksum.
    if address.service == "s3":
        options["checksum_algorithm"] = "SHA256"
    s3_credential: Any = {"access_key_id": key.id, "secret_access_key": key.secret, "token": key.token or None}
    return S3Store(address.bucket, credential_provider=lambda: s3_credential | {"expires_at": None}, **options)


@contextmanager
def _sanitised_errors() -> Iterator[None]:
    """Replace obstore's errors with a `SinkError`. Its messages quote URLs and replies, which can hold a credential."""
    try:
        yield
    except (BaseError, OSError, ValueError) as error:
        status = _STATUS.search(str(error))
        if status:
            raise versions.error_for_status(int(status[1])) from None
        if "certificate" in str(error).lower():
            raise SinkError("its certificate is not trusted. Name its authority in SSL_CERT_FILE") from None
        raise SinkError("no usable reply came. Check its endpoint and region, and the network") from None


class BucketStore:
    """An `ObjectStore` in a bucket. On S3 it also lists and reads the versions that a delete has hidden."""

    def __init__(self, address: SinkAddress) -> None:
        self._address = address
        self._prefix = f"{address.path}/" if address.path else ""
        try:
            self._store = _open_store(address)
        except (BaseError, OSError, ValueError):
            raise UsageError(f"the credentials or other variables for {address.service} are malformed.") from None

    def create(self, name: str, data: bytes) -> StoredObject | None:
        with _sanitised_errors():
            try:
                version = obstore.put(self._store, self._prefix + name, data, mode="create")["version"]
            except AlreadyExistsError:
                return None
        return StoredObject(name, version if version and _VERSION.fullmatch(version) else None)

    def get(self, entry: StoredObject, limit: int) -> bytes:
        options: Any = {"version": entry.version} if entry.hidden else {}
        data = bytearray()
        with _sanitised_errors():
            for chunk in obstore.get(self._store, self._prefix + entry.name, options=options).stream(2**16):
                data += chunk
                if len(data) > limit:
                    break
        return bytes(data[: limit + 1])

    def try_to_delete(self, entry: StoredObject) -> None:
        with suppress(SinkError), _sanitised_errors():
            if self._address.service in ("s3", "r2"):
                versions.delete_version(self._address, self._prefix + entry.name, entry.version)
            else:
                obstore.delete(self._store, self._prefix + entry.name)

    def entries(self, folder: str) -> Iterator[StoredObject]:
        if self._address.service == "s3":
            for entry in versions.list_versions(self._address, f"{self._prefix}{folder}/"):
                yield StoredObject(entry.name.removeprefix(self._prefix), entry.version, entry.hidden)
            return
        with _sanitised_errors():
            for batch in obstore.list(self._store, self._prefix + folder):
                yield from (StoredObject(item["path"].removeprefix(self._prefix)) for item in batch)

    def folders(self) -> list[str]:
        if self._address.service == "s3":
            prefixes = list(versions.list_folders(self._address, self._prefix))
        else:
            with _sanitised_errors():
                prefixes = list(obstore.list_with_delimiter(self._store, self._address.path or None)["common_prefixes"])
        return [name.removeprefix(self._prefix).rstrip("/") for name in prefixes]
