"""Parses the URL of a sink.

A stored URL names the destination in full, so that no environment variable can send an upload to another host than its
permit names.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from bernstein.config.sink_variables import first_variable
from bernstein.errors import UsageError
from bernstein.evidence.records.network import host_and_port
from bernstein.evidence.records.operator_actions import EraseCopies, Upload
from bernstein.net.outbound import Proxy, proxy_for
from bernstein.text.display import printable

_OPTIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "s3": {"endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"), "region": ("AWS_REGION", "AWS_DEFAULT_REGION")},
    "r2": {"endpoint": (), "account": ("R2_ACCOUNT_ID",)},
    "gcs": {"endpoint": ()},
    "azure": {"endpoint": (), "account": ("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT")},
}
"""Each service's options, and the variables that fill them in when a person types the URL."""
_ALIASES = {"gs": "gcs", "az": "azure"}
_ENDPOINTS = {
    "s3": "https://{bucket}.s3.{region}.amazonaws.com",
    "r2": "https://{account}.r2.cloudflarestorage.com",
    "gcs": "https://storage.googleapis.com",
    "azure": "https://{account}.blob.core.windows.net",
}
_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]{0,221}")
_PREFIX_SEGMENT = re.compile(r"[\w=-][\w.=-]{0,99}", re.ASCII)


def _invalid_url(problem: str) -> UsageError:
    # The URL is not repeated, since a mistaken one may hold a credential.
    return UsageError(f"the sink {problem}. Write a folder's path, or s3://, r2://, gcs:// or azure://BUCKET/PREFIX.")


@dataclass(frozen=True)
class SinkAddress:
    """Where a sink is: a folder's path, or a service with its bucket, prefix and endpoint."""

    service: str
    """`folder`, or the name of a service, which is also the name of the extra that must be installed for it."""
    path: str
    """The folder's absolute path, or the prefix inside the bucket."""
    bucket: str = ""
    endpoint: str = ""
    region: str = ""
    account: str = ""

    @classmethod
    def parse(cls, text: str, *, typed: bool = False) -> Self:
        """Parse a sink's URL or path.

        With `typed`, the text comes from the command line, and environment variables fill in the options that it omits.

        Raises:
            UsageError: The text is malformed, or holds a credential.
        """
        scheme, is_url, rest = text.strip().partition("://")
        if not is_url or scheme.lower() == "file":
            return cls._parse_folder(unquote(rest) if is_url else text)
        service = _ALIASES.get(scheme.lower(), scheme.lower())
        if service not in _OPTIONS:
            raise _invalid_url("names an unknown service")
        location, _, query = rest.partition("?")
        bucket, *segments = [part for part in location.split("/") if part] or [""]
        query_options = dict(parse_qsl(query, keep_blank_values=True))
        if "@" in location or query_options.keys() - _OPTIONS[service].keys():
            raise UsageError(
                f"a sink's URL on {service} takes only {' and '.join(_OPTIONS[service])} after its `?`, and never a "
                "credential. Put those in the environment."
            )
        if not (_BUCKET.fullmatch(bucket) and all(map(_PREFIX_SEGMENT.fullmatch, segments)) and len(location) < 600):
            raise _invalid_url("needs a bucket in lower case, and a prefix of only letters, digits and . _ - = /")
        options = {name: query_options.get(name, "") for name in _OPTIONS[service]}
        if typed:
            options = {name: value or first_variable(*_OPTIONS[service][name]) for name, value in options.items()}
        options["endpoint"] = options["endpoint"].rstrip("/")
        if service == "s3":
            options["region"] = options["region"] or "us-east-1"
        address = cls(service, "/".join(segments), bucket, **options)
        address._validate()
        return address

    @classmethod
    def _parse_folder(cls, text: str) -> Self:
        path = os.path.realpath(os.path.expanduser(text)) if text.strip() and "\0" not in text else ""
        if not path or printable(path) != path or "\n" in path:
            raise _invalid_url("has an empty or unprintable path")
        if re.match(r"(?i)\s*(s3|r2|gcs|gs|azure|az|https?):", text):
            raise _invalid_url("lacks the // after its service")
        return cls("folder", path)

    def _validate(self) -> None:
        """Check that the account, the region and the endpoint are complete and well formed."""
        needs_account = self.service == "azure" or (self.service == "r2" and not self.endpoint)
        if needs_account and not self.account:
            raise UsageError(f"a sink on {self.service} needs its account. End the URL in ?account=NAME")
        if not all(re.fullmatch(r"[a-z0-9-]{0,63}", word) for word in (self.region, self.account)):
            raise UsageError("the sink's region or account is malformed. Use lower-case letters, digits and hyphens.")
        try:
            host_and_port(self.base_url)
            if not re.fullmatch(r"https?://[\w.:\[\]-]{1,260}(/[\w.-]{1,63}){0,4}", self.base_url):
                raise ValueError
        except ValueError:
            raise UsageError(
                "the sink's endpoint is not a plain URL. Write one like https://store.example:9000"
            ) from None

    @property
    def url(self) -> str:
        """The URL in its normal form, with every option spelled out. This is what is stored and recorded."""
        if self.service == "folder":
            return self.path
        options = {name: value for name in sorted(_OPTIONS[self.service]) if (value := getattr(self, name))}
        location = f"{self.service}://{self.bucket}/{self.path}".rstrip("/")
        return f"{location}?{urlencode(options, safe=':/[]')}" if options else location

    @property
    def bucket_in_host(self) -> bool:
        """Whether the bucket is part of the host's name.

        A bucket with a dot would not match the service's certificate.
        """
        return self.service == "s3" and not self.endpoint and "." not in self.bucket

    @property
    def base_url(self) -> str:
        """The HTTP URL of the service's endpoint."""
        if self.endpoint:
            return self.endpoint
        template = _ENDPOINTS[self.service]
        if not self.bucket_in_host:
            template = template.replace("{bucket}.", "")
        return template.format(bucket=self.bucket, region=self.region, account=self.account)

    @property
    def proxy(self) -> Proxy | None:
        return proxy_for(*host_and_port(self.base_url), secure=urlsplit(self.base_url).scheme == "https")

    def upload_action(self, run: str | None = None, *, with_text: bool = False, backup: bool = False) -> Upload:
        """Return the action that permits an upload to this sink."""
        if self.service == "folder":
            return Upload(sink=self.url, host="", port=0, run=run, with_text=with_text, backup=backup)
        host, port = host_and_port(self.base_url)
        hop = self.proxy.hop if self.proxy else None
        return Upload(sink=self.url, host=host, port=port, proxy=hop, run=run, with_text=with_text, backup=backup)

    def erase_copies_action(self) -> EraseCopies:
        """Return the action that permits deleting erased text from this sink."""
        upload = self.upload_action()
        return EraseCopies(sink=upload.sink, host=upload.host, port=upload.port, proxy=upload.proxy)

    def is_within(self, folder: Path) -> bool:
        """Return whether this sink is a folder inside `folder`."""
        return self.service == "folder" and Path(self.path).is_relative_to(folder.resolve())
