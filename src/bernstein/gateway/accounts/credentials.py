"""The credentials that the gateway adds to a call. None of them ever enters a sandbox."""

import abc
import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, NamedTuple, Protocol

from bernstein.errors import UsageError
from bernstein.evidence.records.actions import KeepLogin
from bernstein.policy.gate import Permit

RENEWAL_MARGIN_S = 300
"""How long before its expiry a credential is renewed. One with a short life is renewed when half of it is left."""
_REJECTION_INTERVAL_S = 60
"""A credential that replaced a rejected one is not replaced for the same reason within this time."""


class CredentialError(Exception):
    """A credential could not be obtained. The message gives the cause and the remedy."""

    def __init__(self, message: str, *, is_outage: bool = False) -> None:
        super().__init__(message)
        self.is_outage = is_outage
        """Whether the token service could not be reached or failed, so that waiting may help."""


class OutgoingRequest(NamedTuple):
    """A request as it will be sent, which is what a signature covers."""

    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes


class TokenServices(Protocol):
    """The effects that renewing a credential may have. Each takes a permit, and raises CredentialError if denied."""

    async def permit(self, host: str, port: int) -> None:
        """Ask to connect to a token service, or with an empty host, to run a program of the user's."""

    async def post(self, url: str, fields: Mapping[str, str], *, as_json: bool) -> tuple[int, dict[str, Any]]:
        """Send these fields to a token service, and return the reply's status and JSON object."""

    def keeping_login(self) -> AbstractAsyncContextManager[Permit[KeepLogin]]:
        """Yield the permit to write new tokens to the user's login file, and then record its outcome."""


def checked_key(variable: str, value: str) -> str:
    """Return a key without the white space around it.

    Raises:
        UsageError: The key could not be sent in a header. `variable` names its source in the message.
    """
    key = value.strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds a character that no key has. Copy the key again.")
    return key


def bearer(token: str) -> dict[str, str]:
    """Return the header that carries a bearer token."""
    return {"authorization": f"Bearer {token}"}


class Credential:
    """A credential that never changes: a key in some headers, or none for a server that needs no key."""

    def __init__(
        self,
        source: str = "",
        headers: Mapping[str, str] | None = None,
        pays: Literal["api_key", "subscription"] = "api_key",
    ) -> None:
        self.source = source
        """The variable, file or library that the credential comes from, for messages."""
        self.pays: Literal["api_key", "subscription", "nothing"] = pays if source else "nothing"
        self.version = 0
        """Counts the renewals, so that a rejection of an earlier credential does not discard its successor."""
        self._headers = dict(headers or {})

    @property
    def secrets(self) -> list[str]:
        """The values to mask in replies and in evidence."""
        return [value.removeprefix("Bearer ") for name, value in self._headers.items() if is_secret_name(name)]

    def headers(self, request: OutgoingRequest) -> Mapping[str, str]:
        """Return the headers that authenticate this request."""
        return self._headers

    async def make_fresh(self, services: TokenServices) -> None:
        """Renew the credential if it is missing, rejected or about to expire.

        Raises:
            CredentialError: There is no usable credential.
        """

    def reject(self, version: int) -> bool:
        """Note that the provider refused this version. Return whether the call should be sent again with a new one."""
        return False


class RenewableCredential(Credential, abc.ABC):
    """A credential that expires. It is first obtained when a call needs it."""

    def __init__(self, source: str, pays: Literal["api_key", "subscription"] = "api_key") -> None:
        super().__init__(source, pays=pays)
        self._lock = asyncio.Lock()
        self._renew_at = self._expires_at = self._rejected_at = -math.inf
        self._is_rejected = False

    @abc.abstractmethod
    async def _renew(self, services: TokenServices, *, was_rejected: bool) -> float:
        """Obtain the credential, and return when it expires, in seconds since 1970."""

    async def make_fresh(self, services: TokenServices) -> None:
        async with self._lock:
            if time.time() < self._renew_at and not self._is_rejected:
                return
            try:
                self._expires_at = await self._renew(services, was_rejected=self._is_rejected)
            except CredentialError as error:
                if self._is_rejected or not error.is_outage or time.time() >= self._expires_at:
                    raise
                # The old credential lasts a little longer, so the token service's outage need not stop any call.
            self._renew_at = self._expires_at - min(RENEWAL_MARGIN_S, (self._expires_at - time.time()) / 2)
            self._is_rejected = False
            self.version += 1

    def reject(self, version: int) -> bool:
        if version == self.version and time.time() - self._rejected_at > _REJECTION_INTERVAL_S:
            self._rejected_at, self._is_rejected = time.time(), True
        return self._is_rejected or version != self.version


def is_secret_name(name: str) -> bool:
    """Return whether a header or a query parameter with this name is likely to hold a credential."""
    return any(word in name.lower() for word in ("auth", "cookie", "key", "password", "secret", "sig", "token"))
