"""The files that define a check are known wherever in the repository that check runs."""

import pytest

from bernstein.engine.inspection.paths import paths_needing_attention
from bernstein.evidence.records.spec import Check, Task
from bernstein.git.repository import TreeChange

SCRIPT = '{"scripts": {"test": "jest"}, "version": "1"}'
NO_SCRIPT = SCRIPT.replace("jest", "true")


@pytest.mark.parametrize(
    ("command", "path", "after", "defines"),
    [
        ("cd c && make test", "c/Makefile", "", True),
        ("make -C ./c test", "c/Makefile", "", True),
        ("make test", "c/Makefile", "", True),
        ("cd c && make test", "docs/Makefile", "", False),
        ("cd c && make test", "c/main.c", "", False),
        ("cd 'my api' && python3 -m pytest", "my api/pytest.ini", "", True),
        ("cd web && npm run test", "web/package.json", NO_SCRIPT, True),
        ("cd web && npm run test", "web/jest.config.js", "", True),
        ("npm --prefix web test", "web/package.json", NO_SCRIPT, True),
        ("cd web && npm run test", "web/package.json", SCRIPT.replace("1", "2"), False),
        ("npx vitest run", "vite.config.js", "{test: {exclude: ['a.test.js']}}", True),
        ("npx vitest run", "vite.config.js", "{plugins: [react()]}", False),
        ("pnpm -r test", "packages/a/package.json", NO_SCRIPT, True),
        ("npm run test --workspaces", "packages/a/package.json", NO_SCRIPT, True),
        ("npm test", "examples/a/package.json", NO_SCRIPT, False),
    ],
)
def test_a_checks_own_files_are_protected_in_any_folder(command, path, after, defines):
    def before(name):
        return "test:\n\tmake -C c test\n" if name == "Makefile" else SCRIPT

    task, check = Task(id="t", title="T", description="0" * 64), Check(name="tests", kind="tests", target=command)
    found = paths_needing_attention([TreeChange(path, "modified", None)], task, [check], before, lambda _: after)
    assert found.check_files == ((path,) if defines else ())


@pytest.mark.parametrize("path", ["mise.toml", "web/.mise.local.toml", ".config/mise/conf.d/a.toml"])
@pytest.mark.parametrize(("after", "defines"), [("env._.path = ['./bin']", True), ("tools.node = '22'", False)])
def test_mises_configuration_defines_checks_apart_from_its_versions(path, after, defines):
    task, check = Task(id="t", title="T", description="0" * 64), Check(name="tests", kind="tests", target="pytest")
    found = paths_needing_attention([TreeChange(path, "added", None)], task, [check], lambda _: "", lambda _: after)
    assert found.check_files == ((path,) if defines else ())
