"""Finds the tests whose assertions a change removed or skipped, by comparing the text of its test files.

This reads text and no syntax tree, so that one rule serves Python, JavaScript, Go, Rust and Java. It tells a test
that was emptied from one that expects something new. It does not catch an assertion that was made to look strict.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

_MAX_NEW_TESTS = 500
"""Compared with each test that is gone, to find it under a new name."""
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
_WAY_ROUND = re.compile(r"^[ \t]*return;?[ \t]*$|\bif \(?(?:False|false|0)\b|except(?: Exception)?:", re.MULTILINE)
"""In a test, these keep its assertions from counting. In a helper or a fixture they are ordinary code."""


@dataclass(frozen=True)
class _Strength:
    assertions: int
    skips: int

    @classmethod
    def of(cls, text: str, *, shared: bool = False) -> "_Strength":
        assertions = len(_ASSERTION.findall(text)) - sum(1 for _ in _EMPTY_ASSERTION.finditer(text))
        return cls(assertions, len(_SKIP.findall(text)) + (0 if shared else len(_WAY_ROUND.findall(text))))

    def is_below(self, earlier: "_Strength") -> bool:
        return self.assertions < earlier.assertions or self.skips > earlier.skips


@dataclass(frozen=True)
class Weakening:
    tests: tuple[str, ...]
    """By their own names, without file or class."""
    shared_code: tuple[str, ...]
    """Files in which what many tests rest on was weakened, such as a helper or a mark on a whole class."""


def _split(text: str) -> tuple[str, list[tuple[str, str]]]:
    """Return a file's shared code, and each test's name with its text."""
    text = _COMMENT.sub(lambda found: found[0] if "go:build" in found[0] else "", text.replace("\r\n", "\n")) + "\n"
    starts = list(_TEST_START.finditer(text))
    shared, tests = [text[: starts[0].start()] if starts else text], []
    for start, end in zip(starts, [*(one.start() for one in starts[1:]), len(text)], strict=False):
        depth = len(start[0]) - len(start[0].lstrip(" \t"))
        # A test ends at the first line that is indented no further than its own first, and is no closing bracket.
        after = re.compile(rf"^[ \t]{{0,{depth}}}[^\s)\]}}{{]", re.MULTILINE).search(text, start.end(), end)
        split = after.start() if after else end
        name = start["python"] or start["go"] or start["js"] or start["marked"] or ""
        tests.append((name, text[start.start() : split]))
        shared.append(text[split:end])
    return "".join(shared), tests


def keeps_every_test(before: str, after: str) -> bool:
    """Whether a file has tests, and another holds each of them, under any name and with as many assertions."""
    return bool(_split(before)[1]) and find_weakening([("", before, after)]) == Weakening((), ())


def find_weakening(files: Iterable[tuple[str, str, str]]) -> Weakening:
    """`files` are the changed test files: each one's path, and its text before and after."""
    weakened, shared_code, gone, new = [], [], list[tuple[str, str]](), list[str]()
    for path, before, after in files:
        (old_shared, old_tests), (new_shared, new_tests) = _split(before), _split(after)
        is_new_test_file = not before and new_tests
        if not is_new_test_file and _Strength.of(new_shared, shared=True).is_below(
            _Strength.of(old_shared, shared=True)
        ):
            shared_code.append(path)
        unmatched: dict[str, list[str]] = {}
        for name, text in new_tests:
            unmatched.setdefault(name, []).append(text)
        for name, text in old_tests:
            if not (namesakes := unmatched.get(name)):
                gone.append((name, text))
            elif _Strength.of(namesakes.pop(namesakes.index(text) if text in namesakes else 0)).is_below(
                _Strength.of(text)
            ):
                weakened.append(name)
        new += [text for texts in unmatched.values() for text in texts]
    for name, text in gone:
        successor = next(iter(get_close_matches(text, new[:_MAX_NEW_TESTS], n=1, cutoff=0.5)), None)
        if successor is None or _Strength.of(successor).is_below(_Strength.of(text)):
            weakened.append(name)
        else:
            new.remove(successor)
    return Weakening(tuple(dict.fromkeys(weakened)), tuple(shared_code))
