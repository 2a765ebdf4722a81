import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bernstein.errors import BernsteinError
from bernstein.reports.pull_request import BEGIN, END, MAX_BODY, code_span, with_our_section

PIECES = [
    "@team",
    "fixes #1",
    "closes GH-2",
    "https://h.example/a/b/issues/3",
    "![x](y)",
    "<img src=x>",
    END,
    "```",
    "`",
]
hostile = st.lists(st.sampled_from([*PIECES, "\n\n", "\\", " ", "\u202e"]) | st.text(max_size=4), max_size=12).map(
    "".join
)


@pytest.mark.slow
@given(hostile)
def test_other_peoples_text_is_one_code_span_with_no_mention_or_reference(text):
    [line] = MarkdownIt().parseInline(shown := code_span(text))
    assert [token.type for token in line.children] == ["code_inline"]
    assert not re.search(r"(?i)@\w|#\d|\bgh-\d|://|<[!\w]|\n|\u202e", shown)


def test_a_damaged_marker_loses_nothing_that_people_wrote():
    old, new = f"{BEGIN}old{END}", f"{BEGIN}new{END}"
    assert with_our_section(with_our_section(f"one {BEGIN} two", old), new) == f"one {BEGIN} two\n\n{new}"
    assert with_our_section(f"{old} three {END}", new) == f"{new} three {END}"
    with pytest.raises(BernsteinError, match="limit of 65536"):
        with_our_section("x" * MAX_BODY, new)
