"""The server through what happens around it: stops, kills, other servers, and upkeep of the log."""

import asyncio
import os
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bernstein.api.serving.projection import RunProjection
from bernstein.engine.control import socket as control
from bernstein.engine.control.socket import ControlRequest
from tests.server.test_tasks import CALL, WORKER
from tests.support.api import Api, task
from tests.support.forks import children_of
from tests.support.people import People
from tests.support.project import gate, python, step


def engine_of(api):
    [child] = children_of(api.running.process.pid)
    return child


@pytest.mark.slow
def test_a_post_that_a_draining_run_takes_restarts_it(project):
    latch = project.latch("latch")
    api = Api(project, "serve", *latch.flags)
    api.post(latch.wait, "echo > a")
    latch.reached()
    api("POST", "/stop", status=200)
    api.until_record("run.draining")
    late = api.post("echo > b")
    latch.release()
    assert (api.ended(late)["status"], project.files()) == ("done", {"a", "b"})
    api.stop()


@pytest.mark.slow
def test_a_killed_engine_is_started_again_and_a_stop_outranks_an_earlier_post(project):
    latch = project.latch("latch")
    api = Api(project, "serve", *latch.flags)
    name = api.post(latch.wait, "echo > a")
    latch.reached()
    os.kill(engine_of(api), signal.SIGKILL)
    api.until_record("run.resumed")
    latch.abandon()
    latch.reached()
    api("POST", "/stop", status=200)
    api.until_record("run.draining")
    late = api.post("echo > b")
    project("stop", "--force", code=0)
    latch.abandon()
    project("audit", "verify", code=0)
    assert (len(project.records("run.resumed")), api.get("/health")["status"]) == (1, "degraded")
    for one in (name, late):
        api("POST", f"/tasks/{one}/cancel", status=200)
    api.stop()
    assert project("resume", "--headless", code=0).statuses == {name: "cancelled", late: "cancelled"}
    project("replay", "latest", code=0)


@pytest.mark.slow
def test_commands_that_meet_the_engines_end_are_each_logged_once(project):
    api = Api(project)
    name = api.post("sleep 500")

    def report(number):
        api("POST", "/stop?force=true" if number == 30 else f"/tasks/{name}/progress", {"percent": number}, status=200)

    with ThreadPoolExecutor(30) as pool:
        list(pool.map(report, range(80)))
    api.stop()
    logged = sorted(one["action"]["percent"] for one in project.decisions("report_progress"))
    assert logged == [number for number in range(80) if number != 30]
    assert "come out the same" in project("replay", "latest", code=3).out


def test_an_engine_keeps_its_run_until_the_commands_that_it_took_are_logged(tmp_path):
    async def engine():
        taken, logged = asyncio.Event(), []

        async def obey(request):
            taken.set()
            await asyncio.sleep(0.01)
            logged.append(request.command)
            return "taken"

        async with control.serve_control_socket(tmp_path, obey):
            answer = asyncio.create_task(
                asyncio.to_thread(control.send_to_engine, tmp_path, ControlRequest(command="give"))
            )
            await taken.wait()
        assert (list(logged), await answer) == (["give"], "taken")

    asyncio.run(engine())


def test_a_server_goes_on_with_no_run_that_allows_more_than_it_does(project):
    project.configure(quality_gates=gate("true"))
    wider = {
        "--sandbox=worktree": "sandbox",
        "--skip-gate=tests": "gates",
        "--allow-network=example.com": "network",
        f"--mount={project.base / 'shared'}": "mounts",
        "--public-repository": "private data",
    }
    lax = Api(project, "serve", *wider)
    lax.post("sleep 500")
    lax.stop()
    said = project("serve", "--port=0", code=2).err
    assert [what for what in wider.values() if what not in said] == []
    assert not project.records("run.resumed")


def test_a_task_joins_no_run_without_the_servers_budget_or_as_nobody(project):
    project.plan(step("first", "sleep 500"))
    run = Api(project, "run", "plan.yaml", "--profile=airgap")
    project.env["BERNSTEIN_AUTH_DISABLED"] = "1"
    api = Api(project, "serve", "--budget=1")
    assert "budget" in api("POST", "/tasks", task("true"), status=409).json["detail"]
    assert "token" in api("POST", "/tasks/first/cancel", token=None, status=403).json["detail"]
    api("POST", "/tasks/first/cancel", status=200)
    assert run.finish().statuses == {"first": "cancelled"}
    api.stop()


def test_an_operators_own_rule_on_tokens_holds_against_another_server(project):
    rule = '@id("who") @reason("say who") forbid (principal, action == Action::"listen", resource)'
    project.write({"mine.cedar": rule + " unless { context.authenticated };"})
    project.plan(step("first", "touch a"))
    project("run", "plan.yaml", "--policy=mine.cedar", code=0)
    project.env["BERNSTEIN_AUTH_DISABLED"] = "1"
    api = Api(project)
    for command in ("cancel", "approve", "close"):
        assert "say who" in api("POST", f"/tasks/first/{command}", token=None, status=403).json["detail"]
    api("POST", "/tasks/first/close", status=200)
    api.stop()


def test_a_server_that_ran_out_of_descriptors_recovers(project):
    api = Api(project)
    server, usual = api.running.process.pid, resource.getrlimit(resource.RLIMIT_NOFILE)
    with api.open("GET", "/events") as stream:
        stream.readline()
        resource.prlimit(server, resource.RLIMIT_NOFILE, (3, usual[1]))
        # It ends when the log cannot be followed.
        stream.read()
    resource.prlimit(server, resource.RLIMIT_NOFILE, usual)
    api("POST", "/bulletin", {"content": "Hi"}, status=201)
    assert api.get("/health")["status"] == "ok"
    api.stop()


@pytest.mark.slow
def test_it_serves_on_while_keys_are_replaced_and_days_archived(project):
    project.configure()
    real, project.command = project.command, [sys.executable, "-P", str(Path(__file__).parents[1] / "support/past.py")]
    project(200, "audit", "note", "Long ago", code=0)
    project.command = real
    api = Api(project)
    assert project.json("audit", "archive")["days"]
    new = project.json("keys", "rotate")[-1]
    api("POST", "/bulletin", {"content": "Rotated"}, status=201)
    project("keys", "revoke", new["id"], "--reason", "lost", code=0)
    api("POST", "/bulletin", {"content": "Revoked"}, status=201)
    assert api.ended(api.post(python(WORKER + 'assert ask(f"/tasks/{me}") == 200'), "echo > a"))["status"] == "done"
    seqs = [record["seq"] for record in api.events("after=-1&follow=false")]
    assert (seqs, api.get("/health")["status"]) == (list(range(len(seqs))), "ok")
    api.stop()


@pytest.mark.slow
def test_regulated_posts_land_only_with_another_persons_signature(project, model):
    project.use(model)
    people = People(project, "ann", "bo")
    flags = ("serve", "--profile=regulated", *people.flags, *people.key("ann"))
    project.configure(quality_gates=gate("true"))
    assert "regulated-metered" in project(*flags, "--port=0", code=2).err
    project.configure(provider="openai", quality_gates=gate("true"))
    api = Api(project, *flags)
    name = api.post(python(WORKER + CALL), "echo > a")
    api.until(name, "pending_approval")
    assert "must be signed" in api("POST", f"/tasks/{name}/approve", status=409).json["detail"]
    api("POST", f"/tasks/{name}/approve", {"signature": "by bo"}, status=409)
    project("approve", name, *people.key("bo"), code=0)
    assert (api.ended(name)["approved_by"], project.files()) == (["bo"], {"a"})
    api.stop()
    project.verify()
    project("compliance", "report", "latest", "--framework", "soc2", "-o", "../report.html", code=0)


@pytest.mark.slow
def test_fresh_gives_up_a_run_that_is_in_the_way(project):
    api = Api(project)
    name = api.post("sleep 500")
    assert "still going" in project("serve", "--port=0", "--fresh", code=2).err
    api.stop()
    assert "serve --fresh" in project("serve", "--port=0", "--approval=review", code=2).err

    api = Api(project, "serve", "--approval=review", "--fresh")
    api.until(api.post("echo > a"), "pending_approval")
    assert api.get(f"/tasks/{name}")["status"] == "abandoned"
    assert [api.get("/status")[count] for count in ("total", "open", "claimed", "pending_approval")] == [2, 0, 0, 1]
    api.stop()
    project("audit", "verify", code=0)


def test_a_run_that_ends_between_two_looks_is_not_shown_as_interrupted(project, monkeypatch):
    latch = project.latch("latch")
    project.plan(step("a", latch.wait, "touch a"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    for name in ("HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, project.env[name])
    projection = RunProjection(project.root)
    [seen] = projection.refresh().runs.values()
    assert projection.summary(seen).status == "running"
    latch.release()
    running.finish()
    assert projection.summary(seen).status == "done"
