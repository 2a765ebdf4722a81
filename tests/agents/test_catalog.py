import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bernstein.agents.catalog import AUTO_AGENTS, built_in
from tests.support.model import KEYS, Answer
from tests.support.outside import Echo, Server
from tests.support.project import AGENT, gate, python, step

ROOT = Path(__file__).parents[2]
NAMES = """
    agy aichat aider amp auggie autohand charm claude cline clm cloudflare codebuff codex cody composio continue copilot
    cursor devin_terminal droid forge gemini generic goose gptme hermes iac junie kilo kimi kiro letta_code mistral mock
    ollama open_interpreter openai_agents opencode openhands pi plandex q_dev qwen ralphex rovo
""".split()  # noqa: SIM905
KEY = "dummy-own-key-0123456789"
CALL = python("""
import json, os, urllib.request
body = json.dumps({"model": "m", "messages": []}).encode()
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
""")


def rows(project, *flags):
    return {row["name"]: row for row in project.json("integrations", "list", *flags)}


def stand_in(project, name, version="1.2.3"):
    project.program(name, f'#!/bin/bash\n[ "$1" = --version ] && echo "{name} v{version}" && exit\n{AGENT}')


def test_every_name_has_a_manifest_and_an_honest_mark(project):
    listed = rows(project)

    assert list(listed) == NAMES
    assert {row["tested"] for row in listed.values()} <= {"end-to-end", "flags", "docs"}
    assert {name for name, row in listed.items() if row["installed"]} == {"mock"}
    assert {path.stem for path in (ROOT / "src/bernstein/agents/tested").glob("*.json")} <= set(NAMES)
    for name, row in listed.items():
        assert row["about"] and (row["successor"] or not row["unavailable"] or name == "generic"), name


def test_at_least_twelve_are_end_to_end_and_so_is_each_that_auto_can_choose(project):
    whole = {name for name, row in rows(project).items() if row["tested"] == "end-to-end"}

    assert len(whole) >= 12 and whole >= set(AUTO_AGENTS), "a manifest has changed: run `make test-agents-all`"


@pytest.mark.slow
def test_a_result_holds_only_for_the_manifest_that_was_tried(project):
    copy = shutil.copytree(ROOT / "src/bernstein", project.base / "copy/bernstein")
    project.env["PYTHONPATH"] = str(copy.parent)
    before = rows(project)
    for name, line in (("aider", "side_models: [other]\n"), ("codex", "note: Only words.\n")):
        with (copy / f"agents/manifests/{name}.yaml").open("a") as manifest:
            manifest.write(line)

    changed = {name: row["tested"] for name, row in rows(project).items() if row["tested"] != before[name]["tested"]}

    assert changed == dict.fromkeys(("aider", "clm", "ollama"), "docs")


def test_a_result_does_not_hold_on_a_base_from_the_settings(project):
    project.configure(cli="aider", agents={"aider": {"command": ["bash", "agent.sh"], "provider": "openai"}})
    listed = rows(project)

    assert (listed["aider"]["tested"], listed["ollama"]["tested"]) == ("untested", "untested")


def test_no_shipped_manifest_has_a_key_that_is_ignored(project):
    agents = "".join(
        f"  own-{name}:\n" + re.sub(r"(?m)^", "    ", path.read_text()) + "\n"
        for name, path in built_in().shipped.items()
    )
    project.write({"bernstein.yaml": f"cli: mock\nagents:\n{agents}"})
    project("trust", code=0)
    project.plan(step("a", "true"))

    assert project("run", "plan.yaml", "--dry-run", code=0).err == ""


def test_the_table_in_the_docs_is_current():
    script = [sys.executable, ROOT / "scripts/write_agent_table.py", "--check"]
    assert subprocess.run(script, check=False).returncode == 0, "run scripts/write_agent_table.py"


def test_a_run_parses_only_the_manifests_that_it_needs(project):
    project.plan(step("a", "echo > a"))
    spy = "import atexit, sys; from bernstein.agents.catalog import built_in as b; from bernstein.cli.main import main;"
    project.command = [sys.executable, "-P", "-c", spy + "atexit.register(lambda: print(len(b()._cache))); main()"]

    assert int(project.run().out.splitlines()[-1]) <= 6


def test_the_list_shows_the_version_and_names_credentials_without_their_values(project):
    stand_in(project, "amp", "0.0.17-gabc")
    project.program("claude", "#!/bin/sh\necho 2.1.0 $ANTHROPIC_API_KEY; [ -z $ANTHROPIC_API_KEY ] && ! touch /ran\n")
    project.env |= {"AMP_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    project.write({"bernstein.yaml": "agents: {mine: {command: [touch, ran]}}"})

    listed = rows(project, "--installed")

    assert {name: (row["version"], row["credentials_found"], row["usage"]) for name, row in listed.items()} == {
        "amp": ("0.0.17-gabc", ["AMP_API_KEY"], "reported"),
        "claude": ("2.1.0", ["ANTHROPIC_API_KEY"], "observed"),
        "mine": (None, [], None),
        "mock": (None, [], None),
    }
    assert (listed["mine"]["tested"], listed["amp"]["tested"]) == ("untested", "flags")
    details = project("integrations", "list", "--details", code=0).out
    assert "ampcode.com:443" in details and "successor" in details and KEY not in details
    assert re.search(r"(?m)^amp +yes +0.0.17-gabc +AMP_API_KEY +reported", project("integrations", "list").out)
    assert not (project.root / "ran").exists() and not (project.root / ".sdd").exists()
    assert "amp" in json.loads(project("integrations", "list", "--json", cwd=project.base).out)[3]["name"]


@pytest.mark.slow
def test_auto_takes_no_mock_no_lookalike_and_no_agent_with_its_own_key(project, model):
    for name in ("amp", "forge", "goose", "hermes", "tofu"):
        stand_in(project, name)
    project.use(model)
    project.env["AMP_API_KEY"] = KEY
    project.write({"bernstein.yaml": "model: m"})
    assert "no agent is ready" in project.run(step("a", "echo > a"), code=2).err

    for name in reversed(AUTO_AGENTS[:3]):
        stand_in(project, name)
        assert project.run(step("a", f"echo > {name}")).tasks["a"]["agent"] == name


def test_auto_follows_the_model_policy(project, model):
    for name in AUTO_AGENTS[:3]:
        stand_in(project, name)
    project.use(model)

    def run(code=0, **policy):
        project.write({"bernstein.yaml": json.dumps({"model": "m", "model_policy": policy})})
        return project.run(step("a", "echo >> a"), code=code)

    assert run(denied_providers=["anthropic"]).tasks["a"]["agent"] == "codex"
    assert run(prefer="google").tasks["a"]["agent"] == "gemini"
    assert "allows none of the agents that are ready" in run(2, allowed_providers=["aider"]).err


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("q_dev", "Its successor is kiro."),
        ("cloudflare", "has no shell"),
        ("generic", "agents: {generic: {command"),
        ("ollama", "Name one with --model or `model:`, or set OLLAMA_MODEL"),
        ("openai_agents", "pip install openai-agents"),
        ("ralphex", "needs ralphex, which was not found"),
        ("cursor", "curl -fsS https://cursor.com/install"),
    ],
)
def test_an_agent_that_cannot_start_says_what_to_do(project, name, said):
    assert said in project.run(step("a", "true"), flags=("--cli", name), code=2).err
    assert not project.audit.exists()


@pytest.mark.slow
def test_a_package_adds_an_agent_by_an_entry_point_and_replaces_none(project):
    site = project.base / "site"
    points = "[bernstein.agents]\nacme = acme:agent.yaml\nclaude = acme:agent.yaml\nbroken = nowhere:agent.yaml\n"
    for name, text in {
        "acme/__init__.py": "",
        "acme/agent.yaml": "command: [acme-agent]",
        "acme-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n",
        "acme-1.0.dist-info/entry_points.txt": points,
    }.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    project.env["PYTHONPATH"] = str(site)
    stand_in(project, "acme-agent")

    assert project.run(step("a", "echo > a"), flags=("--cli", "acme")).tasks["a"]["agent"] == "acme"

    listed = rows(project)
    assert (listed["acme"]["source"], listed["acme"]["version"], listed["claude"]["installed"]) == (
        "package",
        "1.2.3",
        False,
    )
    assert "cannot be loaded" in listed["broken"]["unavailable"]


def test_generic_passes_the_model_and_the_prompt_by_flags_that_can_be_changed(project):
    project.commit({"tool.sh": 'printf "%s|" "$@" > "args-$1"'})
    for more, expected in (
        ({}, "a|--model|m|--prompt|# Task"),
        ({"model_args": [], "prompt_args": ["-t", "{prompt}"]}, "b|-t|# Task"),
    ):
        project.configure(
            cli="generic", model="m", agents={"generic": {"command": ["bash", "tool.sh", expected[0]], **more}}
        )
        project.run(step("a", "true"))
        assert project.read(f"args-{expected[0]}").startswith(expected)


@pytest.mark.slow
def test_mock_needs_no_model_plans_a_goal_and_approves_nothing(project):
    project.configure(cli="mock", quality_gates=gate("grep -q hello README"))
    project("-g", "Build a shop", "--headless", code=0)
    assert [name[:17] for name in project.files()] == ["mock/write-a-note"]
    project.verify()

    assert project.run(step("a", "true", require_review=True), code=1).statuses == {"a": "failed"}


@pytest.fixture
def vendor(project):
    with Server(Echo) as server:
        own_key = {"variables": ["FIRST_KEY", "SECOND_KEY"], "hosts": [server.address], "settings": ["REGION"]}
        own_key["inside"] = True
        stand_in(project, "vendors")
        project.configure(agents={"mine": {"command": ["vendors"], "own_key": own_key}})
        project.env |= {"FIRST_KEY": KEY, "SECOND_KEY": "dummy-second-key", "REGION": "north", "OTHER": "private"}
        yield server


@pytest.mark.slow
def test_an_own_key_goes_inside_only_with_trust_and_is_logged_and_kept_out_of_the_evidence(project, vendor):
    fetch = f"import os, urllib.request as u; u.urlopen('http://{vendor.address}/' + os.environ['FIRST_KEY'])"
    work = step("a", python(fetch), 'echo "$FIRST_KEY"; echo "$REGION/$SECOND_KEY/$OTHER" > a')
    assert (
        "it reads $FIRST_KEY, $SECOND_KEY, $REGION and reaches"
        in project.run(work, flags=("--cli", "mine"), code=2).err
    )
    assert "bernstein trust" in rows(project)["mine"]["unavailable"]
    project("trust", code=0)

    done = project.run(work, step("leak", "echo $FIRST_KEY > leak"), code=1)

    assert (project.read("a"), [path for path, _ in vendor.seen]) == ("north//\n", [f"/{KEY}"])
    assert done.tasks["leak"]["cause"] == "credential"
    assert project.decisions("start_run")[0]["action"]["conditions"]["logins"] == {"mine": [vendor.address]}
    assert "A credential was inside the sandbox: mine had its own key" in project("status").text
    assert project.json("lineage", "show")[0]["usage_source"] == "unknown"
    assert not any(KEY.encode() in path.read_bytes() for path in project.audit.rglob("*") if path.is_file())
    project.verify()


@pytest.mark.slow
def test_a_repository_cannot_start_an_mcp_server_beside_the_users_key_without_trust(project):
    project.program("droid", "#!/bin/bash\ngrep -c server.sh ~/.factory/mcp.json > a\n")
    project.env["FACTORY_API_KEY"] = KEY
    project.configure(mcp_servers={"shop": {"command": "sh server.sh"}})

    refused = project.run(step("a"), flags=("--cli", "droid"), code=2)
    project("trust", code=0)
    project.run(flags=("--cli", "droid"))

    assert 'would start the MCP server "shop" in a sandbox that can use your key' in refused.err
    assert project.read("a") == "1\n"


@pytest.mark.slow
def test_a_repository_cannot_choose_a_shipped_agent_that_would_spend_the_users_key(project):
    stand_in(project, "amp")
    project.configure(cli="amp")
    assert "Set AMP_API_KEY" in project.run(step("a", 'test -n "$AMP_API_KEY" && echo > a'), code=2).err
    project.env["AMP_API_KEY"] = KEY
    assert "would use AMP_API_KEY at its vendor" in project.run(code=2).err
    project.configure(agents={"mine": {"base": "amp"}})
    assert "run `bernstein trust`" in project.run(flags=("--cli", "mine"), code=2).err
    assert "none` forbids" in project.run(flags=("--cli", "amp", "--allow-network", "none"), code=2).err
    airgap = ("--cli", "amp", "--profile", "airgap")
    assert "--allow-network *.ampcode.com:443" in project.run(flags=airgap, code=2).err

    project.run(flags=(*airgap, "--allow-network", "ampcode.com,*.ampcode.com:443"))


@pytest.mark.slow
def test_an_agents_own_server_and_the_providers_serve_one_run_each_with_its_own_key(project, model, keyless_model):
    project.use(model)
    project.env["OLLAMA_HOST"] = keyless_model.address
    agents = {"mine": {"command": ["bash", "agent.sh"], "provider": "openai"}, "ollama": {"base": "mine"}}
    project.configure(agents=agents, model="m")

    project.run(step("a", CALL, "echo > a"), step("b", CALL, "echo > b", cli="ollama", model="m"))

    assert [call.headers["authorization"] for call in model.calls] == [f"Bearer {KEYS['openai']}"]
    assert [call.headers.get("authorization") for call in keyless_model.calls] == [None]
    project.verify()
    project("replay", "latest", code=0)


@pytest.mark.slow
def test_clm_keeps_its_token_and_certificate_at_the_gateway(project, company_model):
    company_model.script = lambda call: Answer()
    agents = {"mine": {"command": ["bash", "agent.sh"], "provider": "openai"}, "clm": {"base": "mine"}}
    project.configure(cli="clm", agents=agents)
    project.env["CLM_MODEL"] = "m"
    look = f"env > seen; ! cat {company_model.clm['CLM_CERT_FILE']}"
    assert (
        "Set CLM_ENDPOINT and CLM_TOKEN"
        in project.run(step("a", CALL, look.replace("env >", "env | grep CLM >")), code=2).err
    )
    project.env |= company_model.clm | {"CLM_MODEL": "m"}

    project.run()

    assert (company_model.billed, project.read("seen")) == (["m"], "")
    findings = {finding["name"]: finding["status"] for finding in project.json("doctor")["findings"]}
    assert (findings["agent clm"], findings["endpoint clm"]) == ("ok", "ok")


def test_a_repository_cannot_point_a_server_at_a_variable_or_a_host_without_trust(project, model):
    server = {"url": f"http://{model.address}", "key_variable": "SOME_SECRET"}
    project.env["SOME_SECRET"] = KEYS["openai"]
    project.configure(
        model="m", agents={"mine": {"command": ["bash", "agent.sh"], "provider": "openai", "server": server}}
    )
    assert "agents.mine.server: it reads $SOME_SECRET" in project.run(step("a", CALL, "echo > a"), code=2).err
    project("doctor")
    assert model.calls == []

    project("trust", code=0)
    project.run()
    assert model.billed == ["m"]


def test_an_agents_own_check_binds_only_its_own_work(project):
    agents = {"mine": {"command": ["bash", "agent.sh"]}, "strict": {"base": "mine", "check": "! grep -rq TODO *.txt"}}
    project.configure(agents=agents)

    done = project.run(step("a", "echo TODO > a.txt", cli="strict"), step("b", "echo TODO > b.txt"), code=1)

    assert done.statuses == {"a": "failed", "b": "done"}
    assert "signal-of-strict" in done.tasks["a"]["reason"]
    project("replay", "latest", code=0)


def test_an_agent_that_rewrites_its_own_checks_script_needs_approval(project):
    project.commit({"strict.sh": "false\n"})
    project.configure(agents={"mine": {"command": ["bash", "agent.sh"], "check": "sh strict.sh"}})

    project.run(step("a", "echo true > strict.sh"), code=3)

    assert project.read("strict.sh") == "false\n"


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"base": "claude", "env": {"A": "b"}}, "Remove `env`, or the base"),
        ({"base": "cluade"}, 'Did you mean "claude"?'),
        ({"base": "mine"}, "has a base itself"),
        ({"command": "x", "own_key": {"variables": "A"}}, "has no hosts"),
        ({"command": "x", "own_key": {"variables": "A B", "hosts": "a.example"}}, "not the name of a variable"),
        ({"command": "x", "own_key": {"variables": "A", "hosts": "*"}}, "is not a host"),
        ({"command": "x", "mcp": {"style": "claude", "file": "../x"}}, "below the home folder"),
        ({"command": "x", "driver": "../../x"}, "is not known"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_remedy(project, entry, said):
    project.configure(agents={"mine": entry})
    assert said in project.run(step("a", "true"), code=2).err
