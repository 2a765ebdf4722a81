"""The set-up step with the real uv, pnpm, yarn and npm. Only installing those tools needs a package index."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.indexes import BASIC, PASSWORD, Index, files_with_the_password, give_the_user, private_server
from tests.support.outside import Server
from tests.support.project import gate, step

pytestmark = pytest.mark.install

PROJECT = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.11'\ndependencies = [{}]\n"
DROP = "sed -i \"s/'greeting'//\" pyproject.toml"
LOCKS = {"npm": "package-lock.json", "pnpm": "pnpm-lock.yaml", "yarn": "yarn.lock"}
ASK = "sh ~/.bernstein/set-up"


@pytest.fixture(scope="module")
def installers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installers")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", folder, "uv==0.14.0"], check=True)
    subprocess.run(["npm", "install", "--silent", "--prefix", folder, "pnpm@9.15.9", "yarn@1.22.22"], check=True)
    by_npm = {name: folder / "node_modules/.bin" / name for name in ("pnpm", "yarn")}
    return {"uv": folder / "bin/uv", "node": shutil.which("node"), "npm": shutil.which("npm"), **by_npm}


@pytest.fixture
def index(project, installers):
    for name, program in installers.items():
        project.provide(name, os.path.realpath(program))
    with Server(Index) as server:
        config, url = project.base / "home/.config", f"http://{server.address}"
        (config / "uv").mkdir(parents=True)
        (config / "uv/uv.toml").write_text(f'[[index]]\nurl = "{url}/simple"\ndefault = true\n')
        (config.parent / ".npmrc").write_text(f"registry={url}/npm/\nupdate-notifier=false\naudit=false\n")
        (config.parent / ".yarnrc").write_text(f'registry "{url}/npm/"\ndisable-self-update-check true\n')
        project.env["YARN_CACHE_FOLDER"] = str(project.base / "yarn")  # for root, yarn's usual one is not in HOME
        server.flags = ("--allow-index", server.address)
        yield server


def by_the_user(project, *command):
    subprocess.run(command, cwd=project.root, env=project.env, check=True, stdin=subprocess.DEVNULL)


def uv_project(project, dependencies):
    project.write({"pyproject.toml": PROJECT.format(dependencies), ".gitignore": ".venv\n"})
    by_the_user(project, "uv", "sync")
    files = {name: project.read(name) for name in ("pyproject.toml", "uv.lock", ".gitignore")}
    project.commit({**files, "app.py": "import greeting\n" if dependencies else ""})
    project.configure(quality_gates=gate("uv run python app.py"))


def node_project(project, tool, dependencies, **settings):
    project.write({"package.json": json.dumps({"dependencies": dependencies}), ".gitignore": "node_modules\n"})
    by_the_user(project, tool, "install")
    files = {name: project.read(name) for name in ("package.json", LOCKS[tool], ".gitignore")}
    project.commit({**files, "app.js": 'require("greeting")\n'})
    project.configure(quality_gates=gate("node app.js"), **settings)


@pytest.mark.parametrize("with_index", [False, True])
def test_a_dependency_that_a_uv_project_drops_is_gone_for_its_checks(project, index, with_index):
    uv_project(project, "'greeting'")
    drop, flags = (f"{DROP}; {ASK}", index.flags) if with_index else (DROP, ())
    project.run(step("a", drop), flags=flags, code=1)
    assert "No module named 'greeting'" in project.output("a", "check tests")
    done = project.run(step("a", drop, ": > app.py"), flags=flags)
    assert (done.summary["denied"], "greeting" in project.read("uv.lock")) == ([], not with_index)


def test_a_library_that_is_left_over_in_a_uv_project_cannot_be_imported(project, index):
    uv_project(project, "")
    by_the_user(project, "uv", "pip", "install", "greeting")
    done = project.run(step("a", "echo 'import greeting' > app.py"), step("b", "touch b"), code=1)
    assert (done.statuses, len(project.decisions("set_up"))) == ({"a": "failed", "b": "done"}, 1)


def test_a_dependency_that_a_uv_project_adds_is_installed(project, index):
    uv_project(project, "")
    project.run(
        step("a", "sed -i \"s/\\[\\]/['greeting']/\" pyproject.toml; echo 'import greeting' > app.py"),
        flags=index.flags,
    )


@pytest.mark.parametrize("tool", LOCKS)
def test_a_dependency_that_a_node_project_drops_is_gone_with_no_network(project, index, tool):
    node_project(project, tool, {"greeting": "^1"})
    project.run(step("a", "echo {} > package.json"), code=1)
    assert "Cannot find module 'greeting'" in project.output("a", "check tests")
    assert project.run(step("a", "echo {} > package.json; : > app.js")).summary["denied"] == []


@pytest.mark.parametrize("settings", [{}, {"worktree_setup": {"setup_command": "pnpm install"}}])
def test_pnpm_9_installs_into_folders_that_came_from_another_store(project, index, settings):
    node_project(project, "pnpm", {"greeting": "^1"}, **settings)
    add = """echo '{"dependencies": {"other": "npm:greeting@^1"}}' > package.json; echo 'require("other")' > app.js"""
    project.run(step("a", add), flags=index.flags)


def test_an_agents_own_installers_ask_the_users_index_and_no_other(project, index):
    uv_project(project, "")
    home = project.base / "home"
    (home / ".config/uv/uv.toml").write_text('[[index]]\nurl = "https://py.invalid/simple"\ndefault = true\n')
    (home / ".npmrc").write_text("registry=https://js.invalid/\n@corp:registry=https://corp.invalid/\n")
    (home / ".yarnrc").write_text('registry "https://yarn.invalid/"\n')
    project.commit({"package.json": "{}", ".npmrc": "fetch-retries=0\nupdate-notifier=false\n"})
    commands = ("uv add private", "npm install private", "pnpm add @corp/private")
    script = ["export UV_HTTP_RETRIES=0", *commands, "yarn config get registry > a"]
    done = project.run(step("a", *script))
    assert sorted(line.rpartition(" ")[2] for line in done.summary["denied"]) == [
        f"{name}.invalid:443" for name in ("corp", "js", "py")
    ]
    assert project.read("a").strip() == "https://yarn.invalid/"


@pytest.mark.parametrize("tool", ["pnpm", "yarn"])
def test_a_package_of_the_project_that_was_installed_as_a_copy_is_checked_as_the_task_left_it(project, index, tool):
    project.commit({"own/package.json": '{"name": "greeting", "version": "1.0.0"}', "own/index.js": ""})
    node_project(project, tool, {"greeting": "file:./own"})
    done = project.run(step("a", "echo 'throw 1' > own/index.js"), step("b", "touch own/more.js"), code=1)
    assert (done.statuses, project.read("node_modules/greeting/index.js")) == ({"a": "failed", "b": "done"}, "")


@pytest.mark.parametrize("tool", ["uv", "npm", "yarn"])
def test_an_agent_and_then_the_set_up_step_install_from_an_index_with_a_password(project, index, tool):
    uv_project(project, "") if tool == "uv" else node_project(project, tool, {})
    add = f"{tool} add greeting && node app.js"
    if tool == "uv":
        add = "uv add greeting && echo 'import greeting' > app.py && uv run python app.py"
    with private_server(project, Index, "https", (BASIC, f"Bearer {PASSWORD}")) as private:
        files = {
            ".config/uv/uv.toml": f'[[index]]\nurl = "{private.url}/simple"\ndefault = true\n',
            ".netrc": f"machine localhost login me password {PASSWORD}",
            ".npmrc": f"registry={private.url}/npm/\n//{private.address}/npm/:_authToken={PASSWORD}\n",
            ".yarnrc": f'registry "{private.url}/npm/"\n',
        }
        give_the_user(project, files)
        done = project.run(step("a", add), flags=private.flags)
    assert (done.summary["denied"], private.refused, files_with_the_password(project)) == ([], [], [])
    assert private.url in project.read(LOCKS.get(tool, "uv.lock"))
    assert {decision["action"]["set_up"] is None for decision in project.decisions("connect")} == {True, False}
