"""Cuts a file into chunks: Python along its syntax tree, and any other by lines."""

import ast
import warnings
from collections.abc import Iterator, Sequence
from itertools import accumulate

MAX_LINES = 60
MAX_BYTES = 3000

Span = tuple[int, int]
"""A first and a last line, counted from 1."""

_PARSED = "<a file to index>"
# `catch_warnings` would change the filters of every thread.
warnings.filterwarnings("ignore", module=_PARSED)


def spans(path: str, data: bytes) -> list[Span]:
    cutter = _Cutter(data.splitlines(keepends=True))
    try:
        body = ast.parse(data, _PARSED).body if path.endswith((".py", ".pyi")) else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        body = []
    return list(cutter.by_definitions(body, 1, len(cutter.lines)))


class _Cutter:
    def __init__(self, lines: list[bytes]) -> None:
        self.lines, self._ends = lines, [0, *accumulate(map(len, lines))]

    def _fits(self, first: int, last: int) -> bool:
        return last - first < MAX_LINES and self._ends[last] - self._ends[first - 1] <= MAX_BYTES

    def _is_blank(self, number: int) -> bool:
        return not self.lines[number - 1].strip()

    def by_definitions(self, body: Sequence[ast.stmt], first: int, last: int) -> Iterator[Span]:
        """A function or a class is one chunk, with its decorators and comments. A long one is cut the same way."""
        for node in body:
            if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                continue
            start, end = min(one.lineno for one in (node, *node.decorator_list)), min(node.end_lineno or 0, last)
            if not first <= start <= end:
                continue
            while start > first and self.lines[start - 2].lstrip().startswith(b"#"):
                start -= 1
            yield from self.by_lines(first, start - 1)
            yield from [(start, end)] if self._fits(start, end) else self.by_definitions(node.body, start, end)
            first = end + 1
        yield from self.by_lines(first, last)

    def by_lines(self, first: int, last: int) -> Iterator[Span]:
        """As long as fits, ending at a blank line if the second half has one. A line that cannot fit is left out."""
        while first <= last:
            if self._is_blank(first) or not self._fits(first, first):
                first += 1
                continue
            end = first
            while end < last and self._fits(first, end + 1):
                end += 1
            if end < last:
                end = next((at for at in range(end, (first + end) // 2, -1) if self._is_blank(at)), end)
            while self._is_blank(end):
                end -= 1
            yield first, end
            first = end + 1
