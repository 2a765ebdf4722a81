import http.client
import json
import signal
import subprocess
import sys
import time

import pytest

from tests.support.api import OPERATOR, REVIEWER, Api, task
from tests.support.project import step

PUBLIC = {"stranger", "operator", "reviewer", "worker"}
READ, COMMAND, WORK = {"operator", "reviewer"}, {"operator"}, {"operator", "worker"}
ROUTES = {
    "GET /health": PUBLIC,
    "GET /alive": PUBLIC,
    "GET /ready": PUBLIC,
    "GET /llms.txt": PUBLIC,
    **{
        f"GET /.well-known/{name}": PUBLIC for name in ("agent-card.json", "agent.json", "agent.json/keys", "jwks.json")
    },
    "GET /status": READ,
    "GET /metrics": READ,
    "GET /events": READ,
    "GET /bulletin": READ,
    "GET /tasks": READ,
    "GET /tasks/counts": READ,
    "GET /tasks/graph": READ,
    "GET /runs": READ,
    "GET /runs/{run_id}": READ,
    "GET /runs/{run_id}/tasks": READ,
    **{
        f"GET /runs/{{run_id}}/tasks/{{task_id}}{part}": READ
        for part in ("", "/diff", "/texts", "/lineage", "/actions")
    },
    "GET /audit/records": READ,
    "GET /audit/verification": READ,
    "GET /tasks/{task_id}": READ | WORK,
    "GET /tasks/next/{role}": COMMAND,
    "POST /bulletin": COMMAND,
    "POST /stop": COMMAND,
    "POST /tasks": COMMAND,
    "POST /tasks/batch": COMMAND,
    "PATCH /tasks/{task_id}": COMMAND,
    **{
        f"POST /tasks/{{task_id}}/{verb}": COMMAND
        for verb in ("cancel", "block", "claim", "close", "approve", "reject")
    },
    **{f"POST /tasks/{{task_id}}/{verb}": WORK for verb in ("complete", "fail", "progress")},
    "POST /tasks/self-create": WORK,
    "POST /agents/{agent_id}/heartbeat": WORK,
}


def token_of(project, name):
    [file] = (project.root / ".sdd/runtime/agent_tokens").glob(f"{name}.*")
    assert file.stat().st_mode & 0o777 == 0o600
    return file.read_text()


@pytest.mark.slow
def test_every_route_with_every_kind_of_token(project):
    latch, earlier = project.latch("latch"), project.latch("earlier")
    api = Api(project, "serve", *latch.flags)
    own, over = api.post(latch.wait), api.post(earlier.wait, "echo > a")
    latch.reached(), earlier.reached()
    worker, dead = token_of(project, own), token_of(project, over)
    earlier.release()
    api.until(over, "done")
    unsigned = "eyJhbGciOiJub25lIn0." + worker.split(".")[1] + "."
    tokens = {None: "stranger", "wrong": "stranger", dead: "stranger", unsigned: "stranger", OPERATOR[:-1]: "stranger"}
    tokens |= {OPERATOR: "operator", REVIEWER: "reviewer", worker: "worker"}
    paths = api.get("/openapi.json", token=None)["paths"]
    assert {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods} == set(ROUTES)

    records = len(project.records())
    for route, allowed in ROUTES.items():
        method, path = route.split()
        # What is let through then finds no such task or run, or a wrong body, and so changes nothing.
        path = path.replace("{task_id}", own if method == "GET" else "none") + "?follow=false&run=none"
        for token, kind in tokens.items():
            status = api(method, path, None if method == "GET" else {}, token=token).status
            expected = (200, 404, 422) if kind in allowed else (401,) if kind == "stranger" else (403,)
            assert status in expected, (route, kind, token)
    assert len(project.records()) == records

    api("GET", "/api/v1/tasks", token=None, status=401)
    api("GET", f"/tasks/{over}", token=worker, status=403)
    other = api.post("sleep 500")
    api("POST", f"/tasks/{other}/fail", token=worker, status=403)
    api("POST", f"/agents/{own}.1/heartbeat", token=worker, status=200)
    api("POST", f"/tasks/{own}/progress", {"message": "So far"}, token=worker, status=200)
    part = {"parent_task_id": own, "title": "Part", "description": ""}
    api("POST", "/tasks/self-create", {**part, "role": "admin"}, token=worker, status=403)
    api.get("/tasks/" + api("POST", "/tasks/self-create", part, token=worker, status=201).json["id"], token=worker)
    posts = [one for one in project.records("gate.decision") if one["details"]["action"]["kind"] == "post_tasks"]
    assert posts[-1]["actor"] == f"agent:{own}/1"
    api("POST", "/tasks/self-create", {**part, "parent_task_id": other}, status=201)
    api("POST", "/tasks/self-create", {**part, "parent_task_id": other}, token=worker, status=403)
    api.stop()
    latch.abandon()


def test_tokens_are_made_once_and_kept_beside_the_keys(project):
    api = Api(project, tokens=False)
    operator, reviewer = (project("keys", "token", *flags, code=0).out.strip() for flags in ([], ["--reviewer"]))
    assert (project.key_dir / "operator.token").stat().st_mode & 0o777 == 0o600
    assert api("GET", "/status", status=401).headers["www-authenticate"] == "Bearer"
    api("GET", "/status", token=reviewer, status=200)
    api("POST", "/tasks", task(), token=reviewer, status=403)
    assert "holds a key" in api("POST", "/tasks", task(operator), token=operator, status=422).json["detail"]
    assert operator not in api.stop().text


def test_a_token_that_could_be_guessed_opens_no_port(project):
    project.configure()
    project.env["BERNSTEIN_AUTH_TOKEN"] = "nineteen-characters"
    said = project("serve", "--port=0", code=2).err
    assert "BERNSTEIN_AUTH_TOKEN: a token this short" in said and "nineteen" not in said
    assert project.decisions("listen") == []


@pytest.mark.slow
def test_a_burst_gets_no_more_streams_than_the_limit_and_closing_one_frees_its_place(project):
    api = Api(project)
    links = [http.client.HTTPConnection(api.address, timeout=200) for _ in range(130)]
    # So that it finds them all waiting.
    api.running.process.send_signal(signal.SIGSTOP)
    for link in links:
        link.request("GET", "/events", headers={"authorization": f"Bearer {OPERATOR}"})
    api.running.process.send_signal(signal.SIGCONT)
    replies = [link.getresponse() for link in links]
    assert sorted(reply.status for reply in replies) == [200] * 100 + [429] * 30
    for one in (*replies, *links):
        one.close()
    deadline = time.monotonic() + 60
    while api("GET", "/events?follow=false").status != 200:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    api.stop()


@pytest.mark.slow
def test_without_tokens_it_serves_only_loopback_and_no_strict_profile(project):
    project.env["BERNSTEIN_AUTH_DISABLED"] = "1"
    api = Api(project)
    api("POST", "/bulletin", {"content": "hello"}, token=None, status=201)
    api("GET", "/tasks/next/backend", token=None, headers={"sec-fetch-site": "cross-site"}, status=403)
    assert "BERNSTEIN_AUTH_DISABLED" in api.stop().err
    assert project.decisions("announce")[0]["action"]["by"] == "api:anonymous"

    project.plan(step("a", "echo > a"))
    for flags, rule in {
        ("serve", "--host=0.0.0.0", "--port=0"): "tokens-required",
        ("serve", "--port=8052", "--allow-network=127.0.0.1:8052"): "tokens-required",
        ("serve", "--port=8052", "--allow-index=localhost:8052"): "tokens-required",
        ("serve", "--port=0", "--profile=airgap"): "airgap-tokens",
        ("run", "plan.yaml", "--port=0", "--profile=airgap"): "airgap-tokens",
    }.items():
        assert rule in project(*flags, code=2).err
    listens = [(one["action"]["authenticated"], one["allowed"]) for one in project.decisions("listen")]
    assert listens == [(False, True), *[(False, False)] * 5]
    project("audit", "verify", code=0)


def test_other_hosts_origins_and_floods_are_refused(project):
    api = Api(project, "serve", "--allow-host=tasks.example")
    port = api.address.split(":")[1]
    for headers, status in (
        ({"host": f"localhost:{port}", "origin": f"http://localhost:{port}"}, 200),
        ({"host": "Tasks.Example", "origin": "https://tasks.example"}, 200),
        ({"host": f"other.example:{port}"}, 421),
        ({"host": "[", "origin": "null"}, 421),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ):
        api("GET", "/status", headers=headers, status=status)
    api("POST", "/tasks", headers={"content-length": str(2**22 + 1)}, status=413)
    api("POST", "/health", token=None, headers={"content-length": str(2**16 + 1)}, status=413)
    refused = next(reply for _ in range(50_000) if (reply := api("GET", "/status", token="wrong")).status != 401)
    assert (refused.status, refused.headers["retry-after"]) == (429, "1")
    api.get("/status")
    api.stop()


def test_a_bad_body_gets_422_and_begins_no_run(project):
    api = Api(project)
    deep = {}
    for _ in range(40):
        deep = {"a": deep}
    for body, said in (
        (b"", "required"),
        (b"{", "JSON"),
        (b"\xff\xfe\x00", "JSON"),
        (b"[" * 200_000, "nested"),
        (b'{"title": "\\ud800", "description": ""}', "unicode"),
        (b'{"title": "t", "description": "", "metadata": {"a": NaN}}', "metadata"),
        (b'{"title": "t", "description": "", "priority": ' + b"9" * 5000 + b"}", "JSON"),
        ({"title": "t"}, "description"),
        (task(title="t" * 501), "500"),
        (task(title=" "), "empty"),
        (task(description="\0"), "NUL"),
        (task(scope="huge"), "small"),
        (task(depends_on=["none"]), "no task's id"),
        (task(parent_task_id="none"), "no task's id"),
        (task(owned_files=["../x"]), "not inside"),
        (task(completion_signals=[{"type": "hope", "value": "x"}]), "not known"),
        (task(completion_signals=[{"type": "test_passes"}]), "nothing to check"),
        (task(model="--yolo"), "model's name"),
        (task(cli="nobody"), "not known"),
        (task(repo="other"), "repo"),
        (task(needs_approval=True), "would restrict"),
        (task(metadata=deep), "levels"),
    ):
        assert said in json.dumps(api("POST", "/tasks", body, status=422).json["detail"]), body
    api("POST", "/tasks/batch", {"tasks": [task(), task(depends_on=["none"])]}, status=422)
    for method, path, body in (
        ("POST", "/tasks/batch", {"tasks": [task()], "origins": ["web"]}),
        ("POST", "/tasks/self-create", task(parent_task_id="none", read_only=True)),
        ("PATCH", "/tasks/none", {"approval_required": True}),
    ):
        assert "no effect" in api(method, path, body, status=422).json["detail"][0]["msg"]
    api.stop()
    assert not project.decisions("start_run")


def test_a_log_that_goes_wrong_is_said_and_takes_no_command(project):
    api = Api(project)
    (checkpoint := project.audit / "checkpoint").write_text(checkpoint.read_text().replace("\n3\n", "\n4\n"))
    assert "cannot be followed" in api("POST", "/tasks", task(), status=503).json["detail"]
    api("POST", "/bulletin", {"content": "hello"}, status=503)
    api("GET", "/ready", status=503)
    assert (api.get("/health")["status"], api.get("/status")["alerts"][0]["level"]) == ("degraded", "error")
    api.finish(signal.SIGTERM)


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(project):
    project.configure(max_agents=1)
    api = Api(project)
    name = api.post("sleep 3000")
    settings = f"""
headers = {{ Authorization = "Bearer {OPERATOR}" }}
parameters = {{ follow = false, force = false }}
[[operations]]
include-method = "GET"
parameters = {{ task_id = "{name}" }}
"""
    (project.base / "schemathesis.toml").write_text(settings)
    flags = ["--checks=not_a_server_error", "--seed=1", "--max-examples=25", "--generation-database=none"]
    done = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json", *flags, "--exclude-path=/stop"],
        cwd=project.base,
        env=project.env,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    assert api.get("/tasks/counts")["total"] > 10
    api.stop()
    project("audit", "verify", code=0)
