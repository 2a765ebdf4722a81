"""Where a sink is. Its URL says so in full, so that no variable can send an upload elsewhere than its permit says."""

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
from bernstein.evidence.records.text import printable
from bernstein.net.outbound import Proxy, proxy_for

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
_WORD = re.compile(r"[a-z0-9][a-z0-9._-]{0,221}")
_SEGMENT = re.compile(r"[\w=-][\w.=-]{0,99}", re.ASCII)


def _refusal(problem: str) -> UsageError:
    # The URL is not repeated, since a mistaken one may hold a credential.
    return UsageError(f"the sink {problem}. Write a folder's path, or s3://, r2://, gcs:// or azure://BUCKET/PREFIX.")


@dataclass(frozen=True)
class Address:
    service: str
    """`folder`, or the name of the extra that reaches it."""
    path: str
    bucket: str = ""
    endpoint: str = ""
    region: str = ""
    account: str = ""

    @classmethod
    def parse(cls, text: str, *, typed: bool = False) -> Self:
        scheme, is_url, rest = text.strip().partition("://")
        if not is_url or scheme.lower() == "file":
            return cls._folder(unquote(rest) if is_url else text)
        service = _ALIASES.get(scheme.lower(), scheme.lower())
        if service not in _OPTIONS:
            raise _refusal("is of no known service")
        location, _, query = rest.partition("?")
        bucket, *segments = filter(None, location.split("/")) if location.strip("/") else [""]
        given = dict(parse_qsl(query, keep_blank_values=True))
        if "@" in location or given.keys() - _OPTIONS[service].keys():
            raise UsageError(
                f"a sink's URL on {service} takes only {' and '.join(_OPTIONS[service])} after its `?`, and never a "
                "credential. Put those in the environment."
            )
        if not (_WORD.fullmatch(bucket) and all(map(_SEGMENT.fullmatch, segments)) and len(location) < 600):
            raise _refusal("needs a bucket in lower case, and a prefix of only letters, digits and . _ - = /")
        options = {name: given.get(name) or first_variable(*names * typed) for name, names in _OPTIONS[service].items()}
        options["endpoint"] = options["endpoint"].rstrip("/")
        if service == "s3":
            options["region"] = options["region"] or "us-east-1"
        address = cls(service, "/".join(segments), bucket, **options)
        address._check()
        return address

    @classmethod
    def _folder(cls, text: str) -> Self:
        path = os.path.realpath(os.path.expanduser(text)) if text.strip() and "\0" not in text else ""
        if not path or printable(path) != path or "\n" in path:
            raise _refusal("has an empty or unprintable path")
        if re.match(r"(?i)\s*(s3|r2|gcs|gs|azure|az|https?):", text):
            raise _refusal("lacks the // after its service")
        return cls("folder", path)

    def _check(self) -> None:
        if not self.account and (self.service == "azure" or (self.service == "r2" and not self.endpoint)):
            raise UsageError(f"a sink on {self.service} needs its account. End the URL in ?account=NAME")
        if not all(re.fullmatch(r"[a-z0-9-]{0,63}", word) for word in (self.region, self.account)):
            raise UsageError("the sink's region or account is malformed. Use lower-case letters, digits and hyphens.")
        try:
            host_and_port(self.base)
            if not re.fullmatch(r"https?://[\w.:\[\]-]{1,260}(/[\w.-]{1,63}){0,4}", self.base):
                raise ValueError
        except ValueError:
            raise UsageError(
                "the sink's endpoint is not a plain URL. Write one like https://store.example:9000"
            ) from None

    @property
    def url(self) -> str:
        if self.service == "folder":
            return self.path
        options = {name: value for name in sorted(_OPTIONS[self.service]) if (value := getattr(self, name))}
        location = f"{self.service}://{self.bucket}/{self.path}".rstrip("/")
        return f"{location}?{urlencode(options, safe=':/[]')}" if options else location

    @property
    def bucket_in_host(self) -> bool:
        """A name with a dot would not match the service's certificate."""
        return self.service == "s3" and not self.endpoint and "." not in self.bucket

    @property
    def base(self) -> str:
        usual = _ENDPOINTS[self.service]
        return self.endpoint or (usual if self.bucket_in_host else usual.replace("{bucket}.", "")).format(**vars(self))

    @property
    def proxy(self) -> Proxy | None:
        return proxy_for(*host_and_port(self.base), secure=urlsplit(self.base).scheme == "https")

    def upload(self, run: str | None = None, *, with_text: bool = False, backup: bool = False) -> Upload:
        if self.service == "folder":
            return Upload(sink=self.url, host="", port=0, run=run, with_text=with_text, backup=backup)
        (host, port), hop = host_and_port(self.base), self.proxy.hop if self.proxy else None
        return Upload(sink=self.url, host=host, port=port, proxy=hop, run=run, with_text=with_text, backup=backup)

    def erase_copies(self) -> EraseCopies:
        upload = self.upload()
        return EraseCopies(sink=upload.sink, host=upload.host, port=upload.port, proxy=upload.proxy)

    def is_within(self, folder: Path) -> bool:
        return self.service == "folder" and Path(self.path).is_relative_to(folder.resolve())
