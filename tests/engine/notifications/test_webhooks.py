"""Webhooks and `notify` in real runs. The Standard Webhooks project's own library checks each signature."""

import base64
import json
import socket

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.api import Api
from tests.support.hosted import Hosted
from tests.support.metered import calls, metered
from tests.support.project import step

SECRET, OTHER = (f"whsec_{base64.b64encode(bytes(range(start, start + 32))).decode()}" for start in (0, 100))
PATH = "/in/only-the-operator-knows"


@pytest.fixture
def receiver(project):
    with Hosted() as server:
        server.route("POST", "/.*", lambda request: (204, None))
        project.env |= {"BERNSTEIN_WEBHOOK_SECRET": SECRET, "HOOK_URL": server.url + PATH}
        yield server


def trusted(project, **settings):
    project.configure(**settings)
    return project("trust", code=0).out


def heard(receiver, path=PATH, secret=SECRET):
    return [Webhook(secret).verify(request.body, request.headers) for request in receiver.seen("POST", path)]


def told(receiver, path=PATH, secret=SECRET):
    return [(body["type"], body["data"].get("task")) for body in heard(receiver, path, secret)]


def everything_kept(project):
    return b"".join(path.read_bytes() for path in (project.root / ".sdd").rglob("*") if path.is_file())


def outcomes(project):
    permits = {r["seq"] for r in project.records("gate.decision") if r["details"]["action"]["kind"] == "contact"}
    return [r["details"]["worked"] for r in project.records("effect.finished") if r["details"]["permit"] in permits]


def test_each_event_is_signed_and_logged_also_after_a_resume_and_the_url_stays_secret(project, receiver):
    project.env["OTHER_SECRET"] = OTHER
    few = {"url": f"{receiver.url}/few", "events": ["task.done"], "secret": "${OTHER_SECRET}"}
    notify = {"webhook": f"{receiver.url}/notify"}
    said = trusted(project, webhooks=[{"url": receiver.url + PATH}, few], notify=notify)
    assert f"tells {receiver.url.removeprefix('http://')} of runs" in said
    loud = step("good", f"echo {receiver.url}/in/only-the-\\operator-knows", "touch good") | {"title": "<!channel>"}
    first = project.run(loud, step("bad", "exit 1", depends_on=["good"]), flags=("--approval", "review"), code=3)
    assert told(receiver) == [("run.started", None), ("approval.needed", "good"), ("run.paused", None)]
    assert told(receiver, "/notify") == []
    project("approve", "good", code=0)
    project("resume", "--headless", code=1)
    later = [("run.started", None), ("task.completed", "good"), ("task.failed", "bad"), ("run.completed", None)]
    assert told(receiver)[3:] == later
    assert told(receiver, "/few", OTHER) == [("task.completed", "good")]
    [ending] = heard(receiver, "/notify")
    assert ending["text"] == f"Bernstein run {first.summary['run_id']} ended (failed): 1 of 2 tasks are done"
    landed = heard(receiver)[4]
    assert (landed["data"]["commit"], landed["data"]["title"]) == (project.git("rev-parse", "HEAD"), "<!channel>")
    assert "channel" not in landed["text"]
    with pytest.raises(WebhookVerificationError):
        heard(receiver, "/few")
    ids = {request.headers["webhook-id"] for request in receiver.requests}
    assert ids == {one["action"]["subject"].split()[1] for one in project.decisions("contact")}
    assert outcomes(project) == [True] * len(receiver.requests) == [True] * len(ids)
    assert "[provider key]" in project.output("good")
    for secret in (PATH, SECRET[6:], OTHER[6:]):
        assert secret.encode() not in everything_kept(project) + (said + first.text).encode()
    assert project.by_both_verifiers() == (0, 0)


def test_a_retry_has_the_same_id_and_a_refusal_is_told_and_fails_no_run(project, receiver):
    receiver.fail("POST", PATH, None, after_effect=True)
    receiver.route("POST", "/gone.*", lambda request: (404, {"error": f"Cannot POST {request.path}"}))
    trusted(project, webhooks=[{"url": "${HOOK_URL}", "events": "run.started"}, f"{receiver.url}/gone-secret"])
    done = project.run(step("a", "touch a"))
    first, second = receiver.seen("POST", PATH)
    assert (first.headers["webhook-id"], first.body) == (second.headers["webhook-id"], second.body)
    assert len(heard(receiver)) == 2
    assert "webhooks[2] was not told of run.started: it answered 404" in done.err
    assert "webhooks[2] missed 3 notices of 3" in done.err
    assert "gone-secret" not in done.text
    assert sorted(outcomes(project)) == [False, False, False, True]


@pytest.mark.slow
def test_a_receiver_that_never_answers_holds_no_task_up(project, receiver):
    # The first notice must still be under way when the run stops waiting for it, however long the run takes.
    project.patch("import bernstein.engine.notifications.receivers as it; it.TIMEOUT_S = 600")
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        trusted(project, webhooks=[f"http://127.0.0.1:{deaf.getsockname()[1]}/", "${HOOK_URL}"])
        done = project.run(step("a", "touch a"))
    assert "webhooks[1] missed 3 notices of 3, 3 since it was still behind" in done.err
    assert told(receiver)[-1] == ("run.completed", None)
    [stuck] = [r for r in project.records("effect.finished") if not r["details"]["worked"]]
    assert stuck["seq"] > project.records("run.sealed")[0]["seq"]


def test_a_url_has_no_effect_until_it_is_trusted(project, receiver):
    project.configure(notify={"webhook": receiver.url + PATH})
    done = project.run(step("a", "touch a"))
    assert "is not trusted, so these have no effect: notify.webhook" in done.err
    assert PATH not in done.text
    assert not receiver.requests + project.decisions("contact") + project.decisions("hook")


@pytest.mark.slow
def test_airgap_and_a_closed_network_bind_deliveries(project, receiver):
    trusted(project, notify={"webhook": "${HOOK_URL}"})
    name = receiver.url.removeprefix("http://")
    assert f"--allow-network {name}" in project.run(step("a", "touch a"), flags=("--profile", "airgap")).err
    assert [one["rules"] for one in project.decisions("contact")] == [["airgap-service-named"]]
    assert "is told nothing" in project.run(step("b", "touch b"), flags=("--allow-network", "none")).err
    assert not receiver.requests
    project.run(step("c", "touch c"), flags=("--profile", "airgap", "--allow-network", name))
    assert told(receiver) == [("run.completed", None)]


def test_a_missing_secret_or_a_bad_url_is_an_error_before_anything_starts(project, receiver):
    trusted(project, webhooks=["${HOOK_URL}"])
    project.plan(step("a", "touch a"))
    sound = project.env
    for change, said in [
        ({"BERNSTEIN_WEBHOOK_SECRET": ""}, "webhooks[1] needs $BERNSTEIN_WEBHOOK_SECRET, which is not set"),
        ({"BERNSTEIN_WEBHOOK_SECRET": "a-private-word"}, "is not the base64 of 24 bytes or more"),
        ({"HOOK_URL": "ftp://a-private-word"}, "webhooks[1]: this is not a URL"),
    ]:
        project.env = sound | change
        done = project.run(code=2)
        assert said in done.err
        assert "a-private-word" not in done.err
    assert not project.decisions("start_run")


@pytest.mark.slow
def test_the_budget_warns_and_a_pause_that_nobody_asked_for_reaches_the_desktop(project, receiver, model):
    project.program("notify-send", f'#!/bin/sh\necho "$1: $2 $BERNSTEIN_WEBHOOK_SECRET" >> {project.base}/shown\n')
    notify = {"desktop": True, "on_complete": False}
    metered(project, model, webhooks=[{"url": "${HOOK_URL}", "events": ["budget.warning"]}], notify=notify)
    project("trust", code=0)
    done = project.run(step("a", calls("local", "local")), flags=("--budget", "0.000001"), code=1)
    [warning] = heard(receiver)
    assert warning["data"]["spent_usd"] == done.summary["cost_usd"]
    shown = (project.base / "shown").read_text()
    assert shown == f"Bernstein: Bernstein run {done.summary['run_id']} paused (budget): 0 of 1 tasks are done \n"


@pytest.mark.slow
def test_settings_that_change_during_a_pause_tell_nobody_until_they_are_trusted_again(project, receiver):
    trusted(project, webhooks=["${HOOK_URL}"])
    project.run(step("a", "touch a"), flags=("--approval", "review"), code=3)
    project.configure(webhooks=[f"{receiver.url}/new"])
    before = len(receiver.requests)
    assert "no longer trusted" in project("resume", "--headless", code=3).err
    assert len(receiver.requests) == before
    project("trust", code=0)
    project("resume", "--headless", code=3)
    assert told(receiver, "/new") == [("run.started", None), ("run.paused", None)]


@pytest.mark.slow
def test_posted_tasks_meet_hooks_and_webhooks_too(project, receiver):
    project.write({".bernstein/hooks/pre_merge.sh": "[ ! -e bad ]"})
    trusted(project, webhooks=[{"url": "${HOOK_URL}", "events": ["task.failed"]}])
    name = Api(project).post("touch bad")
    receiver.wait_for(lambda: receiver.requests)
    data = json.loads(receiver.requests[0].body)["data"]
    assert (data["task"], data["cause"]) == (name, "hook")
