"""The words of a chunk and of a query, as FTS5 is given them. It folds case and accents, and stems English."""

import re

MAX_QUERY_CHARS = 20_000
MAX_QUERY_WORDS = 48

_HUMP = re.compile(r"[A-Z](?:(?<=[a-z0-9][A-Z])|(?<=[A-Z][A-Z])(?=[a-z]{2}))")
_DEFINED = re.compile(
    r"^[ \t]{0,40}(?:(?:export|default|pub|public|async|static) ){0,3}"
    r"(?:def|class|function|func|fn|struct|enum|interface|trait|type) (?:\([^)\n]{0,80}\) )?(\w+)",
    re.MULTILINE,
)
_WORD = re.compile(r"[^\W_]+")
_COMMON = frozenset(
    """
    a about after all also an and any are as at be been before but by can could did do does for from had has have how i
    if in into is it its may must no not of on only or our please should so than that the their them then there these
    they this to too up us was we were what when where whether which while who whose why will with would you your
    """.split()  # noqa: SIM905
)


def _parted(text: str) -> str:
    """FTS5 parts `snake_case` by itself, and not `camelCase`."""
    return _HUMP.sub(lambda match: " " + match[0], text)


def columns(path: str, chunk: bytes) -> tuple[str, str, str]:
    """Its path, the names that it defines, and its text."""
    text = chunk.decode(errors="replace")
    return _parted(path), _parted(" ".join(_DEFINED.findall(text))), _parted(text)


def query_words(query: str) -> list[str]:
    words = dict.fromkeys(word.lower() for word in _WORD.findall(_parted(query[:MAX_QUERY_CHARS])))
    return [word for word in words if word not in _COMMON and len(word) > 1][:MAX_QUERY_WORDS]


def expression(query: str) -> str:
    """Any of its words, and as a phrase each name of several. Nothing in a query is FTS5's syntax."""
    names = (_WORD.findall(_parted(name)) for name in dict.fromkeys(re.findall(r"\w+", query[:MAX_QUERY_CHARS])))
    phrases = [" ".join(parts) for parts in names if 1 < len(parts) < 10][: MAX_QUERY_WORDS // 4]
    return " OR ".join(f'"{term}"' for term in (*query_words(query), *phrases))
