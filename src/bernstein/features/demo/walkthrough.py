"""Runs the demo's real commands in a scratch repository, and fails unless each one exits as expected."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bernstein.config.operator_config import OperatorConfig
from bernstein.config.options import resolve_options
from bernstein.config.run_request import RunRequest
from bernstein.engine.preflight.host import inspect_host
from bernstein.errors import BernsteinError
from bernstein.evidence.records.spec import RunSpec
from bernstein.features.conformance.model import KEYS, ScriptedModel
from bernstein.features.demo.model import script
from bernstein.git.repository import Repository
from bernstein.git.trial_repository import commit_all
from bernstein.git.workspace import folders
from bernstein.sandbox.protocol import SandboxError


@dataclass(frozen=True)
class _Commands:
    """Prints and runs `bernstein` commands, as if a person typed them."""

    show: Callable[[str], None]
    env: dict[str, str]

    def __call__(self, folder: Path, *args: str, expect: int = 0, output_file: Path | None = None) -> None:
        redirect = f" > ../{output_file.name}" if output_file else ""
        self.show(f"\n$ bernstein {shlex.join(args)}{redirect}")
        command = [sys.executable, "-P", "-m", "bernstein", *args]
        process = subprocess.run(
            command, cwd=folder, env=self.env, stdout=subprocess.PIPE if output_file else None, check=False
        )
        if process.returncode != expect:
            raise BernsteinError(
                f"the demo expected exit code {expect} from that command, and got {process.returncode}."
            )
        if output_file:
            output_file.write_bytes(process.stdout)


def run_demo(show: Callable[[str], None], *, keep: bool) -> None:
    """Run the demo, and delete its scratch folder afterwards unless `keep` is set."""
    base = Path(tempfile.mkdtemp(prefix="bernstein-demo-")).resolve()
    try:
        with ScriptedModel() as model:
            model.script = script
            _run_steps(show, base, model.server_address[1])
    finally:
        if keep:
            show(f"\nKept. To look around: cd {base / 'project'} && export XDG_STATE_HOME={base / 'state'}")
        else:
            folders.discard(base)


def _run_steps(show: Callable[[str], None], base: Path, port: int) -> None:
    project = base / "project"
    shutil.copytree(Path(__file__).parent / "project", project, ignore=shutil.ignore_patterns("__pycache__"))
    commit_all(project)
    # Pass on none of the user's keys or settings. Our interpreter comes first on PATH, since the agent needs a python3.
    env = {name: os.environ[name] for name in ("TERM", "LANG", "NO_COLOR", "PYTHONPATH") if name in os.environ}
    env |= {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        "HOME": str(Path.home()),
        "XDG_STATE_HOME": str(base / "state"),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1",
        "OPENAI_API_KEY": KEYS["openai"],
    }
    bernstein = _Commands(show, env)
    show("The agent and the model in this demo are scripted, and their prices are made up.")
    show("All else is real: git, the sandbox, the gateway, the policy, the checks and the signatures.")
    show("Three tasks will run. One fails its check and is retried, and one tries a connection that is denied.")
    bernstein(project, "init")
    bernstein(project, "run", "plan.yaml", *_sandbox_flags(show, project, port))
    bernstein(project, "lineage", "show", "latest")
    bernstein(project, "audit", "verify")
    bernstein(project, "lineage", "verify", "latest")
    bernstein(project, "keys", "export", output_file=base / "trust.json")

    copy = base / "altered-copy"
    shutil.copytree(project / ".sdd/audit", copy / ".sdd/audit")
    for day_file in (copy / ".sdd/audit").glob("*.jsonl"):
        day_file.write_bytes(day_file.read_bytes().replace(b'"status":"failed"', b'"status":"passed"', 1))
    show('\nNow, in a copy of the log, the failed check is changed to "passed". A reviewer has only the public key.')
    bernstein(copy, "audit", "verify", "--public-key", "../trust.json", expect=1)
    show("\nThe altered copy was refused, as it should be. The demo passed.")


def _sandbox_flags(show: Callable[[str], None], project: Path, port: int) -> list[str]:
    """Return the flags for a confined, air-gapped run, or for an unconfined one if no sandbox can start."""
    repo = Repository.open(project)
    options = resolve_options(RunRequest(sandbox="bubblewrap"), project, None, OperatorConfig(root=""), environ={})
    try:
        asyncio.run(inspect_host(repo, repo.head(), RunSpec(name="demo", tasks=()), options))
    except SandboxError as error:
        show(f"\n{error}\n\nThe demo continues UNCONFINED, without the airgap profile. A real run would stop here.")
        return ["--sandbox", "worktree"]
    return ["--profile", "airgap", "--allow-network", f"127.0.0.1:{port}"]
