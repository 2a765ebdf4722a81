"""These install from the package index that pip is configured with, so pip alone gets the machine's environment."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.project import Project, step

pytestmark = pytest.mark.install

CHECKOUT = Path(__file__).parents[2]
CLICK = "click==8.2.1"
WAYS = [("pip", "git"), ("pipx", "wheel"), ("uv", "sdist")]


@pytest.fixture(autouse=True)
def _without_compiling(monkeypatch):
    """Most of pip's time would go to compiling modules that no test imports."""
    monkeypatch.setenv("PIP_COMPILE", "false")


def pip(venv, *args, cwd=None):
    if not venv.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/python", "-m", "pip", "--quiet", *args], check=True, cwd=cwd)


def copy_of_the_source(base):
    copy = Project(base, git_init=None)
    for name in ("src", "audit", "docs", "policies"):
        shutil.copytree(CHECKOUT / name, copy.root / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "CHANGELOG.md", "SECURITY.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, copy.root)
    return copy


def build(source, into):
    """The sdist, and the wheel that it gives."""
    hatchling = [sys.executable, "-m", "hatchling", "build", "-d", into, "-t"]
    subprocess.run([*hatchling, "sdist"], cwd=source, check=True)
    [sdist] = into.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(into / "unpacked", filter="data")
    subprocess.run([*hatchling, "wheel"], cwd=next((into / "unpacked").iterdir()), check=True)
    shutil.rmtree(into / "unpacked")
    return sdist, next(into.glob("*.whl"))


def test_two_builds_give_the_same_bytes_whatever_the_place_the_times_and_the_umask(tmp_path):
    one, other = (copy_of_the_source(tmp_path / name) for name in ("one", "another place"))
    for path in other.root.rglob("*"):
        os.utime(path, (10**9, 10**9))
        path.chmod(path.stat().st_mode | 0o020)
    for first, second in zip(build(one.root, one.base), build(other.root, other.base), strict=True):
        assert first.read_bytes() == second.read_bytes(), first.name


def demo_passes(base, python, tool, source):
    copy, venv = copy_of_the_source(base), base / "venv"
    for command in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "Copy")):
        copy.git(*command)
    sdist, wheel = build(copy.root, base)
    target = {"git": f"git+{copy.root.as_uri()}", "sdist": sdist, "wheel": wheel}[source]
    subprocess.run([python, "-m", "venv", venv], check=True)
    pip(venv, "install", target if tool == "pip" else tool)
    if tool != "pip":
        places = {"PIPX_HOME": "pipx", "PIPX_MAN_DIR": "man", "UV_TOOL_DIR": "uv"}
        places |= dict.fromkeys(("PIPX_BIN_DIR", "UV_TOOL_BIN_DIR"), "venv/bin")
        env = os.environ | {name: str(base / place) for name, place in places.items()}
        words = ["tool", "install"] if tool == "uv" else ["install"]
        subprocess.run([venv / "bin" / tool, *words, "--python", python, target], env=env, check=True)
    shutil.rmtree(copy.root)
    copy.command = [venv / "bin/bernstein"]
    assert copy.command[0].resolve().with_name("python").samefile(python)
    done = copy("demo", cwd=base / "home", code=0)
    assert "profile airgap" in done.err
    assert "The demo passed" in done.out
    assert "Warning:" not in done.err


@pytest.mark.parametrize(("tool", "source"), WAYS)
def test_the_demo_passes_when_installed_outside_the_checkout(tmp_path, tool, source):
    demo_passes(tmp_path, sys.executable, tool, source)


@pytest.mark.skipif(not shutil.which("micromamba"), reason="the newest Python comes from conda-forge, by micromamba")
def test_the_demo_passes_on_the_newest_python(tmp_path):
    create = ["micromamba", "create", "-y", "-q", "--override-channels", "-c", "conda-forge"]
    subprocess.run([*create, "-p", tmp_path / "newest", "python>=3.15"], check=True)
    for tool, source in WAYS:
        demo_passes(tmp_path / tool, tmp_path / "newest/bin/python", tool, source)


def test_on_a_real_project_a_good_change_lands_and_one_that_breaks_its_tests_does_not(tmp_path):
    project = Project(tmp_path)
    venv = project.root / ".venv"
    pip(venv, "download", "--no-deps", "--no-binary=click", "--dest", tmp_path, CLICK)
    with tarfile.open(next(tmp_path.glob("click-*.tar.gz"))) as sdist:
        sdist.extractall(tmp_path / "sdist", filter="data")
    shutil.copytree(next((tmp_path / "sdist").iterdir()), project.root, dirs_exist_ok=True)
    project.write({".gitignore": ".venv/\n"})
    project.git("add", "-A")
    project.git("commit", "-qm", "Unpack click")
    pip(venv, "install", "--editable", ".", "pytest==8.4.1", cwd=project.root)
    assert project.json("init")["gates"] == {"tests": "python3 -m pytest -q"}
    # click's tests of its pager race with the pager's process, and fail now and then on a busy machine.
    settings = project.read("bernstein.yaml").replace("pytest -q", "pytest -q -k 'not via_pager'")
    project.write({"bernstein.yaml": settings + "agents: {mine: {command: [bash, agent.sh]}}\n"})
    test = 'printf \'import click\\ndef test_shout():\\n    assert click.shout("a") == "A"\\n\' > tests/test_shout.py'
    good = step("good", "printf '\\ndef shout(text):\\n    return text.upper()\\n' >> src/click/__init__.py", test)
    bad = step("bad", """sed -i 's/out += "\\\\n"/out += "!\\\\n"/' src/click/utils.py""")

    done = project.run(good, bad, flags=("--profile", "airgap"), code=1)

    assert done.err.count("already on the base") == 0, project("logs").out
    assert done.statuses == {"good": "done", "bad": "failed"}
    assert (done.tasks["bad"]["cause"], done.tasks["bad"]["attempts"]) == ("check", 3)
    assert "FAILED tests/test_utils.py" in project.output("bad", "check tests")
    assert set(project.git("diff", "--name-only", "HEAD~").split()) == {"src/click/__init__.py", "tests/test_shout.py"}
    project.verify()
