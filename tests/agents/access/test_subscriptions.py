"""The shipped `claude` manifest with a login, and a script in that program's place."""

import errno
import json
import os
import time

import pytest

from bernstein.agents.logins import write_json_below
from tests.support.model import SUBSCRIPTION
from tests.support.project import AGENT, python, step
from tests.support.vendors import log_in, token

CALL = """
import os, urllib.request
def call():
    body = b'{"model": "claude-sonnet-4-6", "stream": true}'
    headers = {'authorization': 'Bearer ' + os.environ['CLAUDE_CODE_OAUTH_TOKEN']}
    url = os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages'
    urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
"""


@pytest.fixture
def login(project, vendors):
    project.program("claude", f"#!/bin/bash\n{AGENT}")
    project.commit({"tools.py": CALL, ".gitignore": "__pycache__"})
    project.write({"bernstein.yaml": "max_retries: 0\n"})
    return log_in(project, vendors, "claude")


def work(name, code="call()"):
    return step(name, f"touch {name}", python(f"from tools import *\n{code}"))


def set_tokens(login, **fields):
    document = json.loads(login.read_text())
    login.write_text(json.dumps(document | {"claudeAiOauth": document["claudeAiOauth"] | fields}))


def test_the_login_stays_outside_and_three_agents_share_one_refresh(project, vendors, login):
    before = json.loads(login.read_text())
    look = step(
        "look", "cat ~/.claude/.credentials.json > seen; env >> seen; grep -c dummy.refresh seen > count; rm seen"
    )

    done = project.run(*map(work, "abc"), look)

    after = json.loads(login.read_text())
    assert (len(vendors.accepted), vendors.reused, after["claudeAiOauth"]["refreshToken"]) == (1, 0, vendors.refresh)
    assert (after["mcpOAuth"], login.stat().st_mode & 0o777) == (before["mcpOAuth"], 0o600)
    assert [path.name for path in login.parent.iterdir()] == [login.name]
    assert (project.read("count"), "A credential was inside" in done.out) == ("0\n", False)
    assert {row["usage_source"] for row in project.json("lineage", "show") if row["task"] != "look"} == {"observed"}
    evidence = b"".join(path.read_bytes() for path in project.root.glob(".sdd/**/*") if path.is_file())
    assert [text for text in ("dummy-refresh", vendors.accepted[0]) if text.encode() in evidence] == []
    project.verify()


def test_a_budget_holds(project, vendors, login):
    done = project.run(work("a", "while True: call()"), flags=("--budget", "0.01"), code=1)
    assert (done.summary["status"], [url for url, _ in vendors.seen].count("api.anthropic.com/v1/messages")) == (
        "paused",
        3,
    )


def test_a_token_that_the_vendor_has_ended_early_is_refreshed_without_the_agent_noticing(project, vendors, login):
    set_tokens(login, accessToken=token("revoked"), expiresAt=(time.time() + 3600) * 1000)
    project.run(work("a"))
    assert [status for _, status in vendors.seen] == [401, 200, 200]


def test_a_refresh_by_the_users_own_program_is_waited_for_and_used(project, vendors, login):
    (lock := login.with_name(".oauth_refresh.lock")).mkdir()
    project.plan(work("a"))
    running = project.start("run", "plan.yaml")
    while not project.decisions("call_model") and running.process.poll() is None:
        time.sleep(0.02)
    _, tokens = vendors.refresh_for("claude", json.dumps({"refresh_token": vendors.refresh}).encode())
    set_tokens(login, accessToken=tokens["access_token"], refreshToken=vendors.refresh, expiresAt=2**42)
    lock.rmdir()
    assert (running.finish().code, len(vendors.accepted), vendors.reused) == (0, 1, 0)


def test_a_login_that_cannot_be_refreshed_pauses_the_run_and_its_file_is_left_alone(project, login):
    set_tokens(login, refreshToken="dummy-spent-token")
    before = login.read_bytes()
    done = project.run(work("a"), code=1)
    assert (done.summary["status"], "Log in again" in done.summary["notes"][0], login.read_bytes()) == (
        "paused",
        True,
        before,
    )


def test_under_airgap_the_token_service_must_be_named_too(project, vendors, login):
    flags = ("--profile", "airgap", "--allow-network", vendors.address)
    assert "--allow-network api.anthropic.com:443" in project.run(work("a"), flags=flags, code=2).err
    done = project.run(flags=(*flags, "--allow-network", "api.anthropic.com"), code=1)
    assert ("--allow-network platform.claude.com:443" in done.summary["notes"][0], vendors.seen) == (True, [])
    project("resume", "--allow-network", "platform.claude.com", "--headless", code=0)


def test_with_a_key_as_well_the_run_says_which_pays(project, model, login):
    project.use(model)
    looks = step("a", "ls -A ~ > a; env | grep -o '^[A-Z_]*\\(KEY\\|TOKEN\\)' >> a")
    assert "the API key in ANTHROPIC_API_KEY pays, and not your subscription" in project.run(looks).err
    assert project.read("a").split() == [".bernstein", "prompt.md", "ANTHROPIC_API_KEY"]
    project.env |= {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": SUBSCRIPTION}
    assert "your subscription pays, by CLAUDE_CODE_OAUTH_TOKEN" in project.run().err
    assert project.read("a").split() == [".bernstein", "prompt.md", "CLAUDE_CODE_OAUTH_TOKEN"]


def test_a_repository_cannot_choose_the_login_over_another_providers_key(project, login):
    project.configure(cli="claude", agents={})
    project.env["OPENAI_API_KEY"] = "dummy"
    assert "--cli claude" in project.run(work("a"), code=2).err
    project.run(flags=("--cli", "claude"))


def test_a_local_server_does_not_get_the_login(project, model, vendors, login):
    project.env["ANTHROPIC_BASE_URL"] = model.env["ANTHROPIC_BASE_URL"]
    done = project.run(step("a", "env | grep -o '^[A-Z_]*\\(KEY\\|TOKEN\\)' > a"), flags=model.airgap)
    assert ("and not your subscription" in done.err, project.read("a").split()) == (True, ["ANTHROPIC_API_KEY"])


def test_new_tokens_are_saved_in_a_file_that_is_mounted_by_itself(tmp_path, monkeypatch):
    def busy(*paths, **folders):
        raise OSError(errno.EBUSY, "Device or resource busy")

    (tmp_path / "login.json").write_text('{"token": "an old and rather long one"}')
    monkeypatch.setattr(os, "replace", busy)
    write_json_below(tmp_path, "login.json", {"token": "new"})
    assert [json.loads(file.read_text()) for file in tmp_path.glob("*")] == [{"token": "new"}]
