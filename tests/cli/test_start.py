"""What happens before any command is loaded."""

import os
import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "offered"),
    [("repl", "replay"), ("audit veri", "verify"), ("run --max-ag", "--max-agents"), ("run --land r", "ready")],
)
def test_bash_completes_commands_flags_and_choices(project, line, offered):
    project.provide("bernstein", os.path.join(os.path.dirname(sys.executable), "bernstein"))
    script = f"""
        eval "$(_BERNSTEIN_COMPLETE=bash_source bernstein)"
        COMP_WORDS=(bernstein {line}) COMP_CWORD={len(line.split())}
        _bernstein_completion bernstein
        echo "${{COMPREPLY[@]}}"
    """
    done = subprocess.run(["bash", "-c", script], env=project.env, cwd=project.root, capture_output=True, text=True)
    assert offered in done.stdout.split(), done.stderr
    assert not (project.root / ".sdd").exists()


def test_on_windows_the_error_names_wsl2(project):
    start = "import sys, bernstein.cli.main as it; sys.platform, sys.modules['fcntl'] = 'win32', None; it.main()"
    project.command = [sys.executable, "-c", start]
    assert "WSL2" in project("init", code=2).err
    assert "bernstein" in project("--version", code=0).out
