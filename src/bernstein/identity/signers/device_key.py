"""A key in a device, as a `Signer`."""

import importlib
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self, cast

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from bernstein.identity.signers.protocol import Device, DeviceError
from bernstein.text.display import one_line

MAX_ADDRESS_CHARS = 1000
_MODULES = {"ssh-agent": "ssh_agent", "pkcs11": "pkcs11_token", "vault": "vault"}
_MAY_HOLD_SECRET = re.compile(r"(?i)pin[-_]?value|pin=|token=hvs|@|^vault:.*\?(?!version=\d+$)")


@contextmanager
def _device(address: str) -> Iterator[Device]:
    """Yield the module for this address, and put the address before its errors."""
    scheme, colon, _ = address.partition(":")
    if not colon or scheme not in _MODULES or len(address) > MAX_ADDRESS_CHARS or not address.isprintable():
        raise DeviceError(
            "a signer's address begins with ssh-agent:, pkcs11: or vault:, and is one line of at most "
            f"{MAX_ADDRESS_CHARS} characters. docs/signers.md has an example of each."
        )
    try:
        yield cast(Device, importlib.import_module(f"{__package__}.{_MODULES[scheme]}"))
    except DeviceError as error:
        shown = scheme if _MAY_HOLD_SECRET.search(address) else one_line(address, MAX_ADDRESS_CHARS)
        raise DeviceError(f"the signer {shown}: {error}") from error


@dataclass(frozen=True)
class DeviceKey:
    """An Ed25519 key that never leaves its device. Only `find` and `sign` need the device."""

    address: str
    public: bytes

    @classmethod
    def find(cls, address: str) -> Self:
        """Look the key up in its device, and try it. This takes two signatures.

        Raises:
            DeviceError: The device is absent or locked, or the key is not one that Bernstein can use.
        """
        with _device(address) as device:
            key = cls(*device.find_key(address))
        text = _trial_text()
        # Working keys are derived from a signature, so they would be lost if the device did not repeat it.
        if key.sign(text) != key.sign(text):
            raise DeviceError(
                f"the signer {key.address}: it adds randomness to its signatures, which RFC 8032 does not. "
                "Use another device."
            )
        return key

    @property
    def url(self) -> str | None:
        """Where the device is, if Bernstein reaches it over the network."""
        return self.address.removeprefix("vault:") if self.address.startswith("vault:") else None

    def public_key(self) -> Ed25519PublicKey:
        return Ed25519PublicKey.from_public_bytes(self.public)

    def sign(self, data: bytes, /) -> bytes:
        """Have the device sign, and check that it used this key.

        Raises:
            DeviceError: The device is absent or locked, or holds another key.
        """
        with _device(self.address) as device:
            signature = device.sign(self.address, data)
            try:
                self.public_key().verify(signature, data)
            except InvalidSignature:
                raise DeviceError("it signed with another key than the expected one. Use the right device.") from None
        return signature

    def check_signs(self) -> None:
        """Raise `DeviceError` unless the device signs now."""
        self.sign(_trial_text())


def _trial_text() -> bytes:
    return f"bernstein signer trial v1\n{secrets.token_hex(16)}\n".encode()
