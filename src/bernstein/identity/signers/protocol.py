"""What the module for each kind of device provides."""

from typing import Protocol

from bernstein.errors import UsageError


class DeviceError(UsageError):
    """A device is absent or locked, or lacks the key."""


class Device(Protocol):
    """A module that reaches one kind of device. Each call connects anew, so a device may come and go between calls.

    Both functions raise `DeviceError`, with a message that the caller puts after the device's address.
    """

    def find_key(self, address: str, /) -> tuple[str, bytes]:
        """Return the address that will always name this key, and the 32 bytes of its Ed25519 public key."""

    def sign(self, address: str, data: bytes, /) -> bytes:
        """Return the Ed25519 signature of `data`. `address` is one that `find_key` returned."""
