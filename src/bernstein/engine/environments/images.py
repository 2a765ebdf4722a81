"""Writes the Dockerfile of an image for sandboxes, which holds the agents and the dependencies of one commit."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Mapping

from bernstein.config.indexes import index_settings
from bernstein.config.project_folder import enclosing_folders
from bernstein.engine.environments.dependency_files import listed_requirements
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest
from bernstein.sandbox.protocol import CONTAINER_TREE_PATH
from bernstein.text.display import one_line
from bernstein.text.toml import bounded_toml

PYTHON_BASE = "python:3.12-slim-bookworm"
NODE_BASE = "node:22-bookworm-slim"

_REQUIREMENTS = re.compile(
    r"(requirements([_-](dev|tests?))?|(dev|test)[_-]requirements|requirements/(dev|tests?))\.txt"
)
_INSTALL_SYSTEM_PACKAGES = (
    "command -v git && command -v bash && python3 -c 'import ctypes, ensurepip' {more}|| "
    "(apt-get update && apt-get install -y --no-install-recommends bash ca-certificates curl git python3 python3-venv "
    "&& rm -rf /var/lib/apt/lists)"
)
_PATH = "/opt/venv/bin:/opt/agents/.local/bin:/opt/agents/.cargo/bin:/opt/agents/go/bin:$PATH:/node_modules/.bin"
_INDEX_VARIABLE = re.compile(r"(pip|uv|p?npm|yarn)_", re.IGNORECASE)
_INDEX_FILES = (".config/uv/uv.toml", ".npmrc", ".yarnrc", ".yarnrc.yml")
_CLEAN_UP = "rm -rf /opt/agents/.cache /opt/agents/.npm; chmod -R a+rX /opt/agents"
_INSTALLERS = {"uv": "pip install uv", "pipx": "pip install pipx"}
_UV_SYNC = "uv sync --python /opt/venv/bin/python --frozen --inexact --all-extras --all-groups"
_NODE_COMMAND_BY_LOCK = {
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
}


def _run_instruction(script: str) -> str:
    """Return a RUN instruction in JSON form, so that no text in the script can begin an instruction of its own."""
    return f"RUN {json.dumps(['/bin/sh', '-ec', script], ensure_ascii=False)}"


def _agent_install_commands(agents: Mapping[str, Manifest]) -> list[str]:
    """Return the commands that install the agents, each after the installer that it needs."""
    commands: list[str] = []
    for name, manifest in agents.items():
        for step in filter(None, manifest.install.split("; ")):
            if step.startswith("see "):
                raise UsageError(
                    f'agent "{name}" has no command that installs it ({one_line(step)}). Put it in an image of your '
                    "own, and build on that with: --base IMAGE --no-agent"
                )
            command = step.partition(", in a ")[0]
            commands += filter(None, [_INSTALLERS.get(command.split()[0]), command])
    return list(dict.fromkeys(commands))


def _python_install_commands(files: Collection[str], text: str) -> list[str]:
    """Return the commands that install the project's Python dependencies. `text` is that of its pyproject.toml.

    The project itself is installed as editable, so that a sandbox imports the code of its own work tree.
    """
    if "uv.lock" in files:
        return [_UV_SYNC]
    arguments = [word for name in sorted(files) if _REQUIREMENTS.fullmatch(name) for word in ("-r", name)]
    try:
        document = bounded_toml(text)
        project_name = _package_name(document.get("project", {}).get("name", ""))
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(
            f"pyproject.toml cannot be read: {one_line(str(error))}. Fix it and commit the fix."
        ) from error
    # An extra may name the project itself, and a package of that name on an index could be a stranger's.
    arguments += [
        requirement
        for requirement in listed_requirements(text)
        if _package_name(requirement) != project_name and not requirement.startswith("-")
    ]
    if "setup.py" in files or "build-system" in document:
        arguments += ["--editable", "."]
    return [shlex.join(["pip", "install", *arguments])] if arguments else []


def _package_name(requirement: str) -> str:
    """Return the normalised package name of a requirement."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def _python_install(files: Collection[str], read: Callable[[str], str], folders: list[str]) -> list[str]:
    """Return the commands for the nearest of the folders that has Python's manifests. A lock file may be above it."""
    for index, folder in enumerate(folders):
        prefix = posixpath.join(folder, "")
        names = {path.removeprefix(prefix) for path in files if path.startswith(prefix)}
        if "pyproject.toml" in names and any(posixpath.join(above, "uv.lock") in files for above in folders[index:]):
            names.add("uv.lock")
        pyproject = read(f"{prefix}pyproject.toml") if "pyproject.toml" in names else ""
        if commands := _python_install_commands(names, pyproject):
            return [_in_folder(folder, command) for command in commands]
    return []


def _node_install(files: Collection[str], folders: list[str]) -> tuple[str, str]:
    """Return the folder to install Node's packages in, and the command. A workspace is installed at its lock file."""
    packages = [folder for folder in folders if posixpath.join(folder, "package.json") in files]
    for folder in packages:
        for name, command in _NODE_COMMAND_BY_LOCK.items():
            if posixpath.join(folder, name) in files:
                return folder, command
    return (packages[0], "npm install") if packages else ("", "")


def _in_folder(folder: str, command: str) -> str:
    return f"cd {shlex.quote(f'./{folder}')}; {command}" if folder else command


def _index_commands() -> str:
    """Return the commands that point Python's and Node's installers at the user's indexes, without any password.

    An installer would otherwise ask the public index for a private package's name, and might get a stranger's package.
    """
    variables, files = index_settings(lambda *_: False)
    commands = [
        f"export {name}={shlex.quote(value)}" for name, value in variables.items() if _INDEX_VARIABLE.match(name)
    ]
    for name in filter(files.__contains__, _INDEX_FILES):
        path = f"~/{name}"
        commands.append(f"mkdir -p {path.rpartition('/')[0]}; printf %s {shlex.quote(files[name].decode())} >{path}")
    return "".join(f"{command}; " for command in commands)


def write_dockerfile(
    agents: Mapping[str, Manifest],
    files: Collection[str],
    read: Callable[[str], str],
    base: str | None,
    project_folder: str,
) -> tuple[str, str]:
    """Return the Dockerfile's text and its base image. The build context must hold the commit's files under `tree/`."""
    tool_commands = _agent_install_commands(agents)
    folders = enclosing_folders(project_folder)
    install_commands = _python_install(files, read, folders)
    if any(command.endswith(_UV_SYNC) for command in install_commands):
        tool_commands.append(_INSTALLERS["uv"])
    node_folder, node_command = _node_install(files, folders)
    if node_command:
        install_commands.append(_in_folder(node_folder, node_command))
    if node_folder:
        installed = shlex.quote(f"./{node_folder}/node_modules")
        install_commands.append(f"mkdir -p {installed}; rm -rf node_modules; mv {installed} node_modules")
    if node_command.startswith("pnpm"):
        tool_commands.append("npm install -g pnpm")
    indexes = _index_commands() if install_commands and not base else ""
    if not base:
        needs_node = node_command or any(step.startswith("npm") for step in tool_commands)
        base = NODE_BASE if needs_node else PYTHON_BASE
    needs_curl = any(step.startswith("curl") for step in tool_commands)
    lines = [
        f"FROM {base} AS tools",
        "USER 0",
        _run_instruction(_INSTALL_SYSTEM_PACKAGES.format(more="&& command -v curl " if needs_curl else "")),
        _run_instruction("python3 -m venv --system-site-packages /opt/venv; mkdir -p /opt/agents"),
        f"ENV PATH={_PATH}",
        "ENV VIRTUAL_ENV=/opt/venv UV_PROJECT_ENVIRONMENT=/opt/venv UV_NO_SYNC=1",
        *(_run_instruction(f"export HOME=/opt/agents; {step}; {_CLEAN_UP}") for step in dict.fromkeys(tool_commands)),
        "",
        "# A stage of its own, so that the image holds none of the project's code.",
        "FROM tools AS project",
        f"COPY tree {CONTAINER_TREE_PATH}",
        f"WORKDIR {CONTAINER_TREE_PATH}",
        "ENV SETUPTOOLS_SCM_PRETEND_VERSION=0",
        *(_run_instruction(f"export HOME=/opt/agents; {indexes}{step}") for step in install_commands),
        _run_instruction("mkdir -p node_modules"),
        "",
        "FROM tools",
        "COPY --from=project /opt/venv /opt/venv",
        f"COPY --from=project {CONTAINER_TREE_PATH}/node_modules /node_modules",
        "USER 1000:1000",
    ]
    return "\n".join(lines) + "\n", base
