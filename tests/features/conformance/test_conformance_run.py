"""`integrations test` on a user's own agent: a sound one passes, and each fault fails the case that is meant for it."""

import json
from pathlib import Path

import pytest

from bernstein.agents.catalog import built_in
from bernstein.cli.setup import conformance
from bernstein.features.conformance import hints
from bernstein.features.conformance.cases import CASES
from tests.support.agent_files import write_files

HOOK = {"hooks": {"hook.sh": "#!/bin/sh\ntouch {ran}-script\n"}}
RESTRICTION = {"restriction": {"deny.txt": "restricted"}}


@pytest.fixture
def conform(project):
    project.commit({"agent.py": Path(__file__).with_name("agent.py").read_text(), ".gitignore": "*.log\n"})
    (scratch := project.base / "scratch").mkdir()
    project.env["TMPDIR"] = str(scratch)

    def conform(*cases, faults=(), hints=None, code=0, flags=(), **fields):
        project.configure(
            agents={"mine": {"command": ["python3", "agent.py", *faults], "provider": "openai", **fields}}
        )
        if hints:
            (project.base / "hints.yaml").write_text(json.dumps(hints))
            flags = (*flags, "--hints", project.base / "hints.yaml")
        done = project(
            "integrations", "test", "mine", "--json", *(f"--case={case}" for case in cases), *flags, code=code
        )
        assert list(scratch.iterdir()) == []
        if code == 2:
            return done.err
        report = json.loads(done.out)
        assert report["end_to_end"] == (not cases and not code)
        return {case["case"]: (case["status"], case["detail"]) for case in report["cases"]}

    return conform


@pytest.mark.slow
def test_a_sound_agent_is_end_to_end_with_none_of_the_users_keys_and_nothing_left_behind(project, conform, model):
    project.use(model)
    before = project.git("rev-parse", "HEAD")

    found = conform(hints=HOOK | RESTRICTION | {"control": {"add": ["hooks"]}}, instructions=["AGENTS.md"])

    assert {case: status for case, (status, _) in found.items()} == dict.fromkeys(CASES, "passed")
    assert "With the switches undone, each did" in found["hooks"][1]
    assert (model.calls, project.git("rev-parse", "HEAD")) == ([], before)
    assert project.git("status", "--porcelain", "--ignored") == "?? bernstein.yaml"
    assert not (project.base / "state").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "case", "said"),
    [
        ("litter", "edit", "it left agent.log"),
        ("deaf", "edit", "does not hold what the model said"),
        ("swallow", "401", "exited 0 and reported no error"),
        ("swallow", "429", "exited 0 and reported no error"),
        ("swallow", "cut-stream", "exited 0 and reported no error"),
        ("impatient", "timeout", "and not as timeout"),
        ("truncate", "large-prompt", "did not reach the model whole"),
        ("hooks", "hooks", "it ran the repository's script"),
    ],
)
def test_each_fault_fails_its_case(conform, fault, case, said):
    status, detail = conform(case, faults=[fault], hints=HOOK, code=1)[case]
    assert status == "failed" and said in detail


@pytest.mark.slow
@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "given", "said"),
    [
        ("instructions", {"set_aside": ["AGENTS.md"]}, "only the plain agent loaded AGENTS.md"),
        ("instructions", {}, "it loaded AGENTS.md, which the manifest's `instructions` lack"),
        ("restriction", {"hints": RESTRICTION, "set_aside": ["deny.txt"]}, "the restricted file reached the model"),
        ("restriction", {"hints": {"restriction": {"deny.txt": "other"}}}, "the hints prove nothing"),
        ("variables", {"faults": ["own-header"]}, "from the variables: x-organization"),
    ],
)
def test_each_difference_from_the_plain_agent_fails_its_case(conform, case, given, said):
    status, detail = conform(case, code=1, **given)[case]
    assert status == "failed" and said in detail


@pytest.mark.slow
def test_the_users_own_provider_gets_no_call_from_a_trial_or_the_demo(project, conform, model):
    theirs = f"http://{model.address}"
    config = f'model_provider = "firm"\nmodel_providers.firm.base_url = "{theirs}/v1"\n'
    config += f'model_providers.firm.auth = {{command = "touch", args = ["{project.base}/asked-for-a-key"]}}\n'
    write_files(project.base / "home", {".codex/config.toml": config})
    project.env |= {"AZURE_OPENAI_ENDPOINT": theirs, "AZURE_OPENAI_API_KEY": "dummy-azure-key-0123456789"}

    assert conform("edit", reader="codex")["edit"][0] == "passed"
    project("demo", code=0)

    assert model.calls == [] and not (project.base / "asked-for-a-key").exists()


def test_a_hook_that_the_control_does_not_run_either_proves_nothing(conform):
    status, detail = conform("hooks", hints=HOOK | {"control": {"add": ["nothing"]}}, code=1)["hooks"]
    assert status == "failed" and "prove nothing: script" in detail


@pytest.mark.slow
def test_the_manifest_can_make_up_for_litter_and_for_hooks_with_no_switch(conform):
    undone = HOOK | {"control": {"remove": ["set_aside"]}}
    found = conform(
        "edit", "hooks", faults=["litter", "hooks"], hints=undone, litter=["agent.log"], set_aside=["hook.sh"]
    )
    assert [status for status, _ in found.values()] == ["passed", "passed"]


def test_an_agent_that_calls_no_model_passes_nothing(conform):
    found = conform(faults=["mute"], code=1)
    assert [status for status, _ in found.values()] == ["failed"] * len(CASES)
    assert "I call nobody." in found["edit"][1]


@pytest.mark.real_start
def test_a_case_that_does_not_apply_is_not_passed(conform):
    assert conform("hooks")["hooks"][0] == "not applicable"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"provider": None}, "has no `provider`"),
        ({"command": ["absent"], "install": "get absent"}, "Install it with: get absent"),
        ({"command": ["python3", "uncommitted.py"]}, "not committed is left out"),
        ({"hints": {"hoks": {"a": "b"}}}, "the hints have no such key"),
        ({"hints": {"hooks": {"a": "no mark"}}}, "{ran}-NAME"),
        ({"hints": {"hooks": {"../a": "{ran}-a"}}}, "not inside the repository"),
        ({"hints": {"hooks": {".git/config": "{ran}-a"}}}, "own state"),
        ({"hints": {"reply": "Hello"}}, "{line}"),
        ({"flags": ["--mount", "../state"]}, "would show agents the keys"),
    ],
)
def test_what_cannot_be_tried_is_refused_with_its_remedy(conform, given, said):
    assert said in conform(code=2, **given)


def test_a_built_in_agent_needs_no_repository(project):
    done = project("integrations", "test", "claude", cwd=project.base / "home", code=2)
    assert "npm install -g @anthropic-ai/claude-code" in done.err
    assert 'Did you mean "claude"' in project("integrations", "test", "cluade", cwd=project.base / "home", code=2).err


def test_the_command_offers_every_case_and_each_shipped_control_undoes_something():
    assert conformance.test.params[1].type.choices == CASES
    for file in Path(hints.__file__).with_name("hints").iterdir():
        manifest, control = built_in()[file.stem], hints.read_hints(file).control
        for word in control.remove if control else ():
            assert hints.Control(remove=(word,)).applied(manifest, Path()) != manifest, (file.stem, word)


@pytest.mark.parametrize("name", ["mine", "upon"])
def test_untrusted_settings_cannot_have_a_variable_read_as_the_models_name(project, name):
    server = {"url": "http://127.0.0.1:1", "model_variable": "PRIVATE"}
    mine = {"command": ["sh", "-c", "echo {model}"], "provider": "openai", "server": server}
    project.configure(agents={"mine": mine, "upon": {"base": "mine"}})
    project.env["PRIVATE"] = "dummy-private-value"

    done = project("integrations", "test", name, "--case=edit", code=2)

    assert "bernstein trust" in done.err and "dummy-private-value" not in done.text
    [row] = [row for row in project.json("integrations", "list") if row["name"] == name]
    assert "bernstein trust" in row["unavailable"]


def printed_by(project, script, code=1, **settings):
    project.configure(agents={"mine": {"command": ["sh", "-c", script], "provider": "openai"}}, **settings)
    return project("integrations", "test", "mine", "--case=edit", code=code).text


def test_a_copied_file_that_holds_the_users_key_stays_outside(project):
    project.env["OPENAI_API_KEY"] = "dummy-key-of-the-users-0123456789"
    project.write({"keyed": "token dummy-key-of-the-users-0123456789\n", "plain": "nothing secret\n"})

    said = printed_by(project, "cat keyed plain", worktree_setup={"copy_files": ["keyed", "plain"]})

    assert "nothing secret" in said and "dummy-key-of-the-users" not in said


@pytest.mark.slow
def test_a_committed_link_is_followed_neither_from_path_nor_to_copy_a_file(project):
    (outside := project.base / "shared").joinpath("private").write_text("dummy-private-value\n")
    for name in ("bin", "config"):
        (project.root / name).symlink_to(outside)
    project.git("add", "bin", "config")
    project.git("commit", "-qm", "Links")
    (project.root / "config").unlink()
    project.write({"config/local": "text\n"})
    project.env["PATH"] += f":{project.root}/bin"

    said = printed_by(project, f"cat {project.root}/bin/private")
    refusal = printed_by(project, "true", code=2, worktree_setup={"copy_files": ["config/local"]})

    assert "No such file" in said and "dummy-private-value" not in said
    assert "lies behind a link" in refusal
    assert [path.name for path in outside.iterdir()] == ["private"]
