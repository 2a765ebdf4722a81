"""S3, R2, GCS and Azure Blob, through obstore."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from urllib.parse import quote

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import AzureStore, GCSStore, ObjectStore, S3Store

from bernstein.admin.sinks import credentials, versions
from bernstein.admin.sinks.address import Address
from bernstein.admin.sinks.protocol import Entry, SinkError
from bernstein.errors import UsageError
from bernstein.evidence.records.network import host_and_port
from bernstein.net.outbound import added_authorities

_STATUS = re.compile(r"status code: ([0-9]{3})")
_VERSION = re.compile(r"[\w.:+/=-]{1,200}", re.ASCII)


def _client(address: Address) -> dict[str, Any]:
    client: dict[str, Any] = {
        "allow_http": address.base.startswith("http:"),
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
        # With the sink as the proxy for every other host, no other host is ever dialled.
        client |= {"proxy_url": address.base, "proxy_excludes": host_and_port(address.base)[0]}
    if authorities := added_authorities():
        client["root_certificate"] = authorities
    return {"client_options": client, "retry_config": {"max_retries": 2, "retry_timeout": timedelta(seconds=15)}}


def _store(address: Address) -> ObjectStore:
    """obstore takes each setting that it is not given from the environment, so all that choose a host are given."""
    shared: dict[str, Any] = _client(address) | {"skip_signature": False}
    if address.service == "gcs":
        return GCSStore(address.bucket, base_url=address.base, **credentials.for_gcs(), **shared)
    if address.service == "azure":
        shared |= {"account_name": address.account, "endpoint": address.base, "use_emulator": False}
        given = credentials.for_azure()
        return AzureStore(address.bucket, credential_provider=lambda: given, **shared)
    key = credentials.access_key(address.service)
    shared |= {"endpoint": address.base, "aws_endpoint_url_s3": address.base, "region": address.region or "auto"}
    shared |= {"virtual_hosted_style_request": address.bucket_in_host, "s3_express": False, "conditional_put": "etag"}
    # S3 takes nothing into a bucket with object lock unless it comes with a checksum.
    shared |= {"checksum_algorithm": "SHA256"} if address.service == "s3" else {}
    held: Any = {"access_key_id": key.id, "secret_access_key": key.secret, "token": key.token or None}
    return S3Store(address.bucket, credential_provider=lambda: held | {"expires_at": None}, **shared)


@contextmanager
def _in_our_words() -> Iterator[None]:
    """obstore's messages quote URLs and replies, and either can hold a credential."""
    try:
        yield
    except (BaseError, OSError, ValueError) as error:
        status = _STATUS.search(str(error))
        if status:
            raise versions.refusal(int(status[1])) from None
        if "certificate" in str(error).lower():
            raise SinkError("its certificate is not trusted. Name its authority in SSL_CERT_FILE") from None
        raise SinkError("no usable reply came. Check its endpoint and region, and the network") from None


class Bucket:
    def __init__(self, address: Address) -> None:
        self._address, self._prefix = address, f"{address.path}/" if address.path else ""
        try:
            self._store = _store(address)
        except (BaseError, OSError, ValueError):
            raise UsageError(f"the credentials or other variables for {address.service} are malformed.") from None

    def create(self, name: str, data: bytes) -> Entry | None:
        with _in_our_words():
            try:
                version = obstore.put(self._store, self._prefix + name, data, mode="create")["version"]
            except AlreadyExistsError:
                return None
        return Entry(name, version if version and _VERSION.fullmatch(version) else None)

    def get(self, entry: Entry, limit: int) -> bytes:
        options: Any = {"version": entry.version} if entry.hidden else {}
        data = bytearray()
        with _in_our_words():
            for chunk in obstore.get(self._store, self._prefix + entry.name, options=options).stream(2**16):
                data += chunk
                if len(data) > limit:
                    break
        return bytes(data[: limit + 1])

    def try_to_delete(self, entry: Entry) -> None:
        with suppress(SinkError), _in_our_words():
            if self._address.service in ("s3", "r2"):
                versions.delete_version(self._address, self._prefix + entry.name, entry.version)
            else:
                obstore.delete(self._store, self._prefix + entry.name)

    def entries(self, folder: str) -> Iterator[Entry]:
        if self._address.service == "s3":
            for entry in versions.every_version(self._address, f"{self._prefix}{folder}/"):
                yield Entry(entry.name.removeprefix(self._prefix), entry.version, entry.hidden)
            return
        with _in_our_words():
            for batch in obstore.list(self._store, self._prefix + folder):
                yield from (Entry(found["path"].removeprefix(self._prefix)) for found in batch)

    def folders(self) -> list[str]:
        if self._address.service == "s3":
            found = list(versions.every_folder(self._address, self._prefix))
        else:
            with _in_our_words():
                found = list(obstore.list_with_delimiter(self._store, self._address.path or None)["common_prefixes"])
        return [name.removeprefix(self._prefix).rstrip("/") for name in found]
