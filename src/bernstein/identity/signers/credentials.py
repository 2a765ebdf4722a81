"""Reads a device's PIN or token from a variable or a file. Neither is ever part of an address."""

import os
from dataclasses import dataclass
from pathlib import Path

from bernstein.identity.signers.protocol import DeviceError

_MAX_BYTES = 16 * 1024


@dataclass(frozen=True)
class Credential:
    """The places where one secret can be, in the order in which they are tried."""

    variable: str
    file_variable: str
    file_in_home: str | None = None

    def files(self) -> list[Path]:
        """Return the files that may hold the secret."""
        named = [Path(name).absolute()] if (name := os.environ.get(self.file_variable)) else []
        return [*named, Path.home() / self.file_in_home] if self.file_in_home else named

    def read(self) -> str | None:
        """Return the secret, or None if it is in none of its places.

        Raises:
            DeviceError: Both variables are set, the file cannot be read, or the secret is not one line of text.
        """
        secret = os.environ.get(self.variable, "")
        is_named = bool(os.environ.get(self.file_variable))
        if secret and is_named:
            raise DeviceError(f"both {self.variable} and {self.file_variable} are set. Unset one.")
        source = self.variable
        if not secret and (files := self.files()) and (is_named or files[0].exists()):
            source = str(files[0])
            try:
                with files[0].open("rb") as file:
                    secret = file.read(_MAX_BYTES).decode("utf-8-sig", errors="surrogateescape")
            except OSError as error:
                raise DeviceError(f"{source} cannot be read ({error.strerror}). Check {self.file_variable}.") from error
        secret = secret.rstrip("\r\n")
        if not secret.isprintable():
            raise DeviceError(f"{source} must hold one line of UTF-8 text.")
        return secret or None


PKCS11_PIN = Credential("BERNSTEIN_PKCS11_PIN", "BERNSTEIN_PKCS11_PIN_FILE")
VAULT_TOKEN = Credential("VAULT_TOKEN", "BERNSTEIN_VAULT_TOKEN_FILE", ".vault-token")


def credential_files() -> list[Path]:
    """Return the files that open a device, which no sandbox may see."""
    client_key = [Path(name).absolute()] if (name := os.environ.get("VAULT_CLIENT_KEY")) else []
    return [*PKCS11_PIN.files(), *VAULT_TOKEN.files(), *client_key]
