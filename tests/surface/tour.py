"""Has every command that takes --json print a full answer, and asks every route and tool. It prints what they hold.

Each command is the real `main` in a fork of this process, which has done the imports once.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from bernstein.cli.main import main
from bernstein.features.evolve import evolution
from bernstein.server.mcp_tools import TOOLS
from scripts import inventory
from tests.features.wheelhouse.bench import make_key, make_wheel
from tests.support.api import Api, task
from tests.support.authority import Authority
from tests.support.calling import PRICES
from tests.support.github_pulls import on_github
from tests.support.histories import SIZES, World
from tests.support.machines import new_machine
from tests.support.model import ScriptedModel
from tests.support.organisation import CHECK, Firm, with_check
from tests.support.project import Project, gate, python, step
from tests.support.tool_use import prepare
from tests.support.trackers import GitHubIssues
from tests.support.witnesses import StandInWitness, write_policy
from tests.surface.declared import members

COMMANDS = {context.command_path.removeprefix("bernstein ") for context in inventory.commands()}
TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
# Their keys are data, or are specified by the schemas in audit/ and policies/.
OPAQUE = re.compile(r"\.(details|facts|action|limits|left_out|holds)$")
MODEL = next(iter(PRICES))
CALL = python(f"from client import call\ncall('/v1/chat/completions', {{'model': '{MODEL}'}})")
SEEN = set()


def fields(value, place=""):
    yield f"{place or '.'} {TYPES.get(type(value), 'null')}"
    if isinstance(value, list):
        for item in value:
            yield from fields(item, f"{place}[]")
    elif isinstance(value, dict) and not OPAQUE.search(place):
        for key, inner in value.items():
            yield from fields(inner, f"{place}.{key}")


def note(what, value):
    SEEN.update(f"{what}: {line}" for line in fields(value))


def ask(project, line, code=0, form="--json"):
    words = [*shlex.split(line), *filter(None, [form])]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        if not (child := os.fork()):
            try:
                os.chdir(project.root), os.environ.clear(), os.environ.update(project.env)
                os.dup2(out.fileno(), 1), os.dup2(err.fileno(), 2)
                sys.argv = ["bernstein", *words]
                main()
            except SystemExit as end:
                sys.stdout.flush()
                os._exit(end.code or 0)
            finally:
                sys.excepthook(*sys.exc_info())
                os._exit(99)
        ended = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        out.seek(0), err.seek(0)
        text = out.read()
        assert ended == code, f"bernstein {line}: exit {ended}, and {code} was promised\n{text}{err.read()}"
    if not form:
        return text
    name = next(name for end in (3, 2, 1) if (name := " ".join(words[:end])) in COMMANDS)
    variant = "".join(f" {flag}" for flag in ("--dry-run", "--request", "--facts", "--headless") if flag in words)
    answers = [json.loads(text)] if text.startswith(("{\n", "[")) else list(map(json.loads, text.splitlines()))
    SEEN.add(f"exit {name}: {code}")
    for answer in answers:
        note(f"json {name}{variant}", answer)
    return answers[-1]


def each(project, lines, code=0):
    for line in lines.strip().splitlines():
        ask(project, line, code)


def running(project):
    hook = 'echo \'{"decision": "annotate", "reason": "Seen"}\'\n'
    client = (Path(__file__).parents[1] / "support/client.py").read_text()
    project.commit(
        {
            "client.py": client,
            ".gitignore": "__pycache__/\n",
            "test_it.py": "import unittest\n",
            ".bernstein/hooks/pre_merge.sh": hook,
        }
    )
    ask(project, "init")
    project.configure("openai", prices=PRICES, model=MODEL, quality_gates=gate("[ ! -e bad ]"))
    held = {"require_human_approval": True}
    project.plan(
        step("good", CALL, "echo one > a", "echo two >> README", files=["a"]),
        step("bad", "touch bad"),
        step("yes", "touch y", depends_on=["good"], **held),
        step("no", "touch .sdd"),
        step("never", "touch n", **held),
    )
    each(project, "doctor\ntrust\nrun plan.yaml --dry-run")
    ask(project, "run plan.yaml", 1, "--headless")
    ask(project, "lineage verify", 3)
    each(project, "diff yes\napprove yes\nreject never\nstop")
    ask(project, "resume", 1)
    ask(project, "run missing.yaml", 2, None)


def reading(project):
    (project.base / "trust.json").write_text(json.dumps(ask(project, "keys export")))
    project.write({"own.cedar": '@id("no") forbid (principal, action == Action::"land", resource);'})
    each(
        project,
        """
        status
        logs --prompts
        cost
        replay
        search hello
        skills list
        hooks list
        hooks check
        hooks run pre_merge
        hooks dry-run pre_merge
        policy list
        policy check
        policy test
        policy explain latest
        policy simulate --policy own.cedar
        audit verify
        audit show
        audit siem
        audit query --task good
        audit export -o ../run.jsonl
        verify ../run.jsonl --public-key ../trust.json
        lineage verify
        lineage show --all
        lineage blame README
        lineage walk a
        lineage affected plan.yaml
        lineage export -o ../lineage.csv
        lineage gate HEAD~2..HEAD --public-key ../trust.json
        compliance report --framework soc2
        cards list
        cards show good
        cards verify
        integrations list --details
        sandbox build --dry-run --no-agent
        workflow list
        workflow show hot-fix
        workflow validate hot-fix
        """,
    )
    ask(project, f"skills show {ask(project, 'skills list')[0]['name']}")
    project.write({"../cut.jsonl": project.read("../run.jsonl")[:-99]})
    ask(project, "verify ../cut.jsonl --public-key ../trust.json", 1)


def witnessing(project):
    with contextlib.closing(StandInWitness("one.example")) as witness:
        write_policy(project.base / "witnesses", 1, witness)
        ask(project, "audit witness submit --witnesses ../witnesses", 1)
        witness.add_log(**ask(project, "audit witness enrol"))
        for line in ("request ../stick", "relay ../stick", "import ../stick", "submit"):
            ask(project, f"audit witness {line} --witnesses ../witnesses")
    ask(project, "audit verify --witnesses ../witnesses")
    ask(project, "audit export -o ../run.jsonl --cosignatures ../cosigned")
    ask(project, "verify ../run.jsonl --cosignatures ../cosigned --witnesses ../witnesses")


def keeping(project):
    witnessing(project)
    (sink := project.base / "sink").mkdir()
    with Authority(project.base / "authority") as authority:
        ask(project, f"audit timestamp --tsa {authority.url} --tsa-ca {authority.root}")
    (vault := project.base / "vault").mkdir()
    ask(project, f"audit backup {vault} --with-text")
    machine = new_machine(project)
    ask(machine, f"audit restore {vault} --public-key {machine.trust}")
    first = ask(project, "keys list")[0]["id"]
    each(
        project,
        f"""
        audit note Seen
        audit sink add {sink}
        audit sink push --again
        audit sink list
        audit verify --against {sink} --tsa-ca {authority.root}
        audit backup
        audit sink remove {sink}
        audit hold case --reason Asked
        audit retention
        audit release case --reason Over
        audit archive
        audit erase --task bad --reason Asked
        keys rotate
        keys revoke {first} --reason Lost
        audit seal
        clean
        """,
    )


def other_work(project):
    project.configure(quality_gates=gate("true"))
    project.plan(step("a", "echo a >> a"))
    project.write({"flow.yaml": "{name: flow, description: One, nodes: [{id: one, command: touch one}]}"})
    each(project, "backlog add One --id one\nbacklog list\nbacklog claim --agent-id me\nworkflow run flow.yaml")
    with GitHubIssues() as tracker:
        project.env |= tracker.env
        ask(project, f"from-ticket {tracker.ticket_url}")
    with on_github(project) as hub:
        branch = ask(project, "run plan.yaml --merge pr")["branch"]
        each(project, "pr --dry-run\npr")
        hub.check(hub.tip(branch), "$ touch fixed\n##[error]Exit 1\n")
        ask(project, "autofix start --once", form=None)
        ask(project, "autofix status")
    hour = time.time() // 3600 * 3600
    with patch("time.time", lambda: hour - 60):
        ask(project, "schedule add --name job --cron @hourly --plan plan.yaml")
    with patch("time.time", lambda: hour + 1):
        each(project, "schedule run --once\nschedule list\nschedule show job\nschedule remove job")
    project.configure("openai")
    ask(project, "integrations test mine --case 401", 1)


def tool_calls(first):
    project = Project(first.base / "acting")
    with ScriptedModel() as model:
        prepare(project, model, "chat", ("put", {"path": "a"}), ("get", {"path": "README"}))
        project.run()
    each(project, "actions\nlineage show")
    project.close()


def organisation(first):
    project = with_check(Project(first.base / "member"))
    firm = Firm(first.base / "firm", checks={"tests": CHECK}, signatures=False)
    firm.enrol(project, "ann", team="web")
    policy = firm.publish()
    project.run(step("a", "echo a > a"))
    each(
        project,
        f"""
        org verify {policy}
        org show {policy}
        lineage gate HEAD~..HEAD --org {policy} --recheck
        compliance report --since 1d --branch main --org {policy}
        """,
    )


def evolving(project):
    """Only the earlier tasks are simulated. Their runs are numbered below the log's length."""
    history, read = World(rate=0.97, price=1 / 3).history(0, 600), evolution.read_history
    with patch.object(evolution, "read_history", lambda store: replace(read(store), samples=history, sizes=SIZES)):
        each(project, "evolve run --profile regulated\nevolve review")
        twin = Project(project.base.with_name("twin"), git_init=None)
        shutil.copytree(project.root, twin.root, symlinks=True, dirs_exist_ok=True)
        shutil.copytree(project.base / "state", twin.base / "state")
        ask(twin, "evolve reject e1")
        each(project, "evolve approve e1\nevolve status\nevolve export\nevolve revert e1\nevolve reset")


def wheelhouse(project):
    make_key(project.root, "vendor"), make_key(project.root, "customer")
    (trusted := project.base / "trusted").mkdir()
    shutil.copy(project.root / "customer.pem", trusted)
    each(
        project,
        f"""
        wheelhouse build --source {make_wheel(project.base, "bernstein", "0.1")} -o house
        wheelhouse sign house --key vendor.key
        wheelhouse countersign --in house --key customer.key --public-key vendor.pem
        wheelhouse verify house --public-key vendor.pem --customer-trust-dir {trusted}
        """,
    )


def posting(project):
    """The answer to a post shows how far the task has come, so it is repeated while a hook holds the task still."""
    with contextlib.closing(Project(project.base.with_name("posting"))) as held:
        latch = held.latch("hook")
        held.write({".bernstein/hooks/pre_spawn.sh": latch.wait})
        api, key = Api(held, "serve", *latch.flags), {"Idempotency-Key": "once"}
        api("POST", "/tasks", task("true"), headers=key, status=201)
        latch.reached()
        note("answer POST /tasks", api("POST", "/tasks", task("true"), headers=key, status=201).json)
        api.stop()
        latch.abandon()


def routes(project):
    project.configure(quality_gates=gate("true"))
    api = Api(project)
    whole = api.get("/openapi.json")
    posted = api("POST", "/tasks", task("touch posted"), status=201).json
    names = {"task_id": posted["id"], "run_id": api.ended(posted["id"])["run_id"]}
    for path, methods in whole["paths"].items():
        for method, operation in methods.items():
            SEEN.add(route := f"route {method.upper()} {path}")
            for one in operation.get("parameters", ()):
                SEEN.add(f"{route}: {one['in']} {one['name']}" + " required" * one.get("required", False))
            for part, said in {"body": operation.get("requestBody", {}), **operation["responses"]}.items():
                schema = said.get("content", {}).get("application/json", {}).get("schema", {})
                lines = members(schema, whole) if part in ("body", "200", "201") else ()
                SEEN.update(f"{route}: {part} {line}" for line in lines if part == "body" or " requires " not in line)
            if method == "get" and path not in ("/events", "/metrics", "/llms.txt", "/tasks/next/{role}"):
                note(f"answer GET {path}", api.get(path.format(**names) + "?kind=prompt" * path.endswith("/texts")))
    api.stop()
    tools(project, posted["id"])


def tools(project, landed):
    api = Api(project, "mcp", "--transport=http", "--approval=review")

    def answer(name, /, **arguments):
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        result = api("POST", "/mcp", body, headers={"accept": "application/json, text/event-stream"}).json["result"]
        assert not result["isError"], result
        return json.loads(result["content"][0]["text"])

    def call(tool, **arguments):
        name = tool if tool in TOOLS else f"bernstein_{tool}"
        note(f"answer {name}", found := answer(name, **arguments))
        return found

    for tool in ("health", "status", "tasks", "cost", "verify", "stop"):
        call(tool)
    call("task", task_id=landed), call("lineage", path="posted"), call("load_skill", name="refactoring")
    held = call("run", goal=task("touch more")["description"])["task_id"]
    call("create_subtask", parent_task_id=held, goal=task("touch last")["description"])
    while (status := answer("bernstein_task", task_id=held)["status"]) != "pending_approval":
        assert status in ("open", "claimed", "in_progress"), status
        time.sleep(0.1)
    call("approve", task_id=held)
    api.stop()


LEGS = {
    "evidence": (running, reading, keeping, evolving),
    "work": (other_work, wheelhouse, tool_calls),
    "servers": (posting, routes, organisation),
}


def tour(base, leg):
    project = Project(base / "first")
    try:
        with ScriptedModel() as model:
            project.use(model)
            for part in LEGS[leg]:
                part(project)
    finally:
        project.close()


if __name__ == "__main__":
    tour(Path(sys.argv[1]), sys.argv[2])
    # Whether a null is seen beside a value can depend on timing.
    valued = {line.rpartition(" ")[0] + " null" for line in SEEN if not line.endswith(" null")}
    print("\n".join(SEEN - valued))
