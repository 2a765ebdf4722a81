"""A compiled extension comes from the tree under test, or the run is refused before it spends anything."""

import json
import os
import shutil

import pytest

from tests.support.project import gate, step
from tests.support.toolchains import TOOLS, add_system_tools, in_shell, lay_out, with_registries

# Stands in for pip and a compiler: the "extension" is a copy of its source.
PYTHON = """#!/bin/sh
[ "$3" = "import pip" ] && exit
case "$*" in *"pip install --no-index --no-build-isolation"*"--target"*"--editable ./.") ;; *) exit 9 ;; esac
grep -q error fast.c && { echo "fast.c: does not compile"; exit 1; }
mkdir -p app.egg-info && touch app.egg-info/PKG-INFO && cp fast.c fast.so
"""


@pytest.fixture
def compiled(project):
    add_system_tools(project)
    project.commit({"fast.c": "one\n", "pyproject.toml": "", ".gitignore": ".venv\n"})
    info = ".venv/lib/python3.11/site-packages/app-1.0.dist-info"
    origin = {"url": project.root.as_uri(), "dir_info": {"editable": True}}
    files = {f"{info}/direct_url.json": json.dumps(origin), f"{info}/WHEEL": "Tag: cp311-cp311-linux_x86_64\n"}
    lay_out(project.root, {**files, ".venv/pyvenv.cfg": "", ".venv/bin/python3": PYTHON, "fast.so": "stale\n"})
    project.configure(quality_gates=gate("cmp fast.c fast.so"))
    project.provide("cmp", shutil.which("cmp", path=os.defpath))
    return project


def test_agents_and_checks_get_their_own_build_and_it_never_lands(compiled):
    done = compiled.run(
        step("good", "cp fast.so seen; git status --short >> seen; echo two > fast.c"),
        step("bad", "echo error > fast.c", depends_on=["good"]),
        code=1,
    )
    assert done.statuses == {"good": "done", "bad": "failed"}
    branch = compiled.git("for-each-ref", "--format=%(refname)", "--contains", "HEAD").split()[0]
    assert compiled.git("show", f"{branch}:seen") == "one\n?? seen"
    assert compiled.files(branch) == {".gitignore", "fast.c", "pyproject.toml", "seen"}
    assert "fast.c: does not compile" in compiled("logs", "--task", "bad", code=0).out


@pytest.mark.slow
def test_a_build_that_cannot_work_offline_is_refused_before_any_agent(compiled):
    lay_out(compiled.root, {".venv/bin/python3": "#!/bin/sh\nexit 1\n"})
    error = compiled.run(step("a", "touch a"), code=2).err
    assert all(
        text in error for text in ("extensions of app", "has no pip", "build-system.requires", "nothing was spent")
    )


SOURCE = """#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_fast"};
PyMODINIT_FUNC PyInit__fast(void) {
    PyObject *made = PyModule_Create(&module);
    PyModule_AddIntConstant(made, "ANSWER", 42);
    return made;
}
"""
REAL_PROJECT = {
    "setup.py": "from setuptools import *\nsetup(ext_modules=[Extension('app._fast', ['src/app/fast.c'])])\n",
    "pyproject.toml": '[project]\nname = "app"\nversion = "1"\n[build-system]\nrequires = ["setuptools"]\n',
    "src/app/__init__.py": "",
    "src/app/fast.c": SOURCE,
    "tests/test_it.py": "import pytest\n\ndef test_it():\n    assert pytest.importorskip('app._fast').ANSWER == 42\n",
    "tests/test_other.py": "def test_other():\n    pass\n",
    ".gitignore": ".venv\n__pycache__\n",
}
INSTALLS = {
    "uv": "uv add -q --dev pytest",
    "pip": "python3 -m venv .venv && .venv/bin/pip install -q setuptools pytest --editable .",
    "pip, as a copy": "python3 -m venv .venv && .venv/bin/pip install -q setuptools pytest .",
}


@pytest.mark.projects
@pytest.mark.parametrize(("installer", "sandbox"), [*((name, "bubblewrap") for name in INSTALLS), ("pip", "worktree")])
def test_a_change_that_breaks_only_the_c_code_does_not_land(project, tmp_path_factory, installer, sandbox):
    add_system_tools(project)
    with_registries(project, tmp_path_factory)
    (project.bin / "python3").unlink()
    project.provide("python3", TOOLS / "bin/python3")
    if installer == "uv":
        project.provide("uv", TOOLS / "bin/uv")
    project.commit(REAL_PROJECT)
    in_shell(project, INSTALLS[installer])
    if installer == "uv":
        project.commit({name: project.read(name) for name in ("pyproject.toml", "uv.lock")})
    before = project.files()
    flags = ("--sandbox", sandbox)
    project.run(step("good", "echo '/* more */' >> src/app/fast.c", "python3 -m pytest -q > seen"), flags=flags)
    assert "2 passed" in project.read("seen")
    assert project.files() == {*before, "seen"}
    project.run(step("bad", "sed -i s/42/41/ src/app/fast.c"), flags=flags, code=1)
    assert "assert 41 == 42" in project("logs", "--task", "bad", code=0).out
    assert "2 passed" in in_shell(project, ".venv/bin/pytest -q")
