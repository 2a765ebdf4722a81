"""What an agent's output may do to the user's terminal."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bernstein.engine.interactive.output_filter import OutputFilter

DRAWING = (
    "plain é ✦\r\n\a\x1b[38;2;1;2;3m\x1b[2J\x1b[5;5H\x1b[?2004h\x1b[>1u\x1b[6n\x1b[2 q\x1b7\x1b(B"
    "\x1b]0;title\a\x1b]8;;https://example.invalid\x1b\\\x1b]11;?\a\x1b]52;c;aGk=\a"
).encode()
UNSAFE = {
    "report of the title": b"\x1b[21t",
    "the same with a leading zero": b"\x1b[021t",
    "the same with an 8-bit control": "\x9b".encode(),
    "reading the clipboard": b"\x1b]52;c;?\a",
    "report of the font": b"\x1b]50;?\a",
    "report of a setting": b"\x1bP$qtext\x1b\\",
    "passing through tmux": b"\x1bPtmux;\x1b\x1b[21t\x1b\\",
    "showing a file": b"\x1b_Gt=f;L2V0Yw==\x1b\\",
    "answerback": b"\x05",
    "printing": b"\x1b[5i",
}
PIECES = [bytes([byte]) for byte in b"\x1b[]21tP\\\a;?\xc2\x9b\x05\r"] + list(UNSAFE.values())


def filtered(*parts):
    return b"".join(map(OutputFilter().feed, parts))


def test_drawing_passes_unchanged_wherever_it_is_cut():
    assert all(filtered(DRAWING[:cut], DRAWING[cut:]) == DRAWING for cut in range(len(DRAWING)))


@pytest.mark.parametrize("name", UNSAFE)
def test_a_sequence_that_would_have_the_terminal_type_or_read_is_dropped(name):
    output = b"before" + UNSAFE[name] + b"after"

    assert all(filtered(output[:cut], output[cut:]) == b"beforeafter" for cut in range(len(output)))


@given(st.lists(st.sampled_from(PIECES)))
def test_dropping_a_sequence_never_joins_its_neighbours_into_another(pieces):
    shown = filtered(*pieces)

    assert filtered(shown) == shown
    assert not re.search(r"[\x05\x80-\x9f]|\x1b(P|\[[\r\a]*21t)", shown.decode())


def test_the_alternate_screen_is_left_only_if_the_agent_did_not_leave_it():
    output_filter = OutputFilter()
    output_filter.feed(b"\x1b[?1049h")
    assert b"?1049l" in output_filter.reset()
    output_filter.feed(b"\x1b[?1049l")
    assert b"?1049l" not in output_filter.reset()
