import contextlib
import json
import signal
import subprocess
import time

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from tests.support.api import OPERATOR, REVIEWER, Api
from tests.support.people import People
from tests.support.project import Project, gate, step

COMMANDS = {"bernstein_run", "bernstein_create_subtask", "bernstein_approve", "bernstein_stop"}
READERS = {"load_skill", *(f"bernstein_{name}" for name in ("health", "status", "tasks", "task", "cost", "verify"))}
READERS |= {"bernstein_lineage"}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def goal(*script):
    return "Do this:\n" + step("", *script)["description"]


class Tools:
    """The official client, for a test that is not async."""

    def __init__(self, portal, client):
        self._portal, self._client = portal, client

    def listed(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def _call(self, tool, arguments, fails):
        result = self._portal.call(self._client.call_tool, tool if "_skill" in tool else f"bernstein_{tool}", arguments)
        [content] = result.content
        assert result.is_error == fails, content.text
        return json.loads(content.text)

    def __call__(self, tool, **arguments):
        return self._call(tool, arguments, False)

    def refused(self, tool, **arguments):
        found = self._call(tool, arguments, True)
        assert set(found) == {"error", "hint"} and found["hint"]
        return found["error"]

    def until(self, *statuses):
        """MCP has no stream of events, so this asks as a model would."""
        while (status := self("status")["runtime"]["run_status"]) not in statuses:
            assert status == "running"
            time.sleep(0.1)


@contextlib.contextmanager
def connected(transport, **options):
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(transport, **options)) as client:
        yield Tools(portal, client)


@contextlib.contextmanager
def over_stdio(project, *flags, **options):
    program, *words = map(str, [*project.command, "mcp", *flags])
    server = StdioServerParameters(command=program, args=words, env=project.env | {"LOGNAME": "ann"}, cwd=project.root)
    with (project.base / "stderr").open("w") as errors, connected(stdio_client(server, errors), **options) as tools:
        yield tools
    assert "Traceback" not in (project.base / "stderr").read_text()


def over_http(api, token, **options):
    @contextlib.asynccontextmanager
    async def transport():
        async with (
            httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}, timeout=200, trust_env=False) as http,
            streamable_http_client(api.url, http_client=http) as streams,
        ):
            yield streams

    return connected(transport(), **options)


def givers(project, kind):
    return [one["action"]["by"] for one in project.decisions(kind) if one["allowed"]]


@pytest.mark.slow
def test_in_any_folder_it_starts_tells_what_is_wrong_and_writes_nothing(tmp_path):
    project = Project(tmp_path, git_init=None)
    with over_stdio(project, "--server-url=http://127.0.0.1:8052") as tools:
        hints = {name: tool.annotations for name, tool in tools.listed().items()}
        assert {name for name, hint in hints.items() if hint.read_only_hint} == READERS
        assert {name for name, hint in hints.items() if hint.destructive_hint} == COMMANDS == hints.keys() - READERS
        health = tools("health")
        assert (health["status"], health["run"]) == ("failed", None) and "git init" in health["error"]
        for name, arguments in {"run": {"goal": "x"}, "status": {}, "stop": {}, "lineage": {"path": "a"}}.items():
            assert "not in a git repository" in tools.refused(name, **arguments)

        skill = "---\nname: ours\ndescription: How we work.\n---\nBe brief.\n"
        Project(tmp_path).commit({".claude/skills/ours/SKILL.md": skill, ".claude/skills/ours/scripts/a.sh": "true\n"})
        project.write({"bernstein.yaml": "max_agents: many\n"})
        assert "bernstein.yaml:1" in tools("health")["error"] and "bernstein.yaml:1" in tools.refused("run", goal="x")
        assert tools("stop") == {"status": "idle", "path": str(project.root), "runs": []}
        project.configure(agents={"mine": {"command": ["not-installed"]}})
        assert "not-installed" in tools("health")["components"]["readiness"]["error"]
        project.configure()
        assert (tools("health")["status"], tools("tasks"), tools("cost")["total_cost_usd"]) == ("ok", [], 0)
        assert (tools("verify")["verified"], tools("lineage", path="README")["changes"]) == (False, [])
        assert tools("load_skill", name="ours")["text"] == skill
        assert tools("load_skill", name="ours", script="a.sh")["text"] == "true\n"

        for name, arguments, why in [
            ("run", {}, "goal: Field required"),
            ("run", {"goal": " \n"}, "it is empty"),
            ("run", {"goal": "x" * 8193}, "8192"),
            ("run", {"goal": "a\0b"}, "NUL"),
            ("run", {"goal": "x", "priority": 4}, "priority"),
            ("run", {"goal": "x", "approval_required": True}, "approval_required"),
            ("tasks", {"status": "finished"}, "'done'"),
            ("task", {"task_id": "none"}, "no task"),
            ("approve", {"task_id": "none"}, "no task"),
            ("approve", {"task_id": "none", "signature": "x"}, "signature"),
            ("create_subtask", {"parent_task_id": "none", "goal": "x"}, "no task"),
            ("stop", {"workdir": ".."}, "works only on"),
            ("lineage", {"path": "../home"}, "outside the repository"),
            ("lineage", {"path": "none"}, "no file"),
            ("load_skill", {"name": "ours", "reference": "../../../../README"}, "has no file"),
            ("load_skill", {"name": "ours", "reference": "a", "script": "a.sh"}, "Keep one"),
            ("helth", {}, "bernstein_health"),
        ]:
            assert why in tools.refused(name, **arguments)
    assert not (project.root / ".sdd").exists() and not (tmp_path / "state").exists()
    assert "repository directly" in (tmp_path / "stderr").read_text()


def test_stdout_holds_only_the_protocol_and_another_servers_url_is_refused(project):
    for url in ("http://server.invalid:8052", "http://127.0.0.1@server.invalid", "http://["):
        done = project("mcp", "--server-url", url, code=2)
        assert done.out == "" and "--transport http" in done.err
    project.configure(unknown_key=1)
    pipe, command = subprocess.PIPE, [*project.command, "mcp", "--server-url=http://localhost"]
    server = subprocess.Popen(command, cwd=project.root, env=project.env, stdin=pipe, stdout=pipe, stderr=pipe)
    project.started.append(server)
    server.stdin.write(b"no JSON \xff\n")
    for number, (method, params) in enumerate([("initialize", HELLO), ("tools/call", {"name": "bernstein_health"})]):
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        server.stdin.write(f"{json.dumps(request)}\n".encode())
        server.stdin.flush()
        while (reply := json.loads(server.stdout.readline())).get("id") != number:
            assert "error" in reply
    assert "unknown_key" in reply["result"]["content"][0]["text"]
    server.send_signal(signal.SIGINT)
    assert (server.wait(), server.stdout.read()) == (-signal.SIGINT, b"")


@pytest.mark.slow
def test_work_outlives_its_client_waits_for_an_approval_of_its_patch_and_verifies(project):
    project.configure(quality_gates=gate(f"test ! -e b -o ! -e {project.base}/shared/red"))
    latch = project.latch("latch")
    flags = ("--approval=review", *latch.flags)
    with over_stdio(project, *flags, mode="legacy") as tools:
        made = tools("run", goal=goal(latch.wait, "echo one > a", "# " + "x" * 200))
        first = made["task_id"]
        second = tools("create_subtask", parent_task_id=first, goal=goal("cat a > b"))
        assert (len(made["title"]) <= 120, second["parent_task_id"], second["status"]) == (True, first, "open")
        latch.reached()
        assert "waits for an approval" in tools.refused("approve", task_id=first)
    latch.release()

    with over_stdio(project, *flags) as tools:
        tools.until("paused")
        health, waiting = tools("health"), tools("task", task_id=first)
        assert (health["status"], health["run"]["status"]) == ("degraded", "paused")
        assert (waiting["status"], waiting["diff_complete"], project.files()) == ("pending_approval", True, set())
        early = tools("verify")
        assert "+one" in waiting["diff"] and early["status"] == "undecided" and "not sealed" in early["explanation"][-1]
        assert "not the one you named" in tools.refused("approve", task_id=first, patch_sha256="0" * 64)
        tools("approve", task_id=first, patch_sha256=waiting["patch_sha256"], note="Fine")
        tools.until("paused")
        (project.base / "shared/red").touch()
        tools("approve", task_id=second["task_id"])
        tools.until("failed")

        assert [(row["status"], row["terminal_reason"]) for row in tools("tasks")] == [
            ("done", None),
            ("failed", "check"),
        ]
        assert tools("tasks", status="failed") == tools("tasks", offset=1, limit=1) and project.files() == {"a"}
        assert tools("cost") == {
            "total_cost_usd": 0,
            "cost_complete": False,
            "per_role": [{"role": "backend", "cost_usd": 0}],
        }
        assert tools("lineage", path="a")["changes"] == project.json("lineage", "walk", "a") != []
        verified = tools("verify", run_id=made["run_id"])
        assert (verified["status"], verified["run"]["landed"], tools("health")["status"]) == ("verified", 1, "ok")
        assert verified["explanation"] == project.json("audit", "verify")["explanation"]
        project.verify()
        approval = project.decisions("approve")[0]["action"]
        assert (approval["by"], approval["via"], approval["reason"]) == ("ann", "mcp", "Fine")
        assert givers(project, "post_tasks") == ["mcp:ann"] * 2
        assert not any(one["action"]["posts"][0]["task"]["vouched"] for one in project.decisions("post_tasks"))

        day = min(project.audit.glob("*.jsonl"))
        day.write_bytes(day.read_bytes().replace(b"mcp:ann", b"mcp:bob"))
        assert tools("verify")["status"] == tools("health")["components"]["log"]["status"] == "failed"


@pytest.mark.slow
def test_over_http_each_token_has_its_own_tools_and_stop_ends_the_agents(project):
    latch = project.latch("latch")
    api = Api(project, "mcp", "--transport=http", *latch.flags)
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
    with over_http(api, OPERATOR) as operator, over_http(api, REVIEWER, mode="legacy") as reviewer:
        assert "key or a token" in operator.refused("run", goal=f"Use {OPERATOR}")
        name = operator("run", goal=goal("echo > a", latch.wait))["task_id"]
        latch.reached()
        [session] = (project.root / ".sdd/runtime/agent_tokens").iterdir()
        for status, options in [
            (401, {"token": None}),
            (401, {"token": "wrong"}),
            (403, {"token": session.read_text()}),
            (403, {"headers": {"origin": "http://site.invalid"}}),
            (421, {"headers": {"host": "site.invalid"}}),
        ]:
            api("POST", "/mcp", hello, status=status, **options)
        assert (set(reviewer.listed()), set(operator.listed())) == (READERS, READERS | COMMANDS)
        for command in COMMANDS:
            assert "operator's token" in reviewer.refused(command.removeprefix("bernstein_"))
        assert [agent["task_id"] for agent in reviewer("status")["agents"]] == [name]

        assert operator("stop")["status"] == "stopping"
        assert operator("stop", workdir=str(project.root), force=True)["status"] == "stopped"
        status = reviewer("status")
        assert (status["agents"], status["runtime"]["run_status"], project.files()) == ([], "paused", set())
    with pytest.raises(BrokenPipeError):
        latch.release()
    api.stop()
    assert givers(project, "post_tasks") == ["mcp:operator"]
    assert [record["details"]["by"] for record in project.records("run.stopping")] == ["mcp:operator"]
    assert project.decisions("listen")[0]["allowed"]
    assert not project.decisions("post_tasks")[0]["action"]["posts"][0]["task"]["vouched"]


@pytest.mark.slow
def test_it_never_signs_an_approval_even_with_an_approvers_key_at_hand(project):
    project.configure()
    people = People(project, "ann", "bo")
    project.env["BERNSTEIN_SSH_KEY"] = str(people.make("bo"))
    with over_stdio(project, "--approval=review", *people.flags, *people.key("ann")) as tools:
        name = tools("run", goal=goal("python3 -c 'print(*range(40000))' > a"))["task_id"]
        tools.until("paused")
        waiting = tools("task", task_id=name)
        assert (len(waiting["diff"]), waiting["diff_complete"]) == (100_000, False)
        assert "must be signed" in tools.refused("approve", task_id=name)
    assert (project.decisions("approve"), project.files()) == ([], set())


@pytest.mark.slow
def test_it_shares_a_running_servers_engine(project):
    latch = project.latch("latch")
    api = Api(project, "serve", *latch.flags)
    posted = api.post(latch.wait, "echo > a")
    latch.reached()
    with over_stdio(project, "--server-url", api.url, *map(str, latch.flags)) as tools:
        made = tools("run", goal=goal("echo > b"))
        assert [row["id"] for row in tools("tasks")] == [posted, made["task_id"]]
    latch.release()
    assert (api.ended(posted)["run_id"], project.files()) == (made["run_id"], {"a", "b"})
    api.stop()
