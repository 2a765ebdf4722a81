from hypothesis import given
from hypothesis import strategies as st

from bernstein.features.chat.discord import Adapter
from bernstein.features.chat.replies import split_message
from bernstein.features.chat.slack import as_typed
from bernstein.text.display import visible
from tests.support.chats import units


@given(st.text(st.sampled_from("a` \n\U0001f600\u202e\ud800\r")), st.integers(2, 30))
def test_pieces_fit_lose_nothing_but_white_space_and_cannot_end_a_fence(text, size):
    found = list(split_message(text, size, lambda text: Adapter.escape(None, text)))
    assert all(piece.strip() and units(piece) <= size and "```" not in piece for piece in found)
    assert "".join("".join(found).replace("\u2039U+0060\u203a", "`").split()) == "".join(visible(text).split())


def test_slacks_markup_is_read_as_what_the_person_typed():
    sent = "fix <http://app.py|app.py> &amp;&amp; a &lt; b, &amp;lt; see <https://example.invalid/?a=1&amp;b=2>"
    assert as_typed(sent) == "fix app.py && a < b, &lt; see https://example.invalid/?a=1&b=2"
