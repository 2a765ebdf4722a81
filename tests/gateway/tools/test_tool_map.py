"""The shipped manifests describe each agent's calls in the same terms."""

import json
from pathlib import Path

import pytest

from bernstein import agents
from bernstein.config.reading import document
from bernstein.config.sections.agents import read_manifest
from bernstein.gateway.tools.protocol import ToolCall
from bernstein.gateway.tools.tool_map import ToolMap

PATCH = "apply_patch <<E\n*** Begin Patch\n*** Update File: a b\n*** Move to: ../c\n*** End Patch\nE"


def describe(agent, name, arguments):
    path = Path(agents.__file__).parent / "manifests" / f"{agent}.yaml"
    tools = read_manifest(document.load(path, path.name, []), path.name).tools
    call = ToolCall("id", name, pieces=[json.dumps(arguments)], is_complete=True)
    return ToolMap(tools, "/repo", "app", ["my", "my_shop", "a.b"]).describe(call)


@pytest.mark.parametrize(
    ("agent", "name", "arguments", "expected"),
    [
        ("claude", "Read", {"file_path": "/repo/x/../.env"}, ("read", "", (".env",))),
        ("claude", "Grep", {"path": "/repo"}, ("read", "", (".",))),
        ("claude", "Write", {"file_path": "/repository/a"}, ("write", "", ("/repository/a",))),
        ("claude", "Unheard", {"command": "ls"}, ("other", "", ())),
        ("codex", "shell", {"command": ["sh", "-c", "ls -l"]}, ("shell", "sh -c 'ls -l'", ())),
        ("codex", "exec_command", {"cmd": PATCH}, ("shell", PATCH, ("app/a b", "c"))),
        ("codex", "exec_command", {"cmd": PATCH, "workdir": "/repo/x/y"}, ("shell", PATCH, ("x/y/a b", "x/c"))),
        (
            "codex",
            "shell",
            {"command": f"cd 'x y' && {PATCH}"},
            ("shell", f"cd 'x y' && {PATCH}", ("app/x y/a b", "app/c")),
        ),
        ("claude", "Read", {"file_path": " /repo/k.pem "}, ("read", "", ("k.pem",))),
        ("gemini", "read_many_files", {"include": ["a", "../../b"]}, ("read", "", ("app/a", "/b"))),
    ],
)
def test_a_call_gets_its_kind_its_command_and_paths_from_the_root(agent, name, arguments, expected):
    found = describe(agent, name, arguments)
    assert (found.tool.kind, found.command, found.paths, found.is_malformed) == (*expected, False)


@pytest.mark.parametrize(
    ("agent", "name", "expected"),
    [
        ("claude", "mcp__a_b__get_it", ("a.b", "get_it")),
        ("codex", "mcp__unlisted__get_it", ("unlisted", "get_it")),
        ("gemini", "mcp_my_shop_get_it", ("my_shop", "get_it")),
        ("gemini", "mcp_my_get_it", ("my", "get_it")),
    ],
)
def test_an_mcp_tool_is_named_alike_whatever_the_agent(agent, name, expected):
    found = describe(agent, name, {})
    assert (found.tool.kind, found.mcp_server, found.mcp_tool) == ("mcp", *expected)


def test_a_command_that_is_not_text_is_malformed():
    assert describe("claude", "Bash", {"command": {"run": "ls"}}).is_malformed


def test_an_agent_with_no_map_has_its_usual_tools_recognised():
    assert describe("goose", "Bash", {"command": "ls"}).command == "ls"
    assert describe("goose", "WriteFile", {"path": "a"}).paths == ("app/a",)
    assert describe("goose", "mcp__my__get", {}).mcp_server == "my"
    assert describe("goose", "think", {"command": "ls"}).tool.kind == "other"
