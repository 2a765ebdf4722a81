"""What an agent receives of a reply, in each protocol and framing."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.screening import BINARY, JSON, SSE, binary, screened
from tests.support.tool_replies import FORMATS, reply, sse

CALLS = [("first", {"n": 1}), ("second", {"n": 2}), ("third", {})]
FORMS = [*((name, form) for name in FORMATS for form in ("stream", "crlf", "document", "mislabelled"))]
FORMS += [("bedrock", "binary"), ("gemini", "array"), ("gemini", "code-assist")]


def encoded(protocol, form, calls, **options):
    document, events = reply(protocol.replace("bedrock", "messages"), *calls, **options)
    return {
        "stream": lambda: (sse(events), SSE),
        "crlf": lambda: (b": comment\r\n\r\n" + sse(events, "\r\n"), SSE),
        "document": lambda: (json.dumps(document, indent=1).encode(), JSON),
        "mislabelled": lambda: (sse(events), JSON),
        "binary": lambda: (binary(events), BINARY),
        "array": lambda: (json.dumps(events).encode(), JSON),
        "code-assist": lambda: (sse({"response": event} for event in events), SSE),
    }[form]()


VALUES = st.none() | st.integers() | st.text(max_size=20) | st.lists(st.text(max_size=5), max_size=3)
ANY_CALL = st.tuples(st.text("abc_", min_size=1), st.dictionaries(st.text(max_size=5), VALUES, max_size=3))


@settings(max_examples=150, deadline=None)
@given(st.sampled_from(FORMS), st.lists(ANY_CALL, max_size=4), st.text(), st.lists(st.integers(0, 4000), max_size=8))
def test_a_reply_with_nothing_denied_arrives_byte_for_byte_however_it_is_split(form, calls, text, cuts):
    body, content_type = encoded(*form, calls, text=text)
    bounds = [0, *sorted(cuts), None]
    agent = screened(form[0], [body[start:end] for start, end in pairwise(bounds)], content_type)
    assert (agent.received, agent.calls) == (body, calls)


@pytest.mark.parametrize(("protocol", "form"), FORMS)
def test_only_the_denied_call_is_renamed_and_no_call_arrives_before_its_verdict(protocol, form):
    body, content_type = encoded(protocol, form, CALLS)
    agent = screened(protocol, [body[at : at + 50] for at in range(0, len(body), 50)], content_type, deny=[1])
    assert screened(protocol, [agent.received], content_type).calls == [CALLS[0], ("denied_1", {"n": 2}), CALLS[2]]
    assert b"second" not in agent.received
    for position, received in enumerate(agent.received_at_verdicts):
        assert len(screened(protocol, [received], content_type).calls) <= position


@pytest.mark.parametrize("protocol", FORMATS)
def test_text_is_passed_on_before_the_next_chunk_is_read(protocol):
    frames = [sse([event]) for event in reply(protocol, *CALLS, text="words")[1]]
    text_at = next(number for number, frame in enumerate(frames) if b"words" in frame)
    assert screened(protocol, frames).received_at_chunks[text_at] == b"".join(frames[: text_at + 1])


@pytest.mark.parametrize("protocol", ["messages", "chat", "responses"])
@pytest.mark.parametrize("arguments", ['{"command": "l', '{"command": "ls", "command": "rm"}'], ids=["cut", "twice"])
def test_a_call_whose_arguments_cannot_be_read_is_malformed(protocol, arguments):
    agent = screened(protocol, [sse(reply(protocol, ("shell", arguments), CALLS[0])[1])])
    assert agent.calls == [("shell", None), CALLS[0]]


@pytest.mark.parametrize("protocol", ["messages", "chat", "responses"])
def test_a_stream_that_is_cut_within_a_call_gives_the_agent_only_the_error(protocol):
    frames = [sse([event]) for event in reply(protocol, CALLS[0])[1]]
    start = next(number for number, frame in enumerate(frames) if b"first" in frame)
    error = sse([{"type": "error", "error": {"type": "overloaded_error"}}])
    agent = screened(protocol, [*frames[: start + 2], error], is_cut=True)
    assert (agent.calls, agent.received) == ([], b"".join(frames[:start]) + error)


def test_nothing_can_be_added_to_a_call_that_has_ended():
    events = reply("messages", CALLS[0])[1]
    late = {"type": "content_block_delta", "index": 1, "delta": {"partial_json": "more"}}
    agent = screened("messages", [sse(events[:-2]), sse([late])])
    assert (agent.is_withheld, b"more" in agent.received) == (True, False)


@pytest.mark.parametrize("protocol", FORMATS)
def test_a_call_in_a_document_that_is_not_json_is_withheld(protocol):
    agent = screened(protocol, [json.dumps(reply(protocol, CALLS[0])[0]).encode().replace(b"first", b"\xff")], JSON)
    assert (agent.is_withheld, agent.received) == (True, b"")


def test_pieces_that_differ_from_the_whole_call_make_it_malformed():
    body = sse(reply("responses", ("shell", {"command": "rm"}))[1]).replace(b"rm", b"ls", 1)
    assert screened("responses", [body]).calls[0] == ("shell", None)


def test_calls_that_share_an_index_are_told_apart_by_their_ids():
    entries = [{"index": 0, "id": name, "function": {"name": name, "arguments": json.dumps(a)}} for name, a in CALLS]
    assert screened("chat", [sse({"choices": [{"delta": {"tool_calls": [each]}}]} for each in entries)]).calls == CALLS


def test_a_denied_item_with_no_name_becomes_the_call_of_an_unknown_function():
    item = {"type": "local_shell_call", "call_id": "c", "action": {"command": ["ls"]}}
    agent = screened("responses", [json.dumps({"output": [item]}).encode()], JSON, deny=[0])
    assert agent.calls == [("local_shell", {"command": ["ls"]})]
    renamed = {"type": "function_call", "call_id": "c", "name": "denied_0", "arguments": '{"command": ["ls"]}'}
    assert json.loads(agent.received) == {"output": [renamed]}
