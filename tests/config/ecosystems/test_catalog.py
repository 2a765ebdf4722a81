from pathlib import Path

import pytest

from bernstein.config.detect.checks import detect_checks
from bernstein.config.detect.tree import CommitFiles
from bernstein.config.ecosystems.catalog import ecosystems, host_paths
from bernstein.errors import UsageError

BUNDLER = 'files = ["Gemfile"]\ntests = "bundle exec rake"\nlint = "bundle exec rubocop"\n'


@pytest.fixture
def add(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (folder := tmp_path / "bernstein/ecosystems").mkdir(parents=True)
    return lambda name, data: (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())


def commands(files, checkout=Path("/nowhere"), folder=""):
    tree = CommitFiles(files, lambda paths: {path: files[path] for path in paths})
    return {check.name: check.target for check in detect_checks(tree, checkout, folder)}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_file_adds_an_ecosystem_however_it_was_saved(add, encoding):
    add("bundler.toml", BUNDLER.replace("\n", "\r\n").encode(encoding))
    files = dict.fromkeys(["web/Gemfile", "web/engine/Gemfile", "vendor/x/Gemfile"], "")
    assert commands(files) == {"lint": "cd web && bundle exec rubocop", "tests": "cd web && bundle exec rake"}


def test_a_users_file_replaces_the_shipped_one(add):
    add("go.toml", 'files = ["go.mod"]\ntests = "gotestsum"\n')
    assert commands({"go.mod": "", "a_test.go": ""}) == {"tests": "gotestsum"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.toml", f'{BUNDLER}instal = "x"\n', r'a.toml:4: .*"instal".*"install"'),
        ("a.toml", 'tests = "x"\n', "has no files"),
        ("a.toml", "files = [\n", "not valid TOML"),
        ("a.toml", f'{BUNDLER}missing = "("\n', "a.toml:4: .*not a regular expression"),
        ("a.toml", f'{BUNDLER}[caches.gems]\nat = "~/../x"\n', "a.toml:5: .*below a folder"),
        ("a.toml", f'{BUNDLER}[caches.gems]\nat = "gems"\n', "a.toml:4: .*Begin `at` with ~/"),
        ("a.toml", f'{BUNDLER}[caches.gems]\nat = "~/g"\npaths = ["gems"]\n', "must begin with"),
        ("a.toml", f'{BUNDLER}[caches."a/b"]\nat = "~/g"\n', "rename the cache"),
        ("a.toml", f'{BUNDLER}[caches.gems]\nat = "~/g"\nhide = ["**.log"]\n', "a.toml:6: .*must stand alone"),
        ("a.toml", f'{BUNDLER}detector = "ruby"\n', "a.toml:4: detector"),
        ("my gems.toml", BUNDLER, "rename it"),
        ("a.yaml", "files: [Gemfile]\n", "Rewrite it as a.toml"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(add, name, text, message):
    add(name, text)
    with pytest.raises(UsageError, match=message):
        ecosystems()


def test_a_path_with_an_unset_variable_is_left_out(monkeypatch):
    monkeypatch.setenv("SET", "/set")
    monkeypatch.setenv("EMPTY", "")
    assert host_paths(("$EMPTY/a", "$NOT_SET_ANYWHERE/a", "$SET/a")) == [Path("/set/a")]


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        ([".tox/lint", ".tox/py311-django", ".tox/.pkg"], "tox run -e py311-django"),
        ([".nox/docs", ".nox/tests-3-12"], "nox -R --no-error-on-missing-interpreters -s tests-3.12"),
        ([], "tox run -e py"),
    ],
)
def test_tox_or_nox_runs_the_tests_of_a_project_with_no_pytest_of_its_own(tmp_path, monkeypatch, made, expected):
    for name in (*(f"{folder}/pyvenv.cfg" for folder in made), "bin/tox", "bin/nox"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    files = {"tox.ini": "[testenv]\ndeps = pytest\n", "noxfile.py": "def tests(s): ...", "test_a.py": "def test(): ..."}
    assert commands(files, tmp_path) == {"tests": expected}
    for name in (".venv/pyvenv.cfg", ".venv/bin/pytest"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert commands(files, tmp_path) == {"tests": "python3 -m pytest -q"}


def test_a_wrapper_is_used_once_it_has_downloaded_its_tool(tmp_path, monkeypatch):
    (tmp_path / "gradle").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("GRADLE_USER_HOME", str(tmp_path))
    properties = "distributionUrl=https\\://example.invalid/gradle-8.5-bin.zip\n"
    files = dict.fromkeys(["build.gradle", "gradlew", "src/test/ATest.java"], "")
    files["gradle/wrapper/gradle-wrapper.properties"] = properties
    assert commands(files) == {"tests": "gradle --offline test"}
    (tmp_path / "wrapper/dists/gradle-8.5-bin/digest/gradle-8.5").mkdir(parents=True)
    assert commands(files) == {"tests": "./gradlew --offline test"}


def test_a_workspaces_member_as_the_project_has_its_siblings_built_from_the_tree():
    files = {
        "pom.xml": "<modules><module>java/core</module><module>java/app</module></modules>",
        **dict.fromkeys(["java/core/pom.xml", "java/app/pom.xml", "java/app/src/test/ATest.java"], ""),
        "package.json": '{"workspaces": ["js/*"], "scripts": {"test": "npm test --workspaces"}}',
        "js/core/package.json": '{"name": "core", "main": "dist/index.js", "scripts": {"build": "tsc"}}',
        "js/app/package.json": '{"name": "app", "dependencies": {"core": "*"}, "scripts": {"test": "node t.js"}}',
    }
    assert commands(files, folder="java/app") == {"tests": "mvn -B -o test -f ../../pom.xml -pl java/app -am"}
    assert commands(files, folder="js/app") == {"tests": "(cd ../core && npm run build) && npm test"}
