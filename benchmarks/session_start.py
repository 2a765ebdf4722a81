"""Times how long an agent takes to show its input line, by itself and in `bernstein session`, in alternating rounds.

Usage: python benchmarks/session_start.py [ROUNDS] [AGENT...]

It needs tmux, and for agents other than the script `mine`, `make test-agents`.
They get dummy keys, and the scripted model.
"""

import compileall
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(ROOT := Path(__file__).parents[1]))

import bernstein
from bernstein.agents.catalog import built_in
from bernstein.agents.interactive import interactive_launch, interactive_manifest, interface_of
from bernstein.agents.launch import prepare_launch
from bernstein.evidence.records.manifest import Manifest
from tests.support.model import KEYS, ScriptedModel
from tests.support.project import Project, gate
from tests.support.tmux import Window

INPUT_LINES = {"mine": "READY", "claude": "shift.tab to cycle", "codex": "Ask Codex", "gemini": "Type your message"}
SCRIPT = Manifest(command=("sh", "-c", "echo READY; read -r _"))


def plain_command(project: Project, agent: str, model: ScriptedModel) -> tuple[list[str], dict[str, str]]:
    """Return the command and the variables of the plain agent, in a home folder that it has used before."""
    manifest = SCRIPT if agent == "mine" else built_in()[agent]
    home, key = project.base / f"home-{agent}", KEYS.get(manifest.provider or "", "")
    interactive = interactive_manifest(manifest, (), has_message=False, resumes=False)
    launch = prepare_launch(interactive, b"", None, key, f"http://{model.address}", str(home), access=None, servers={})
    launch = interactive_launch(
        launch, interface_of(manifest), args=(), message=b"", conversation={}, folders=[str(project.root)], token=key
    )
    for name, data in launch.home_files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(data)
    # Claude Code refuses that flag to root, and only its footer differs without it.
    argv = [word for word in launch.argv if word != "--dangerously-skip-permissions"]
    return argv, project.env | launch.env | {"HOME": str(home)}


def seconds_to_input_line(project: Project, argv: list[str], env: dict[str, str], shown: str) -> float:
    began = time.monotonic()
    window = Window(project.base, argv, project.root, env)
    try:
        window.until(shown, pause_s=0.02)
        return time.monotonic() - began
    finally:
        window.close()


def main(rounds: str = "5", *agents: str) -> None:
    compileall.compile_dir(Path(bernstein.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ScriptedModel() as model:
        project = Project(Path(folder))
        project.provide("node", os.path.realpath(shutil.which("node") or "node"))
        project.env["PATH"] += f"{os.pathsep}{ROOT / '.agents/node_modules/.bin'}"
        project.use(model)
        project.configure(agents={"mine": {"command": SCRIPT.command}}, quality_gates=gate("true"))
        for agent in agents or INPUT_LINES:
            session = [*project.command, "session", "--cli", agent, *model.airgap]
            commands = [plain_command(project, agent, model), (session, project.env)]
            times: list[list[float]] = [[], []]
            for _ in range(int(rounds) + 1):
                for seconds, (argv, env) in zip(times, commands, strict=True):
                    seconds.append(seconds_to_input_line(project, argv, env, f"{INPUT_LINES[agent]}|for shortcuts"))
                project("stop", "--force")
            plain, confined = (statistics.median(seconds[1:]) for seconds in times)
            print(
                f"{agent:8} plain {plain:.2f} s   session {confined:.2f} s   added {confined - plain:.2f} s", flush=True
            )
        model.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
