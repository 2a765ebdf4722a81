"""A project in a subfolder of a repository is worked on from its own folder."""

import json

import pytest

from bernstein.config.detect.checks import detect_checks
from bernstein.config.detect.project_tree import project_tree
from bernstein.config.detect.tree import CommitFiles
from bernstein.config.project_folder import path_from_root
from tests.support.containers import Boxes
from tests.support.project import AGENT, gate, step

API = "services/my api"
PASSING = "import unittest\n\nclass T(unittest.TestCase):\n    def test_it(self):\n        assert True\n"


@pytest.fixture
def api(project):
    """The folder of one project, beside a sibling whose tests fail."""
    project.commit(
        {
            ".gitignore": ".venv\nnode_modules\n",
            f"{API}/run-agent.sh": AGENT,
            f"{API}/pyproject.toml": "",
            f"{API}/tests/test_api.py": PASSING,
            "services/web/pyproject.toml": "",
            "services/web/tests/test_web.py": PASSING.replace("True", "False"),
            "libs/shared.txt": "shared text\n",
        }
    )
    return project.root / API


def write_work(folder, *steps, **settings):
    agents = {"mine": {"command": ["bash", "run-agent.sh"]}}
    (folder / "bernstein.yaml").write_text(json.dumps({"cli": "mine", "agents": agents, "max_retries": 0, **settings}))
    (folder / "plan.yaml").write_text(json.dumps({"stages": [{"name": "all", "steps": steps}]}))


def run(project, folder, *flags, code=0):
    return project("run", "plan.yaml", "--headless", *flags, cwd=folder, code=code)


def test_paths_start_in_the_project_and_may_lead_elsewhere_in_the_repository():
    assert path_from_root("a/b", "./src/") == "a/b/src"
    assert path_from_root("a/b", ".") == "a/b"
    assert path_from_root("a/b", "..\\..\\libs/*.py") == "libs/*.py"
    assert path_from_root("a/b", "../..") == "."
    assert path_from_root("app/[id]", "*.ts") == "app/[[]id]/*.ts"
    for outside in ("../../../x", "/etc/passwd", "~/x", " "):
        with pytest.raises(ValueError, match="is not inside the repository"):
            path_from_root("a/b", outside)


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ({"pnpm-lock.yaml": "", "a/package.json": '{"scripts": {"test": "jest"}}'}, ["pnpm test"]),
        ({"yarn.lock": "", "a/package-lock.json": "", "a/package.json": '{"scripts": {"test": "x"}}'}, ["npm test"]),
        ({"go.mod": "", "a/x_test.go": "", "b/go.mod": "", "b/y_test.go": ""}, ["go test ./..."]),
        ({"pyproject.toml": "[tool.ruff]", "a/app.py": "", "b/test_b.py": PASSING}, ["ruff check ."]),
        ({".pre-commit-config.yaml": "", "a/README": ""}, ["pre-commit run --show-diff-on-failure"]),
        ({"ruff.toml": "", "go.mod": "", "Makefile": "test:\n\tpytest\n", "a/README": ""}, []),
    ],
)
def test_detection_sees_only_the_project_and_the_tools_that_its_workspace_chooses(tmp_path, files, commands):
    tree = CommitFiles(files, lambda paths: {path: files[path] for path in paths})
    assert [check.target for check in detect_checks(project_tree(tree, "a"), tmp_path)] == commands


@pytest.mark.slow
def test_init_writes_the_projects_own_settings_unless_a_folder_above_has_some(project, api):
    def init(folder, *flags):
        return json.loads(project("init", "--json", *flags, cwd=folder, code=0).out)

    made = init(api)
    assert (made["settings"], made["state_dir"]) == (str(api / "bernstein.yaml"), str(project.root / ".sdd"))
    assert made["gates"] == {"tests": "python3 -m unittest discover -q -s tests"}
    assert init(api / "tests")["settings"] == made["settings"]
    project.configure(quality_gates={"detect": False})
    assert init(project.root / "libs")["settings"] == str(project.root / "bernstein.yaml")
    assert init(project.root / "libs", "--here")["settings"] == str(project.root / "libs/bernstein.yaml")


@pytest.mark.parametrize("sandbox", ["bubblewrap", pytest.param("worktree", marks=pytest.mark.slow)])
def test_agents_and_checks_start_in_the_project_with_its_programs_and_its_paths(project, api, sandbox):
    for name, folder in {"root": ".venv/bin", "own": f"{API}/.venv/bin", "node": f"{API}/node_modules/.bin"}.items():
        program = f"{folder}/{'linter' if name == 'node' else 'tool'}"
        project.write({program: f"#!/bin/sh\necho {name}\n", f"{folder}/../pyvenv.cfg": ""})
        (project.root / program).chmod(0o755)
    signals = [
        {"type": "file_contains", "value": "made.txt :: shared text"},
        {"type": "path_exists", "value": "../../libs/shared.txt"},
        {"type": "test_passes", "value": 'test -f made.txt && test "$(tool)" = own'},
    ]
    script = ("{ tool; linter; cat ../../libs/shared.txt; } > made.txt", "touch ../web/stray")
    write_work(api, step("a", *script, completion_signals=signals), context_files=["pyproject.toml"])
    task = run(project, api, "--sandbox", sandbox).tasks["a"]
    assert project.read(f"{API}/made.txt") == "own\nnode\nshared text\n"
    assert "tests" in task["checks"]
    assert "changed files that it does not own: services/web/stray" in task["flags"]
    assert f"## Context: {API}/pyproject.toml" in project.output("a", "prompt")


@pytest.mark.slow
def test_a_paused_run_is_resumed_and_verified_from_any_folder(project, api):
    write_work(api, step("a", "touch a"), step("b", "touch b", depends_on=["a"], require_human_approval=True))
    run(project, api, code=3)
    for command in (("status",), ("approve", "b"), ("doctor",)):
        project(*command, cwd=api, code=0)
    project("resume", "--headless", cwd=project.root / "services/web", code=0)
    assert {f"{API}/a", f"{API}/b"} <= project.files()
    for command in (("audit", "verify"), ("lineage", "verify", "latest"), ("replay", "latest")):
        project(*command, cwd=api, code=0)
    assert "mine" in project("lineage", "walk", "b", cwd=api, code=0).out


@pytest.mark.slow
def test_the_files_that_define_a_projects_checks_are_protected(project, api):
    project.commit({f"{API}/Makefile": "test:\n\tsh ../../libs/verify.sh\n", "libs/verify.sh": "true\n"})
    edits = {
        "makefile": "echo '# x' >> Makefile",
        "script": "echo '# x' >> ../../libs/verify.sh",
        "settings": "touch ../web/bernstein.yaml",
        "program": "mkdir bin && touch bin/make && chmod +x bin/make",
        "moved": "mv tests/test_api.py ../web/tests/",
    }
    steps = [step(name, script) for name, script in edits.items()]
    # With the same edit, "makefile" would change nothing if it began after this one had landed.
    owner = step("owner", "sed -i '1i # y' Makefile", files=["Makefile"])
    write_work(
        api,
        *steps,
        owner,
        land="ready",
        env={"PATH": "bin:$PATH"},
        quality_gates={**gate("make test"), "detect": False},
    )
    assert run(project, api, code=3).statuses == {**dict.fromkeys(edits, "awaiting_approval"), "owner": "done"}


@pytest.mark.slow
def test_services_hooks_and_an_agents_hidden_settings_follow_the_project(project, api):
    veto = "#!/bin/sh\ntest ! -e services/*/forbidden\n"
    project.commit({f"{API}/.bernstein/hooks/pre_merge.sh": veto, f"{API}/.agent.json": "", ".agent.json": ""})
    agents = {"mine": {"command": ["bash", "run-agent.sh"], "set_aside": [".agent.json"], "litter": ["scratch"]}}
    services = {"db": {"command": "cp pyproject.toml db.pid; exec sleep 600", "ready": "test -f db.pid"}}
    look = "test -f db.pid && test ! -e .agent.json && test ! -e ../../.agent.json && touch seen scratch"
    write_work(api, step("a", look), step("b", "touch forbidden"), agents=agents, services=services)
    before = project.files()
    assert run(project, api, code=1).statuses == {"a": "done", "b": "failed"}
    assert project.files(project.git("for-each-ref", "--format=%(refname)", "refs/heads/bernstein")) == before | {
        f"{API}/seen"
    }


@pytest.mark.slow
def test_the_set_up_command_installs_into_the_project(project, api):
    install = 'mkdir -p node_modules/.bin && cp "$SOURCE" node_modules/.bin/tool && chmod +x node_modules/.bin/tool'
    project.commit({f"{API}/tool.sh": "#!/bin/sh\necho installed\n"})
    settings = {"worktree_setup": {"setup_command": install}, "env": {"SOURCE": "$PWD/tool.sh"}}
    write_work(api, step("a", "tool > said"), **settings)
    run(project, api)
    assert project.read(f"{API}/said") == "installed\n"


@pytest.mark.slow
def test_agents_and_checks_in_containers_start_in_the_project(project, api):
    write_work(
        api, step("a", "cp ../../libs/shared.txt ."), quality_gates={**gate("test -f run-agent.sh"), "detect": False}
    )
    assert run(project, api, *Boxes(project).flags).tasks["a"]["checks"] == ["tests"]
    assert project.read(f"{API}/shared.txt") == "shared text\n"


def test_a_project_that_is_not_committed_is_refused(project):
    (folder := project.root / "new").mkdir()
    project.configure()
    write_work(folder, step("a", "touch a"))
    said = run(project, folder, code=2).err
    assert "new has no committed file" in said
    assert "those in the folders above it do not apply" in said
