"""Finds the secrets in a private file such as `.env`, by the names that they are assigned to and by their form."""

import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote_from_bytes, unquote_to_bytes

from bernstein.text.credentials import find_credentials

MASK = b"[secret]"
MIN_SECRET_LENGTH = 6
"""The least length of a secret. A shorter value would also occur in ordinary text."""

_ASSIGNMENT = re.compile(
    rb"""(?<![\w.-])([\w.-]{1,100}+)["']?[ \t]*+[=:][ \t]*+"""
    rb"""(?=("(?:[^"\\\n]|\\.){0,4096}+"|'[^'\n]{0,4096}+'|[^\n]{0,4096}))"""
)
_SECRET_NAME = re.compile(
    rb"(pass(word|wd|phrase)?|pwd?|secrets?|token|keys?|credentials?|auth|salt|pepper|dsn|pat|pin)[_.-]?[0-9]*$"
    rb"|passw(or)?d|secret",
    re.IGNORECASE,
)
_HARMLESS_NAME = re.compile(rb"(file|path|dir|url|uri|name|ttl|length|enabled|provider|backend)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(rb"://[^\s:/@]{0,200}+:([^\s/]{1,500})@")
_OTHER_FORMS = re.compile(rb"(?im)\bpassword[ \t]+(\S+)[ \t]*\r?$|\bBearer[ \t]+([\w.~+/=-]{16,})")
_RANDOM = re.compile(rb"(?=.*[0-9])(?=.*[A-Za-z])(?=.*[A-Za-z0-9+]{16})[\w+=-][\w+/=.-]{19,}")
# Values that local set-ups use in place of a secret, and references to a variable or a path.
_NOT_A_SECRET = re.compile(
    rb"(?i)pass(word)?|secret|change[_-]?(me|it)|postgres(ql)?|example|default|required|optional|disabled|enabled|string"
    rb"|testing|development|localhost|minioadmin|123456(78)?|your[_-].*|<.*>|\$\{?[A-Z_]+\}?|~?\.{0,2}(/[a-z_.-]+)+"
)


def _assigned_values(right_side: bytes) -> list[bytes]:
    """Return the possible values of an assignment: the quoted text, or else the rest of the line and its first word."""
    if right_side[:1] in (b'"', b"'") and right_side.endswith(right_side[:1]):
        return [right_side[1:-1]]
    line = re.split(rb"\s#", right_side)[0].strip()
    return [line, *(word for word in re.split(rb"[\s;&]", line)[:1] if not word.isalpha())]


def _candidates(data: bytes) -> Iterator[bytes]:
    """Yield every value that could be a secret, before the short and the harmless ones are filtered out."""
    for name, right_side in _ASSIGNMENT.findall(data):
        has_secret_name = _SECRET_NAME.search(name) and not _HARMLESS_NAME.search(name)
        yield from (
            value
            for value in _assigned_values(right_side)
            if has_secret_name or (name.isupper() and _RANDOM.fullmatch(value))
        )
    for password in _URL_PASSWORD.findall(data):
        yield from (password, unquote_to_bytes(password))
    yield from (b"".join(groups) for groups in _OTHER_FORMS.findall(data) if not b"".join(groups).isalpha())
    for credential in find_credentials(data):
        lines = credential.secret.replace(b"\\n", b"\n").splitlines()
        yield from (line.strip() for line in lines if b"-----" not in line and len(line) >= 16)
    if _RANDOM.fullmatch(whole := data[:4096].strip()):
        yield whole


def secrets_in(data: bytes) -> set[bytes]:
    """Return the secret values in a private file."""
    return {
        value for value in _candidates(data) if len(value) >= MIN_SECRET_LENGTH and not _NOT_A_SECRET.fullmatch(value)
    }


def encoded_forms(secrets: Iterable[bytes]) -> list[bytes]:
    """Return each secret as it is, as it appears in a JSON string and as it appears in a URL.

    The longest come first, so that masking a short one cannot leave part of a longer one.
    """
    forms = set()
    for secret in secrets:
        text = secret.decode(errors="replace")
        escaped = (json.dumps(text, ensure_ascii=only_ascii)[1:-1].encode() for only_ascii in (True, False))
        forms |= {secret, *escaped, quote_from_bytes(secret, safe="").encode()}
    return sorted(forms, key=lambda spelling: (-len(spelling), spelling))


def masked(data: bytes, secrets: Iterable[bytes]) -> bytes:
    """Return the data with each of the secrets replaced by `[secret]`."""
    for secret in secrets:
        data = data.replace(secret, MASK)
    return data
