"""A third party's back end, for tests: bubblewrap plays the container, and is given nothing but the stream.

This folder also holds its entry point, so with the folder on PYTHONPATH `--sandbox boxes` works. The folder that
BOXES names holds a file for each container, and the tests' switches.
"""

import asyncio
import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

from bernstein.evidence.records.environment import Confinement, Placement
from bernstein.sandbox.protocol import LostError
from bernstein.sandbox.remote.base import MAIN, RUN_LABEL, WRITABLE, Remote


class Box:
    def __init__(self, process, digest):
        self.process, self.placement = process, Placement(image=digest, node="node-1")

    async def read(self):
        return await self.process.stdout.read(2**16)

    async def write(self, data):
        self.process.stdin.write(data)
        await self.process.stdin.drain()

    async def cause(self):
        return LostError("the box was evicted.", retry=True)

    def close(self):
        self.process.stdin.close()


class Boxes(Remote):
    confinement = Confinement(backend="boxes", files=True, network=True, processes=True)
    counts_processes = True

    def __init__(self, host):
        super().__init__(host)
        self.folder, self.processes = Path(os.environ["BOXES"]), {}

    def switch(self, name):
        return (self.folder / name).exists()

    async def start(self, name, labels):
        if not self.switch(f"{self.image}.image"):
            raise LostError(f"there is no image {self.image}.", retry=False)
        if self.digest and self.switch("full"):
            (self.folder / "full").unlink()
            raise LostError("the quota is full.", retry=True)
        image = self.folder / f"{self.image}.image"
        options = ["--unshare-all", "--unshare-user", "--uid", "1000", "--as-pid-1", "--cap-drop", "ALL", "--clearenv"]
        options += ["--share-net"] * self.switch("networked") + ["--proc", "/proc", "--dev", "/dev"]
        options += [word for folder in WRITABLE for word in ("--tmpfs", folder)]
        for folder in ("/usr", "/bin", "/lib", "/lib64", sys.base_prefix):
            options += ["--ro-bind-try", folder, folder]
        options += ["--ro-bind", image, "/image", "--setenv", "PATH", f"/image:{sys.base_prefix}/bin:/usr/bin:/bin"]
        pipe = asyncio.subprocess.PIPE
        process = self.processes[name] = await asyncio.create_subprocess_exec(
            shutil.which("bwrap", path=os.defpath) or shutil.which("bwrap"),
            *options,
            "--remount-ro",
            "/",
            *MAIN,
            stdin=pipe,
            stdout=pipe,
            start_new_session=True,
        )
        (self.folder / f"{name}.box").write_text(json.dumps({"pid": process.pid, **labels}))
        return Box(process, f"sha256:{image.stat().st_ino:064x}")

    async def remove(self, name):
        if process := self.processes.pop(name, None):
            with contextlib.suppress(ProcessLookupError):
                process.stdin.close()
            await process.communicate()
        (self.folder / f"{name}.box").unlink(missing_ok=True)

    async def listed(self):
        return {path.stem: json.loads(path.read_text())[RUN_LABEL] for path in self.folder.glob("*.box")}
