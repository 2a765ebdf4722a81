"""Signs with an Ed25519 key in a PKCS#11 token, such as an HSM or a smart card. An address is an RFC 7512 URI."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote_to_bytes

from bernstein.identity.signers.credentials import PKCS11_PIN
from bernstein.identity.signers.protocol import DeviceError
from bernstein.text.display import one_line

try:
    import pkcs11
    from pkcs11 import Attribute, KeyType, Mechanism, ObjectClass, TokenFlag
except ImportError as error:
    raise DeviceError(
        "python-pkcs11 is not installed. In Bernstein's checkout, run: pip install '.[pkcs11]'"
    ) from error

_EXAMPLE = "pkcs11:token=NAME;object=KEY?module-path=/usr/lib/softhsm/libsofthsm2.so"
_TOKEN_FIELDS = {"token": "label", "serial": "serial", "manufacturer": "manufacturer_id", "model": "model"}
_SET_PIN = f"Put the PIN in {PKCS11_PIN.variable}, or name its file in {PKCS11_PIN.file_variable}."
_ADVICE = {
    "PinIncorrect": f"the PIN is wrong. {_SET_PIN}",
    "PinLenRange": f"the PIN is wrong. {_SET_PIN}",
    "PinLocked": "the token is locked. Have its security officer reset the PIN.",
    "PinExpired": "the PIN has expired. Change it with the token's own tool.",
}
_library_lock = threading.Lock()
"""A module has one state for the whole process."""


def _parse(address: str) -> dict[str, bytes]:
    """Return the attributes of the URI."""
    path, _, query = address.removeprefix("pkcs11:").partition("?")
    pairs = [part.partition("=") for part in (*path.split(";"), *query.split("&")) if part]
    fields = {name: unquote_to_bytes(os.fsencode(value)) for name, _, value in pairs}
    if "pin-value" in fields or "pin-source" in fields:
        raise DeviceError(f"an address is stored, so it cannot give the PIN. {_SET_PIN}")
    if unknown := fields.keys() - {*_TOKEN_FIELDS, "object", "id", "type", "module-path"}:
        raise DeviceError(f'the attribute "{one_line(min(unknown), 40)}" is not supported. Write: {_EXAMPLE}')
    if len(fields) != len(pairs):
        raise DeviceError("an attribute is repeated. Give each one once.")
    if not fields.keys() & {"object", "id"}:
        raise DeviceError(f"name the key with object or id. Write: {_EXAMPLE}")
    if not os.path.isabs(fields.get("module-path", b"")):
        raise DeviceError(f"give the absolute path of the token's library in module-path. Write: {_EXAMPLE}")
    return fields


def _find_token(library: Any, fields: dict[str, bytes]) -> Any:
    wanted = {attribute: fields[name] for name, attribute in _TOKEN_FIELDS.items() if name in fields}
    tokens = [
        token
        for token in library.get_tokens(token_flags=TokenFlag.TOKEN_INITIALIZED)
        if all(os.fsencode(getattr(token, attribute)).strip() == value for attribute, value in wanted.items())
    ]
    if not tokens:
        raise DeviceError("no such token is present. Plug it in, or check its name.")
    if len(tokens) > 1:
        raise DeviceError("several tokens match. Name one with token or serial.")
    return tokens[0]


def _pin_for(token: Any) -> Any:
    """Return what to log in with: the PIN, the token's own keypad, or None if it needs no login."""
    if token.flags & TokenFlag.USER_PIN_LOCKED:
        raise DeviceError(_ADVICE["PinLocked"])
    if pin := PKCS11_PIN.read():
        # A schedule with a wrong PIN would otherwise use up every try.
        if token.flags & TokenFlag.USER_PIN_FINAL_TRY:
            raise DeviceError("one more wrong PIN would lock the token. Log in once with the token's own tool.")
        return pin
    if token.flags & TokenFlag.PROTECTED_AUTHENTICATION_PATH:
        return pkcs11.PROTECTED_AUTH
    if token.flags & TokenFlag.LOGIN_REQUIRED:
        raise DeviceError(f"the token needs a PIN. {_SET_PIN}")
    return None


@contextmanager
def _session(fields: dict[str, bytes]) -> Iterator[Any]:
    """Load the module and log in. Afterwards the module is finalized, which ends the login."""
    module = os.fsdecode(fields["module-path"])
    with _library_lock:
        try:
            library = pkcs11.lib(module)
        except (RuntimeError, ValueError) as error:
            cause = one_line(str(error)) or type(error).__name__
            raise DeviceError(f"the library does not start ({cause}). Check its path and its settings.") from error
        try:
            token = _find_token(library, fields)
            with token.open(user_pin=_pin_for(token)) as session:
                yield session
        except pkcs11.PKCS11Error as error:
            name = type(error).__name__
            raise DeviceError(_ADVICE.get(name, f"the token failed ({name}). Check it with its own tool.")) from error
        finally:
            with suppress(pkcs11.PKCS11Error):
                library.finalize()


def _find(session: Any, fields: dict[str, bytes], kind: ObjectClass) -> Any:
    """Return the public or the private half of the key."""
    wanted: dict[Attribute, object] = {Attribute.CLASS: kind}
    if "object" in fields:
        wanted[Attribute.LABEL] = fields["object"].decode(errors="replace")
    if "id" in fields:
        wanted[Attribute.ID] = fields["id"]
    keys = list(session.get_objects(wanted))
    half = "public" if kind == ObjectClass.PUBLIC_KEY else "private"
    if len(keys) != 1:
        raise DeviceError(f"the token has {len(keys) or 'no'} {half} keys of that name. Check object and id.")
    if keys[0].key_type != KeyType.EC_EDWARDS:
        raise DeviceError(f"the key's type is {keys[0].key_type.name}, and only an Ed25519 key can sign evidence.")
    return keys[0]


def find_key(address: str) -> tuple[str, bytes]:
    fields = _parse(address)
    with _session(fields) as session:
        point: bytes = _find(session, fields, ObjectClass.PUBLIC_KEY)[Attribute.EC_POINT]
    # The standard gives the bare key, and most modules wrap it in a DER octet string.
    if point[:-32] not in (b"", b"\x04\x20") or len(point) < 32:
        raise DeviceError("the key is on another curve, and only an Ed25519 key can sign evidence.")
    return address, point[-32:]


def sign(address: str, data: bytes) -> bytes:
    fields = _parse(address)
    with _session(fields) as session:
        key = _find(session, fields, ObjectClass.PRIVATE_KEY)
        pin = None
        with suppress(pkcs11.AttributeTypeInvalid):
            if key[Attribute.ALWAYS_AUTHENTICATE]:
                pin = PKCS11_PIN.read()
        return bytes(key.sign(data, mechanism=Mechanism.EDDSA, pin=pin))
