import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bernstein.agents.transcript import MAX_CHARS, readable_transcript


def claude(role, *blocks):
    return {"type": role, "message": {"content": list(blocks)}}


def codex(moment, kind, **fields):
    return {"type": f"item.{moment}", "item": {"type": kind, **fields}}


SESSIONS = {
    "claude": [
        {"type": "system", "subtype": "init", "model": "sonnet"},
        claude("assistant", {"type": "tool_use", "name": "shell", "input": {"command": "make\n  test"}}),
        claude("user", {"type": "tool_result", "content": [{"type": "text", "text": "1\nred"}], "is_error": True}),
        claude("assistant", {"type": "text", "text": "It is\nbroken."}),
        {"type": "result", "subtype": "success", "is_error": True, "result": "overloaded"},
    ],
    "codex": [
        {"type": "thread.started"},
        codex("started", "command_execution", command="make test"),
        codex("completed", "command_execution", command="make test", aggregated_output="1\nred\n", exit_code=2),
        codex("completed", "agent_message", text="It is\nbroken."),
        {"type": "turn.failed", "error": {"message": "overloaded"}},
    ],
    "gemini": [
        {"type": "message", "role": "user", "content": "The prompt"},
        {"type": "tool_use", "tool_name": "shell", "parameters": {"command": "make test"}},
        {"type": "tool_result", "tool_id": "1", "status": "error", "error": {"message": "1 red"}},
        *({"type": "message", "role": "assistant", "content": piece} for piece in ("It ", "is\nbro", "ken.")),
        {"type": "result", "status": "error", "error": {"message": "overloaded"}},
    ],
}
TOLD = "→ shell make test\n  ✗ 1 red\nIt is\nbroken.\nError: overloaded\n"


def printed(events):
    return "".join(f"{json.dumps(event)}\n" for event in events)


@pytest.mark.parametrize("agent", SESSIONS)
def test_each_agents_lines_read_alike(agent):
    assert readable_transcript(printed(SESSIONS[agent])) == "Started on sonnet\n" * (agent == "claude") + TOLD


def test_what_has_no_known_shape_stays_as_it_is():
    text = 'a "b": c}\n\n{"type": "new"}\n{"type": "result"}\n{broken\n' + '{"a":' * 50_000 + "\n"
    assert readable_transcript(text) == text


def test_a_cut_is_marked_and_leaves_no_half_of_a_line():
    assert readable_transcript(printed(SESSIONS["claude"])[5:]) == f"…\n{TOLD}"
    assert readable_transcript("a" + "b" * MAX_CHARS) == "…\n" + "b" * MAX_CHARS


@given(st.data(), st.sampled_from([None, True, 1.5, "\ud800", [], [None, [1]], {}, {"text": 1}]))
def test_a_value_of_the_wrong_type_spoils_only_its_own_line(data, odd):
    holder = event = json.loads(json.dumps(data.draw(st.sampled_from([e for one in SESSIONS.values() for e in one]))))
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not isinstance(holder[key], dict | list) or data.draw(st.booleans()):
            break
        holder = holder[key]
    holder[key] = odd
    assert readable_transcript(printed([event, *SESSIONS["codex"]])).endswith(TOLD)
