"""Recorded tool calls in `actions`, lineage, the terminal's dashboard, the exports and the report."""

import hashlib
import json

import pytest

from bernstein.lineage.tool_use import quoted_files
from tests.reports.test_siem_formats import valid_ocsf, valid_otlp
from tests.support.project import python, step
from tests.support.rules import policy
from tests.support.tool_use import NO_APPLY, answer_with, prepare
from tests.support.watching import watching

CALLS = (
    ("get", {"path": "notes/my plan.md"}),
    ("sh", {"line": "wc 'notes/other.md' \x1b[2J"}),
    ("sh", {"line": "terraform apply secret.tf"}),
    ("put", {"path": "a", "text": "Ada's line"}),
)
FILES = {"notes/my plan.md": "plan\n", "notes/other.md": "other\n", "secret.tf": "tf\n"}


@pytest.fixture
def acted(project, model):
    project.commit(FILES)
    prepare(project, model, "chat", *CALLS)
    project.run(flags=policy(project, NO_APPLY))
    return project


def exceptions(project):
    report = project.json("compliance", "report")
    return report, {kind["kind"]: kind for kind in report["exceptions"] if kind["instances"]}


def test_calls_are_listed_in_order_and_can_be_searched(acted):
    def found(*flags):
        return [row["command"] or row["paths"][0] for row in acted.json("actions", *flags)]

    assert [row["verdict"] for row in acted.json("actions")] == ["allowed", "allowed", "denied", "allowed"]
    assert found("--denied") == ["terraform apply secret.tf"]
    assert found("--kind", "read") == ["notes/my plan.md"]
    assert found("--grep", "ADA'S") == found("--tool", "PUT", "--task", "a") == ["a"]
    table = acted("actions", code=0)
    assert ("because of no-apply" in table.out, "\x1b" in table.text, table.err) == (True, False, "")
    assert "nope" in acted("actions", "--task", "nope", code=2).err


@pytest.mark.slow
def test_lineage_links_writes_and_reads_and_taint_follows_what_an_agent_read(acted, model):
    [row] = acted.json("lineage", "show")
    assert [(call["tool"], call["link"]) for call in row["tool_calls"]] == [("put", "named")]
    read = {file["path"]: (file["sha256"], file["calls"][0]["link"]) for file in row["inputs"]["read_by_agent"]}
    assert read == {
        "notes/my plan.md": (hashlib.sha256(b"plan\n").hexdigest(), "named"),
        "notes/other.md": (hashlib.sha256(b"other\n").hexdigest(), "command"),
    }

    answer_with(model, "chat", ("get", {"path": "a"}))
    acted.run(step("b", "python3 work.py", "echo > b"))

    assert [each["task"] for each in acted.json("lineage", "affected", "notes/my plan.md")] == ["a", "b"]
    assert acted.json("lineage", "affected", "secret.tf") == []


@pytest.mark.slow
def test_after_an_erasure_the_calls_remain_without_their_text(acted):
    acted("audit", "erase", "--task", "a", code=0)

    assert [row["command"] for row in acted.json("actions")] == ["", "[erased]", "[erased]", ""]
    assert acted.json("actions", "--grep", "terraform") == []
    [row] = acted.json("lineage", "show")
    assert [file["path"] for file in row["inputs"]["read_by_agent"]] == ["notes/my plan.md"]


@pytest.mark.slow
def test_exports_name_each_call_and_hold_none_of_its_text(acted):
    ocsf, spans = (acted("audit", "siem", "--format", form, code=0).out for form in ("ocsf", "otlp-traces"))

    events = [valid_ocsf(json.loads(line)) for line in ocsf.splitlines()]
    read = [event["file"]["path"] for event in events if "file" in event and event["activity_name"] == "Read"]
    assert read == ["notes/my plan.md"]
    launches = [event["action"] for event in events if event.get("process", {}).get("name") == "sh"]
    assert launches == ["Allowed", "Denied"]
    names = [valid_otlp(json.loads(line))[0].name for line in spans.splitlines()]
    assert sorted(name.split()[1] for name in names if name.startswith("execute_tool")) == ["get", "put", "sh", "sh"]
    assert not any(text in ocsf + spans for text in ("secret.tf", "other.md", "Ada's"))


@pytest.mark.slow
def test_the_report_counts_calls_and_lists_an_agent_that_is_not_seen_or_was_cut(acted):
    report, found = exceptions(acted)
    assert report["changes"][0]["tool_calls"] == {"read": 1, "shell": 1, "write": 1}
    assert not {"unseen tools", "cut output"} & found.keys()

    acted.configure(agents={"mine": {"command": ["bash", "agent.sh"]}})
    acted.run(step("loud", python("print('a few words ' * 200_000)"), "echo > loud"))

    assert {"unseen tools", "cut output"} <= exceptions(acted)[1].keys()
    assert "gateway" in acted("actions", code=0).err


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_terminals_dashboard_shows_the_tasks_calls(acted, anyio_backend):
    async with watching(acted, run=acted.json("status")["run_id"]) as watcher:
        await watcher.sees("Tasks")
        await watcher.press("6")
        await watcher.sees("allowed get  notes/my plan.md", "denied  sh  terraform apply")


@pytest.mark.parametrize(
    "result",
    [
        "x.py:1:needle\nsrc/a.py:2:needle",
        json.dumps({"output": "Found 1 match\n---\nFile: src/a.py\nL1: needle = 1\n---"}),
        json.dumps({"output": "Output: src/a.py:1:needle"}),
        json.dumps([{"text": json.dumps({"output": "x.py:1:needle\nsrc/a.py:2:needle\n"})}]),
    ],
)
def test_a_search_names_its_files_also_in_a_result_that_is_json(result):
    assert "src/a.py" in quoted_files(result)
