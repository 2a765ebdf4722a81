"""A check has what the manifests ask for, and not what was once installed."""

import json
import subprocess
import sys

import pytest

from bernstein.engine.environments.project_files import ManifestEdit, ProjectFiles
from bernstein.engine.environments.python_steps import declared_by
from bernstein.engine.environments.recipes import recipe_for
from bernstein.sandbox.prune_node import prune
from bernstein.sandbox.prune_python import Declared, Environment
from tests.support.project import gate, step

PROJECT = "[project]\nname = 'app'\nversion = '1'\ndependencies = [{}]\n"
LOCKED = '[[package]]\nname = "{}"\nversion = "{}"\nsource = {{ {} = "." }}\n\n'


def install(site, name, *requires, script=None):
    """Lay a package out as an installer does."""
    files = {
        f"{name}/__init__.py": "def main(): import app\n",
        f"{name}-1.dist-info/METADATA": f"Name: {name}\nVersion: 1\n"
        + "".join(f"Requires-Dist: {r}\n" for r in requires),
        f"{name}-1.dist-info/entry_points.txt": f"[console_scripts]\n{script} = {name}:main\n" if script else "",
    }
    files[f"{name}-1.dist-info/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{name}-1.dist-info/RECORD"])
    for path, text in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)


def new_environment(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return next(folder.glob("lib/*/site-packages"))


@pytest.fixture
def app(project):
    install(site := new_environment(project.root / ".venv"), "greeting", "inner")
    install(site, "inner")
    project.commit({".gitignore": ".venv\n", "requirements.txt": "greeting\n", "app.py": "import greeting\n"})
    project.configure(quality_gates=gate("python app.py"))
    return project


def test_code_that_imports_what_a_dropped_dependency_brought_fails_and_no_network_is_asked_for(app):
    done = app.run(step("a", ": > requirements.txt; echo 'import inner' > app.py"), code=1)
    assert "No module named 'inner'" in app.output("a", "check tests")
    assert (done.summary["denied"], len(list(app.root.glob(".venv/lib/*/site-packages/inner")))) == ([], 1)


@pytest.mark.slow
@pytest.mark.parametrize("wanted", ["absent", "greeting==2"])
def test_a_step_that_cannot_install_still_removes(app, wanted):
    app.run(step("a", f"echo {wanted} > requirements.txt"), code=1)
    assert "No module named 'greeting'" in app.output("a", "check tests")
    app.verify()


@pytest.mark.slow
def test_a_set_up_command_of_ones_own_does_not_keep_what_was_dropped(app):
    app.configure(quality_gates=gate("python app.py"), worktree_setup={"setup_command": "true"})
    app.run(step("a", "rm requirements.txt"), code=1)
    assert "No module named 'greeting'" in app.output("a", "check tests")


@pytest.mark.slow
def test_a_dropped_dependency_of_the_python_on_path_cannot_be_imported(project):
    install(site := new_environment(project.base / "outer"), "greeting")
    install(site, "runner", script="run-tests")
    project.env["PATH"] = f"{project.base}/outer/bin:{project.env['PATH']}"
    project.program("run-tests", "#!/bin/sh\nexec " + f"{project.base}/outer/bin/python app.py\n")
    project.commit({"requirements.txt": "greeting\n", "app.py": "import greeting\n"})
    project.configure(quality_gates=gate("PYTHONPATH=. run-tests"))
    project.run(step("a", ": > requirements.txt"), code=1)
    assert "import of greeting halted" in project.output("a", "check tests")
    project.run(step("a", ": > requirements.txt; : > app.py"))


def test_an_installer_that_stops_at_a_question_has_failed(project):
    project.configure(worktree_setup={"setup_command": "printf 'Reinstall from scratch? (Y/n) true'"})
    done = project.run(step("a", "touch a"), code=1)
    assert ("stopped at this question" in done.text, project.decisions("spawn")) == (True, [])


@pytest.mark.parametrize(
    ("before", "after", "more", "removed"),
    [
        (["web"], [], {}, {"web", "http"}),
        (["web", "http"], ["web"], {}, set()),
        (["web", "HTTP"], ["http"], {}, {"web"}),
        (["web[fast]"], ["web"], {}, {"speed"}),
        (["web", "legacy"], ["web"], {}, {"legacy"}),
        (["http"], [], {"commands": ["up"]}, set()),
        (["http", "app"], ["app"], {}, {"http"}),
        (["web"], ["web>=2"], {"unmet": True}, {"web"}),
        (["web"], ["web>=1"], {"unmet": True}, set()),
        ([], [], {"locked": ["legacy"]}, {"web", "speed"}),
    ],
)
def test_a_python_package_stays_only_while_something_needs_it(tmp_path, before, after, more, removed):
    install(tmp_path, "web", "http", "speed; extra == 'fast'", "legacy; python_version < '3'")
    install(tmp_path, "uploader", "http", script="up")
    install(tmp_path, "app", "http")
    for name in ("http", "speed", "legacy"):
        install(tmp_path, name)
    declared = Declared(before, after, ["app"], [])._replace(**more)
    assert Environment([str(tmp_path)], {}).unneeded(declared) == removed


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("requirements-dev.txt", "a \\\n  --hash=sha256:0  # why\n"),
        ("requirements.txt", "-r more/base.in\n"),
        ("pyproject.toml", "[dependency-groups]\ndev = ['a']"),
        ("pyproject.toml", "[tool.poetry.group.dev.dependencies]\na = '^1'"),
        ("libs/one/pyproject.toml", PROJECT.format("'a'")),
        ("setup.cfg", "[options]\ninstall_requires =\n  a\n"),
        ("setup.py", "NEEDS = ['a']\nsetup(install_requires=NEEDS)"),
    ],
)
def test_each_kind_of_manifest_is_read_for_what_it_drops(path, text):
    others = {"more/base.in": "a", "pyproject.toml": "[tool.uv.workspace]\nmembers = ['libs/*']"}
    declared = declared_by(ProjectFiles([path], {path: ManifestEdit(text, "")}, lambda name: others.get(name, "")), [])
    assert ("a" in declared.before, declared.after) == (True, [])


@pytest.mark.parametrize(
    ("path", "old", "new", "only_removes", "repins"),
    [
        ("pyproject.toml", PROJECT.format("'a', 'b'"), PROJECT.format("'a'"), True, False),
        ("pyproject.toml", PROJECT.format("'a'"), PROJECT.format("'b'"), False, False),
        ("uv.lock", LOCKED.format("a", 1, "registry"), "", True, False),
        ("uv.lock", LOCKED.format("a", 1, "registry"), LOCKED.format("a", 2, "registry"), False, True),
        ("package.json", '{"dependencies": {"a": "1"}}', "{}", True, False),
        ("yarn.lock", '  resolved "a-1"\n', '  resolved "a-2"\n', False, True),
    ],
)
def test_an_installer_runs_only_for_what_is_new(path, old, new, only_removes, repins):
    recipe = recipe_for({path: ManifestEdit(old, new)}, "", lambda: [path, "package.json"], [], [".venv"])
    assert (recipe.only_removes, recipe.repins) == (only_removes, repins)


def test_a_node_package_stays_only_while_something_needs_it(tmp_path):
    packages = {"": ["kept"], "libs/own": ["@scope/used"], "node_modules/kept": ["inner"]}
    packages |= {f"node_modules/{name}": [] for name in ("inner", "dropped", "@scope/used", "@scope/stray")}
    for folder, needs in packages.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "package.json").write_text(json.dumps({"dependencies": dict.fromkeys(needs, "1")}))
    (tmp_path / "node_modules/own").symlink_to("../libs/own")
    prune(tmp_path, ["", "libs/own"], {"": ["dropped", "inner"]}, {"": ["kept"]})
    left = {path.name for path in (*tmp_path.glob("node_modules/[!@]*"), *tmp_path.glob("node_modules/@scope/*"))}
    assert left == {"inner", "own", "used"}
