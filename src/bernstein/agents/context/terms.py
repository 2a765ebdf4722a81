"""Prepares the words of chunks and queries for FTS5, which then folds case and accents, and stems English."""

import re

MAX_QUERY_CHARS = 20_000
MAX_QUERY_WORDS = 48

_CAMEL_CASE_BOUNDARY = re.compile(r"[A-Z](?:(?<=[a-z0-9][A-Z])|(?<=[A-Z][A-Z])(?=[a-z]{2}))")
_DEFINED_NAME = re.compile(
    r"^[ \t]{0,40}(?:(?:export|default|pub|public|async|static) ){0,3}"
    r"(?:def|class|function|func|fn|struct|enum|interface|trait|type) (?:\([^)\n]{0,80}\) )?(\w+)",
    re.MULTILINE,
)
_WORD = re.compile(r"[^\W_]+")
_STOP_WORDS = frozenset(
    """
    a about after all also an and any are as at be been before but by can could did do does for from had has have how i
    if in into is it its may must no not of on only or our please should so than that the their them then there these
    they this to too up us was we were what when where whether which while who whose why will with would you your
    """.split()  # noqa: SIM905
)


def _split_camel_case(text: str) -> str:
    """Put spaces between the parts of `camelCase` names. FTS5 splits `snake_case` by itself."""
    return _CAMEL_CASE_BOUNDARY.sub(lambda match: " " + match[0], text)


def index_columns(path: str, chunk: bytes) -> tuple[str, str, str]:
    """Return what is indexed of a chunk: its path, the names that it defines, and its text."""
    text = chunk.decode(errors="replace")
    return _split_camel_case(path), _split_camel_case(" ".join(_DEFINED_NAME.findall(text))), _split_camel_case(text)


def query_words(query: str) -> list[str]:
    """Return the distinct words of a query that are worth searching for."""
    words = dict.fromkeys(word.lower() for word in _WORD.findall(_split_camel_case(query[:MAX_QUERY_CHARS])))
    return [word for word in words if word not in _STOP_WORDS and len(word) > 1][:MAX_QUERY_WORDS]


def match_expression(query: str) -> str:
    """Return the FTS5 query that matches any of the words, or any compound name as a phrase.

    Every term is quoted, so nothing in a query is taken for FTS5's syntax.
    """
    names = (
        _WORD.findall(_split_camel_case(name)) for name in dict.fromkeys(re.findall(r"\w+", query[:MAX_QUERY_CHARS]))
    )
    phrases = [" ".join(parts) for parts in names if 1 < len(parts) < 10][: MAX_QUERY_WORDS // 4]
    return " OR ".join(f'"{term}"' for term in (*query_words(query), *phrases))
