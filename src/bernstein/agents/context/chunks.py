"""Cuts a file into chunks for the search index: Python along its syntax tree, and any other file by lines."""

import ast
import warnings
from collections.abc import Iterator, Sequence
from itertools import accumulate

MAX_LINES = 60
MAX_BYTES = 3000

Span = tuple[int, int]
"""A first and a last line, counted from 1."""

_PARSED_FILE_NAME = "<a file to index>"
# Warnings about the parsed code are silenced by its name, because `catch_warnings` would affect every thread.
warnings.filterwarnings("ignore", module=_PARSED_FILE_NAME)


def chunk_spans(path: str, data: bytes) -> list[Span]:
    """Return the line ranges of a file's chunks. Python that does not parse is cut by lines."""
    cutter = _Chunker(data.splitlines(keepends=True))
    try:
        body = ast.parse(data, _PARSED_FILE_NAME).body if path.endswith((".py", ".pyi")) else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        body = []
    return list(cutter.by_definitions(body, 1, len(cutter.lines)))


class _Chunker:
    """Cuts ranges of one file's lines into chunks that keep within `MAX_LINES` and `MAX_BYTES`."""

    def __init__(self, lines: list[bytes]) -> None:
        self.lines = lines
        self._line_ends = [0, *accumulate(map(len, lines))]

    def _fits(self, first: int, last: int) -> bool:
        return last - first < MAX_LINES and self._line_ends[last] - self._line_ends[first - 1] <= MAX_BYTES

    def _is_blank(self, number: int) -> bool:
        return not self.lines[number - 1].strip()

    def by_definitions(self, body: Sequence[ast.stmt], first: int, last: int) -> Iterator[Span]:
        """Yield each function or class as one chunk, with its decorators and comments.

        A definition that is too long is cut in the same way, along the definitions inside it.
        """
        for node in body:
            if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                continue
            start = min(part.lineno for part in (node, *node.decorator_list))
            end = min(node.end_lineno or 0, last)
            if not first <= start <= end:
                continue
            while start > first and self.lines[start - 2].lstrip().startswith(b"#"):
                start -= 1
            yield from self.by_lines(first, start - 1)
            yield from [(start, end)] if self._fits(start, end) else self.by_definitions(node.body, start, end)
            first = end + 1
        yield from self.by_lines(first, last)

    def by_lines(self, first: int, last: int) -> Iterator[Span]:
        """Yield the longest chunks that fit, each ending at a blank line if its second half has one.

        A single line that is too long is left out.
        """
        while first <= last:
            if self._is_blank(first) or not self._fits(first, first):
                first += 1
                continue
            end = first
            while end < last and self._fits(first, end + 1):
                end += 1
            if end < last:
                end = next((number for number in range(end, (first + end) // 2, -1) if self._is_blank(number)), end)
            while self._is_blank(end):
                end -= 1
            yield first, end
            first = end + 1
