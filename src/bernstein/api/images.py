"""`sandbox build`: makes an image for this repository's sandboxes, and remembers it."""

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
from bernstein.config.fields import Remarks
from bernstein.config.job import read_settings_file
from bernstein.config.options import Terms, check_image, with_policy
from bernstein.crypto.canonical import sha256
from bernstein.engine.environments.images import write_dockerfile
from bernstein.engine.operator.config import change_standing, standing_of
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import Desk
from bernstein.engine.preflight.agent_choice import resolved
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.operator_actions import BuildImage, Remember
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.git.repository import Repository
from bernstein.git.untracked_files import Extras
from bernstein.git.work_trees import Workshop
from bernstein.log.store import Store


class Builder:
    def __init__(self, folder: Path, seed: Path | None, terms: Terms, agents: Sequence[str] | None, base: str | None):
        """`agents` are those to install. With an empty list, those that the settings choose."""
        self._repo = repo = Repository.open(folder)
        self._source = read_settings_file(repo.root, seed, built_in(), Remarks())
        self._terms, self._commit = with_policy(repo.root, self._source, terms), repo.head()
        self.agents = {} if agents is None else self._chosen(agents)
        check_image(None, base, "--base")
        files = repo.entries(self._commit)
        self.dockerfile, self._base = write_dockerfile(
            self.agents, files, lambda name: repo.read(self._commit, name), base
        )

    def _chosen(self, named: Sequence[str]) -> dict[str, Manifest]:
        settings = self._source.settings
        choices = (settings.shared.choice, *settings.role_choices.values())
        names = (
            named or [choice.cli for choice in choices if choice.cli not in (None, "auto")] or [*settings.own_agents]
        )
        if not names:
            raise UsageError("name the agent that the image is for, as in: bernstein sandbox build --cli claude")
        known, found = {*settings.own_agents, *built_in()}, {}
        for name in filter(None, names):
            if name not in known:
                raise UsageError(f'--cli: there is no agent "{one_line(name)}". {suggestion(name, known)}')
            # What this machine has installed says nothing about the image.
            found[name] = resolved(name, settings.own_agents, lambda program: program, self._terms.guards)
        return found

    @property
    def usual_name(self) -> str:
        name = "-".join(re.findall(r"[a-z0-9]+", self._repo.root.name.lower()))[:40].strip("-") or "project"
        return f"localhost/bernstein-{name}:{sha256(os.fsencode(self._repo.root))[:12]}"

    def _pack(self, context: IO[bytes]) -> None:
        with tempfile.TemporaryDirectory(prefix="bernstein-") as folder, tarfile.open(fileobj=context, mode="w") as tar:
            workshop = Workshop(self._repo, Path(folder), Extras(self._repo.root, (), ()), bytes)
            workshop.check_out(tree := workshop.tree("image"), self._commit, None, "Bernstein", {})
            tar.add(tree.files, "tree", filter=lambda member: None if member.name == "tree/.git" else member)
            member, text = tarfile.TarInfo("Dockerfile"), self.dockerfile.encode()
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text))
        context.seek(0)

    def build(self, image: str, say: Callable[[str], None], *, network: bool) -> str:
        """Returns its digest."""
        check_image("docker", image, "--tag")
        from bernstein.sandbox import docker

        root = self._repo.root
        desk = Desk(checked_writer(Store(root)), rules=self._terms.rules)
        recipe = sha256(self.dockerfile.encode())
        action = BuildImage(
            image=image, base=self._base, commit=self._commit, dockerfile_sha256=recipe, network=network
        )

        async def build() -> str:
            async with desk.effect(action, action.model_dump(include={"image", "base", "network"})) as permit:
                with tempfile.TemporaryFile() as context:
                    self._pack(context)
                    digest = docker.build(permit, context, say)
            before = standing_of(root)
            await change_standing(
                desk, root, Remember(allow_index=before.allow_index, sandbox=before.sandbox, image=image)
            )
            return digest

        return asyncio.run(build())
