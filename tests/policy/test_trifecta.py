import json

import pytest

from tests.support.calling import CLIENT
from tests.support.outside import Echo, Server
from tests.support.project import step
from tests.support.rules import forbid, policy
from tests.support.vendors import configure_own_login

EXCEPTION = ("--allow-trifecta", "we write every ticket")


@pytest.fixture
def site(project):
    project.commit({"client.py": CLIENT})
    with Server(Echo) as server:
        server.flags = ("--allow-network", server.address)
        server.fetch = f"python3 -c \"from client import *; call('http://{server.address}/')\"; rm -r __pycache__"
        yield server


def ticket(project, script):
    project.write({".sdd/backlog/open/a.md": f"# A\n$ {script}\n$ touch a"})


def test_a_ticket_gets_no_way_out_until_the_operator_makes_a_logged_exception(project, site):
    project.configure(allow_trifecta="a stranger's word", public_repository=True)
    ticket(project, site.fetch)
    said = project(*site.flags, code=2).err
    assert f"Private: repository. Untrusted: ticket. Way out: {site.address}." in said
    assert (site.seen, project.decisions("spawn"), project.decisions("start_run")[0]["allowed"]) == ([], [], False)
    assert "needs a reason" in project(*site.flags, "--allow-trifecta", "--headless", code=2).err
    done = project("--headless", *site.flags, *EXCEPTION, code=0)
    assert (len(site.seen), EXCEPTION[1] in str(done.summary["notes"])) == (1, True)
    assert project.decisions("spawn")[0]["facts"]["trifecta_exception"] == EXCEPTION[1]
    assert EXCEPTION[1] in project("audit", "verify", code=0).out
    project("replay", code=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "flags", "code"),
    [
        ({}, "--allow-network example.org", 0),
        ({"origin": "web"}, "", 0),
        ({"origin": "web"}, "--allow-network example.org", 2),
        ({}, "--allow-network example.org --origin ci_log", 2),
        ({"origin": "chat"}, "--allow-network example.org --public-repository", 0),
        ({"origin": "chat"}, "--allow-network example.org --public-repository --mount ../shared", 2),
        ({"origin": "chat", "context_files": ["plan.yaml"]}, "--allow-network example.org --public-repository", 2),
        ({"origin": "chat"}, "--sandbox worktree --public-repository", 2),
        ({"origin": "web"}, "--allow-network any", 2),
        ({}, "--allow-network any --mount ../shared", 2),
    ],
)
def test_any_two_of_the_three_may_meet(project, fields, flags, code):
    done = project.run(step("a", "touch a"), flags=flags.split(), code=code, **fields)
    assert ("lethal-trifecta" in done.err, "a" in project.files()) == (bool(code), not code)


def test_a_dry_run_tells_a_way_out_from_a_host_that_may_be_the_models(project):
    project.plan(step("a", "touch a"), origin="web")
    dry = ("run", "plan.yaml", "--dry-run", "--allow-network")
    project(*dry, "api.anthropic.com,auth.openai.com", code=0)
    assert "Untrusted: web. Way out: example.org." in project(*dry, "api.anthropic.com,example.org", code=2).err


@pytest.mark.slow
def test_a_dry_run_counts_untracked_files_and_a_login_as_private_data(project):
    project.plan(step("a", "touch a"), origin="web")
    dry = ("run", "plan.yaml", "--dry-run", "--public-repository", "--allow-network", "example.org")
    project.configure(worktree_setup={"copy_files": ["local.cfg"]})
    project.write({"local.cfg": "mine"})
    assert "Private: untracked files." in project(*dry, code=2).err
    project.commit({"local.cfg": "everyone's"})
    project(*dry, code=0)

    project.program("claude", "#!/bin/sh")
    project.write({"bernstein.yaml": "cli: auto"})
    project(*dry, code=0)
    assert not (project.root / ".sdd").exists()
    project.write({"../home/.claude/.credentials.json": '{"claudeAiOauth": {"accessToken": "a", "refreshToken": "b"}}'})
    project(*dry, code=0)  # Claude Code's own login stays at the gateway
    configure_own_login(project)
    assert "Private: login." in project(*dry, code=2).err
    project.env["ANTHROPIC_API_KEY"] = "dummy-key-of-this-test"
    project(*dry, code=0)
    assert project.decisions("start_run") == []


def test_opening_the_whole_network_is_itself_the_logged_exception(project):
    project.run(step("a", "touch a"), flags=("--allow-network", "any"))
    assert project.json("audit", "verify")["runs"][0]["trifecta_exceptions"] == ["--allow-network any"]


@pytest.mark.slow
def test_a_rule_written_for_the_model_is_no_way_out_for_tainted_work_or_for_what_builds_on_it(project, model, site):
    project.use(model)
    project.configure(provider="openai", max_retries=1)
    done = project.run(
        step("clean", site.fetch, "touch clean"),
        step("tainted", site.fetch, '[ -n "$RETRY" ] && touch tainted', origin="ci_log"),
        step("built", site.fetch, "touch built", depends_on="tainted"),
        flags=("--profile", "airgap", "--allow-network", "127.0.0.1"),
    )
    tried = sorted((one["action"]["task"], one["allowed"]) for one in project.decisions("connect"))
    assert (tried, len(site.seen)) == ([("built", False), ("clean", True), *[("tainted", False)] * 2], 1)
    assert "--allow-trifecta REASON" in done.summary["denied"][0]
    project("replay", code=0)


def test_a_paused_run_cannot_be_given_a_way_out_without_an_exception(project, site):
    project.configure(approval="review")
    ticket(project, "true")
    project(code=3)
    assert "lethal-trifecta" in project("resume", *site.flags, code=2).err
    project("resume", *site.flags, *EXCEPTION, code=3)


def test_a_saved_plan_keeps_the_origin_of_its_goal(project):
    project.configure(internal_llm_provider="none")
    plan = project.json("-g", "$ touch a", "--origin", "chat", "--plan-only")["plan_file"]
    assert "Untrusted: chat" in project("run", plan, "--allow-network", "example.org", code=2).err


@pytest.mark.slow
def test_the_set_up_step_reaches_an_index_for_the_base_and_not_for_a_tickets_tree(project, site):
    project.commit({"package.json": "{}", ".gitignore": "node_modules\n"})
    project.configure(
        worktree_setup={"setup_command": f"{site.fetch}; mkdir -p node_modules"},
        quality_gates={"test_command": "true"},
    )
    ticket(project, f"echo '{json.dumps({'dependencies': {'x': '1'}})}' > package.json")
    done = project("--headless", "--allow-index", site.address)
    assert ([one["allowed"] for one in project.decisions("connect")], len(site.seen)) == ([True, False], 1)
    assert "--allow-trifecta REASON" in done.summary["denied"][0]


def test_a_rule_on_landing_is_told_of_the_open_network_even_once_it_is_closed(project):
    rule = forbid("web", "land", "unless { context.untrusted_input.isEmpty() || context.approved }")
    project.run(step("a", "touch a"), flags=("--allow-network", "any", *policy(project, rule)), code=3)
    project("approve", "a", code=0)
    project("resume", "--allow-network", "none", code=0)
    assert [one["facts"]["untrusted_input"] for one in project.decisions("land")] == [["open network"]] * 2
    project("replay", code=0)


def test_a_task_that_is_told_a_tainted_title_is_tainted(project):
    project.run(step("read", "true", role="analyst", origin="chat"), step("next", "touch a", depends_on="read"))
    assert "Task read" in project.output("next", "prompt")
    assert project.decisions("spawn")[1]["facts"]["untrusted_input"] == ["chat"]
