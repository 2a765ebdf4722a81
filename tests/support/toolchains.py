"""Lays out toolchains for a test, and shows what a command makes of them in an agent's and a check's sandbox."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support.project import gate, step

_CERTIFICATE_VARIABLES = ("NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")
SECRET = "sesame-4f1c9e"
TOOLS = Path(__file__).parents[2] / ".projects/tools"
"""The conda environment that `make test-projects` installs."""


def lay_out(base, entries):
    """Write each text as a file, which is executable if it is a script. A path becomes a link to that path."""
    for name, content in entries.items():
        (path := base / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        else:
            path.write_text(content)
            path.chmod(0o755 if content.startswith("#!") else 0o644)


def seen_by_agent_and_check(project, command, sandbox="bubblewrap"):
    """Return what the command prints, which must be the same for both. Neither may be able to find `SECRET`."""
    search = "env | grep {0}" if sandbox == "worktree" else f"env | grep {{0}}; grep -Rsl {{0}} ~ {project.base}"
    # The word is written so that the search does not find its own command.
    probe = f"{{ {command}; }} 2>&1 && {{ {search.format(f'{SECRET[:-1]}[{SECRET[-1]}]')}; true; }}"
    project.configure(quality_gates=gate(f'found=$({probe}); echo "$found"; test ! -e out -o "$found" = "$(cat out)"'))
    project.run(step("a", f"{{ {probe}; }} > out || echo failed >> out"), flags=("--sandbox", sandbox))
    return project.read("out")


def add_system_tools(project):
    """Add the programs that compilers and the start scripts of build tools call, if the machine has them."""
    for name in ("as", "awk", "echo", "expr", "find", "gcc", "ld", "mktemp", "sort", "tail", "which", "xargs"):
        if program := shutil.which(name, path=os.defpath):
            project.provide(name, program)


def in_shell(project, script):
    """Run the script as the user would in the checkout, and return what it prints."""
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run(["bash", "-ec", script], cwd=project.root, env=project.env, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def with_registries(project, tmp_path_factory):
    """Let the user's installers reach the public registries, with one cache of uv's for all the tests."""
    project.env |= {name: os.environ[name] for name in _CERTIFICATE_VARIABLES if name in os.environ}
    project.env["UV_CACHE_DIR"] = str(tmp_path_factory.getbasetemp() / "uv-cache")
