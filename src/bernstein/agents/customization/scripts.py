"""Finds the paths that the commands in a hook's or a server's settings may name."""

import re
from collections.abc import Iterator
from typing import Any

_WORD = re.compile(r"[\w.@+/-]{1,500}")
_SHELL_WORD = re.compile(r"""(?:"[^"]{0,500}+"|'[^']{0,500}+'|\\.|[^\s;&|<>()`"'\\,]){1,500}+""")
_QUOTING = re.compile(r""""([^"]*+)"|'([^']*+)'|\\(.)""")
_EXPANSION = re.compile(r"\$\{[^}]{0,200}\}|\$\([^)]{0,200}\)|\$\w+")
_ESCAPE = re.compile(r"""\\(?:u([0-9a-fA-F]{4})|([nrt])|(["\\/]))""")
_CHANGES_FOLDER = re.compile(r"cd|pushd|-C|-{0,2}(cwd|chdir|dir|directory|prefix|project):?")
_MAX_QUOTING_DEPTH = 3


def strings_within(value: Any) -> Iterator[str]:
    """Yield the keys and the strings of some settings, in order."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for inner in value.items() if isinstance(value, dict) else value:
            yield from strings_within(inner)


def unescaped(text: str) -> str:
    """Return text that was not parsed, as it would read if all of it were a string of YAML's or JSON's."""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else match[3] or " ", text)


def _shell_words(text: str, depth: int = 1) -> Iterator[str]:
    """Yield the words that a shell would see, and those inside each quoted one, which may be a command too."""
    for written in _SHELL_WORD.findall(text):
        word = _QUOTING.sub(lambda match: match[1] or match[2] or match[3] or "", written)
        yield word
        if word != written and " " in word and depth < _MAX_QUOTING_DEPTH:
            yield from _shell_words(word, depth + 1)


def named_paths(texts: list[str]) -> tuple[set[str], list[str]]:
    """Return each word that could be a path, and in order the folders that the commands may change to."""
    # A path often begins with a variable for the project's folder.
    texts = [text for text in texts if "\0" not in text]
    texts = [part for text in texts for part in (_EXPANSION.sub("", text), *_EXPANSION.findall(text))]
    in_order = [word.lstrip("/") for text in texts for word in _shell_words(text) if word != "--"]
    words = {*in_order, *(text.lstrip("/") for text in texts if len(text) <= 500)}
    words |= {word.lstrip("/") for text in texts for word in _WORD.findall(text)}
    folders = []
    for before, word in zip(["", *in_order], in_order, strict=False):
        option, equals, value = word.partition("=")
        if _CHANGES_FOLDER.fullmatch(before):
            folders.append(word)
        elif equals and _CHANGES_FOLDER.fullmatch(option):
            folders.append(value.lstrip("/"))
        elif before == "-m":
            words |= {word.replace(".", "/") + ending for ending in (".py", "/__main__.py")}
    return words - {""}, folders
