import json
import subprocess
import threading
from pathlib import Path

import pytest

from tests.features.forges.reviewer import CALL, follow_the_body, push_as_a_person
from tests.support.calling import BILL, PRICES
from tests.support.github_pulls import PULLS, REPO, TOKEN
from tests.support.project import gate, step

ONCE = ("autofix", "start", "--once")
COMMENTS = f"/repos/{REPO}/issues/1/comments"


def log(*script):
    """A job's log, with lines that the stand-in agent runs."""
    noise = [f"Collecting package-{number}" for number in range(500)]
    told = [f"$ {line}" for part in script for line in part.split("\n")]
    lines = [*noise, "##[group]Run pytest", *told, "\x1b[31mFAILED\x1b[0m test_a", "##[error]Exit 1", "Cleaning up"]
    return "".join(f"2026-01-02T03:04:05.6789012Z {line}\r\n" for line in lines)


@pytest.fixture
def branch(project, hub):
    return project.run(step("a", "echo a > a.txt"), flags=("--merge", "pr")).summary["branch"]


def fixers(project):
    return len(project.decisions("start_run")) - 1


@pytest.mark.slow
def test_a_failure_is_fixed_once_on_the_pull_requests_head_and_the_checkout_stays_as_it_is(project, hub, branch):
    head, mine = hub.tip(branch), project.commit({"mine.txt": "x"})
    project.write({"README": "uncommitted"})
    project.configure(quality_gates=gate("grep -q a a.txt"), autofix={"ignore_checks": ["preview"]})
    copy = hub.add("main", body=hub.pulls[0]["body"])
    hub.check(copy["head"]["sha"], log("echo x > stranger.txt"))
    hub.check(head, name="lint", conclusion="success")
    hub.check(head, name="preview", conclusion=None)
    slow = hub.check(head, name="slow", conclusion=None)
    hub.check(head, log("cat a.txt > fixed.txt", f"# {TOKEN}"))
    hub.statuses.append((head, {"context": "other-ci", "state": "error", "description": "Out of disk"}))
    project(*ONCE, code=0)
    assert fixers(project) == 0
    slow |= {"status": "completed", "conclusion": "timed_out", "output": {"summary": "Took too long"}}
    hub.fail("GET", ".*/check-runs", (429, None, {"retry-after": "0"}))
    project(*ONCE, code=0)
    assert (project.files(hub.tip(branch)), hub.git("rev-parse", f"{branch}^")) == ({"a.txt", "fixed.txt"}, head)
    assert (project.git("rev-parse", "HEAD"), project.read("README")) == (mine, "uncommitted")
    prompt = project.output("fix-ci", "prompt")
    assert all(said in prompt for said in ("FAILED test_a", "Took too long", "Out of disk"))
    assert not any(noise in prompt for noise in ("Collecting", "Cleaning up", "2026-01-02", TOKEN))
    assert project.decisions("spawn")[-1]["facts"]["untrusted_input"] == ["ci_log"]
    [download] = hub.storage.requests
    assert ("authorization" in download.headers, download.query) == (False, {"sig": "signed+url-secret"})
    assert hub.storage.server_address[1] in {one["action"]["port"] for one in project.decisions("contact")}
    assert "url-secret" not in json.dumps(project.records())
    assert "a fix for CI" in hub.pulls[0]["body"]
    hub.pulls.pop()
    checked = follow_the_body(project, hub)
    assert (checked.returncode, "2 verified" in checked.stdout) == (0, True), checked
    hub.check(hub.tip(branch), name="lineage gate (release)", app="ours")
    project(*ONCE, code=0)
    hub.git("branch", "-f", branch, head)
    project(*ONCE, code=0)
    assert (fixers(project), hub.tip(branch), hub.comments) == (1, head, [])
    project("audit", "verify", code=0)


@pytest.mark.slow
def test_a_check_run_holds_the_fixer_back_in_every_status_but_completed(project, hub, branch):
    hub.check(hub.tip(branch), log("echo x > fixed.txt"))
    deploy = hub.check(hub.tip(branch), name="deploy", conclusion=None)
    for deploy["status"] in ("queued", "waiting", "requested", "pending"):
        project(*ONCE, code=0)
    assert fixers(project) == 0


@pytest.mark.slow
def test_a_fine_grained_token_finds_failures_through_actions_and_is_told_what_it_lacks(project, hub, branch):
    head = hub.tip(branch)
    project.configure(autofix={"ignore_checks": ["deploy"]})
    hub.workflow_run(head, hub.check(head, log("echo x > superseded.txt"), name="old"))
    hub.workflow_run(head, hub.check(head, log("echo x > fixed.txt")))
    hub.workflow_run(head, hub.check(head, name="deploy", conclusion=None), workflow=2, status="waiting")
    without_jobs = hub.workflow_run(head, workflow=3, status="pending")
    hub.forbidden = ("/check-runs", "/actions/")
    assert "read access to Actions" in project(*ONCE, code=1).err
    hub.forbidden = ("/check-runs",)
    project(*ONCE, code=0)
    assert fixers(project) == 0
    without_jobs["status"] = "completed"
    project(*ONCE, code=0)
    assert project.files(hub.tip(branch)) == {"a.txt", "fixed.txt"}


@pytest.mark.slow
def test_the_cap_on_attempts_holds_over_restarts_and_a_person_is_told_once(project, hub, branch):
    hub.storage.route("POST", "/hook", lambda _: (204, None))
    project.env["BERNSTEIN_WEBHOOK_SECRET"] = "whsec_" + "A" * 44
    project.configure(autofix={"max_attempts": 1}, notify={"webhook": f"{hub.storage.url}/hook", "on_complete": False})
    project("trust", code=0)
    hub.check(hub.tip(branch), log("echo 1 > one.txt"))
    project(*ONCE, code=0)
    hub.check(hub.tip(branch), log("echo 2 > two.txt"), name="@everyone fixes #7")
    hub.comments += [{"id": number, "body": "Earlier"} for number in range(3)]
    hub.fail("POST", COMMENTS, after_effect=True)
    assert "needs a person" in project(*ONCE, code=1).err
    project(*ONCE, code=1)
    project(*ONCE, code=0)
    [comment], [notice] = hub.comments[3:], hub.storage.seen("POST", "/hook")
    assert (notice.json["type"], notice.json["data"]["number"]) == ("autofix.gave_up", 1)
    assert "`max_attempts` is 1" in comment["body"]
    assert "@everyone" not in comment["body"]
    [row] = project.json("autofix", "status")["pulls"]
    assert (row["state"], row["charged_usd"], fixers(project)) == ("gave_up", 5, 1)


@pytest.mark.slow
def test_pr_of_the_first_run_keeps_the_fixers_later_checkpoint(project, hub, branch):
    hub.check(hub.tip(branch), log("echo x > fixed.txt"))
    project(*ONCE, code=0)
    body = hub.pulls[0]["body"]
    project("pr", branch.removeprefix("bernstein/"), "--base=", code=0)
    assert (hub.pulls[0]["body"], hub.pulls[0]["base"]["ref"]) == (body, "main")


@pytest.mark.slow
def test_each_fixer_gets_only_what_is_left_of_the_cap_on_spend(project, hub, branch, model):
    project.use(model)
    project.commit({"call.sh": CALL})
    project.git("push", "-q", "-f", "origin", f"main:{branch}")
    project.configure("openai", prices=PRICES, autofix={"max_spend": f"{(BILL + 1) / 10**6:.6f}"})
    for name in ("one", "two", "three"):
        hub.check(hub.tip(branch), log("bash call.sh", f"echo x > {name}"))
        project(*ONCE, code=int(name == "three"))
    assert [one["action"]["conditions"]["budget"] for one in project.decisions("start_run")[1:]] == [BILL + 1, 1]
    assert "`max_spend`" in hub.comments[0]["body"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["ahead", pytest.param("back", marks=pytest.mark.slow)])
def test_a_branch_that_moved_meanwhile_is_never_overwritten(project, hub, branch, how):
    latch, moved = project.latch("fixing"), []
    hub.check(hub.tip(branch), log(latch.wait, "echo x > fixed.txt"))

    def meanwhile():
        latch.reached()
        push_as_a_person(project, hub, branch) if how == "ahead" else hub.git("branch", "-f", branch, "main")
        moved.append(hub.tip(branch))
        latch.release()

    threading.Thread(target=meanwhile, daemon=True).start()
    assert "Bernstein never force-pushes" in project(*ONCE, *latch.flags, code=1).err
    assert [hub.tip(branch)] == moved
    if how == "ahead":
        hub.check(moved[0], log("cat theirs.txt > again.txt"))
        project(*ONCE, code=0)
        assert project.files(hub.tip(branch)) == {"a.txt", "theirs.txt", "again.txt"}
        checked = follow_the_body(project, hub)
        assert (checked.returncode, "1 not from a run" in checked.stdout) == (0, True), checked


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["after:spawn", "after:run.sealed", "before:track_pull"])
def test_a_crash_neither_doubles_nor_loses_a_fix(project, hub, branch, moment):
    hub.check(hub.tip(branch), log("echo x > fixed.txt"))
    real = project.command
    project.command = [*real[:2], str(Path(__file__).parents[2] / "support/crash.py"), moment]
    project(*ONCE, code=-9)
    project.command = real
    project(*ONCE, code=0)
    assert (project.files(hub.tip(branch)), fixers(project)) == ({"a.txt", "fixed.txt"}, 1)
    assert "a fix for CI" in hub.pulls[0]["body"]


@pytest.mark.slow
def test_a_fixer_cannot_change_ci_without_a_person_and_resume_then_pushes_it(project, hub, branch):
    head = hub.tip(branch)
    hub.check(head, log("mkdir -p .github/workflows", "echo 'on: never' > .github/workflows/ci.yml"))
    project(*ONCE, code=1)
    assert (hub.tip(branch), "paused (approval)" in hub.comments[0]["body"]) == (head, True)
    project("approve", "fix-ci", code=0)
    assert "Updated https://" in project("resume", code=0).out
    assert (hub.git("rev-parse", f"{branch}^"), len(hub.pulls)) == (head, 1)


@pytest.mark.slow
def test_a_fixer_that_fails_is_not_started_again_and_a_closed_pull_request_is_let_go(project, hub, branch):
    hub.fail("GET", f"{PULLS}/1", (200, None))
    assert "not what its API describes" in project(*ONCE, code=1).err
    hub.check(hub.tip(branch), log("exit 1"))
    project(*ONCE, "--repo", "acme/other", code=0)
    project(*ONCE, "--repo", REPO.upper(), code=1)
    project(*ONCE, code=0)
    assert (fixers(project), ["found no fix" in one["body"] for one in hub.comments]) == (1, [True])
    hub.pulls[0]["state"] = "closed"
    project(*ONCE, code=0)
    assert "closed" in project("autofix", "status", code=0).out


def test_the_watcher_runs_in_the_background_and_stopping_it_pauses_its_fixer(project, hub, branch):
    latch = project.latch("fixing")
    project.write(
        {"watch.yaml": json.dumps(json.loads(project.read("bernstein.yaml")) | {"autofix": {"interval_s": 1}})}
    )
    assert "trifecta" in project("autofix", "start", "--allow-network", "any", code=2).err
    try:
        project("autofix", "start", "--config", "watch.yaml", *latch.flags, code=0)
        project.started.append(attached := project.popen("autofix", "attach", stdout=subprocess.PIPE, text=True))
        assert "running here already" in project(*ONCE, code=2).err
        hub.wait_for(lambda: hub.seen("GET", ".*/status"))
        hub.check(hub.tip(branch), log(latch.wait, "echo x > fixed.txt"))
        latch.reached()
        status = project.json("autofix", "status")
        assert (status["running"], status["pulls"][0]["state"]) == (True, "fixing")
    finally:
        project("autofix", "stop", "--timeout", 120, code=0)
    latch.abandon()
    said = attached.communicate(timeout=120)[0]
    assert all(part in said for part in ("Fixer 1 of 3 starts", "is paused", "Stopped")), said
    assert (project.json("status", code=None)["status"], hub.comments) == ("paused", [])
