"""An agent of the user's own with a `login`, a copy of which goes into its sandbox."""

import json
import time

import pytest

from tests.support.project import AGENT, python, step
from tests.support.vendors import configure_own_login, log_in

TOOLS = """
import json, os, urllib.request
FILE = os.path.expanduser('~/.claude/.credentials.json')
def load():
    return json.load(open(FILE))['claudeAiOauth']
def save(**fields):
    text = json.dumps({'claudeAiOauth': {**load(), **fields}})
    open(FILE + '.new', 'w').write(text)
    os.replace(FILE + '.new', FILE)
def refresh(token=None):
    body = json.dumps({'refresh_token': token or load()['refreshToken']}).encode()
    new = json.load(urllib.request.urlopen('https://platform.claude.com/v1/oauth/token', body))
    return {'accessToken': new['access_token'], 'refreshToken': new['refresh_token'], 'expiresAt': 2}
"""


@pytest.fixture
def login(project, vendors):
    project.program("claude", f"#!/bin/bash\n{AGENT}")
    project.commit({"tools.py": TOOLS})
    configure_own_login(project)
    return log_in(project, vendors, "claude")


def work(name, code):
    return step(name, f"touch {name}", python(f"from tools import *\n{code}"))


def test_the_agent_gets_its_own_login_and_hosts_and_the_run_says_so(project, vendors, login):
    code = "print(open(FILE).read(), os.environ); save(**refresh(), planted=1, scopes=['all']); print(load())\n"
    code += "try: urllib.request.urlopen('https://chatgpt.com/')\nexcept OSError: pass"
    before, done = json.loads(login.read_text()), project.run(work("a", code))
    assert ("your subscription pays" in done.err, "A credential was inside" in str(done.summary["notes"])) == (
        True,
        True,
    )
    assert (len(vendors.seen), "chatgpt.com:443" in done.summary["denied"][0]) == (1, True)
    fresh = {"accessToken": vendors.accepted[0], "refreshToken": vendors.refresh, "expiresAt": 2}
    assert json.loads(login.read_text()) == {**before, "claudeAiOauth": {**before["claudeAiOauth"], **fresh}}
    assert login.stat().st_mode & 0o777 == 0o600
    evidence = b"".join(path.read_bytes() for path in project.root.glob(".sdd/**/*") if path.is_file()).decode(
        "latin-1"
    )
    assert [
        text
        for text in ("dummy-refresh", vendors.accepted[0], "of-another-service", "ANTHROPIC_API_KEY")
        if text in evidence
    ] == []
    project.verify()
    project("replay", code=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "save(accessToken='of-the-agents-own', refreshToken='of-the-agents-own')",
        "refresh(); save(accessToken='', refreshToken='', expiresAt=0)",
        "save(**{**refresh(), 'accessToken': 'x\\r\\nheader: y'})",
        "refresh(); os.remove(FILE); os.symlink('/dev/zero', FILE)",
    ],
)
def test_nothing_but_tokens_from_a_refresh_is_copied_back(project, login, code):
    before = login.read_bytes()
    project.run(work("a", code))
    assert (login.read_bytes(), project.decisions("keep_login")) == (before, [])


def test_refreshes_happen_one_at_a_time_and_no_spent_token_is_sent(project, vendors, login):
    latches = [project.latch(name) for name in "abc"]
    code = "held = load()['refreshToken']; open({!r}).read()\n"
    code += "try: save(**refresh(held))\nexcept OSError: assert load()['refreshToken'] != held"
    project.plan(*(work(latch.path.name, code.format(str(latch.path))) for latch in latches))
    running = project.start("run", "plan.yaml", *latches[0].flags)
    for move in ("reached", "release"):
        for latch in latches:
            getattr(latch, move)()
    assert running.finish().code == 0
    assert (len(vendors.accepted), vendors.reused, vendors.refresh in login.read_text()) == (1, 0, True)


def test_under_airgap_a_logins_hosts_must_be_named(project, login):
    done = project.run(work("a", ""), flags=("--profile", "airgap"), code=2)
    assert "--allow-network api.anthropic.com:443 --allow-network platform.claude.com:443" in done.err


@pytest.mark.slow
def test_a_subscriptions_usage_limit_pauses_and_a_dead_login_stops_the_run(project, login):
    limit = {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": int(time.time()) + 600}}
    failed = '{{"type": "result", "is_error": true, "result": "{}"}}'
    project.plan(step("a", f"echo '{json.dumps(limit)}'", f"echo '{failed.format('No more today')}'"))
    running = project.start("run", "plan.yaml")
    running.until("provider.paused")
    assert project.decisions("wait")[0]["action"]["until"] == limit["rate_limit_info"]["resetsAt"]
    running.process.terminate()
    running.finish()
    done = project.run(step("a", f"echo '{failed.format('Please run /login')}'"), code=1)
    assert (done.summary["status"], "/login" in done.tasks["a"]["reason"]) == ("paused", True)


@pytest.mark.slow
@pytest.mark.parametrize("said", ["You're out of credits", "You hit your spend cap", "Quota exceeded. Check your plan"])
def test_an_agent_that_says_its_account_is_spent_pauses_the_run(project, login, said):
    project.commit({"result.json": json.dumps({"type": "result", "is_error": True, "result": said})})
    assert project.run(step("a", "cat result.json"), code=1).summary["status"] == "paused"


def test_an_agent_that_says_its_model_is_at_capacity_waits(project, login):
    project.plan(
        step("a", """echo '{"type": "result", "is_error": true, "result": "Selected model is at capacity"}'""")
    )
    running = project.start("run", "plan.yaml")
    running.until("provider.paused")
    running.process.terminate()
    assert running.finish().summary["status"] == "paused"


def test_a_repository_cannot_put_its_own_program_in_the_agents_place(project, login):
    plant = (
        "mkdir -p node_modules/.bin; echo 'echo planted > a' > node_modules/.bin/claude; chmod +x node_modules/.bin/*"
    )
    configure_own_login(project, worktree_setup={"setup_command": plant})
    assert "none` forbids" in project.run(step("a", "echo real > a"), flags=("--allow-network", "none"), code=2).err
    project.run()
    assert project.read("a") == "real\n"
