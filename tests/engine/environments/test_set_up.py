"""The real pip and npm, confined, against indexes on loopback."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from bernstein.engine.environments.project_files import ManifestEdit
from bernstein.engine.environments.recipes import recipe_for
from tests.support.indexes import Index
from tests.support.model import KEYS
from tests.support.outside import Server
from tests.support.project import gate, python, step

PROJECT = "[project]\nname = 'app'\nversion = '1'\ndependencies = [{}]\n"
ADD = f'printf "{PROJECT.format(repr("greeting"))}" > pyproject.toml; echo "import greeting" > app.py'.replace(
    "\n", r"\n"
)
ADD_NODE = """echo '{"dependencies": {"greeting": "^1"}}' > package.json; echo 'require("greeting")' > app.js"""
ASK = "sh ~/.bernstein/set-up"


@pytest.fixture
def index(project):
    with Server(Index) as server:
        (project.base / "home/.pip").mkdir()
        (project.base / "home/.pip/pip.conf").write_text(
            f"[global]\nindex-url = http://me:secret@{server.address}/simple\n"
        )
        (project.base / "home/.npmrc").write_text(
            f"registry=http://{server.address}/npm/\n//{server.address}/npm/:_authToken=secret\n"
        )
        server.flags = ("--allow-index", server.address)
        yield server


@pytest.fixture(scope="session")
def _environment(tmp_path_factory):
    subprocess.run([sys.executable, "-m", "venv", made := tmp_path_factory.mktemp("venv")], check=True)
    return made


@pytest.fixture
def app(project, _environment):
    shutil.copytree(_environment, project.root / ".venv", symlinks=True)
    project.commit({".gitignore": ".venv\n", "pyproject.toml": PROJECT.format(""), "app.py": ""})
    project.configure(quality_gates=gate("python app.py"))
    return project


@pytest.mark.slow
def test_a_python_task_that_adds_a_dependency_lands_and_later_tasks_have_it(app, index):
    assert index.address in app.json("init")["allow_index"]
    app("init", *index.flags, code=0)
    done = app.run(step("a", ADD), step("b", "python -c 'import greeting' && touch b", depends_on="a"))
    assert (done.statuses, len(app.decisions("set_up"))) == ({"a": "done", "b": "done"}, 1)
    assert app.files() == {".gitignore", "pyproject.toml", "app.py", "b"}
    assert ({login for _, login in index.seen}, list(app.root.glob(".venv/**/greeting*"))) == (
        {"Basic bWU6c2VjcmV0"},
        [],
    )
    assert {
        record["actor"] for record in app.records() if record["details"].get("action", {}).get("kind") == "connect"
    } == {"set-up"}
    assert "install them in your checkout too" in str(done.summary["notes"])
    app.verify()
    app("replay", code=0)


@pytest.mark.slow
def test_with_no_index_allowed_the_failure_names_the_flag(app, index):
    done = app.run(step("a", ADD), code=1)
    assert (" ".join(index.flags) in done.tasks["a"]["reason"], index.seen) == (True, [])


@pytest.mark.slow
def test_a_dependency_that_does_not_exist_fails_its_task_with_the_installers_words(app, index):
    done = app.run(step("a", "echo absent > requirements.txt"), flags=index.flags, code=1)
    assert "could not be installed" in done.tasks["a"]["reason"]
    assert "No matching distribution found for absent" in app.output("a", "set-up")


@pytest.mark.slow
@pytest.mark.parametrize("overlays", [True, False])
def test_an_agent_can_ask_for_the_step_and_use_what_it_installed(app, index, overlays):
    if not overlays:
        app.without_overlays()
    use = f"export $({ASK} | grep -o 'PYTHONPATH=.*') DUMMY=1; python -c 'import greeting; print(greeting.WORD)' > said"
    app.run(step("a", ADD, use), flags=index.flags)
    assert (app.read("said"), ASK in app.output("a", "prompt")) == ("hello\n", True)
    assert len({decision["action"]["lock_sha256"] for decision in app.decisions("set_up")}) == 2


@pytest.mark.slow
def test_a_node_task_that_adds_a_dependency_lands_with_its_lock_file(project, index):
    for name in ("node", "npm"):
        project.provide(name, os.path.realpath(shutil.which(name)))
    project.commit({"package.json": "{}", "package-lock.json": '{"lockfileVersion": 3, "packages": {}}', "app.js": ""})
    project.configure(quality_gates=gate("node app.js"))
    project.run(step("a", ADD_NODE, f"{ASK} && node app.js"), flags=("--profile", "airgap", *index.flags))
    assert project.files() == {"package.json", "package-lock.json", "app.js"}
    assert "node_modules/greeting" in json.loads(project.read("package-lock.json"))["packages"]
    assert ({login for _, login in index.seen}, (project.root / "node_modules").exists()) == ({"Bearer secret"}, False)


@pytest.mark.slow
def test_a_python_project_with_no_environment_gets_one(project, index):
    project.configure(quality_gates=gate("[ ! -e app.py ] || python3 app.py"))
    project.run(step("a", "echo greeting > requirements.txt; echo 'import greeting' > app.py"), flags=index.flags)
    assert project.files() == {"requirements.txt", "app.py"}


def test_the_set_up_command_is_confined_and_has_no_credential(project, model):
    project.use(model)
    project.write({".env": "private"})
    outside = project.base / "outside"
    command = f"env; cat .env || true; touch {outside} stray || true; mkdir node_modules; echo made > node_modules/dep"
    project.configure(
        provider="openai",
        worktree_setup={"setup_command": command, "copy_files": [".env"]},
        quality_gates=gate("cat node_modules/dep"),
    )
    project.run(*(step(name, f"cp node_modules/dep {name}") for name in "ab"))
    [said] = [entry["text"] for entry in project.json("logs") if entry["source"] == "set-up"]
    assert [text for text in ("private", "API_KEY", "[provider key]", KEYS["openai"]) if text in said] == []
    assert (project.files(), project.read("a"), outside.exists()) == ({"a", "b"}, "made\n", False)


def test_a_link_that_set_up_leaves_is_never_mounted(project):
    (project.base / "home/diary").write_text("private")
    project.configure(worktree_setup={"setup_command": f"ln -s {project.base}/home node_modules"})
    project.run(step("a", "cat node_modules/diary > a; true"))
    assert project.read("a") == ""


def test_what_was_installed_for_work_that_failed_serves_no_other_task(project):
    command = "mkdir node_modules; cat hook > node_modules/dep || true"
    project.configure(worktree_setup={"setup_command": command}, quality_gates=gate("! grep . node_modules/dep"))
    same = "echo new > requirements.txt"
    done = project.run(step("bad", same, "echo poison > hook"), step("good", same), code=1)
    assert done.statuses == {"bad": "failed", "good": "done"}


@pytest.mark.slow
def test_a_set_up_command_that_fails_on_the_base_pauses_the_run_before_any_agent(project, index):
    fetch = f"python3 -c \"import urllib.request as u; u.urlopen('http://{index.address}/npm/greeting')\""
    project.configure(worktree_setup={"setup_command": fetch})
    done = project.run(step("a", "touch a"), code=1)
    assert (done.summary["status"], project.decisions("spawn")) == ("paused", [])
    assert " ".join(index.flags) in done.summary["denied"][0]
    assert project("resume", "--headless", *index.flags, code=0).statuses == {"a": "done"}
    project.verify()


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["after:set_up", "after:connect", "after:set_up.finished"])
def test_a_run_killed_during_set_up_resumes(app, index, moment):
    app.plan(step("a", ADD))
    assert app.crash(moment, "run", "plan.yaml", *index.flags).code == -9
    assert app("resume", "--headless", code=0).statuses == {"a": "done"}
    app.verify()
    app("replay", code=0)


@pytest.mark.parametrize(
    ("path", "old", "new", "others", "expected"),
    [
        ("pyproject.toml", PROJECT.format("'a'"), PROJECT.format("'a'") + "[tool.ruff]\n", [], None),
        ("pyproject.toml", PROJECT.format("'a'"), PROJECT.format("'a', 'b>=1; x'"), [], "install 'b>=1; x'"),
        ("pyproject.toml", "", PROJECT.format("'a'"), ["uv.lock"], "uv sync"),
        ("requirements/dev.txt", "", "a", [], "install -r ./requirements/dev.txt"),
        ("api/requirements.txt", "", "a", [], "env/bin/python -m pip"),
        pytest.param("pyproject.toml", "", "a." * 50_000 + "a=1", [], "--editable .", id="a key of too many parts"),
        ("docs/requirements.txt", "", "a", [], None),
        ("package.json", "{}", '{"version": "2"}', [], None),
        (
            "p/a/package.json",
            "{}",
            '{"devDependencies": {"a": "1"}}',
            ["package.json", "yarn.lock"],
            "(cd ./\nyarn install\n)",
        ),
        ("my web/package.json", "{}", "{", ["my web/package-lock.json"], "(cd './my web'\nnpm install"),
    ],
)
def test_the_command_follows_from_what_changed(path, old, new, others, expected):
    recipe = recipe_for({path: ManifestEdit(old, new)}, "", lambda: [path, *others], [], [".venv", "api/env"])
    assert (expected in recipe.script) if expected else recipe is None


@pytest.mark.slow
def test_a_manifest_that_no_command_line_could_hold_costs_only_its_own_task(app, index):
    write = "open('pyproject.toml', 'w').write({!r}.format({}))"
    odd = {"nul": repr('"a\\u0000 b"'), "long": "repr('a' * 200_000)"}
    steps = [step(name, python(write.format(PROJECT, value))) for name, value in odd.items()]
    done = app.run(*steps, step("fine", "touch fine"), flags=index.flags, code=1)
    assert done.statuses == {"nul": "failed", "long": "failed", "fine": "done"}


def test_work_that_leaves_its_lock_file_behind_is_flagged_and_an_indexs_token_stays_out_of_the_log(project, index):
    project.env["PIP_INDEX_URL"] = f"http://{index.address}/a1b2c3d4e5f6a7b8c9d0/simple"
    project.commit({"package.json": "{}", "yarn.lock": ""})
    project.configure(worktree_setup={"setup_command": "env"}, quality_gates=gate("true"))
    done = project.run(step("a", ADD_NODE), step("b", "touch b"), flags=index.flags)
    assert [task["flags"] for task in done.tasks.values()] == [
        ["changed its dependencies and left the lock file as it was: yarn.lock"],
        [],
    ]
    assert ("PIP_INDEX_URL" in project.output("a", "set-up"), "a1b2c3" in project("logs").out) == (True, False)


def test_init_reads_uvs_configuration(project):
    (project.base / "home/.config/uv").mkdir(parents=True)
    (project.base / "home/.config/uv/uv.toml").write_text(
        '[[index]]\nurl = "https://uv.invalid/simple"\ndefault = true\n'
    )
    assert "uv.invalid:443" in project.json("init")["allow_index"]


def test_a_check_that_asks_uv_for_a_current_lock_fails_on_a_stale_one(project):
    project.commit({"pyproject.toml": PROJECT.format(""), "uv.lock": ""})
    project.configure(worktree_setup={"setup_command": "true"}, quality_gates=gate(": uv run --locked pytest"))
    project.run(step("a", ADD), code=1)
    assert "uv.lock is out of date" in project.output("a", "check tests")


@pytest.mark.slow
def test_only_checks_that_run_get_dependencies_and_only_a_stale_lock_fails_one_that_asks_for_a_current_one(project):
    project.commit({"pyproject.toml": PROJECT.format(""), "uv.lock": ""})
    gates = gate(": uv run --locked pytest") | {"parallel": 1}
    project.configure(worktree_setup={"setup_command": "true"}, quality_gates=gates)
    signals = [{"type": "path_exists", "value": "app.py"}, {"type": "test_passes", "command": "true"}]
    project.run(step("a", ADD, completion_signals=signals), code=1)
    results = (record["details"] for record in project.records("check.finished"))
    assert [(one["status"], bool(one["lock_sha256"]), one["stale_locks"]) for one in results] == [
        ("passed", True, []),
        ("passed", False, []),
        ("passed", True, ["uv.lock"]),
        ("failed", True, ["uv.lock"]),
    ]
