"""Reduces a tool call's command to an outline, which the rules judge as they would the command itself.

A command can hold a secret or personal data, so it is kept only in a blob that can be erased. A verdict must still be
verifiable without that blob. Rules may compare a command only with written patterns, so the record holds the parts of
the command that those patterns matched, with a gap for everything else. That reveals no text but the policy's own.
"""

from collections.abc import Collection
from itertools import count

CommandPattern = tuple[str, ...]
"""The literal parts of a `like` pattern, between its wildcards. A comparison for equality has a single part."""


def _matched_spans(pattern: CommandPattern, command: str) -> list[tuple[int, int]]:
    """Return where each part of the pattern lies in the command, or nothing if the pattern does not match."""
    if len(pattern) == 1:
        return [(0, len(command))] if command == pattern[0] else []
    first, *middle, last = pattern
    end = len(command) - len(last)
    if end < len(first) or not command.startswith(first) or not command.endswith(last):
        return []
    spans = [(0, len(first))]
    for part in middle:
        start = command.find(part, spans[-1][1], end)
        if start < 0:
            return []
        spans.append((start, start + len(part)))
    return [*spans, (end, len(command))]


def outline(command: str, patterns: Collection[CommandPattern]) -> str:
    """Return a text that matches exactly those of the patterns that the command matches.

    Each match keeps its parts, so it still matches. No pattern contains the character that fills a gap, so whatever
    matches the outline matches the command too.
    """
    written = "".join(part for pattern in patterns for part in pattern)
    gap = next(chr(code) for code in count(ord("…")) if chr(code) not in written)
    spans = sorted(span for pattern in patterns for span in _matched_spans(pattern, command) if span[0] < span[1])
    pieces = []
    position = 0
    for start, end in spans:
        if start > position:
            pieces.append(gap)
        pieces.append(command[max(start, position) : end])
        position = max(position, end)
    if position < len(command):
        pieces.append(gap)
    return "".join(pieces)
