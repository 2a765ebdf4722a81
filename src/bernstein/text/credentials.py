"""Finds credentials in untrusted bytes, and redacts them.

A false alarm stops work, so only vendors' token formats and private keys count. The rules are those of Kingfisher,
MongoDB's scanner. Compiling them takes seconds, so the search has two steps:

1. `_SUSPECTS` finds whatever starts like a vendor's token. Ordinary text has none, so Kingfisher is not even loaded.
2. Kingfisher judges each suspect alone. It sees no comment, file name or configuration that could switch it off.

`_OWN_RULES` and `_find_private_keys` are our own rules, for what Kingfisher misses.

Every pattern starts with fixed text, and either fails within a fixed distance or consumes what it has read, so the time
is linear in the input.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, pairwise
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

_MASK = "[credential]"


def _at_word_start(prefix: str) -> str:
    r"""Return a pattern for a prefix that is short enough to occur in base64 by chance.

    The prefix must start a word, or follow an escape such as `\n` or `%3D`.
    """
    return rf"{prefix}(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[nrt]{prefix})|(?<=%[0-9A-F]{{2}}{prefix}))"


# These patterns only find where a possible token starts and ends. Kingfisher decides whether it is one.
_SUSPECTS = (
    ("1Password token", r"ops_eyJ[A-Za-z0-9+/=]{250,}"),
    ("age secret key", r"AGE-SECRET-KEY-1[A-Z0-9]{58,}"),
    ("DigitalOcean token", r"do[opr]_v1_[a-f0-9]{64,}"),
    ("Docker Hub token", r"dckr_[op]at_[\w-]{27,}"),
    ("GitHub token", r"gh[opsur]_[A-Za-z0-9]{36,}"),
    ("GitHub token", r"github_pat_\w{82,}"),
    ("GitLab token", r"gl(?:agent|cbt|dt|ffct|ft|imt|oas|pat|ptt|rt|soat)-[\w-]{20,}(?:(?:\.\w\w)?\.[a-z0-9]{9}\b)?"),
    ("Google API key", _at_word_start("AIza") + r"[\w-]{35}(?![\w-])"),
    ("Grafana token", r"glsa_\w{41,}"),
    ("Groq key", _at_word_start("gsk_") + r"[A-Za-z0-9]{52,}"),
    ("Hugging Face token", _at_word_start("hf_") + r"[A-Za-z]{34}\b"),
    ("Linear key", r"lin_api_[A-Za-z0-9]{40,}"),
    ("npm token", r"npm_[A-Za-z0-9]{36}(?![A-Za-z0-9])"),
    ("OpenAI key", r"sk-(?:proj-|svcacct-|admin-)?[A-Za-z0-9_-]{20}T3BlbkFJ[A-Za-z0-9_-]{20}"),
    ("OpenRouter key", r"sk-or-v1-[a-f0-9]{64,}"),
    ("Perplexity key", r"pplx-[A-Za-z0-9]{48,}"),
    ("Postman key", r"PMAK-[A-Fa-f0-9-]{59,}"),
    ("PyPI token", r"pypi-AgEIcHlwaS5vcmc[\w-]{50,}"),
    ("RubyGems key", r"rubygems_[a-f0-9]{48,}"),
    ("SendGrid key", r"SG\.[\w-]{22}\.[\w-]{43,}"),
    ("Shopify token", r"shp(?:at|ca|pa|ss)_[A-Fa-f0-9]{32,}"),
    ("Slack token", r"xox[abceoprs]-[0-9][A-Za-z0-9-]{24,}"),
    ("Slack token", r"xapp-[0-9]-[A-Za-z0-9-]{40,}"),
    ("Slack webhook", r"hooks\.slack\.com/(?:services|workflows|triggers)/[A-Za-z0-9/]{43,}"),
    ("Stripe live key", r"sk_live_[A-Za-z0-9]{24,}"),
    ("Stripe live key", r"rk_live_[A-Za-z0-9]{24,}"),
    ("Vault token", r"hv[bs]\.[\w-]{90,}"),
    ("xAI key", _at_word_start("xai-") + r"[\w-]{70,}"),
)

# The secret is the pattern's group if it has one, and otherwise the whole match.
_OWN_RULES = (
    # Kingfisher reports an AWS key only when both halves are close together.
    ("AWS access key id", _at_word_start("AKIA") + r"[A-Z0-9]{16}(?![A-Za-z0-9])"),
    # The digit tells a temporary key from ASIAPACIFICSOUTHEAST.
    ("AWS access key id", _at_word_start("ASIA") + r"(?=[A-Z]{0,15}[2-7])[A-Z2-7]{16}(?![A-Za-z0-9])"),
    (
        "AWS secret key",
        r"(?i:secret[_. -]?access[_. -]?key|aws[_. -]?secret(?:[_. -]?key)?)(?:: ?str(?:ing)?| \[None\])?"
        r"""[\s"'`\\\]:=>,(]{1,40}+(?![a-f0-9]{40})([A-Za-z0-9+/]{40})(?![\w+/=-])""",
    ),
    # Kingfisher knows two kinds of Anthropic key, but not the tokens of a subscription's login.
    ("Anthropic key", r"sk-ant-[a-z]{3,5}[0-9]{2}-[\w-]{80,}"),
    # Kingfisher knows these at fixed lengths only, and OpenAI has changed the length before.
    ("OpenAI key", r"sk-(?:proj|svcacct|admin)-[\w-]{80,}"),
    # Formats that are newer than Kingfisher's rules. The first is an app's id and a JWT, of no fixed length.
    ("GitHub token", r"ghs_(?:[A-Za-z0-9]{1,40}_)?eyJ(?=[\w.-]{36})[\w-]++(?:\.[\w-]++){0,2}"),
    ("Google API key", _at_word_start(r"AQ\.") + r"Ab[\w-]{40,}"),
    ("Amazon Bedrock key", _at_word_start("ABSK") + r"QmVkcm9ja0FQSUtle[A-Za-z0-9+/]{80,}={0,2}"),
    ("Amazon Bedrock key", r"bedrock-api-key-YmVkcm9jay5hbWF6b25hd3MuY29t[A-Za-z0-9+/]{200,}={0,2}"),
    ("Cloudflare token", r"cf(?:k|ut|at|ast)_[A-Za-z0-9]{48}(?![A-Za-z0-9])"),
    ("Vercel token", _at_word_start("vc[aikpr]_") + r"[A-Za-z0-9]{50,60}(?![\w-])"),
)

# A real token holds none of these by chance, because each is long and is matched only in lower, upper or title case.
# The last alternative in the pattern is from the example token in GitHub's manual.
_PLACEHOLDER_WORDS = ("example", "sample", "dummy", "placeholder", "redacted", "your_", "your-", "xxxxxxxx")
_PLACEHOLDER = "|".join(
    [*(spell(word) for word in _PLACEHOLDER_WORDS for spell in (str.lower, str.upper, str.title)), "16C7e42F292c6912"]
)

_ARMOUR = r"----[- ](BEGIN|END) [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?[- ]----"
_BASE64 = r"(?:[A-Za-z0-9+/=]|\\/)"
_LINE_BREAK = r"(?:\\{1,2}[nr]|[^A-Za-z0-9])"
# A key's body starts with a full line after any headers or string syntax, or a shorter one right after the armour.
_KEY_START = rf"(?s:.{{0,256}}?){_BASE64}{{60}}|{_LINE_BREAK}{{0,80}}+{_BASE64}{{32}}"
_KEY_REST = rf"{_BASE64}*+(?:{_LINE_BREAK}{{1,80}}+{_BASE64}{{16,}}+)*+(?:{_LINE_BREAK}{{1,80}}+{_BASE64}++)?"

_BYTE_ORDER_MARKS = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}
_SCANNER_LOCK = Lock()


@dataclass(frozen=True)
class Credential:
    """A credential that was found, and the line on which it starts."""

    kind: str
    line: int  # counted from 1
    secret: bytes = field(repr=False)  # as ASCII, even if it was found in UTF-16


class _Span(NamedTuple):
    start: int
    end: int
    kind: str


def find_credentials(data: bytes) -> list[Credential]:
    """Return the credentials in UTF-8, in UTF-16 with a byte order mark, or in binary data, in order."""
    credentials = []
    for encoding in _encodings_to_search(data):
        text = _to_single_bytes(data, encoding)
        line = 1
        lines_counted_to = 0
        for start, end, kind in _secret_spans(text):
            line += text.count(b"\n", lines_counted_to, start)
            lines_counted_to = start
            credentials.append(Credential(kind, line, text[start:end]))
    return credentials


def without_credentials(data: bytes) -> bytes:
    """Replace each secret with `[credential]`, in the text's own encoding. Every other byte stays the same."""
    for encoding in _encodings_to_search(data):
        width = len(" ".encode(encoding))
        pieces = []
        position = 0
        for start, end, _ in _secret_spans(_to_single_bytes(data, encoding)):
            pieces.append(data[position : start * width])
            position = end * width
        data = _MASK.encode(encoding).join([*pieces, data[position:]])
    return data


def _encodings_to_search(data: bytes) -> list[str]:
    """Return the encodings in which to search the data."""
    # ASCII is always searched too. Otherwise a byte order mark at the start of a file would hide the rest.
    wide = _BYTE_ORDER_MARKS.get(data[:2])
    return [wide, "ascii"] if wide else ["ascii"]


def _to_single_bytes(data: bytes, encoding: str) -> bytes:
    """Reduce the data to one byte for each code unit, so that offsets map back to it. Non-ASCII stays non-ASCII."""
    if encoding == "ascii":
        return data
    first, second = data[:-1:2], data[1::2]
    low, high = (first, second) if encoding == "utf-16-le" else (second, first)
    non_ascii_bits = high.translate(b"\x00" + b"\x80" * 255)
    return (int.from_bytes(low) | int.from_bytes(non_ascii_bits)).to_bytes(len(low))


def _secret_spans(text: bytes) -> list[_Span]:
    """Return where the secrets are. Overlapping secrets are merged, so that redaction leaves no part of either."""
    merged: list[_Span] = []
    for span in sorted(chain(_find_private_keys(text), _find_tokens(text))):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged


def _find_tokens(text: bytes) -> Iterator[_Span]:
    """Yield the position of each vendor's token."""
    for rules, needs_kingfisher in ((_OWN_RULES, False), (_SUSPECTS, True)):
        for kind, pattern in rules:
            verdicts: dict[bytes, bool] = {}
            for match in _compiled(pattern).finditer(text):
                group = match.lastindex or 0
                token = match[group]
                if token not in verdicts:
                    verdicts[token] = not _is_placeholder(token) and (not needs_kingfisher or _is_confirmed(token))
                if verdicts[token]:
                    yield _Span(*match.span(group), kind)


def _is_placeholder(token: bytes) -> bool:
    """Return whether a token was made up by a person.

    Such a token says so, is only lower-case words, or mostly repeats characters or counts up.
    """
    token = token[:256]
    if _compiled(_PLACEHOLDER).search(token) or _compiled(r"[a-z_-]++[0-9]{0,4}").fullmatch(token):
        return True
    repeats_or_steps = sum(0 <= after - before <= 1 for before, after in pairwise(token))
    return len(set(token)) < 7 or 2 * repeats_or_steps >= len(token)


def _find_private_keys(text: bytes) -> Iterator[_Span]:
    """Yield each private key from its first line to its last, however it is quoted or indented, even if truncated.

    Kingfisher's rule is not used, because it needs the last line and takes seconds for each megabyte of first lines.
    """
    for armour, following in pairwise(chain(_compiled(_ARMOUR).finditer(text), [None])):
        if armour is None or armour[1] != b"BEGIN":
            continue
        limit = following.start() if following else len(text)
        start = _compiled(_KEY_START).match(text, armour.end(), limit)
        if start is None:
            continue
        if following and following[1] == b"END":
            body_end, end = limit, following.end()
        else:
            rest = _compiled(_KEY_REST).match(text, start.end(), limit)
            body_end = end = (rest or start).end()
        if _is_key_material(text[armour.end() : body_end]):
            yield _Span(armour.start(), end, "private key")


def _is_key_material(body: bytes) -> bool:
    """Return whether the text between a key's armour lines is long and varied enough to be a real key."""
    material = b"".join(_compiled(rf"{_BASE64}{{16,}}+").findall(body[:4096]))
    # The smallest key, Ed25519, is 64 characters. Manuals show one line of a larger key and then dots.
    return len(material) >= (100 if b"..." in body else 64) and len(set(material)) >= 20


def _is_confirmed(token: bytes) -> bool:
    """Return whether Kingfisher reports the token."""
    with _SCANNER_LOCK:
        scanner = _kingfisher()
    return any(finding.visible for finding in scanner.scan(token))


@cache
def _kingfisher() -> "Scanner":
    from kingfisher_sdk import Rules, Scanner

    # The cache is off, because it would put the rules in a directory that other users may write.
    # Nothing here uses the network: only Kingfisher's Validator and Revoker do, and neither is created.
    # The confidence is "medium", because npm's and four other vendors' formats have that rating. The keyword rules of
    # that level have nothing to match, since a suspect is scanned without the text around it.
    return Scanner(Rules(confidence="medium", cache=False), base64=False)


@cache
def _compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())
