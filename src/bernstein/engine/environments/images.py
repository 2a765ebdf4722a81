"""The Dockerfile of an image for sandboxes: the agents, and the dependencies of one commit."""

import json
import re
import shlex
from collections.abc import Callable, Collection, Mapping

from bernstein.engine.environments.dependency_files import listed_requirements
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.text import one_line
from bernstein.evidence.records.toml import bounded_toml
from bernstein.sandbox.protocol import CONTAINER_TREE_PATH

PYTHON_BASE, NODE_BASE = "python:3.12-slim-bookworm", "node:22-bookworm-slim"

_REQUIREMENTS = re.compile(
    r"(requirements([_-](dev|tests?))?|(dev|test)[_-]requirements|requirements/(dev|tests?))\.txt"
)
_SYSTEM = (
    "command -v git && command -v bash && python3 -c 'import ctypes, ensurepip' {more}|| "
    "(apt-get update && apt-get install -y --no-install-recommends bash ca-certificates curl git python3 python3-venv "
    "&& rm -rf /var/lib/apt/lists)"
)
_PATH = "/opt/venv/bin:/opt/agents/.local/bin:/opt/agents/.cargo/bin:/opt/agents/go/bin:$PATH:/node_modules/.bin"
_AFTER = "rm -rf /opt/agents/.cache /opt/agents/.npm; chmod -R a+rX /opt/agents"
_TOOLS = {"uv": "pip install uv", "pipx": "pip install pipx"}
_NODE = {
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package.json": "npm install",
}


def _run(script: str) -> str:
    """As JSON, so that no text can begin an instruction of its own."""
    return f"RUN {json.dumps(['/bin/sh', '-ec', script], ensure_ascii=False)}"


def _installs(agents: Mapping[str, Manifest]) -> list[str]:
    found: list[str] = []
    for name, manifest in agents.items():
        for step in filter(None, manifest.install.split("; ")):
            if step.startswith("see "):
                raise UsageError(
                    f'agent "{name}" has no command that installs it ({one_line(step)}). Put it in an image of your '
                    "own, and build on that with: --base IMAGE --no-agent"
                )
            command = step.partition(", in a ")[0]
            found += filter(None, [_TOOLS.get(command.split()[0]), command])
    return list(dict.fromkeys(found))


def _python(files: Collection[str], read: Callable[[str], str]) -> list[str]:
    """The project itself is installed as editable, so at work its code is that of the task's tree."""
    if "uv.lock" in files:
        return ["uv sync --python /opt/venv/bin/python --frozen --inexact --all-extras --all-groups"]
    wanted = [word for name in sorted(files) if _REQUIREMENTS.fullmatch(name) for word in ("-r", name)]
    text = read("pyproject.toml") if "pyproject.toml" in files else ""
    try:
        document = bounded_toml(text)
        own = _normal(document.get("project", {}).get("name", ""))
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"pyproject.toml cannot be read: {one_line(str(error))}. Mend it, and commit.") from error
    # An extra may name the project itself, which on an index could be a stranger's.
    wanted += [one for one in listed_requirements(text) if _normal(one) != own and not one.startswith("-")]
    wanted += ["--editable", "."] * ("setup.py" in files or "build-system" in document)
    return [shlex.join(["pip", "install", *wanted])] * bool(wanted)


def _normal(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def write_dockerfile(
    agents: Mapping[str, Manifest], files: Collection[str], read: Callable[[str], str], base: str | None
) -> tuple[str, str]:
    """Its text, and its base. Its context is the commit's files, under `tree/`."""
    installs, python = _installs(agents), _python(files, read)
    node = next((step for name, step in _NODE.items() if name in files and "package.json" in files), "")
    installs += [_TOOLS["uv"]] * ("uv.lock" in files) + ["npm install -g pnpm"] * node.startswith("pnpm")
    base = base or (NODE_BASE if node or any(step.startswith("npm") for step in installs) else PYTHON_BASE)
    lines = [
        f"FROM {base} AS tools",
        "USER 0",
        _run(_SYSTEM.format(more="&& command -v curl " * any(step.startswith("curl") for step in installs))),
        _run("python3 -m venv --system-site-packages /opt/venv; mkdir -p /opt/agents"),
        f"ENV PATH={_PATH}",
        "ENV VIRTUAL_ENV=/opt/venv UV_PROJECT_ENVIRONMENT=/opt/venv UV_NO_SYNC=1",
        *(_run(f"export HOME=/opt/agents; {step}; {_AFTER}") for step in dict.fromkeys(installs)),
        "",
        "# A stage of its own, so that the image holds none of the project's code.",
        "FROM tools AS project",
        f"COPY tree {CONTAINER_TREE_PATH}",
        f"WORKDIR {CONTAINER_TREE_PATH}",
        "ENV SETUPTOOLS_SCM_PRETEND_VERSION=0",
        *(_run(f"export HOME=/opt/agents; {step}") for step in (*python, *filter(None, [node]))),
        _run("mkdir -p node_modules"),
        "",
        "FROM tools",
        "COPY --from=project /opt/venv /opt/venv",
        f"COPY --from=project {CONTAINER_TREE_PATH}/node_modules /node_modules",
        "USER 1000:1000",
    ]
    return "\n".join(lines) + "\n", base
