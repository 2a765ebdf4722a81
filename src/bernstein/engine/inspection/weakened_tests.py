"""Finds the tests whose assertions a change removed or skipped, by comparing the text of its test files.

This reads text and no syntax tree, so that one rule serves Python, JavaScript, Go, Rust and Java. It tells a test
that was emptied from one that expects something new. It does not catch an assertion that was made to look strict.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

_MAX_NEW_TESTS = 500
"""How many new tests are compared with each removed test, to find that test under a new name."""
_TEST_START = re.compile(
    r"^(?:[ \t]*+(?:@|#\[).*+\n){0,20}[ \t]*+(?:"
    r"(?:async )?def (?P<python>test\w*)"
    r"|func (?:\(.*?\) )?(?P<go>Test\w*)"
    r"|x?(?:it|test)(?:\.\w+)*\(\s*+(?P<quote>['\"`])(?P<js>.*?)(?P=quote)"
    r"|(?:@\w*Test\b|#\[(?:\w+::)?test\b)[^{;]{0,1000}?\b(?:void|fn|fun) (?P<marked>\w+)"
    r")",
    re.MULTILINE,
)
_COMMENT = re.compile(r'^[ \t]*(?:#(?!\[)|//).*|/\*(?s:.){0,20000}?\*/|^[ \t]*"""(?s:.){0,20000}?"""', re.MULTILINE)
_ASSERTION = re.compile(
    r"(?<![\w'\"])(?:assert\w*|expect(?=\s*\()|should\b|verify\w*(?=\()|require\.\w+|raises\w*(?=\()|warns(?=\())"
    r"|\b[tb]\.(?:Error|Fatal|Fail|is\b|deepEqual|equal|throws)|\.fail\(|should_panic"
)
_EMPTY_ASSERTION = re.compile(
    r"\bassert(?:True|\.ok|!)?[ (]+(?:True|true|1)\s*[,)\n;]|\bassert\b.*(?:\bor True\b|\|\| *true\b)"
    r"|\bassert (?P<left>[\w.]+) == (?P=left)\s|\bassert\w*!?\((?P<first>[\w.]+), *(?P=first)\)"
    r"|\bexpect\((?P<value>[\w.]+)\)\.\w+\((?P=value)\)"
)
_SKIP = re.compile(
    r"\b(?:skip(?:if|If|Unless|Test|Now|f)?|Skip(?:Now|f|Test)?|xfail|expectedFailure|importorskip)\s*\("
    r"|(?:mark|unittest)\.(?:skip|xfail|expectedFailure)|\bSkipTest\b|\b(?:it|test|describe)\.(?:skip|todo|only|fail)"
    r"|\bx(?:it|test|describe)\(|@(?:Disabled|Ignore|skip)\b|#\[ignore|collect_ignore|__test__ = False|go:build"
    r"|\bpytest_(?:collection_modifyitems|ignore_collect|runtest_makereport|pyfunc_call)\b"
    r"|(?:except |suppress\()AssertionError"
)
_BYPASS = re.compile(r"^[ \t]*return;?[ \t]*$|\bif \(?(?:False|false|0)\b|except(?: Exception)?:", re.MULTILINE)
"""Code that keeps a test's assertions from counting. In a helper or a fixture the same code is ordinary."""


@dataclass(frozen=True)
class _Strength:
    """How many real assertions a piece of test code holds, and how many ways to skip them."""

    assertions: int
    skips: int

    @classmethod
    def of(cls, text: str, *, shared: bool) -> "_Strength":
        assertions = len(_ASSERTION.findall(text)) - sum(1 for _ in _EMPTY_ASSERTION.finditer(text))
        bypasses = 0 if shared else len(_BYPASS.findall(text))
        return cls(assertions, len(_SKIP.findall(text)) + bypasses)


def _is_weaker(before: str, after: str, *, shared: bool = False) -> bool:
    """Return whether the code lost an assertion or gained a skip. `shared` is for code outside any test."""
    old = _Strength.of(before, shared=shared)
    new = _Strength.of(after, shared=shared)
    return new.assertions < old.assertions or new.skips > old.skips


@dataclass(frozen=True)
class Weakening:
    """The tests and the shared test code that a change weakened."""

    tests: tuple[str, ...]
    """The tests' own names, without file or class."""
    shared_code: tuple[str, ...]
    """The files in which code that many tests rely on was weakened, such as a helper or a mark on a whole class."""


def _split_into_tests(text: str) -> tuple[str, list[tuple[str, str]]]:
    """Return a file's shared code, and each test's name with its text."""
    text = _COMMENT.sub(lambda found: found[0] if "go:build" in found[0] else "", text.replace("\r\n", "\n")) + "\n"
    starts = list(_TEST_START.finditer(text))
    shared = [text[: starts[0].start()] if starts else text]
    tests = []
    for start, end in zip(starts, [*(later.start() for later in starts[1:]), len(text)], strict=False):
        indent = len(start[0]) - len(start[0].lstrip(" \t"))
        # A test ends at the first line that is indented no further than its own first, and is no closing bracket.
        dedent = re.compile(rf"^[ \t]{{0,{indent}}}[^\s)\]}}{{]", re.MULTILINE).search(text, start.end(), end)
        test_end = dedent.start() if dedent else end
        name = start["python"] or start["go"] or start["js"] or start["marked"] or ""
        tests.append((name, text[start.start() : test_end]))
        shared.append(text[test_end:end])
    return "".join(shared), tests


def keeps_every_test(before: str, after: str) -> bool:
    """Return whether `before` has tests and `after` holds each of them, under any name and with as many assertions."""
    return bool(_split_into_tests(before)[1]) and find_weakening([("", before, after)]) == Weakening((), ())


def find_weakening(files: Iterable[tuple[str, str, str]]) -> Weakening:
    """Return what a change weakened, given each changed test file's path and its text before and after.

    A test that is gone counts as weakened, unless a new test in any of the files resembles it and is as strong.
    """
    weakened_tests: list[str] = []
    weakened_files: list[str] = []
    removed_tests: list[tuple[str, str]] = []
    added_texts: list[str] = []
    for path, before, after in files:
        old_shared, old_tests = _split_into_tests(before)
        new_shared, new_tests = _split_into_tests(after)
        is_new_test_file = not before and new_tests
        if not is_new_test_file and _is_weaker(old_shared, new_shared, shared=True):
            weakened_files.append(path)
        unmatched: dict[str, list[str]] = {}
        for name, text in new_tests:
            unmatched.setdefault(name, []).append(text)
        for name, text in old_tests:
            same_name = unmatched.get(name)
            if not same_name:
                removed_tests.append((name, text))
                continue
            position = same_name.index(text) if text in same_name else 0
            if _is_weaker(text, same_name.pop(position)):
                weakened_tests.append(name)
        added_texts += [text for texts in unmatched.values() for text in texts]
    for name, text in removed_tests:
        similar = get_close_matches(text, added_texts[:_MAX_NEW_TESTS], n=1, cutoff=0.5)
        if not similar or _is_weaker(text, similar[0]):
            weakened_tests.append(name)
        else:
            added_texts.remove(similar[0])
    return Weakening(tuple(dict.fromkeys(weakened_tests)), tuple(weakened_files))
