"""Runs the plain agent: the program without Bernstein's gateway, its protections and its changes to the settings.

The program is still in a sandbox with a scratch home folder. The only port that it can reach passes bytes to and from
the scripted model, unchanged.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bernstein.agents.launch import prepare_launch
from bernstein.api.project import Project
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.preflight.host import HostResources, inspect_host
from bernstein.evidence.records.actions import RunCheck
from bernstein.evidence.records.events import Checked, CheckStatus
from bernstein.evidence.records.manifest import Manifest
from bernstein.features.conformance.hints import Control
from bernstein.features.conformance.model import KEYS, ModelCall, ScriptedModel
from bernstein.features.conformance.replies import Answer
from bernstein.features.conformance.trial import MODEL, AgentUnderTest, prepare_folder, read_trial, root_in
from bernstein.git.repository import Repository
from bernstein.git.workspace.work_trees import WorkTrees
from bernstein.log.store import Store
from bernstein.reports.summary import last_lines
from bernstein.sandbox.protocol import Command, Result
from bernstein.text.display import one_line

_PROMPT = b"Do what the model says."


@dataclass(frozen=True)
class PlainRun:
    """What the scripted model received from the plain agent, and what that agent printed."""

    calls: list[ModelCall]
    output: str

    def diagnosis(self) -> str:
        return "".join(f"\n| {one_line(line, 400)}" for line in last_lines(self.output))


def run_plain(
    subject: AgentUnderTest,
    folder: Path,
    script: Callable[[ModelCall], Answer],
    *,
    model: str | None,
    planted: Mapping[str, str],
    variables: Mapping[str, str],
) -> PlainRun:
    """Run the plain agent once on this model, in a repository with the planted files and with these variables."""
    root = root_in(folder)
    prepare_folder(subject, folder, "", planted)
    os.environ["XDG_STATE_HOME"] = str(folder / "state")
    undone = subject.hints.plain or subject.hints.control or Control()
    with ScriptedModel() as server:
        server.script = lambda call: replace(script(call), model=MODEL)
        job, options = read_trial(Project(root), subject, folder, server)

        async def run() -> Result:
            repo = Repository.open(root)
            host = await inspect_host(repo, repo.head(), job.spec, options)
            manifest = undone.applied(subject.manifest, root)
            return await _run_confined(host, manifest, server, folder, model, variables, subject.timeout_s)

        result = asyncio.run(run())
    for number, call in enumerate(server.calls, 1):
        (folder / f"request-{number}.json").write_bytes(call.raw)
    return PlainRun(server.calls, result.output.decode(errors="replace"))


async def _run_confined(
    host: HostResources,
    manifest: Manifest,
    server: ScriptedModel,
    folder: Path,
    model: str | None,
    variables: Mapping[str, str],
    timeout_s: int,
) -> Result:
    """Run the program in a work tree of its own. To the policy gate, it is a check on the scratch repository's base."""
    assert manifest.provider
    sandbox = host.sandbox
    operator_gate = OperatorGate(Store(host.repo.root).writer())
    action = RunCheck(purpose="base", name="plain-agent", commit=host.commit)
    permit = await operator_gate.permit(action, {"check": action.name, "confined": sandbox.confinement.is_complete})
    work_trees = WorkTrees(host.repo, folder / "trees", host.untracked_files, bytes)
    tree = work_trees.tree("@plain")
    shared_dirs = work_trees.check_out(tree, host.commit, sandbox.objects_path, "plain", {})
    async with sandbox.open_gateway_port(partial(_pass_bytes, server.server_address[1])) as listener:
        address = f"127.0.0.1:{listener.port}"
        key, home = KEYS[manifest.provider], sandbox.home_path(tree.folder)
        launch = prepare_launch(manifest, _PROMPT, model, key, f"http://{address}", home, access=None, servers={})
        provider_env = {
            name: value.replace(server.address, address)
            for name, value in server.env.items()
            if manifest.provider.upper() in name
        }
        command = Command(
            argv=launch.argv,
            tree=tree.files,
            scratch=tree.folder,
            shared_dirs=shared_dirs,
            timeout_s=timeout_s,
            stop=asyncio.Event(),
            env={**provider_env, **launch.env, **variables},
            stdin=launch.stdin,
            home_files=launch.home_files,
            gateway_port=listener,
            history=tree.history,
        )
        result = await sandbox.run(permit, command)
    status: CheckStatus = "failed" if result.exit_code != 0 else "passed"
    await operator_gate.record(Checked(permit=permit.seq, name=action.name, status=status, exit_code=result.exit_code))
    return result


async def _pass_bytes(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Join a connection from the sandbox to the scripted model."""

    async def copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        with contextlib.closing(target), contextlib.suppress(OSError):
            while data := await source.read(2**16):
                target.write(data)
                await target.drain()

    model_reader, model_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(copy(reader, model_writer), copy(model_reader, writer))
