"""Which checks are found in a tree, and how the settings add to them or turn them off."""

import json
from pathlib import Path

import pytest

from bernstein.config.common_keys import NAME
from bernstein.config.detect.checks import detect_checks
from bernstein.config.detect.first_settings import first_settings
from bernstein.config.detect.tree import CommitFiles
from bernstein.config.reading import document
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.settings import read_settings

PYTEST, UNITTEST = "def test_it(): pass\n", "import unittest\nclass T(unittest.TestCase):\n  def test_it(s): pass\n"
RUST, GO = "#[test]\nfn it() {}\n", {"go.mod": "", "a.go": "", "a_test.go": ""}
PY, CARGO = "python3 -m pytest -q", "cargo test --offline"


def package(test=None, scripts=(), **fields):
    return json.dumps({"scripts": {**({"test": test} if test else {}), **dict(scripts)}, **fields})


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


def checks_of(files, checkout=Path("/nonexistent")):
    return detect_checks(CommitFiles(files, lambda paths: {path: files[path] for path in paths}), checkout)


WORKSPACE = {"p/a/package.json": package("mocha", name="@x/a"), "p/b/package.json": package("mocha")}
MIXED = {"test_a.py": UNITTEST, "package.json": package("jest", {"lint": "eslint ."}), **under("svc", GO)}

BUILD = {"build": "tsc"}
BUILT_WORKSPACE = {
    "p/app/package.json": package("mocha", BUILD, name="app", main="dist/a.js", dependencies={"ui": "*", "src": "*"}),
    "p/ui/package.json": package(None, BUILD, name="ui", exports={".": ["./out/a.js"]}, dependencies={"z-core": "*"}),
    "p/z/package.json": package(None, BUILD, name="z-core", main="lib", devDependencies={"ui": "*"}),
    "p/src/package.json": package(None, BUILD, name="src", main="./index"),
    "p/src/index.js": "",
    "p/site/package.json": package(None, {"build": "next build"}, name="site", dependencies={"ui": "*"}),
}
BUILDS = "(cd p/z && {0} run build) && (cd p/ui && {0} run build) && "
LOADS_BUILD = {"test/a.js": "require('..')"}

CASES = {
    "tests that load their package's build": (
        {"package.json": package("mocha", BUILD, main="dist/a.js"), **LOADS_BUILD},
        {"tests": "npm run build && npm test"},
    ),
    "tests that are themselves built": (
        {"package.json": package("node --test build/", {"prepare": "tsc"})},
        {"tests": "npm run prepare && npm test"},
    ),
    "tests that load only the source": (
        {"package.json": package("vitest", BUILD, main="dist/a.js"), "a.test.ts": "import a from './a'; it('build')"},
        {"tests": "npm test"},
    ),
    "a committed build": (
        {"package.json": package("mocha", BUILD, main="dist/a.js"), "dist/a.js": "", **LOADS_BUILD},
        {"tests": "npm test"},
    ),
    "a test script that builds": (
        {"package.json": package("mocha", {"build": "x", "pretest": "npm run build"}, main="a.js"), **LOADS_BUILD},
        {"tests": "npm test"},
    ),
    "a pretest script, which Yarn Berry does not run": (
        {"package.json": package("mocha", {"pretest": "tsc", **BUILD}, main="a.js"), "yarn.lock": "", **LOADS_BUILD},
        {"tests": "yarn run build && yarn test"},
    ),
    "a member's dependencies, in order": (
        {"package.json": package(workspaces=["p/*"]), **BUILT_WORKSPACE},
        {"tests": BUILDS.format("npm") + "cd p/app && npm test"},
    ),
    "the builds of the members that the root tests": (
        {"package.json": package("pnpm -r test"), "pnpm-workspace.yaml": "packages: [p/*]", **BUILT_WORKSPACE},
        {"tests": BUILDS.format("pnpm") + "pnpm test"},
    ),
    "a pipeline that builds before it tests": (
        {
            "package.json": package("turbo run test", workspaces=["p/*"]),
            "turbo.json": '{"tasks": {"test": {"dependsOn": ["^build"]}}}',
            **BUILT_WORKSPACE,
        },
        {"tests": "npm test"},
    ),
    "members that only the root builds": (
        {
            "package.json": package(None, BUILD, workspaces=["p/*"]),
            "p/a/package.json": package("mocha", {"typecheck": "tsc --noEmit"}, dependencies={"b": "*"}),
            "p/b/package.json": package(name="b", types="dist/b.d.ts"),
        },
        {
            "type_check": "npm run build && cd p/a && npm run typecheck",
            "tests": "npm run build && cd p/a && npm test",
        },
    ),
    "a make target that stands for tests which need a build": (
        {"Makefile": "test:\n\t./more\n\tnpm test\n", "package.json": package("ava", BUILD, main="a"), **LOADS_BUILD},
        {"tests": "npm run build && make test"},
    ),
    "nothing": ({"README": "", "package.json": package('echo "Error: no test specified" && exit 1')}, {}),
    "every language": (
        MIXED,
        {
            "lint": "npm run lint",
            "tests-python": "python3 -m unittest -q",
            "tests-js": "npm test",
            "tests-go-svc": "cd svc && go test ./...",
        },
    ),
    "an unusual test folder": ({"testing/test_a.py": PYTEST}, {"tests": PY}),
    "tests beside the code": ({"pkg/a_test.py": PYTEST}, {"tests": PY}),
    "configured file names": ({"pytest.ini": "[pytest]\npython_files = check_*.py", "check_a.py": ""}, {"tests": PY}),
    "a module that is only named like a test": ({"pkg/test_data.py": "X = 1"}, {}),
    "code in src": ({"src/p/__init__.py": "", "tests/test_a.py": PYTEST}, {"tests": f"PYTHONPATH=src {PY}"}),
    "one pytest file among unittest files": ({"test_a.py": UNITTEST, "test_b.py": UNITTEST + PYTEST}, {"tests": PY}),
    "unittest folders that discovery does not enter": (
        {"tests/test_a.py": UNITTEST, "tests/deep/b_test.py": UNITTEST},
        {
            "tests-python-tests": "python3 -m unittest discover -q -s tests",
            "tests-python-tests-deep": "python3 -m unittest discover -q -s tests/deep -p '*test*.py'",
        },
    ),
    "django": ({"manage.py": "import django", "app/tests.py": UNITTEST}, {"tests": "python3 manage.py test"}),
    "python projects within a project": (
        {"tests/test_a.py": PYTEST, "lib/b/setup.py": "", "lib/b/test_b.py": PYTEST, "examples/test_c.py": PYTEST},
        {"tests-python": f"{PY} --ignore=examples --ignore=lib/b", "tests-python-lib-b": f"cd lib/b && {PY}"},
    ),
    "projects that the root's testpaths take in": (
        {
            "pyproject.toml": '[tool.pytest.ini_options]\ntestpaths = ["lib"]',
            "lib/b/setup.py": "",
            "lib/b/test_b.py": PYTEST,
        },
        {"tests": PY},
    ),
    "fixtures, examples and vendored code": (
        {
            **under("vendor/x", GO),
            **under("pkg/testdata/m", GO),
            "examples/a/package.json": package("jest"),
            "test/cases/one/package.json": package("jest"),
            "node_modules/x/package.json": package("jest"),
            "third_party/z/test_z.py": PYTEST,
            "{{cookiecutter.name}}/test_z.py": PYTEST,
            "src/test/resources/p/pom.xml": "",
        },
        {},
    ),
    "a real suite among the tests": (
        {"tests/e2e/package.json": package("jest")},
        {"tests": "cd tests/e2e && npm test"},
    ),
    "a workspace whose root runs no member": (
        {"package.json": package(workspaces=["p/*"]), "yarn.lock": "", **WORKSPACE},
        {"tests-js-p-a": "cd p/a && yarn test", "tests-js-p-b": "cd p/b && yarn test"},
    ),
    "a workspace whose root runs its members": (
        {"package.json": package("pnpm -r test"), "pnpm-workspace.yaml": "packages: ['p/*', '!p/b']", **WORKSPACE},
        {"tests-js": "pnpm test", "tests-js-p-b": "cd p/b && pnpm test"},
    ),
    "a workspace whose root runs one member": (
        {"package.json": package("npm run one", {"one": "npm test -w @x/a"}, workspaces=["p/*"]), **WORKSPACE},
        {"tests-js": "npm test", "tests-js-p-b": "cd p/b && npm test"},
    ),
    "a root that only builds its members": (
        {"package.json": package("npm run build --workspaces && ava", workspaces=["p/*"]), **WORKSPACE},
        {"tests-js": "npm test", "tests-js-p-a": "cd p/a && npm test", "tests-js-p-b": "cd p/b && npm test"},
    ),
    "a runner that searches below": (
        {"package.json": package("jest"), "a/package.json": package("jest")},
        {"tests": "npm test"},
    ),
    "go modules": (
        GO | under("b", GO) | {"c/go.mod": "", "c/c.go": ""},
        {"lint": "cd c && go vet ./...", "tests-go": "go test ./...", "tests-go-b": "cd b && go test ./..."},
    ),
    "a cargo workspace": (
        {
            "Cargo.toml": '[workspace]\nmembers = ["a"]\nexclude = ["b"]',
            **under("a", {"Cargo.toml": "", "src/lib.rs": RUST}),
            **under("b", {"Cargo.toml": "", "src/lib.rs": RUST}),
        },
        {"tests-rust": f"{CARGO} --workspace --no-fail-fast", "tests-rust-b": f"cd b && {CARGO} --no-fail-fast"},
    ),
    "a crate with no tests": ({"Cargo.toml": "", "src/lib.rs": ""}, {"type_check": "cargo check --offline"}),
    "maven modules": (
        {
            "pom.xml": "<modules><module>a</module><!-- <module>b</module> --></modules>",
            **under("a", {"pom.xml": "", "src/test/java/com/example/ATest.java": ""}),
            **under("b", {"pom.xml": "", "src/test/java/BTest.java": ""}),
        },
        {"tests-maven": "mvn -B -o test", "tests-maven-b": "cd b && mvn -B -o test"},
    ),
    "gradle projects": (
        {"settings.gradle.kts": "", "a/build.gradle.kts": "", "a/src/test/kotlin/A.kt": ""},
        {"tests": "gradle --offline test"},
    ),
    "make with tests of its own": (
        GO | {"Makefile": "test: unit\nunit:\n\t./run.sh\n"},
        {"tests-go": "go test ./...", "tests-make": "make test"},
    ),
    "make that only calls the runner": (
        GO | {"Makefile": "GO ?= go\n.PHONY: test\ntest:\n\t@echo hi\n\t$(GO) test -v ./...\n"},
        {"tests": "go test ./..."},
    ),
    "make that runs only a part": ({"Makefile": "test:\n\tpytest t/unit\n", "t/test_a.py": PYTEST}, {"tests": PY}),
    "make that sets the tests up": (
        {"Makefile": "test:\n\tDB=x pytest\n", "test_a.py": PYTEST},
        {"tests": "make test"},
    ),
    "make that installs first": (
        {"Makefile": "test: deps\n\tpytest -x\ndeps:\n\tpip install .\n", "test_a.py": PYTEST},
        {"tests": PY},
    ),
    "make that calls make": (
        {"Makefile": "test:\n\t$(MAKE) -C c test\n", "c/Makefile": "test:\n\t./t\n"},
        {"tests": "cd c && make test"},
    ),
    "make and npm that call each other": (
        {"Makefile": "test:\n\tnpm test\n", "package.json": package("make test")},
        {"tests": "make test"},
    ),
    "linters": (
        {".pre-commit-config.yaml": "", "pyproject.toml": "[tool.ruff]\n[tool.mypy]\n[tool.x]\npackages = []"},
        {"lint-pre-commit": "pre-commit run --show-diff-on-failure", "lint": "ruff check .", "type_check": "mypy ."},
    ),
    "odd folder names": (
        under("a b", GO) | under("a;b", GO) | under("-\\xff'", GO),
        {
            "tests-go-xff": "cd $'./-\\xff\\x27' && go test ./...",
            "tests-go-a-b": "cd 'a b' && go test ./...",
            "tests-go-a-b-2": "cd 'a;b' && go test ./...",
        },
    ),
    "malformed manifests": (
        {"package.json": "[", "a/package.json": '{"scripts": 1}', "pyproject.toml": "tool = 1", "setup.cfg": "[["},
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_suite_is_found_once(case):
    files, expected = CASES[case]
    checks = checks_of(files)
    assert {check.name: check.target for check in checks} == expected
    assert all(NAME.fullmatch(check.name) for check in checks)


def test_a_projects_own_environment_is_used_and_its_editable_install_is_trusted(tmp_path):
    files = under("api", {"pyproject.toml": "", "src/p/__init__.py": "", "test_a.py": PYTEST})
    (packages := tmp_path / "api/.venv/lib/python3/site-packages").mkdir(parents=True)
    (tmp_path / "api/.venv/pyvenv.cfg").touch()
    assert checks_of(files, tmp_path)[0].target == f'cd api && PATH="$PWD/.venv/bin:$PATH" PYTHONPATH=src {PY}'
    (packages / "p.pth").write_text(f"{tmp_path}/api/src\n")
    assert "PYTHONPATH" not in checks_of(files, tmp_path)[0].target


def names_under(settings):
    diagnostics = Diagnostics()
    gates = read_settings(document.parse(settings, "bernstein.yaml"), Path(), {}, diagnostics).check_settings
    assert diagnostics.warnings() == []
    return [check.name for check in gates.named], [check.name for check in checks_of(MIXED) if gates.adds(check)]


EVERY = ["lint", "tests-python", "tests-js", "tests-go-svc"]


@pytest.mark.parametrize(
    ("section", "named", "detected"),
    [
        ("", [], EVERY),
        ("{timeout_s: 5}", [], EVERY),
        ("{lint: false}", [], EVERY[1:]),
        ("{tests: false}", [], ["lint"]),
        ("{pipeline: [{name: tests-js, required: false}]}", [], ["lint", "tests-python", "tests-go-svc"]),
        ("{enabled: false}", [], []),
        ("{detect: false}", [], []),
        ("{test_command: mine}", ["tests"], []),
        ("{test_command: npm test, lint_command: mine, detect: true}", ["lint", "tests"], EVERY[1::2]),
    ],
)
def test_detected_checks_are_on_until_the_settings_say_otherwise(section, named, detected):
    assert names_under(f"quality_gates: {section}") == (named, detected)


@pytest.mark.parametrize("left_out", [[], ["tests-js"], EVERY])
def test_what_init_leaves_out_of_the_settings_is_still_detected(left_out):
    written = first_settings(checks_of(MIXED), dict.fromkeys(left_out, "it cannot start"))
    assert names_under(written) == ([name for name in EVERY if name not in left_out], left_out)
