"""The command under a locale that is not UTF-8, and with standard streams that are closed."""

import os
import shutil
import subprocess

import pytest

from tests.support.forks import BERNSTEIN
from tests.support.project import Project, gate, step

LATIN_1 = "en_US.ISO-8859-1"


@pytest.fixture(scope="module")
def latin_1(tmp_path_factory):
    """The variables that select a real Latin-1 locale, which few machines have installed."""
    folder = tmp_path_factory.mktemp("locales")
    command = ["localedef", "-i", "en_US", "-f", "ISO-8859-1", folder / LATIN_1]
    if not shutil.which("localedef") or subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip("localedef cannot build a locale here. Install the package `locales`.")
    return {"LOCPATH": str(folder), "LANG": LATIN_1}


def by_shell(project, *words, redirection=""):
    command = ["bash", "-c", f'exec "$@" {redirection}', "bash", *BERNSTEIN, *words]
    return subprocess.run(
        command, cwd=project.root, env=project.env, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )


def run_with_text_beyond_latin_1(project):
    """It is in a check's command, an agent's command and variable, a path and a commit's subject."""
    project.commit({"notes ✓ é.md": "the context ✓"})
    agent = {"command": ["bash", "agent.sh", "✓é"], "env": {"MARK": "é✓"}}
    project.configure(agents={"mine": agent}, quality_gates=gate("grep -x '✓é é✓' ✓é"), context_files=["notes ✓ é.md"])
    signals = [{"type": "file_contains", "path": "✓é", "contains": "é✓"}]
    project.plan(step("a", 'echo "$1 $MARK" > ✓é', title="Tick ✓ é", files=["✓é"], completion_signals=signals))
    done = by_shell(project, "run", "plan.yaml")
    assert done.returncode == 0, done.stderr
    assert (project.read("✓é"), project.git("log", "-1", "--format=%s")) == ("✓é é✓\n", "Tick ✓ é")
    return done


@pytest.mark.slow
def test_under_latin_1_commands_paths_and_variables_are_utf8_and_the_terminal_gets_latin_1(project, latin_1):
    project.env |= latin_1
    assert b"Tick \\u2713 \xe9" in run_with_text_beyond_latin_1(project).stderr


@pytest.mark.slow
def test_an_ascii_locale_with_pythons_utf8_mode_turned_off_changes_nothing(project):
    project.env |= {"LC_ALL": "C", "PYTHONUTF8": "0"}
    assert "Tick ✓ é".encode() in run_with_text_beyond_latin_1(project).stderr


@pytest.mark.slow
def test_what_is_typed_on_a_latin_1_terminal_is_read_as_latin_1_and_file_names_keep_their_bytes(tmp_path, latin_1):
    project = Project(tmp_path, name=os.fsdecode(b"caf\xe9"))
    project.configure(internal_llm_provider="none")
    (project.root / "bernstein.yaml").rename(project.root / os.fsdecode(b"r\xe9glages.yaml"))
    project.env |= latin_1
    done = by_shell(project, "-g", b"Caf\xe9\n$ echo \xe9 > a", b"--seed=r\xe9glages.yaml")
    assert done.returncode == 0, done.stderr
    assert (project.read("a"), project.git("log", "-1", "--format=%s")) == ("é\n", "Café")


@pytest.mark.slow
@pytest.mark.parametrize(
    "redirection", ["<&- >&- 2>&-", *(pytest.param(one, marks=pytest.mark.slow) for one in (">&-", "2>&-"))]
)
def test_a_run_with_closed_streams_lands_its_work_and_leaves_a_sound_log(project, redirection):
    project.configure(quality_gates=gate("echo out; echo err >&2; test -e README"))
    project.plan(step("a", "echo out; echo err >&2; touch a"), colour="a key that is warned of")
    assert by_shell(project, "run", "plan.yaml", redirection=redirection).returncode == 0
    assert project.files() == {"a"}
    project("audit", "verify", code=0)


def test_an_error_keeps_its_exit_code_with_closed_streams(project):
    assert by_shell(project, "run", "missing.yaml", redirection="<&- >&- 2>&-").returncode == 2
