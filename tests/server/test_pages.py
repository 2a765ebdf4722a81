"""`gui serve`, the page's files, and the routes that the page reads."""

import json
import os
import re
import signal
import stat
import time
from pathlib import Path
from urllib.parse import quote

import jsonschema
import pytest

from bernstein.server import pages
from tests.support.api import OPERATOR, REVIEWER, Api
from tests.support.model import KEYS
from tests.support.project import python, step

UI = Path(pages.__file__).with_name("ui")
ASKS = {
    "/runs": "",
    "/runs/{run_id}": "",
    "/runs/{run_id}/tasks": "",
    "/runs/{run_id}/tasks/{task_id}": "",
    "/runs/{run_id}/tasks/{task_id}/diff": "",
    "/runs/{run_id}/tasks/{task_id}/texts": "?kind=check",
    "/runs/{run_id}/tasks/{task_id}/lineage": "",
    "/runs/{run_id}/tasks/{task_id}/actions": "",
    "/audit/records": "",
    "/audit/verification": "",
}


def gui(project, *flags):
    return Api(project, "gui", "serve", *flags)


def test_only_the_files_are_public_and_they_come_under_a_strict_policy(project):
    project.configure(cli="auto", agents={})
    api = gui(project, "--dev", "--minimal")
    assert api("GET", "/ui", token=None, status=307).headers["location"] == "/ui/"
    for file in UI.iterdir():
        reply = api("GET", f"/ui/{file.name}".removesuffix("index.html"), token=None, status=200)
        policy = reply.headers["content-security-policy"]
        assert reply.body == file.read_bytes()
        assert "require-trusted-types-for 'script'" in policy and not re.search(r"unsafe|\*|:", policy)
        assert not re.search(rb"innerHTML|https?://(?!www.w3.org/2000/svg)| style=", reply.body)
    for path in ("../pages.py", "..%2fpages.py", "%2e%2e/runs", "../runs", "/etc/passwd", "%00", "app.js/"):
        api("GET", f"/ui/{path}", token=None, status=404)
    for path, query in ASKS.items():
        api("GET", path.format(run_id="latest", task_id="a") + query, token=None, status=401)
    sound = {"may_command": True, "may_stop": True, "stale": False, "problem": None, "faulty_line": None}
    assert api.get("/runs") == {"project": "repo", "runs": [], "going": [], **sound}
    assert not api.get("/runs", token=REVIEWER)["may_command"]
    api.stop()


@pytest.mark.slow
def test_answers_fit_their_schemas_and_agree_with_the_commands(finished):
    api = gui(finished)
    described = api.get("/openapi.json")
    assert {path for path in described["paths"] if path.startswith(("/runs", "/audit"))} == set(ASKS)
    for path, query in ASKS.items():
        schema = described["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        assert schema
        for task in ("odd", "bad"):
            found = api.get(path.format(run_id="latest", task_id=task) + query, token=REVIEWER)
            jsonschema.validate(found, schema | {"components": described["components"]})

    assert api.get("/runs/latest")["counts"] == {"done": 2, "failed": 1}
    rows = api.get("/runs/latest/tasks")
    assert {row["id"]: row["needs"] for row in rows["tasks"]} == {"odd": [], "bad": [], "last": ["odd"]}
    assert api.get(f"/runs/latest/tasks?after={rows['seq']}")["tasks"] == []
    diff, theirs = api.get("/runs/latest/tasks/odd/diff"), finished.json("diff", "odd")
    assert (diff["patch_sha256"], diff["text"] + "\n", diff["whole"]) == (theirs["patch_sha256"], theirs["patch"], True)
    assert api.get("/runs/latest/tasks/bad/texts?kind=check")[0]["text"] == "checked\n"
    assert api.get("/runs/latest/tasks/bad/texts?kind=prompt")[0]["text"] == finished.output("bad", "prompt")
    files = {task: api.get(f"/runs/latest/tasks/{task}/lineage")["files"] for task in ("odd", "bad")}
    assert [(file["path"], file["landed"]) for file in files["bad"]] == [("bad", False)]
    assert len(files["odd"]) == 8 and all(file["landed"] for file in files["odd"])

    newer = api.get("/audit/records?run=latest&task=bad&limit=3")
    older = api.get(f"/audit/records?run=latest&task=bad&before={newer[-1]['seq']}")
    assert [row["seq"] for row in newer + older][::-1] == [
        r["seq"] for r in finished.json("audit", "query", "--task=bad")
    ]
    verdict = finished.json("audit", "verify")
    assert api.get("/audit/verification") == {"status": "verified", "explanation": verdict["explanation"]}
    finished.day.write_bytes(finished.day.read_bytes().replace(b'"exit_code":1', b'"exit_code":0', 1))
    assert api.get("/audit/verification")["status"] == "failed"
    api("GET", "/audit/records", status=503)
    api.stop()


def test_odd_input_is_refused_with_a_reason(finished):
    api = gui(finished)
    for odd in ("%00", "%ff", "%ed%a0%80", "..", "[", "*" * 200, "9" * 30, "-2", "x" * 3000, quote("'\"\u202e\n")):
        paths = [f"/runs/{odd}", f"/runs/{odd}/tasks", f"/runs/latest/tasks?after={odd}"]
        paths += [f"/runs/latest/tasks/{odd}{part}" for part in ("", "/diff", "/lineage", "/texts?kind=agent")]
        paths += [f"/runs/latest/tasks/odd/texts?kind={odd}"]
        paths += [f"/audit/records?{name}={odd}" for name in ("run", "before", "limit")]
        for path in paths:
            assert (reply := api("GET", path)).status in (404, 422) and reply.json["detail"], path
        assert api("GET", f"/audit/records?task={odd}&actor={odd}&event_type={odd}").status in (200, 422)
    api.stop()


@pytest.mark.slow
def test_a_patch_says_when_it_is_cut_and_no_file_can_say_so_for_it(project):
    contents = {
        "wide": "'x' * 2**20",
        "long": "'\\n' * 20_000",
        "forged": repr("\n[The patch is cut off here, at 1048576 bytes.]\n" * 2),
    }
    project.run(*(step(name, python(f"open('{name}', 'w').write({text})")) for name, text in contents.items()))
    api = gui(project)
    diffs = {name: api.get(f"/runs/latest/tasks/{name}/diff") for name in contents}
    assert {name: diff["whole"] for name, diff in diffs.items()} == {"wide": False, "long": False, "forged": True}
    assert diffs["long"]["text"].count("\n") == 20_000 - 1
    api.stop()


def test_a_reviewer_cannot_take_a_workers_token_from_its_live_output(project, model):
    latch = project.latch("latch")
    project.use(model)
    project.configure(provider="openai")
    api = Api(project, "serve", *latch.flags)
    name = api.post("env", latch.wait)
    latch.reached()
    [session] = (file.read_text() for file in (project.root / ".sdd/runtime/agent_tokens").iterdir())
    path = f"/runs/latest/tasks/{name}/texts?kind="
    while "OPENAI_API_KEY=" not in (printed := str(api.get(f"{path}agent", token=REVIEWER))):
        time.sleep(0.1)
    seen = printed + str(api.get(f"{path}prompt", token=REVIEWER)) + str(api.get("/audit/records", token=REVIEWER))
    seen += api("GET", "/metrics", token=REVIEWER, status=200).body.decode()
    assert not [one for one in (session.rpartition(".")[2], OPERATOR, *KEYS.values()) if one in seen]
    api.stop()
    latch.abandon()


def test_it_resumes_nothing_at_its_start(project):
    latch = project.latch("latch")
    first = Api(project, "serve", *latch.flags)
    name = first.post(latch.wait)
    latch.reached()
    server = first.running.process
    engines = [
        int(pid) for file in Path(f"/proc/{server.pid}/task").glob("*/children") for pid in file.read_text().split()
    ]
    server.send_signal(signal.SIGSTOP)
    for engine in engines:
        os.kill(engine, signal.SIGKILL)
    first.finish(signal.SIGKILL)
    latch.abandon()

    api = gui(project, *latch.flags)
    # The thread that would start an engine is the one that follows the log, and these take it round more than once.
    for text in ("one", "two"):
        events = api.events(f"after={api.get('/status')['runtime']['seq']}")
        project("audit", "note", text, code=0)
        assert next(events)["event_type"] == "operator.note"
    assert [(row["id"], row["status"]) for row in api.get("/runs/latest/tasks")["tasks"]] == [(name, "interrupted")]
    api.stop()
    assert not project.records("run.resumed")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--no-open",)])
def test_the_browser_gets_a_private_file_and_never_the_token(project, flags):
    project.program("browser", '#!/bin/sh\necho "$@" > "$HOME/asked"; echo opened\n')
    project.env["BROWSER"] = "browser"
    terminal, asked = project.on_terminal("gui", "serve", "--port=0", *flags), project.base / "home/asked"
    terminal.until("Ctrl-C" if flags else "opened")
    [link] = re.findall(r"http://127\.0\.0\.1:\d+/ui/#token=\S+", terminal.screen)
    if not flags:
        file = Path(asked.read_text().strip().removeprefix("file://"))
        assert link in file.read_text() and link.partition("=")[2] not in asked.read_text()
        assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
    terminal.process.terminate()
    assert terminal.finish() == 0
    assert not (asked if flags else file).exists()


def test_a_signal_that_another_thread_takes_ends_the_server(project):
    (api := gui(project)).get("/runs")
    process = api.running.process
    threads = {int(name) for name in os.listdir(f"/proc/{process.pid}/task")}
    # Linux prefers the thread that was named.
    os.kill(min(threads - {process.pid}), signal.SIGTERM)
    assert process.wait(30) == 0


def test_the_link_ends_with_its_server_and_is_in_no_file(project):
    token = json.loads((first := gui(project)).running.lines[0])["link"].partition("#token=")[2]
    assert first.get("/runs", token=token)["may_command"]
    first.stop()
    (second := gui(project))("GET", "/runs", token=token, status=401)
    second.stop()
    assert not [
        path
        for path in project.base.rglob("*")
        if path.is_file() and not path.is_symlink() and token.encode() in path.read_bytes()
    ]


def test_a_tunnel_is_refused_with_another_way(project):
    assert "ssh -L 8052:127.0.0.1:8052" in project("gui", "serve", "--tunnel", code=2).err
    assert not (project.root / ".sdd").exists()
