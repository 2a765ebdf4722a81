"""Decrypts the passwords that Maven 3's `mvn --encrypt-password` writes."""

import base64
import hashlib
import re
from pathlib import Path

from bernstein.config.indexes.configuration import read_text

_ENCRYPTED = re.compile(r"(?<!\\)\{([\w+/=\[\],.-]{40,})\}")
_MASTER_PASSPHRASE = "settings.security"  # noqa: S105 - it is the same in every copy of Maven


def _decrypt(text: str, passphrase: str) -> str:
    """Decrypt Maven's format: 8 bytes of salt, the length of the filler, AES-CBC cipher text, and the filler."""
    from cryptography.hazmat.primitives import padding
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    if not (encrypted := _ENCRYPTED.search(text)):
        raise ValueError("not encrypted")
    data = base64.b64decode(encrypted[1], validate=True)
    key_and_iv = hashlib.sha256(passphrase.encode() + data[:8]).digest()
    decryptor = Cipher(algorithms.AES(key_and_iv[:16]), modes.CBC(key_and_iv[16:])).decryptor()
    padded = decryptor.update(data[9 : len(data) - data[8]]) + decryptor.finalize()
    unpadder = padding.PKCS7(128).unpadder()
    return (unpadder.update(padded) + unpadder.finalize()).decode()


def clear_password(text: str) -> str:
    """Return a server's password, decrypting it with the master password in `settings-security.xml` if need be.

    Raises:
        ValueError: The password is encrypted, and cannot be decrypted.
    """
    if not _ENCRYPTED.search(text):
        return text
    security = read_text(Path.home() / ".m2/settings-security.xml")
    return _decrypt(text, _decrypt(security.partition("<master>")[2], _MASTER_PASSPHRASE))
