import signal

import pytest

from tests.support.api import Api, task
from tests.support.project import gate, processes_with, python, step
from tests.support.rules import forbid, policy


def commands(project):
    """Each that the gate saw, with who gave it."""
    decisions = [record["details"] for record in project.records("gate.decision")]
    return [(one["action"]["kind"], one["action"]["by"], one["allowed"]) for one in decisions if "by" in one["action"]]


@pytest.mark.slow
def test_a_posted_task_lands_and_the_next_gets_a_run_of_its_own(project):
    project.configure(quality_gates=gate("test ! -e bad"))
    api = Api(project)
    signals = [{"type": "file_contains", "value": "a :: one"}]
    body = task("echo one > a", completion_signals=signals, metadata={"n": [1.5]}, tenant_id="acme", role="QA")
    made = api("POST", "/api/v1/tasks", body, status=201).json
    assert {**body, "role": "qa"}.items() <= made.items()

    first = api.ended(made["id"])
    assert (first["status"], first["checks"], project.read("a")) == ("done", ["signal-1", "tests"], "one\n")
    second = api.ended(api.post("cat a > b", depends_on=[first["id"]]))
    assert (second["status"], second["depends_on"], project.read("b")) == ("done", [first["id"]], "one\n")
    assert first["created_at"] <= first["claimed_at"] <= first["completed_at"] <= second["created_at"]
    bad = api.ended(api.post("echo > bad"))
    assert (bad["status"], bad["terminal_reason"], project.files()) == ("failed", "check", {"a", "b"})
    assert "did not promote" in api("POST", "/tasks", task(depends_on=[bad["id"]]), status=409).json["detail"]

    status = api.get("/status")
    assert [status[name] for name in ("total", "open", "claimed", "done", "failed")] == [3, 0, 0, 2, 1]
    assert [(row["role"], row["done"]) for row in status["per_role"]] == [("backend", 1), ("qa", 1)]
    assert (status["cost_complete"], status["costs"]["cost_usd"]) == (False, None)
    assert [row["id"] for row in api.get("/tasks?tenant=acme")] == [first["id"]]
    page = api.get("/tasks?status=done&limit=1&offset=1")
    assert ([row["id"] for row in page["tasks"]], page["total"]) == ([second["id"]], 2)
    assert api.get("/tasks/graph")["edges"] == [{"from": first["id"], "to": second["id"]}]
    assert api("POST", f"/tasks/{first['id']}/close", status=200).json["status"] == "closed"
    api("POST", f"/tasks/{bad['id']}/close", status=409)
    api("POST", "/bulletin", {"content": "hello"}, status=201)
    assert [(row["content"], row["by"]) for row in api.get("/bulletin")] == [("hello", "api:operator")]
    assert "pydantic" not in api.stop().err
    assert {by for _, by, _ in commands(project)} == {"api:operator"}
    project.verify()
    project("replay", first["run_id"], code=0)
    project.by_both_verifiers()


@pytest.mark.slow
def test_complete_starts_the_checks_and_cannot_stand_in_for_them(project):
    project.configure(quality_gates=gate("test ! -e bad"), max_agents=2)
    good, bad = project.latch("good"), project.latch("bad")
    api = Api(project, "serve", *good.flags)
    names = [api.post("echo > good", good.wait), api.post("echo > bad", bad.wait)]
    waiting = api.post("echo > never", completion_signals=[{"type": "path_exists", "value": "never"}])
    good.reached(), bad.reached()
    api("POST", f"/tasks/{names[0]}/complete", {"result_summary": " "}, status=422)
    api("POST", "/tasks/none/complete", {"result_summary": "x"}, status=404)

    for name in (waiting, *names):
        reply = api("POST", f"/tasks/{name}/complete", {"result_summary": "It works."}, status=200).json
        assert reply["result_summary"] == "It works."
        api("POST", f"/tasks/{name}/complete", {"result_summary": "Again"}, status=409)

    assert [api.ended(name)["status"] for name in (*names, waiting)] == ["done", "failed", "failed"]
    assert project.files() == {"good"}
    good.abandon(), bad.abandon()
    api.stop()
    assert "No agent was started" in project.output(waiting)
    project("replay", "latest", code=0)


@pytest.mark.slow
def test_a_task_that_is_withdrawn_loses_its_agent_and_never_lands(project):
    project.configure(max_agents=1)
    latch = project.latch("latch")
    api = Api(project, "serve", *latch.flags)
    running = api.post("echo > a", latch.wait)
    latch.reached()
    later, blocked, failed, amended, claimed = (
        api.post("echo > x", depends_on=[running]),
        *(api.post(f"echo > {name}") for name in "bcde"),
    )
    overdue = api.post("echo > f", deadline=1)
    api.until(overdue, "failed")
    api("PATCH", f"/tasks/{running}", {"priority": 1}, status=409)
    assert api("PATCH", f"/tasks/{amended}", {"role": "docs", "priority": 1}, status=200).json["role"] == "docs"
    api("PATCH", f"/tasks/{claimed}", {"role": "qa"}, status=200)
    assert api.get("/tasks/next/qa")["id"] == claimed
    api("GET", "/tasks/next/qa", status=404)
    api("POST", f"/tasks/{blocked}/block", {"reason": "Not yet"}, status=200)
    api("POST", f"/tasks/{failed}/fail", status=200)
    assert api("POST", f"/tasks/{running}/cancel", {}, status=200).json["status"] == "cancelled"
    api("POST", f"/tasks/{running}/fail", status=409)

    api.until(amended, "done")
    assert api.get(f"/tasks/{claimed}")["status"] == "claimed"
    api("POST", f"/tasks/{claimed}/cancel", status=200)
    ended = [api.ended(name) for name in (running, later, blocked, failed)]
    assert [one["status"] for one in ended] == ["cancelled", "blocked", "blocked", "failed"]
    assert (ended[2]["terminal_reason"], project.files()) == ("Not yet", {"d"})
    latch.abandon()
    api.stop()
    assert "cancelled by api:operator" in project("status", code=0).out
    assert "Your role: docs" in project.output(amended, "prompt")
    assert [record["details"]["path"] for record in project.records("lineage.file")] == ["a", "d", "d"]
    project.verify()
    project("replay", "latest", code=0)
    project("compliance", "report", "latest", "--framework", "soc2", "-o", "../report.html", code=0)


@pytest.mark.slow
def test_a_posted_task_survives_a_killed_server_and_its_key_makes_it_once(project):
    latch, key = project.latch("latch"), {"Idempotency-Key": "order-1"}
    api, body = Api(project, "serve", *latch.flags), task(latch.wait, "echo > a")
    name = api("POST", "/tasks", body, headers=key, status=201).json["id"]
    latch.reached()
    watching = api.events()
    last = next(watching)["seq"]
    watching.close()
    api.finish(signal.SIGKILL)
    project("stop", "--force", code=0)
    assert not processes_with(str(latch.path))
    latch.abandon()

    api = Api(project, "serve", *latch.flags)
    assert api("POST", "/tasks", body, headers=key, status=201).json["id"] == name
    assert "another request" in api("POST", "/tasks", task("true"), headers=key, status=422).json["detail"]
    latch.release()
    assert (api.ended(name)["status"], project.files(), api.get("/tasks/counts")["total"]) == ("done", {"a"}, 1)
    assert api("POST", "/tasks", body, headers=key, status=201).json["status"] == "done"
    resumed = list(api.events("follow=false", headers={"Last-Event-ID": str(last)}))
    assert resumed == project.records()[last + 1 : last + 1 + len(resumed)]
    assert resumed[-1]["event_type"] == "run.sealed"
    api.stop()


@pytest.mark.slow
def test_an_approval_over_http_is_logged_and_skips_no_check(project):
    project.configure(quality_gates=gate("true"))
    api = Api(project)
    wanted, unwanted = (api.post(f"echo > {name}", approval_required=True) for name in "ab")
    patch = api.until(wanted, "pending_approval")["patch_sha256"]
    api.until(unwanted, "pending_approval")
    api("POST", f"/tasks/{wanted}/complete", {"result_summary": "Trust me"}, status=409)
    api("POST", f"/tasks/{wanted}/approve", {"patch_sha256": "0" * 64}, status=409)
    assert api("POST", "/stop?force=true", status=200).json["stopping"]
    assert api.until_record("run.stopping")["details"]["by"] == "api:operator"

    api("POST", f"/tasks/{unwanted}/reject", {"reason": "No"}, status=200)
    api("POST", f"/tasks/{wanted}/approve", {"patch_sha256": patch}, status=200)
    assert [api.ended(name)["status"] for name in (wanted, unwanted)] == ["done", "failed"]
    api.stop()
    [approval] = project.decisions("approve")
    starter = project.decisions("start_run")[0]["action"]["started_by"]
    assert (approval["action"]["by"], approval["action"]["via"], project.files()) == (starter, "api", {"a"})
    # Timing decides whether it was also checked early.
    actions = [record["details"]["action"] for record in project.records("gate.decision")]
    steps = [one["kind"] for one in actions if one.get("task") == wanted and one.get("purpose") != "early"]
    assert [kind for kind in steps if kind in ("check", "approve")] == ["check", "approve", "check"]


def test_a_run_with_a_port_takes_tasks_while_it_goes(project):
    latch = project.latch("latch")
    project.plan(step("first", latch.wait, "echo > a"))
    api = Api(project, "run", "plan.yaml", *latch.flags)
    name = api.post("cp a b", depends_on=["first"])
    assert [row["id"] for row in api.get("/tasks")] == ["first", name]
    assert "cannot listen" in project("serve", "--port", api.address.split(":")[1], code=2).err
    latch.release()
    done = api.finish()
    assert (done.code, done.statuses, project.files()) == (0, {"first": "done", name: "done"}, {"a", "b"})


WORKER = """
import json, os, urllib.request, urllib.error
me, token = os.environ["BERNSTEIN_TASK_ID"], open(os.path.expanduser("~/.bernstein/token")).read()
def ask(path, body=None, token=token):
    data = None if body is None else json.dumps(body).encode()
    url = os.environ["BERNSTEIN_SERVER_URL"] + path
    request = urllib.request.Request(url, data, {"authorization": "Bearer " + token})
    try:
        reply = urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        reply = error
    print("ASKED", reply.status, reply.read().decode(), flush=True)
    return reply.status
def sub(title="Part", **more):
    ask("/tasks/self-create", {"parent_task_id": me, "title": title, "description": "$ echo > src/part", **more})
"""
CALL = 'assert ask("/v1/chat/completions", {"model": "gpt-4o", "messages": []}) == 200'


def answers(project, name):
    return [line.split(" ", 2)[1:] for line in project.output(name).splitlines() if line.startswith("ASKED")]


@pytest.mark.slow
def test_a_worker_reports_and_adds_subtasks_within_its_own_limits(project):
    project.commit({"src/old": ""})
    api = Api(project)
    other = api.post("sleep 500")
    asks = {
        'ask(f"/tasks/{me}")': "200",
        'ask(f"/tasks/{me}/progress", {"message": "Half, with " + token, "percent": 50})': "200",
        "sub()": "201",
        "sub(estimated_minutes=5)": "201",
        'ask(f"/tasks/{me}", token="wrong")': "401",
        f'ask("/tasks/{other}")': "403",
        f'ask("/tasks/{other}/fail", {{}})': "403",
        f'ask("/tasks/{other}/complete", {{"result_summary": "x"}})': "403",
        'ask(f"/tasks/{me}/approve", {})': "403",
        'ask("/tasks", {"title": "t", "description": "d"})': "403",
        f'sub("b", parent_task_id="{other}")': "403",
        'sub("c", role="admin")': "403",
        'sub("d", owned_files=["**"])': "403",
        'sub("e", complexity="high")': "403",
        "sub(token)": "422",
        'ask(f"/tasks/{me}/progress", {"percent": 101})': "422",
    }
    name = api.post(python(WORKER + "\n".join(asks)), owned_files=["src"], origins=["web"])
    assert api.until(name, "done")["progress_log"][0]["message"] == "Half, with [session token]"
    [part] = [row for row in api.get("/tasks") if row["parent_task_id"] == name]
    api.until(part["id"], "done")
    api("POST", f"/tasks/{other}/cancel", status=200)
    api.ended(name)
    api.stop()

    assert [status for status, _ in answers(project, name)] == list(asks.values())
    assert project.files() == {"src/old", "src/part"}
    assert project.decisions("spawn")[-1]["facts"]["untrusted_input"] == ["web"]
    beyond = [one["facts"]["overreach"] for one in project.decisions("post_tasks") if not one["allowed"]]
    assert [found[-1] for found in beyond[1:]] == ["role", "files", "complexity"]
    assert not list((project.root / ".sdd/runtime/agent_tokens").iterdir())
    project.verify()
    project("replay", "latest", code=0)


@pytest.mark.slow
def test_a_subtask_cannot_undo_its_parents_signals_or_pass_by_them(project):
    api = Api(project)
    parts = 'sub("Undo", description="$ rm a"); sub("Idle", description=""); sub("Add", description="$ echo > b")'
    name = api.post("echo > a", python(WORKER + parts), completion_signals=[{"type": "path_exists", "value": "a"}])
    assert api.ended(name)["status"] == "done"
    reasons = {row["title"]: row["terminal_reason"] for row in api.get("/tasks") if row["id"] != name}
    assert (reasons, project.files()) == ({"Undo": "check", "Idle": "no_changes", "Add": None}, {"a", "b"})
    api.stop()


@pytest.mark.slow
def test_a_task_keeps_the_untrusted_origin_of_what_it_builds_on(project):
    api = Api(project)
    first = api.ended(api.post("echo > a", origins=["web"]))
    api.ended(api.post("cp a b", depends_on=[first["id"]]))
    api.stop()
    assert [one["facts"]["untrusted_input"] for one in project.decisions("spawn")] == [["web"], ["web"]]


@pytest.mark.slow
def test_cancelling_a_task_ends_its_reviewer(project):
    latch = project.latch("latch")
    api = Api(project, "serve", *latch.flags)
    script = f"case $PROMPT in '# Review'*) {latch.wait} ;; *) echo > a ;; esac"
    name = api.post(script, completion_signals=[{"type": "llm_review", "value": "Is it good?"}])
    latch.reached()
    api("POST", f"/tasks/{name}/cancel", status=200)
    assert (api.ended(name)["status"], project.files()) == ("cancelled", set())
    latch.abandon()
    api.stop()
    project.verify()
    project("replay", "latest", code=0)
    project("compliance", "report", "latest", "--framework", "soc2", "-o", "../report.html", code=0)


@pytest.mark.slow
def test_a_deadline_that_the_policy_overrules_is_asked_for_once(project):
    api = Api(project, "serve", *policy(project, forbid("never-fail", "fail_task")))
    assert api.ended(api.post("sleep 3", "echo > a", deadline=0.5))["status"] == "done"
    api.stop()
    assert [one["allowed"] for one in project.decisions("fail_task")] == [False]


@pytest.mark.slow
def test_a_worker_adds_only_so_many_subtasks_and_they_share_its_budget(project, model):
    project.use(model)
    project.commit({"call.py": WORKER + CALL})
    project.configure(provider="openai", max_cost_per_agent=0.000001, circuit_breaker=False)
    api = Api(project)
    adding = 'for n in range(21): sub(str(n), description="$ python3 call.py")'
    name = api.post("python3 call.py", python(WORKER + adding))
    assert api.ended(name)["status"] == "done"
    assert {row["terminal_reason"] for row in api.get("/tasks") if row["id"] != name} == {"task_budget"}
    api.stop()
    assert ([status for status, _ in answers(project, name)], len(model.billed)) == (["200", *["201"] * 20, "403"], 1)


@pytest.mark.slow
def test_one_budget_holds_for_all_of_a_servers_runs(project, model):
    project.use(model)
    project.configure(provider="openai")
    api = Api(project, "serve", "--budget=0.000001")
    assert api.ended(api.post(python(WORKER + CALL), "echo > a"))["status"] == "done"
    assert api.get("/status")["total_cost_usd"] > 0
    assert "is spent" in api("POST", "/tasks", task("true"), status=402).json["detail"]
    api.stop()


@pytest.mark.slow
def test_a_server_that_could_run_nothing_says_so_and_begins_no_run(project):
    project.write({"bernstein.yaml": "max_retries: 0"})
    assert "no agent is ready" in project("serve", "--port=0", code=2).err
    project.configure()
    api = Api(project)
    project.write({"bernstein.yaml": "max_retries: 0"})
    assert "no agent is ready" in api("POST", "/tasks", task("true"), status=503).json["detail"]
    assert (api.get("/health")["status"], api.get("/tasks")) == ("degraded", [])
    project.configure()
    assert (api.ended(api.post("echo > a"))["status"], api.get("/health")["status"]) == ("done", "ok")
    api.stop()


@pytest.mark.slow
def test_a_task_joins_no_run_that_lacks_the_servers_restrictions(project):
    lax = Api(project)
    name = lax.post("sleep 500")
    strict = Api(project, "serve", "--approval=review")
    assert "other flags" in strict("POST", "/tasks", task("true"), status=409).json["detail"]
    strict("POST", f"/tasks/{name}/cancel", status=200)
    strict.ended(name)
    strict.until(strict.post("echo > a"), "pending_approval")
    lax.stop(), strict.stop()


def test_a_rule_can_close_one_way_of_approving(project):
    rule = '@id("by-hand") forbid (principal, action == Action::"approve", resource) when { context.via == "api" };'
    project.write({"rules.cedar": rule})
    api = Api(project, "serve", "--policy=rules.cedar", "--approval=review")
    api.until(name := api.post("echo > a"), "pending_approval")
    assert "by-hand" in api("POST", f"/tasks/{name}/approve", status=403).json["detail"]
    project("approve", name, code=0)
    assert api.ended(name)["status"] == "done"
    api.stop()
