"""Each work tree gets the version file that the project's build backend would write, and the file never lands."""

import runpy

import pytest

from bernstein.git.repository import Repository
from bernstein.git.workspace.generated_files import GeneratedFiles
from tests.support.project import gate, step
from tests.support.toolchains import TOOLS, in_shell, with_registries

PROJECT = '[project]\nname = "app"\ndynamic = ["version"]\n'
HATCH = """[build-system]\nrequires = ["hatchling", "hatch-vcs"]\nbuild-backend = "hatchling.build"
[tool.hatch]\nversion.source = "vcs"\nbuild.hooks.vcs.version-file = "src/app/_version.py"\n"""
SETUPTOOLS = '[build-system]\nrequires = ["setuptools", "setuptools-scm"]\nbuild-backend = "setuptools.build_meta"\n'
SCM = SETUPTOOLS + '[tool.setuptools_scm]\nversion_file = "src/app/_version.py"\n'
PDM = """[build-system]\nrequires = ["pdm-backend"]\nbuild-backend = "pdm.backend"
[tool.pdm.version]\nsource = "scm"\nwrite_to = "app/_version.py"\nwrite_template = "__version__ = '{}'"\n"""
SETUP_PY = 'import setuptools\nsetuptools.setup(use_scm_version={"write_to": "src/app/_version.py"})\n'
MATCHING = 'git_describe_command = "git describe --dirty --tags --long --match app-v*"'

CASES = {
    "on a tag": (HATCH, ["v1.2.3"], 0, "1.2.3"),
    "after a tag": (HATCH, ["1.2"], 2, "1.3.dev2+g{:.9}"),
    "no local part": (HATCH + 'version.raw-options.local_scheme = "no-local-version"', ["4.1.0"], 1, "4.1.1.dev1"),
    "no tag": (SCM, [], 1, "0.1.dev3+g{:.9}"),
    "a fallback": (SCM + 'fallback_version = "2.0"', ["latest"], 0, "2.1.dev2+g{:.9}"),
    "a release candidate": (SCM, ["v2.0.0-rc1"], 1, "2.0.0rc2.dev1+g{:.9}"),
    "a development tag": (SCM, ["3.0.dev0"], 2, "3.0.dev2+g{:.9}"),
    "post-release": (SCM + 'version_scheme = "post-release"', ["1.0"], 1, "1.0.post1+g{:.9}"),
    "no-guess-dev": (SCM + 'version_scheme = "no-guess-dev"', ["1.0"], 1, "1.0.post1.dev1+g{:.9}"),
    "semver": (SCM + 'version_scheme = "release-branch-semver"', ["1.0.4"], 1, "1.1.0.dev1+g{:.9}"),
    "one project's tags": (SCM + MATCHING, ["app-v1.0", "other-9.0"], 0, "1.0"),
    "a template": (SCM + "version_file_template = '__version__ = {version!r}; d = {{}}'", ["1.0"], 0, "1.0"),
    "setup.py": (SETUPTOOLS, ["1.0"], 1, "1.1.dev1+g{:.9}"),
    "pdm": (PDM, ["v0.5.0"], 1, "0.5.1.dev1+g{:.7}"),
}


def generated_for(project, case):
    """Make the case's history, and return what the version file then defines."""
    settings, tags, distance, _ = CASES[case]
    files = {"pyproject.toml": PROJECT + settings, "src/app/__init__.py": "", ".gitignore": "_version.py\n*.egg-info\n"}
    project.commit(files | ({"setup.py": SETUP_PY} if case == "setup.py" else {}))
    for tag in tags:
        project.git("tag", tag)
    for number in range(distance):
        project.commit({"README": str(number)})
    repo = Repository.open(project.root)
    assert GeneratedFiles.find([]).write(repo.git, repo.head(), project.root, project.base, {}) == [
        "src/app/_version.py"
    ]
    return runpy.run_path(project.root / "src/app/_version.py")


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_version_follows_the_tags_and_the_projects_options(project, case):
    assert generated_for(project, case)["__version__"] == CASES[case][3].format(project.git("rev-parse", "HEAD"))


@pytest.mark.projects
@pytest.mark.parametrize("case", CASES)
def test_the_real_backend_writes_the_same_version(project, tmp_path_factory, case):
    ours = generated_for(project, case)
    (project.root / "src/app/_version.py").unlink()
    with_registries(project, tmp_path_factory)
    in_shell(project, f"{TOOLS}/bin/uv pip install -q --python python3 --target ../installed --editable .")
    theirs = runpy.run_path(project.root / "src/app/_version.py")
    for name in {"__version__", "version", "__version_tuple__", "version_tuple"} & theirs.keys():
        assert ours[name] == theirs[name]


SHOW = "python3 -B -c 'from src.app._version import version; print(version)'"


def test_agents_and_named_checks_get_their_own_trees_version_and_it_never_lands(project):
    project.commit({"pyproject.toml": PROJECT + HATCH, "src/app/__init__.py": "", ".gitignore": "_version.py\n"})
    project.git("tag", "v1.2.3")
    project.write({"src/app/_version.py": "version = 'stale'\n"})
    project.configure(
        quality_gates=gate(f"{SHOW} | grep -E \"$(test -e seen && echo '^1.2.4.dev' || echo '^1.2.3$')\"")
    )
    project.run(step("a", f"{SHOW} > seen", ": > .gitignore", "echo '# edited' >> src/app/_version.py"))
    assert project.read("seen") == "1.2.3\n"
    assert project.files() == {".gitignore", "pyproject.toml", "seen", "src/app/__init__.py"}


@pytest.mark.slow
def test_a_task_can_replace_the_generated_file_with_one_of_its_own(project):
    project.commit({"lib/pyproject.toml": PROJECT + HATCH, "lib/src/app/__init__.py": ""})
    script = ("cd lib", "test -s src/app/_version.py", "echo > pyproject.toml", "echo mine > src/app/_version.py")
    project.run(step("a", " && ".join(script), files=["lib/pyproject.toml", "lib/src/app/_version.py"]))
    assert project.git("show", "HEAD:lib/src/app/_version.py") == "mine"


def test_a_declaration_writes_nothing_outside_the_tree_and_reads_nothing_of_the_process(project):
    (project.root / "link").symlink_to(project.base / "shared")
    repo = Repository.open(project.root)

    def written(settings):
        (project.root / "pyproject.toml").write_text(f"[tool.setuptools_scm]\n{settings}")
        return GeneratedFiles.find([]).write(repo.git, repo.head(), project.root, project.base, {})

    for path in ("../out.py", f"{project.base}/out.py", "link/out.py", ".git/out.py", "README", "a\\u0000", "a" * 300):
        assert written(f'version_file = "{path}"') == []
    assert written('root = ".."\nwrite_to = "out.py"') == written("write_to = 1") == written("write_to = [") == []
    assert written('write_to = "out"\nwrite_to_template = "{version.__class__}"') == ["out"]
    assert project.read("out") == "None"
