"""Layered caches, through an ecosystem of the user's own whose tool is a shell script."""

import contextlib
import http.server
import json
import os
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from bernstein.engine.caches import generations
from bernstein.engine.caches.host_folders import environment_of
from tests.support.project import gate, step

ECOSYSTEM = """
files = ["Widgetfile"]
tests = "sh test.sh"
install = "sh install.sh"
missing = "no such widget"
variables = ["WIDGET_MODE"]
credentials = ["~/store/token"]

[caches.packages]
ask = ["widget", "folder"]
at = "~/.widgets"
hide = ["*.log"]

[caches.build]
kind = "build"
at = "out"
"""
TESTS = """
for name in $(cat Widgetfile); do grep -qx good ~/.widgets/$name || { echo "no such widget: $name"; exit 1; }; done
echo "built: $(cat out/* 2>/dev/null | tr -d '\\n')"
cat README > out/$(cat README)
echo '1 passed'
"""
INSTALL = """
for name in $(cat Widgetfile); do
  [ -e ~/.widgets/$name ] && continue
  python3 -c "import urllib.request as r; print(r.urlopen('$(cat INDEX)/$name').read().decode())" > ~/.widgets/$name
done
"""

# Like the module that setuptools writes for an editable install, this has Python look in the checkout last.
FINDER = """
import sys
from importlib.machinery import PathFinder
class Finder:
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, ['{}'])
sys.meta_path.append(Finder)
"""


@pytest.fixture
def widgets(project):
    home = Path(project.env["HOME"])
    for name, text in {
        ".config/bernstein/ecosystems/widget.toml": ECOSYSTEM,
        "store/left": "good\n",
        "store/token": "the-password\n",
        "store/debug.log": "the-password\n",
    }.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    project.program("widget", f'#!/bin/sh\necho "$PWD" >> {project.base}/asked\necho "Folder:"\necho "$HOME/store"\n')
    files = {"Widgetfile": "left\n", "test.sh": TESTS, "install.sh": INSTALL, "README": "one\n", ".gitignore": "out\n"}
    project.commit(files)
    project.store = home / "store"
    return project


@pytest.fixture
def index(widgets):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.send_header("content-length", "4")
            self.end_headers()
            self.wfile.write(b"good")

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        widgets.commit({"INDEX": f"http://127.0.0.1:{server.server_port}"})
        server.asked, server.flags = asked, ("--allow-index", f"127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def check_outputs(project, purpose):
    """What each check with this purpose printed, in the order of the log."""
    records = project.records()
    actions = {record["seq"]: record["details"].get("action", {}) for record in records}
    results = (record["details"] for record in records if record["event_type"] == "check.finished")
    digests = [result["output"] for result in results if actions[result["permit"]]["purpose"] == purpose]
    return [next(project.audit.glob(f"blobs/**/*{digest[-40:]}*")).read_text() for digest in digests]


@pytest.mark.parametrize("machine", ["new bubblewrap", "old bubblewrap", "no overlays"])
def test_an_agent_uses_the_users_cache_and_can_poison_neither_it_nor_a_check(widgets, machine):
    if machine != "new bubblewrap":
        widgets.without_overlays(outer=machine == "old bubblewrap")
    before = contents(widgets.store)
    widgets.env["WIDGET_MODE"] = "fast"
    look = "sh test.sh; cat ~/.widgets/token ~/.widgets/debug.log; echo mode $WIDGET_MODE"
    poison = "echo bad > ~/.widgets/left && echo overwritten; echo good > ~/.widgets/planted; echo evil > out/evil"
    done = widgets.run(
        step("good", look, poison, "echo two > README"),
        step("cheat", poison, "echo planted >> Widgetfile"),
        code=1,
    )
    assert done.statuses == {"good": "done", "cheat": "failed"}
    seen = widgets.output("good")
    assert "1 passed" in seen
    assert "mode fast" in seen
    assert "the-password" not in seen
    assert ("overwritten" in seen) == (machine != "no overlays")
    assert not any("evil" in output for output in check_outputs(widgets, "task"))
    assert contents(widgets.store) == before
    assert (widgets.base / "asked").read_text() == widgets.env["HOME"] + "\n"


@pytest.mark.slow
def test_with_hidden_files_only_checks_get_the_build_cache(widgets):
    widgets.configure(hide=["README"])
    widgets.run(step("a", "ls -A out > seen || true"))
    assert "built: one" in widgets.output("a", "check tests")
    assert widgets.read("seen") == ""


@pytest.mark.slow
def test_a_build_cache_is_warmed_only_on_the_base_and_serves_only_that_commits_descendants(widgets):
    widgets("init", code=0)
    widgets.configure()
    widgets.run(step("a", "sh test.sh", "echo two > README"))
    assert "built: one\n" in widgets.output("a")
    # The check of "two" wrote to its cache too. That is kept only once "two" is a run's base.
    widgets.commit({"README": "three\n"})
    widgets.run(step("b", "sh test.sh", "touch b"))
    assert "built: onethree\n" in widgets.output("b")

    widgets.git("checkout", "-q", "-b", "stranger")
    widgets.commit({"README": "evil\n"})
    widgets("doctor")
    assert "evil" in widgets.run(step("c", "sh test.sh", "touch c")).text + widgets.output("c")
    widgets.git("checkout", "-q", "main")
    widgets.run(step("d", "sh test.sh", "touch d"))
    assert "built: onethree\n" in widgets.output("d")
    assert widgets.files() >= {"b", "d"}
    assert not any(name.startswith("out") for name in widgets.files())


@pytest.mark.slow
def test_a_first_build_that_outlasts_the_trials_is_finished_once_before_any_agent_starts(widgets):
    build = "[ -e out/built ] || { sleep 1.5; touch out/built; }; echo running 1 test; sleep 1.5"
    widgets.commit({"test.sh": build})
    widgets.patch("from bernstein.engine.preflight import starting_checks; starting_checks.START_S = 1")
    assert "built once" in widgets.run(step("a", "cp out/built a")).text
    assert "built once" not in widgets.run(step("b", "cp out/built b")).text
    assert widgets.files() >= {"a", "b"}


@pytest.mark.slow
@pytest.mark.parametrize("properties", ["", "org.gradle.jvmargs=-Xmx4g\n"])
def test_gradles_daemon_is_tuned_for_one_build_unless_the_tree_has_its_own_options(project, properties):
    project.program("gradle", '#!/bin/sh\necho "$GRADLE_OPTS"\n')
    project.commit({"build.gradle": ""})
    project.configure(quality_gates={**gate("gradle test"), "detect": False})
    project.run(step("a", f"mkdir app; echo '{properties.strip()}' > app/gradle.properties"))
    assert ("TieredStopAtLevel" in check_outputs(project, "task")[-1]) == (not properties)


@pytest.mark.slow
def test_a_new_dependency_is_downloaded_for_its_checks_and_later_runs_install_it_once(widgets, index):
    before = contents(widgets.store)
    done = widgets.run(step("add", "echo right >> Widgetfile"), flags=index.flags)
    assert (done.statuses, index.asked) == ({"add": "done"}, ["/right"])
    assert contents(widgets.store) == before

    refused = widgets.run(step("a", "touch a"), code=2)
    assert "lacks packages that widget needs" in refused.err
    assert "--allow-index" in refused.err
    widgets.run(step("a", "sh test.sh", "touch a"), flags=index.flags)
    assert "1 passed" in widgets.output("a")
    widgets.run(step("b", "touch b"))
    assert index.asked == ["/right", "/right"]
    widgets.verify()


def test_no_sandbox_reads_a_package_managers_credentials_even_in_a_mounted_folder(project):
    home = Path(project.env["HOME"])
    secrets = [".m2/settings.xml", ".npmrc", ".cargo/credentials.toml", ".gradle/gradle.properties"]
    texts = {
        ".m2/settings.xml": "<settings><servers><server><password>hunter2x</password></server></servers></settings>",
        ".npmrc": "//npm.example/:_authToken=hunter2x\n",
        ".cargo/credentials.toml": '[registry]\ntoken = "hunter2x"\n',
        ".gradle/gradle.properties": "repoPassword=hunter2x\n",
        ".m2/repository/a.jar": "a jar\n",
        ".cargo/registry/a.crate": "a crate\n",
    }
    for name, text in texts.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    project.commit({"pom.xml": "<project/>", "package.json": "{}", "Cargo.toml": "", "build.gradle": ""})
    paths = " ".join(f"{top}/{name}" for top in (home, "~") for name in secrets)
    # The redactor would hide the password itself, so the script reports whether it was there.
    look = f"cat ~/.m2/repository/a.jar ~/.cargo/registry/a.crate; ! cat {paths} 2>&- | grep -q 'hunter[0-9]'"
    project.configure(quality_gates=gate(f"{look} && echo 1 passed"))
    mounts = [word for name in (".m2", ".cargo", ".gradle") for word in ("--mount", home / name)]
    project.run(step("look", f"{look} && touch unseen"), flags=mounts)
    assert "a jar\na crate\n" in project.output("look")
    assert "unseen" in project.files()


def test_a_cache_that_holds_the_home_folder_is_not_shown(widgets):
    widgets.program("widget", '#!/bin/sh\necho "$HOME"\n')
    widgets.configure(quality_gates=gate("! ls ~/.widgets/store && echo 1 passed"))
    assert widgets.run(step("a", "touch a")).statuses == {"a": "done"}


def test_an_unconfined_run_uses_the_users_cache_in_place(widgets):
    widgets.commit({"test.sh": f"mkdir out\n{TESTS}"})
    assert widgets.run(step("a", "touch a"), flags=("--sandbox", "worktree")).statuses == {"a": "done"}


def test_poetrys_environment_is_found_by_the_name_that_poetry_gives_it(tmp_path):
    # Poetry 2.5 made this name for a project called demo in this folder.
    (made := tmp_path / "demo-hKjNfXom-py3.11/bin").mkdir(parents=True)
    (made.parent / "pyvenv.cfg").touch()
    assert environment_of(Path("/tmp/demo"), tmp_path) == made.parent
    assert environment_of(Path("/tmp/other"), tmp_path) is None


@pytest.mark.slow
def test_an_environment_outside_the_checkout_serves_checks_and_stays_as_it_is(project):
    from base64 import urlsafe_b64encode
    from hashlib import sha256

    digest = urlsafe_b64encode(sha256(bytes(project.root)).digest()).decode()[:8]
    venv = Path(project.env["HOME"], f".cache/pypoetry/virtualenvs/app-{digest}-py3.11")
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", "--without-pip", venv], check=True)
    library = next(venv.glob("lib/*/site-packages")) / "library.py"
    library.write_text("ANSWER = 42\n")
    (venv / "bin/runner").write_text(f"#!{venv}/bin/python\nimport library\nprint(library.ANSWER, 'passed')\n")
    (venv / "bin/runner").chmod(0o755)
    project.commit({"pyproject.toml": '[tool.poetry]\nname = "app"\n'})
    project.configure(quality_gates=gate("runner | grep 42"))
    project.run(step("a", f"echo 'ANSWER = 7' > {library}; runner; touch a"))
    assert "7 passed" in project.output("a")
    assert library.read_text() == "ANSWER = 42\n"
    assert project.files() == {"a", "pyproject.toml"}


def publish(cache, folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    cache.publish(folder)


def test_a_generation_that_is_in_use_stays_whole_and_a_link_in_one_is_never_followed(tmp_path):
    cache = generations.Generations(tmp_path / "store", "a" * 40, lambda _: True)
    (outside := tmp_path / "outside").mkdir()
    publish(cache, tmp_path / "writes", {"kept/file": "1", "replaced/file": "1", "changed": "1"})
    with cache.newest() as first:
        (tmp_path / "writes").mkdir()
        (tmp_path / "writes/replaced").symlink_to(outside)
        publish(cache, tmp_path / "writes", {"changed": "2"})
        assert (first / "changed").read_text() == "1"
    with cache.newest() as second:
        assert [(second / name).read_text() for name in ("kept/file", "changed")] == ["1", "2"]
    assert not any(outside.iterdir())
    publish(cache, tmp_path / "writes", {"changed": "3"})
    assert len(list((tmp_path / "store").iterdir())) == 1


@pytest.mark.parametrize("seconds", [-3600, generations.LIFETIME_S + 1])
def test_a_generation_from_the_future_or_past_its_lifetime_is_not_used(tmp_path, monkeypatch, seconds):
    cache = generations.Generations(tmp_path / "store", "a" * 40, lambda _: True)
    publish(cache, tmp_path / "writes", {"file": "1"})
    later = time.time_ns() + seconds * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    with cache.newest() as generation:
        assert generation is None
    generations.remove_expired(tmp_path)
    assert not any((tmp_path / "store").iterdir())


@pytest.mark.parametrize("overlays", [True, False])
def test_passwords_that_tools_copied_into_their_folders_are_not_shown(project, overlays):
    if not overlays:
        project.without_overlays()
    url = "https://me:hunter2x@index.example/"
    project.commit({"tox.ini": "", ".pre-commit-config.yaml": "", ".gitignore": ".venv\n.tox\nnode_modules\n"})
    project.write(dict.fromkeys([".venv/pyvenv.cfg", ".tox/py/pyvenv.cfg"], ""))
    project.write(dict.fromkeys([".venv/pip.conf", ".tox/py/log/1.log", "node_modules/.modules.yaml"], f"{url}\n"))
    (hooks := Path(project.env["HOME"], ".cache/pre-commit/repo1/.git")).mkdir(parents=True)
    (hooks / "config").write_text(url)
    with contextlib.closing(sqlite3.connect(hooks.parents[1] / "db.db")) as database, database:
        database.execute("create table repos as select ? as repo union select 'https://plain.example/'", [url])
    project.configure(quality_gates={"enabled": False})
    query = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('select repo from repos order by 1'))"
    look = f'cat node_modules/.modules.yaml; python3 -c "{query}" $PRE_COMMIT_HOME/db.db'
    project.run(step("look", look, "grep -rl 'hunter[0-9]' .venv .tox node_modules $PRE_COMMIT_HOME > found; true"))
    assert project.read("found") == ""
    assert project.output("look").split() == [
        "https://index.example/",
        "('https://plain.example/',)",
        "('https://xxxxxxxxxxx@index.example/',)",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("place", [".venv", ".tox/py", ".nox/tests", "../on-path"])
def test_a_copy_of_the_project_in_any_environment_is_never_what_a_check_imports(project, place):
    venv = (project.root / place).resolve()
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", "--without-pip", venv], check=True)
    installed = {
        "api/__init__.py": "N = 1\n",
        "api-1.dist-info/RECORD": "api/__init__.py,,\n",
        "api-1.dist-info/direct_url.json": json.dumps({"url": project.root.as_uri(), "dir_info": {}}),
    }
    project.write({next(venv.glob("lib/*/site-packages")) / name: text for name, text in installed.items()})
    project.commit({"backend/api/__init__.py": "N = 1\n", "tox.ini": "", "noxfile.py": "", ".gitignore": ".*\n"})
    if place == "../on-path":
        project.env["PATH"] = f"{venv}/bin:{project.env['PATH']}"
    # tox passes no PYTHONPATH on.
    isolated = "-I" if place == ".tox/py" else ""
    project.configure(quality_gates=gate(f"{venv}/bin/python {isolated} -c 'import api; assert api.N == 1'"))
    edit, move = "echo N = 2 > backend/api/__init__.py", "mv backend/api backend/moved"
    done = project.run(step("good", "touch a"), step("edit", edit), step("move", move), code=1)
    assert done.statuses == {"good": "done", "edit": "failed", "move": "failed"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "install", "command"),
    [
        (".venv", "copy", "python3 -I check.py"),
        (".venv", "path", "PYTHONPATH=other check"),
        (".venv", "finder", "check"),
        (".nox/tests", "copy", ".nox/tests/bin/check"),
        ("../on-path", "copy", "check"),
        ("../on-path", "path", "python3 check.py"),
    ],
)
def test_an_unconfined_check_finds_no_moved_module_in_a_copy_or_in_the_checkout(project, place, install, command):
    venv = (project.root / place).resolve()
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", "--without-pip", venv], check=True)
    sources = project.root / "src"
    origin = json.dumps({"url": project.root.as_uri(), "dir_info": {"editable": install != "copy"}})
    installed = {
        "copy": {"api/__init__.py": "N = 1\n", "api-1.dist-info/RECORD": "api/__init__.py,,\n"},
        "path": {"api.pth": f"{sources}\n"},
        "finder": {"api.pth": "import __editable___api", "__editable___api.py": FINDER.format(sources)},
    }[install] | {"api-1.dist-info/direct_url.json": origin, "library.py": ""}
    project.write({next(venv.glob("lib/*/site-packages")) / name: text for name, text in installed.items()})
    check = "import api, library; assert api.N == 1\n"
    project.write({venv / "bin/check": f"#!{venv}/bin/python\n{check}"})
    (venv / "bin/check").chmod(0o755)
    project.commit({"src/api/__init__.py": "N = 1\n", "check.py": check, "noxfile.py": "", ".gitignore": ".*\n"})
    if place == "../on-path":
        project.env["PATH"] = f"{venv}/bin:{project.env['PATH']}"
    project.configure(quality_gates=gate(command))
    edit, move = "echo N = 2 > src/api/__init__.py", "mv src/api src/moved"
    steps = step("good", "touch a"), step("edit", edit), step("move", move)
    done = project.run(*steps, flags=("--sandbox", "worktree"), code=1)
    assert done.statuses == {"good": "done", "edit": "failed", "move": "failed"}
    assert all(next(venv.glob(f"lib/*/site-packages/{name}")).read_text() == text for name, text in installed.items())


def test_what_maven_installed_of_the_project_itself_is_hidden(project):
    repository = Path(project.env["HOME"], ".m2/repository/org/x")
    origins = {"core/2-SNAPSHOT": "", "core/2": "core-2.jar>=", "core/1": "core-1.jar>central=", "other/2-SNAPSHOT": ""}
    project.write({repository / version / "_remote.repositories": text for version, text in origins.items()})
    pom = "<project><parent><groupId>org.x</groupId><artifactId>top</artifactId></parent><artifactId>core</artifactId>"
    project.commit({"core/pom.xml": f"{pom}</project>"})
    project.run(step("look", "(cd ~/.m2/repository/org/x && ls -d */*) > seen"))
    assert project.read("seen").split() == ["core/1", "other/2-SNAPSHOT"]

    project.program("mvn", "#!/bin/sh\ncd ${MAVEN_OPTS#-Dmaven.repo.local=} && cd org/x && ls -d */*\n")
    project.configure(quality_gates={**gate("mvn test"), "detect": False})
    project.run(step("unconfined", "touch a"), flags=("--sandbox", "worktree"))
    assert check_outputs(project, "task")[-1].split() == ["core/1", "other/2-SNAPSHOT"]
    assert (repository / "core/2-SNAPSHOT").is_dir()


@pytest.mark.slow
def test_a_service_may_need_what_is_installed_for_the_base(widgets, index):
    widgets.commit({"Widgetfile": "right\n"})
    widgets.configure(services={"server": {"command": "cat ~/.widgets/right && sleep 99", "ready": "sleep 0.1"}})
    assert widgets.run(step("a", "touch a"), flags=index.flags).statuses == {"a": "done"}


def test_the_script_of_a_local_pre_commit_hook_is_part_of_the_check(project):
    config = "repos:\n- repo: local\n  hooks:\n  - id: mine\n    entry: sh tools/look.sh\n"
    project.commit({".pre-commit-config.yaml": config, "tools/look.sh": "exit 0\n"})
    project.program("pre-commit", "#!/bin/sh\nsh tools/look.sh\n")
    done = project.run(step("relax", "echo true > tools/look.sh"), code=None)
    assert done.statuses["relax"].startswith("awaiting")
