"""Real npm, pnpm and Yarn workspaces, whose tests need ignored builds, work after `bernstein init`."""

import json

import pytest

from tests.support.project import step
from tests.support.toolchains import TOOLS, add_system_tools, in_shell, with_registries

pytestmark = pytest.mark.projects

PNP = "pnpEnableEsmLoader: true\n"
MANAGERS = {
    "npm": ("npm", {}, "npm test --workspaces --if-present"),
    "pnpm": ("pnpm", {"pnpm-workspace.yaml": "packages: [packages/*]\n"}, "pnpm -r test"),
    "pnpm with no root script": ("pnpm", {"pnpm-workspace.yaml": "packages: [packages/*]\n"}, None),
    "yarn 1": ("yarn", {}, None),
    "berry": ("yarn", {".yarnrc.yml": "nodeLinker: node-modules\n"}, "yarn workspaces foreach -A run test"),
    "plug'n'play": ("yarn", {".yarnrc.yml": PNP}, None),
    "plug'n'play with its own cache": ("yarn", {".yarnrc.yml": PNP + "enableGlobalCache: false\n"}, None),
}
TEST = "require('node:test')('adds', () => require('node:assert').equal(require('@x/base').two, '2s'));\n"


def make_workspace(project, tmp_path_factory, name):
    """`app` tests `base`, which is built from the build of `core`. The names are not in that order."""
    program, files, root_test = MANAGERS[name]
    add_system_tools(project)
    with_registries(project, tmp_path_factory)
    project.env["PATH"] += f":{TOOLS}/bin"
    if name == "yarn 1":
        in_shell(project, "npm install --prefix ~/classic yarn@1.22.22")
        project.env["PATH"] = f"{project.env['HOME']}/classic/node_modules/.bin:{project.env['PATH']}"
    link = "*" if name in ("npm", "yarn 1") else "workspace:*"

    def package(name, scripts, dependencies):
        fields = {"version": "1.0.0", "main": "dist/index.js", "scripts": scripts, "dependencies": dependencies}
        return {f"packages/{name}/package.json": json.dumps({"name": f"@x/{name}", **fields})}

    build = {"build": "node index.js > .out && mkdir -p dist && mv .out dist/index.js"}
    root = {"private": True, "workspaces": ["packages/*"], "scripts": {"test": root_test} if root_test else {}}
    project.commit(
        {
            **files,
            "package.json": json.dumps(root),
            ".gitignore": "node_modules\ndist\n.yarn\n.pnp.*\n",
            **package("core", build, {}),
            "packages/core/index.js": "console.log('exports.one = 1000')\n",
            **package("base", build, {"@x/core": link, "ms": "2.1.3"}),
            "packages/base/index.js": "console.log(`exports.two = '${require('ms')(2 * require('@x/core').one)}'`)\n",
            **package("app", {"test": "node --test"}, {"@x/base": link}),
            "packages/app/app.test.js": TEST,
        }
    )
    builds = "".join(f" && (cd packages/{folder} && {program} run build)" for folder in ("core", "base"))
    in_shell(project, f"{program} install{builds} && git add --all")
    project.git("commit", "-qm", "Lock the dependencies")


@pytest.mark.parametrize(
    ("name", "sandbox"),
    [
        *((name, "bubblewrap") for name in MANAGERS),
        ("pnpm", "worktree"),
        ("plug'n'play with its own cache", "worktree"),
    ],
)
def test_the_agent_runs_the_tests_a_good_change_lands_and_a_breaking_one_does_not(
    project, tmp_path_factory, name, sandbox
):
    make_workspace(project, tmp_path_factory, name)
    before, flags = project.files(), ("--sandbox", sandbox)
    project("init", *flags, code=0)
    settings = project.read("bernstein.yaml").replace("cli: auto", "cli: mine").replace("retries: 2", "retries: 0")
    project.write({"bernstein.yaml": settings + "agents: {mine: {command: [bash, agent.sh]}}\n"})
    [command] = [json.loads(line.partition(": ")[2]) for line in settings.splitlines() if "  test_command" in line]
    project.run(step("good", f"({command}) > seen 2>&1"), flags=flags)
    assert "pass 1" in project.read("seen")
    assert project.files() == {*before, "seen"}
    project.run(step("bad", "sed -i s/1000/2000/ packages/core/index.js"), flags=flags, code=1)
    assert "'4s' == '2s'" in project("logs", "--task", "bad", code=0).out


def test_with_plug_and_play_a_check_cannot_load_a_dependency_that_the_change_drops(project, tmp_path_factory):
    make_workspace(project, tmp_path_factory, "plug'n'play")
    drop = """sed -i 's/, "ms": "2.1.3"//; /"ms"/d; s/"workspace:\\*",/"workspace:*"/' packages/base/package.json"""
    project.run(step("a", drop, "yarn install", files=["packages/base/package.json", "yarn.lock"]), code=1)
    assert "tried to access ms" in project("logs", "--task", "a", code=0).out


def test_a_package_that_pnpm_injects_is_tested_as_the_change_leaves_it(project, tmp_path_factory):
    add_system_tools(project)
    with_registries(project, tmp_path_factory)
    project.env["PATH"] += f":{TOOLS}/bin"
    app = {"name": "app", "scripts": {"test": "node --test"}, "dependencies": {"@x/base": "workspace:*"}}
    project.commit(
        {
            "pnpm-workspace.yaml": "packages: [packages/*]\n",
            "package.json": json.dumps({"private": True}),
            ".gitignore": "node_modules\n",
            "packages/base/package.json": json.dumps({"name": "@x/base", "version": "1.0.0"}),
            "packages/base/index.js": "exports.two = '2s'\n",
            "packages/app/package.json": json.dumps({**app, "dependenciesMeta": {"@x/base": {"injected": True}}}),
            "packages/app/app.test.js": TEST,
        }
    )
    in_shell(project, "pnpm install --config.dedupeInjectedDeps=false && ls -d node_modules/.pnpm/@x+base@file+*")
    done = project.run(step("good", "touch a"), step("bad", "sed -i s/2s/4s/ packages/base/index.js"), code=1)
    assert done.statuses == {"good": "done", "bad": "failed"}
