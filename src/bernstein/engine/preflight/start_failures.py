"""Tells a check that cannot start in the sandbox from one that starts and fails, and names the remedy."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from bernstein.config.detect import dependencies
from bernstein.config.detect.tree import CommitFiles
from bernstein.config.ecosystems.catalog import ecosystems
from bernstein.engine.project_environment import extensions
from bernstein.evidence.records.events import CheckStatus
from bernstein.text.display import one_line, output_end

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TESTS_RAN = re.compile(
    r"^Ran [1-9]|\b[1-9]\d{0,9} (passed|passing|failed|failing)\b|^running [1-9]|^ *--- (PASS|FAIL)|^\S+ tests [1-9]"
    r"|Tests run: [1-9]|\d tests? completed",
    re.MULTILINE,
)
_NO_PROGRAM = re.compile(
    r"^\S*(?:sh|make(?:\[\d+\])?|env): (?:(?:line )?\d+: )?(?:exec: )?['\u2018]?([^\s:'\u2019]+)['\u2019]?: "
    r"(?:(?:command )?not found|No such file or directory|Permission denied)$"
    r"|^Command not found: (\S+)|^error: Failed to spawn: `(\S+)`|^error: no such (?:sub)?command: `(\S+)`",
    re.MULTILINE,
)
_PROGRAM_WAS_MISSING = re.compile(r"not found$|Error 12[67]$|Failed to spawn|no such (sub)?command|^Command not", re.M)
_NO_RUNNER_MODULE = re.compile(r"^\S*python[0-9.]*: No module named ([\w.]+)", re.MULTILINE)
_NO_PYTHON_MODULE = re.compile(
    r"^(?:E +)?(?:ModuleNotFoundError|ImportError): .{0,200}No module named '([\w.]+)'", re.M
)
_NO_PYTEST_PLUGIN = re.compile(r"^(?:\S+: error: unrecognized arguments: |ERROR: Missing required plugins: )(.+)", re.M)
_NO_NODE_MODULE = re.compile(
    r"""(?:Cannot find (?:module|package)|Failed to (?:resolve import|load url)) ['"]?([@\w][^\s'"]*)"""
)
_USE_AN_IMAGE = "use an image that has it (bernstein sandbox build)."
_OR_AN_INDEX = "Or allow your package index with --allow-index, and the run installs what is missing."
_MISSING_TOOLS = (
    (
        "its Go toolchain",
        r"^go: (download go1.{0,500}|.{0,500}(toolchain not available|requires go >= ))",
        f"Install it by running `go version` in the checkout, or {_USE_AN_IMAGE}",
    ),
    (
        "its Rust toolchain",
        r"^error: (could not (download file|create .{1,200}rustup)|toolchain .{1,99} is not installed|rustup could not"
        r"|linker `\S+` not found)",
        f"Install it by running `rustup toolchain install` in the checkout, or {_USE_AN_IMAGE}",
    ),
    (
        "a working Java or build tool",
        r"JAVA_HOME (environment variable )?is (not|set to an invalid)|Error loading java\.security|No compiler is "
        r"provided|^Error: Could not find or load main class org\.(codehaus|gradle|apache\.maven)"
        r"|classworlds\.launcher\.Launcher\.configure",
        f"Set JAVA_HOME, show what is missing with --mount, or {_USE_AN_IMAGE}",
    ),
    (
        "a browser or Docker",
        r"browserType\.launch: Executable doesn't exist|^(The Cypress binary is missing|No version of Cypress is )"
        r"|^(docker: )?Cannot connect to the Docker daemon",
        f"Name a command that needs neither, or {_USE_AN_IMAGE}",
    ),
)
"""Each entry has what the sandbox lacks, how its tool says so, and the remedy. No set-up step can supply these."""
_NO_PACKAGES = re.compile(
    r"^WARNING: Retrying .{0,600}(name resolution|Network is unreachable)|^ *(error:|\u00d7) Failed to (fetch|download)"
    r"|^npm (ERR!|error) code (EAI_AGAIN|ENOTFOUND|ENOTCACHED|ENETUNREACH)|Couldn't find the node_modules state file"
    r"|Error when performing the request to",
    re.MULTILINE,
)
_PYTHON_PROGRAMS = re.compile(r"python[0-9.]*|py\.?test|ruff|mypy|pyright|tox|nox|coverage|flake8|black|pre-commit")
_SYSTEM_PROGRAMS = re.compile(r"go|cargo|mvn|gradle|java|make|node|npm|pnpm|yarn|bun")


@dataclass(frozen=True)
class StartFailure:
    """Why a check could not start, and what the user can do about it."""

    reason: str
    remedy: str
    missing: str = ""
    """The program or module, if the output names one."""
    ecosystem: str | None = "other"
    """The ecosystem or the language whose installer could supply what is missing. None if no set-up step could."""


def start_failure(
    status: CheckStatus, output: str, tree: Callable[[], CommitFiles], *, in_image: bool = False
) -> StartFailure | None:
    """Return why the check could not start, or None if it did start, whatever its result."""
    if status in ("passed", "timeout"):
        return None
    text = "\n".join(line[:2000] for line in _COLOUR.sub("", output).splitlines())
    if status == "error":
        reason = f"the sandbox could not run it: {output_end(text, 200)}"
        return StartFailure(reason, "Run `bernstein doctor`.", ecosystem=None)
    if failure := _failed_extension_build(text) or _missing_dependency(text, tree):
        return failure
    # The patterns below could also match the output of a test that started and failed.
    if _TESTS_RAN.search(text) and status != "missing":
        return None
    for missing, pattern, remedy in _MISSING_TOOLS:
        if re.search(pattern, text, re.MULTILINE):
            return StartFailure(f"the sandbox lacks {missing}", remedy, ecosystem=None)
    for name, ecosystem in ecosystems().items():
        if ecosystem.missing and re.search(ecosystem.missing, text):
            return _packages_failure(name, in_image=in_image)
    if runner := _NO_RUNNER_MODULE.search(text):
        return _python_failure(runner[1], f"Python has no module {one_line(runner[1], 60)}", tree())
    if plugin := _NO_PYTEST_PLUGIN.search(text):
        return _python_failure("pytest", f"a plugin of pytest is missing, for {one_line(plugin[1], 80)}", tree())
    if _NO_PACKAGES.search(text):
        remedy = "Checks have no network. Install them in the checkout, and name a command that only runs the tests."
        return StartFailure("it needs to download packages", remedy)
    program = _NO_PROGRAM.search(text)
    if program and (status == "missing" or _PROGRAM_WAS_MISSING.search(text)):
        return _program_failure(one_line(program[program.lastindex or 0], 80), text, tree())
    if status == "missing":
        return StartFailure(f"its program was not found: {output_end(text, 200)}", "Install it, or fix the command.")
    return None


def _packages_failure(name: str, *, in_image: bool) -> StartFailure:
    """Return the failure for an ecosystem's tool that lacks packages. A container has none of the user's caches."""
    ecosystem = ecosystems()[name]
    reason = f"the sandbox lacks packages that {name} needs"
    if in_image and not ecosystem.folders:
        remedy = "A container has none of your caches. Put the packages in the image, or commit them as vendored code."
        return StartFailure(reason, remedy, ecosystem=None)
    if not ecosystem.install:
        return StartFailure(reason, ecosystem.remedy, ecosystem=None)
    return StartFailure(reason, f"{ecosystem.remedy} {_OR_AN_INDEX}", ecosystem=name)


def _failed_extension_build(text: str) -> StartFailure | None:
    """Look for the report that the project's own extensions could not be compiled before the check."""
    if built := re.search(rf"^{extensions.FAILURE} (.*)\.$", text, re.MULTILINE):
        reason = f"the extensions of {one_line(built[1], 60)} cannot be compiled offline ({output_end(text, 300)})"
        remedy = "Install its compiler, and install pip and its `build-system.requires` into its environment."
        return StartFailure(reason, remedy, ecosystem=None)
    return None


def _missing_dependency(text: str, tree: Callable[[], CommitFiles]) -> StartFailure | None:
    """Look for a missing module that the project declares. Any other missing module is a fault of the code."""
    for module in list(dict.fromkeys(_NO_PYTHON_MODULE.findall(text)))[:20]:
        name = one_line(module, 60)
        if module == "pytest" or dependencies.is_python_dependency(tree(), module):
            return _python_failure(name, f"its dependency {name} is not installed", tree())
    for module in list(dict.fromkeys(_NO_NODE_MODULE.findall(text)))[:20]:
        if dependencies.is_node_dependency(tree(), module):
            return _node_failure(one_line(module, 60), f"its dependency {one_line(module, 60)} is not installed")
    return None


def _program_failure(name: str, text: str, tree: CommitFiles) -> StartFailure:
    """Return the failure for a missing program, with the remedy for its ecosystem."""
    reason = f"the program {name} was not found"
    if _PYTHON_PROGRAMS.fullmatch(name):
        return _python_failure(name, reason, tree)
    if _SYSTEM_PROGRAMS.fullmatch(name):
        return StartFailure(reason, "Install it, and put it on PATH.", name, ecosystem=None)
    # npm and yarn print the script that they are about to run.
    if re.search(r"^(> |\$ |yarn run )", text, re.MULTILINE):
        return _node_failure(name, reason)
    return StartFailure(reason, "Install it and put it on PATH, or fix the command.", name)


def _python_failure(name: str, reason: str, tree: CommitFiles) -> StartFailure:
    remedy = "Install it into a .venv in the checkout, or name a worktree_setup.setup_command."
    if tree.named(r"poetry\.lock") or "[tool.poetry" in tree.text("pyproject.toml"):
        remedy = "Install it with `poetry install`, or name a worktree_setup.setup_command."
    return StartFailure(reason, remedy, name, "python")


def _node_failure(name: str, reason: str) -> StartFailure:
    remedy = "Install the package's dependencies in the checkout, or name a worktree_setup.setup_command."
    return StartFailure(reason, remedy, name, "node")
