"""The real programs make tool calls, of which the gateway records all and denies or holds some."""

import json
import os
import re
import sys

import pytest

from tests.real_agents.test_clouds import on
from tests.real_agents.test_real_agents import MODELS, ready  # noqa: F401 - a fixture
from tests.support.clouds import Bedrock
from tests.support.clouds.plain_agent import is_probe
from tests.support.model import Answer
from tests.support.rules import forbid, policy
from tests.support.tool_replies import reply, sse

pytestmark = pytest.mark.agents

PROTOCOLS = {"claude": "messages", "codex": "responses", "gemini": "gemini"}
SHELLS = {"claude": ("Bash", "command"), "codex": ("exec_command", "cmd"), "gemini": ("run_shell_command", "command")}
MCP_NAMES = {"claude": "mcp__my_shop__{}", "codex": "mcp__my_shop.{}", "gemini": "mcp_my_shop_{}"}
MCP_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    result = {
        "initialize": {"protocolVersion": params.get("protocolVersion"), "capabilities": {"tools": {}},
                       "serverInfo": {"name": "shop", "version": "1"}},
        "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object", "properties": {}}}
                                 for name in ("get_price", "buy")]},
        "tools/call": {"content": [{"type": "text", "text": f"ran {params.get('name')}"}]},
    }.get(request.get("method"), {})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
NO_APPLY = forbid("no-apply", "use_tool", 'when { context.command like "*terraform apply*" }')


def shell(agent, command):
    name, argument = SHELLS[agent]
    return name, {argument: command}


def turns(agent, *each_turns_calls):
    answers = iter([Answer(verbatim=sse(reply(PROTOCOLS[agent], *calls)[1])) for calls in each_turns_calls])
    return lambda call: next(answers, Answer())


def task(agent, model=None):
    return {"id": "a", "title": "Work", "cli": agent, "model": model or MODELS[agent]}


def results(project):
    returned = project.records("tool.returned")
    return [(project.audit / "blobs" / record["details"]["result"]).read_text() for record in returned]


@pytest.mark.parametrize("agent", MODELS)
def test_denied_and_held_calls_do_not_run_and_the_task_still_finishes(ready, model, agent):  # noqa: F811
    ready.patch("from bernstein.gateway.tools import screen\nscreen.KEEP_ALIVE_S = 0.05")
    ready.commit({"server.py": MCP_SERVER})
    server = {"command": os.path.realpath(sys.executable), "args": ["server.py"]}
    ready.configure(cli=agent, agents={}, mcp_servers={"my_shop": server}, task_timeout_s=200)
    ready("trust", code=0)
    write = {
        "claude": ("Write", {"file_path": str(ready.root / "by/tool.txt"), "content": "text\n"}),
        "codex": ("apply_patch", "*** Begin Patch\n*** Add File: by/tool.txt\n+text\n*** End Patch\n"),
        "gemini": ("write_file", {"file_path": "by/tool.txt", "content": "text\n"}),
    }[agent]
    parallel = [shell(agent, line) for line in ("touch first", "touch denied; terraform apply", "cat README")]
    mcp = [(MCP_NAMES[agent].format(name), {}) for name in ("get_price", "buy")]
    model.script = turns(agent, parallel, [shell(agent, "touch held")], mcp, [write])
    rules = policy(
        ready,
        NO_APPLY,
        forbid("ask", "use_tool", 'when { context.command == "touch held" } unless { context.approved }'),
        forbid("mcp", "use_tool", 'when { context.kind == "mcp" } unless { context.mcp_tool == "get_price" }'),
    )
    ready.plan(task(agent))

    running = ready.start("run", "plan.yaml", *model.airgap, *rules)
    running.until("tool.awaiting_approval")
    ready("approve", "a", code=0)

    assert running.finish().statuses == {"a": "done"}
    assert ready.files() == {"server.py", "first", "held", "by/tool.txt"}
    judged = [each for each in ready.decisions("use_tool") if not each["approvable"]]
    assert [(each["facts"]["kind"], each["allowed"]) for each in judged] == [
        *(("shell", allowed) for allowed in (True, False, True, True)),
        *(("mcp", True), ("mcp", False), ("write", True)),
    ]
    assert (judged[4]["facts"]["mcp_server"], judged[6]["facts"]["paths"]) == ("my_shop", ["by/tool.txt"])
    returned = results(ready)
    assert (len(returned), "hello" in returned[1], "ran get_price" in returned[3]) == (5, True, True)
    last = json.dumps(model.calls[-1].body)
    assert "because of no-apply" in last and "because of mcp" in last and "ran buy" not in last
    assert not re.search('"name": "bernstein_denied', last)
    ready.verify()


def test_a_script_of_codex_is_recorded_whole(ready, model):  # noqa: F811
    script = 'await tools.apply_patch("*** Begin Patch\\n*** Add File: a.txt\\n+a\\n*** End Patch\\n");'
    model.script = turns("codex", [("exec", script)])

    ready.run(task("codex", "gpt-6.2-sol"), flags=model.airgap)

    [decision] = ready.decisions("use_tool")
    assert (decision["facts"]["script"], decision["facts"]["paths"], ready.files()) == (True, ["a.txt"], {"a.txt"})
    assert json.loads((ready.audit / "blobs" / decision["action"]["arguments"]).read_text())["command"] == script


def test_a_rule_about_tools_makes_codex_call_them_singly(ready, model):  # noqa: F811
    script = 'await tools.exec_command({cmd: "touch by-script"});'
    model.script = turns("codex", [("exec", script)], [shell("codex", "touch single")])

    ready.run(task("codex", "gpt-6.2-sol"), flags=(*model.airgap, *policy(ready, NO_APPLY)))

    offered = re.findall(r'"name": "(exec|exec_command)"', json.dumps(model.calls[0].body))
    assert (offered, ready.files()) == (["exec_command"], {"single"})
    assert [each["facts"]["fault"] for each in ready.decisions("use_tool")] == ["script", ""]


def test_claude_takes_a_denial_and_keep_alives_in_bedrocks_binary_stream(ready):  # noqa: F811
    ready.patch("from bernstein.gateway.tools import screen\nscreen.KEEP_ALIVE_S = 0.001")
    answers = iter(Answer(tool=shell("claude", line)) for line in ("touch denied; terraform apply", "touch made"))
    with Bedrock(ready.base) as cloud:
        on(ready, cloud, "claude", "process", hosts=True)
        cloud.script = lambda call: Answer() if is_probe(call) else next(answers, Answer())
        ready.run({"id": "a", "title": "Work", "cli": "claude"}, flags=policy(ready, NO_APPLY))

    assert all("with-response-stream" in call.path for call in cloud.calls if not is_probe(call) and call.body)
    assert (ready.files(), "because of no-apply" in json.dumps(cloud.calls[-1].body)) == ({"made"}, True)
