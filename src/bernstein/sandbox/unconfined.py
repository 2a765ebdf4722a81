"""`--sandbox worktree`: a private work tree and a clean environment, and no confinement at all."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import ClassVar

from bernstein.model.actions import Confinement, RunCheck, Spawn
from bernstein.policy.gate import Permit
from bernstein.sandbox import toolchains
from bernstein.sandbox.process import FIND_ON_PATH, base_env, make_home, supervise
from bernstein.sandbox.protocol import Command, Door, Handler, Host, Result


class Unconfined:
    confinement: ClassVar[Confinement] = Confinement(backend="worktree", files=False, network=False, processes=False)

    def __init__(self, host: Host) -> None:
        self._host = host
        self.objects_path = str(host.objects)

    async def probe(self) -> None:
        """There is nothing that could fail to start."""

    def can_see(self, path: Path) -> bool:
        return True

    def home_path(self, scratch: Path) -> str:
        return str(scratch / "home")

    @contextlib.asynccontextmanager
    async def door(self, handler: Handler) -> AsyncIterator[Door]:
        server = await asyncio.start_server(handler, "127.0.0.1", 0)
        try:
            yield Door(server.sockets[0].getsockname()[1], handler)
        finally:
            server.close()

    async def run(self, permit: Permit[Spawn | RunCheck], command: Command) -> Result:
        permit.redeem()
        for name in command.shared_dirs:
            (command.tree / name).rmdir()
            (command.tree / name).symlink_to(self._host.root / name)
        env = base_env(str(make_home(command)), toolchains.search_path(self._host.root, self._host.shared_dirs))
        argv = [*FIND_ON_PATH, *command.argv]
        return await supervise(argv, env | toolchains.toolchain_env() | dict(command.env), command)
