"""A password for a package index: the header that carries it, and the requests that it may be added to."""

import base64
import contextlib
import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote

PLACEHOLDER = "withheld"
"""What a sandbox gets in place of a password, for the tools that send no request without one."""


def _base64(text: str) -> str:
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()


@dataclass(frozen=True)
class AuthHeader:
    """A request header that authenticates the user."""

    name: str
    value: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    """The secret in the forms in which a server might repeat it."""

    @classmethod
    def basic(cls, user: str, password: str) -> Self:
        """Return the header for a user name and a password. Some indexes take a token as the name."""
        pair = f"{user}:{password}"
        forms = [_base64(pair), pair] if password else [_base64(pair)]
        is_token = re.fullmatch(r"(?=.*\d)[^@]{20,}", user)
        for secret in filter(None, (password, user if is_token else "")):
            forms += [secret, quote(secret, safe="", errors="replace"), _base64(secret)]
        return cls("Authorization", f"Basic {_base64(pair)}", tuple(dict.fromkeys(forms)))

    @classmethod
    def encoded_basic(cls, encoded: str) -> Self:
        """Return the header for `user:password` in base64."""
        user, _, password = from_base64(encoded).partition(":")
        return cls.basic(user, password) if password else cls.token(f"Basic {encoded}")

    @classmethod
    def token(cls, value: str, name: str = "Authorization") -> Self:
        """Return a header with exactly this value, which may begin with a scheme such as `Bearer`."""
        return cls(name, value.strip(), (value.strip().rpartition(" ")[2],))


def from_base64(encoded: str) -> str:
    """Return the decoded text, or an empty string if this is not base64."""
    with contextlib.suppress(ValueError):
        return base64.b64decode(encoded + "==").decode(errors="surrogateescape")
    return ""


@dataclass(frozen=True)
class IndexCredential:
    """A header, and the one place that it may be sent to."""

    header: AuthHeader
    host: str
    port: int | None
    """None means the port that the operator allowed as an index. `.netrc` names no port."""
    path: str
    """A folder on the host. It ends with a slash."""
    allows_plain_http: bool

    @property
    def secrets(self) -> tuple[str, ...]:
        return self.header.secrets

    def covers(self, path: str, *, secure: bool) -> bool:
        """Return whether a request for this path on the credential's host may carry the credential.

        A path that any server might resolve to a parent folder is never covered, however it is encoded.
        """
        decoded = unquote(unquote(unquote(path)))
        if re.search(r"[/\\]\.\.|%|[\x00-\x1f]", decoded):
            return False
        return (secure or self.allows_plain_http) and f"{path}/".startswith(self.path)
