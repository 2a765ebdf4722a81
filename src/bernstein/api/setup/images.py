"""The command `sandbox build`, which makes an image for this repository's sandboxes, and remembers it."""

import asyncio
import io
import os
import re
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from bernstein.agents.catalog import built_in
from bernstein.config.job import read_settings_file
from bernstein.config.options import check_image, resolve_policy
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.run_request import RunRequest
from bernstein.crypto.canonical import sha256
from bernstein.engine.environments.images import write_dockerfile
from bernstein.engine.operator.config import change_operator_config, read_operator_config
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.preflight.agent_choice import resolve_manifest
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.operator_actions import BuildImage, SaveOperatorConfig
from bernstein.git.repository import Repository
from bernstein.git.sparse_checkout import checked_out
from bernstein.git.workspace.hidden_paths import HiddenPaths
from bernstein.git.workspace.untracked_files import UntrackedFiles
from bernstein.git.workspace.work_trees import WorkTrees
from bernstein.log.store import Store
from bernstein.text.display import one_line, suggestion

__all__ = ["ImageBuilder", "RunRequest"]


class ImageBuilder:
    """Writes the Dockerfile for the last commit and the chosen agents, and builds it."""

    def __init__(self, folder: Path, request: RunRequest, agents: Sequence[str] | None, base: str | None) -> None:
        """`agents` are installed. An empty list means those that the settings choose, and None means none."""
        self._repo = repo = Repository.open(folder)
        self._source = read_settings_file(folder, request.seed, built_in(), Diagnostics())
        self._policy = resolve_policy(request, repo.root, self._source)
        self._commit = repo.head()
        self._hidden = HiddenPaths(self._source.settings.hide)
        self.agents = {} if agents is None else self._resolve_agents(agents)
        check_image(None, base, "--base")
        self.dockerfile, self._base = write_dockerfile(
            self.agents,
            checked_out(repo, self._hidden.visible(repo.entries(self._commit))),
            lambda name: repo.read(self._commit, name),
            base,
            self._source.project_folder,
        )

    def _resolve_agents(self, named: Sequence[str]) -> dict[str, Manifest]:
        settings = self._source.settings
        choices = (settings.choice, *settings.role_choices.values())
        chosen = [choice.cli for choice in choices if choice.cli not in (None, "auto")]
        names = named or chosen or [*settings.own_agents]
        if not names:
            raise UsageError("name the agent that the image is for, as in: bernstein sandbox build --cli claude")
        known = {*settings.own_agents, *built_in()}
        manifests = {}
        for name in filter(None, names):
            if name not in known:
                raise UsageError(f'--cli: there is no agent "{one_line(name)}". {suggestion(name, known)}')
            # Every program counts as found, because what this machine has installed says nothing about the image.
            manifests[name] = resolve_manifest(
                name, settings.own_agents, lambda program: program, self._policy.policy_options
            )
        return manifests

    @property
    def default_name(self) -> str:
        """The image's name if the user gives none. It differs for each checkout."""
        name = "-".join(re.findall(r"[a-z0-9]+", self._repo.root.name.lower()))[:40].strip("-") or "project"
        return f"localhost/bernstein-{name}:{sha256(os.fsencode(self._repo.root))[:12]}"

    def _write_build_context(self, context: IO[bytes]) -> None:
        """Write a tar archive of the Dockerfile and the commit's files, with nothing that is untracked."""
        with tempfile.TemporaryDirectory(prefix="bernstein-") as folder, tarfile.open(fileobj=context, mode="w") as tar:
            work_trees = WorkTrees(
                self._repo, Path(folder), UntrackedFiles(self._repo.root, (), ()), bytes, hidden=self._hidden
            )
            tree = work_trees.tree("image")
            work_trees.check_out(tree, self._commit, None, "Bernstein", {})
            tar.add(tree.files, "tree", filter=lambda member: None if member.name.endswith("/.git") else member)
            dockerfile = self.dockerfile.encode()
            header = tarfile.TarInfo("Dockerfile")
            header.size = len(dockerfile)
            tar.addfile(header, io.BytesIO(dockerfile))
        context.seek(0)

    def build(self, image: str, show_line: Callable[[str], None], *, network: bool) -> str:
        """Build the image, remember it in the operator config, and return its digest."""
        check_image("docker", image, "--tag")
        from bernstein.sandbox import docker

        root = self._repo.root
        operator_gate = OperatorGate(checked_writer(Store(root)), rules=self._policy.rules)
        action = BuildImage(
            image=image,
            base=self._base,
            commit=self._commit,
            dockerfile_sha256=sha256(self.dockerfile.encode()),
            network=network,
        )

        async def build_and_remember() -> str:
            async with operator_gate.effect(action, action.model_dump(include={"image", "base", "network"})) as permit:
                with tempfile.TemporaryFile() as context:
                    self._write_build_context(context)
                    digest = docker.build(permit, context, show_line)
            current = read_operator_config(root)
            change = SaveOperatorConfig(allow_index=current.allow_index, sandbox=current.sandbox, image=image)
            await change_operator_config(operator_gate, root, change)
            return digest

        return asyncio.run(build_and_remember())
