"""The back end for `--sandbox worktree`: a private work tree and a clean environment, but no confinement."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from itertools import chain
from pathlib import Path
from typing import ClassVar

from bernstein.evidence.records.actions import RunCheck, RunHook, SetUp, Spawn
from bernstein.evidence.records.environment import Confinement, Limits
from bernstein.policy.gate import Permit
from bernstein.sandbox import own_packages, toolchains
from bernstein.sandbox.linked_folders import link_environments, link_folder
from bernstein.sandbox.process import FIND_ON_PATH, HEAD_BYTES, TAIL_BYTES, base_env, make_home, supervise
from bernstein.sandbox.protocol import Capabilities, Command, ConnectionHandler, GatewayPort, Result, SandboxHost


class Unconfined:
    """Runs each command directly on this machine, as the user."""

    confinement = Confinement(backend="worktree", files=False, network=False, processes=False)
    capabilities: ClassVar[Capabilities] = Capabilities(runs_image=False, mounts_tree=False, gives_terminal=True)
    containers = None
    image_contents = None
    objects_path = "../../../history"
    """This path is relative to the tree's `.git/objects`."""

    def __init__(self, host: SandboxHost) -> None:
        self._host = host
        self.tree_path = str(host.root)
        self._toolchains = toolchains.Toolchains(host.root, host.shared_dirs)

    async def probe(self) -> None:
        """Do nothing, since nothing here can fail to start."""

    @property
    def limits(self) -> Limits:
        return Limits(output_bytes=HEAD_BYTES + TAIL_BYTES)

    async def reaches_host_port(self, port: int) -> bool:
        (await asyncio.open_connection("127.0.0.1", port))[1].close()
        return True

    def can_see(self, path: Path) -> bool:
        return True

    def home_path(self, scratch: Path) -> str:
        return str(scratch / "home")

    @contextlib.asynccontextmanager
    async def open_gateway_port(self, handler: ConnectionHandler) -> AsyncIterator[GatewayPort]:
        server = await asyncio.start_server(handler, "127.0.0.1", 0)
        try:
            yield GatewayPort(server.sockets[0].getsockname()[1], handler)
        finally:
            server.close()

    async def run(self, permit: Permit[Spawn | RunCheck | RunHook | SetUp], command: Command) -> Result:
        action = permit.redeem()
        # Editable installs point at the checkout, or at the set-up step's tree if that step made the dependency folder.
        shared = command.shared_dirs
        roots = [self._host.root, *(source.parents[name.count("/")] for name, source in shared.items())]
        roots = list(dict.fromkeys(roots))
        with_copies = own_packages.folders_with_copies(command)
        is_check = isinstance(action, RunCheck)
        stand_ins = {}
        if is_check:
            folders = [*own_packages.environment_on_path(), *with_copies]
            into = command.scratch / "environments"
            stand_ins = await asyncio.to_thread(link_environments, folders, roots, command.tree, into)
        for name, source in shared.items():
            if Path(name).name == "node_modules":
                own_packages.link_entries(source, command.tree / name, self._host.root, command.tree)
            else:
                (command.tree / name).rmdir()
                (command.tree / name).symlink_to(stand_ins.get(source, source))
        home = make_home(self._toolchains.with_home_files(command))
        # Nothing can be mounted here, so the user's own package caches are used in place, as a plain agent uses them.
        for cache in command.caches:
            if cache.users_folder and cache.path.startswith("~/"):
                place = home / cache.path[2:]
                place.parent.mkdir(parents=True, exist_ok=True)
                if is_check and cache.own_artifacts:
                    link_folder(cache.users_folder, place, dict.fromkeys(cache.own_artifacts))
                else:
                    place.symlink_to(cache.users_folder)
        bin_folders = {str(folder / "bin"): str(stand_in / "bin") for folder, stand_in in stand_ins.items()}
        search_path = toolchains.search_path(command.tree, shared).split(os.pathsep)
        env = base_env(str(home), os.pathsep.join(bin_folders.get(folder, folder) for folder in search_path))
        env |= self._toolchains.env(command.tree, command.tree)
        # If the command removes the tree's `.git`, git must not find a repository of the user's further up.
        env["GIT_CEILING_DIRECTORIES"] = str(command.tree.parent)
        sources = (own_packages.source_folders(root, with_copies, editable=True) for root in roots)
        env |= own_packages.python_path(command.tree, chain(*sources), env)
        argv = [*FIND_ON_PATH, *command.argv]
        return await supervise(argv, env | dict(command.env), command)
