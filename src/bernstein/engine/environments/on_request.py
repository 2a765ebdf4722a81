"""Serves an agent that asks for the set-up step: its manifests come in, and what was installed goes back."""

import asyncio
import io
import os
import shlex
import stat
import sys
import tarfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bernstein import agents
from bernstein.crypto.canonical import sha256
from bernstein.engine.context import Site, Supply
from bernstein.engine.environments.dependency_files import MANIFEST
from bernstein.engine.environments.set_up import Order, StoppedError, find_recipe, install
from bernstein.evidence.records.paths import normalise
from bernstein.gateway.http.connection import BadRequestError, Wire
from bernstein.git import folders
from bernstein.sandbox.protocol import Sandbox

MAX_REQUESTS = 10
MAX_MANIFESTS = 500
SCRIPT = ".bernstein/set-up"


def asking_script(port: int, sandbox: Sandbox, home: str) -> dict[str, bytes]:
    """Files for the agent's home folder."""
    words = [
        "python3" if sandbox.capabilities.runs_image else os.path.realpath(sys.executable),
        "-I",
        "-S",
        f"{home}/{SCRIPT}.py",
        str(port),
        sandbox.tree_path,
        MANIFEST.pattern,
    ]
    source = Path(agents.__file__).with_name("ask_for_set_up.py").read_bytes()
    return {SCRIPT: os.fsencode(f"exec {shlex.join(words)}\n"), f"{SCRIPT}.py": source}


def _manifests(body: bytes) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(body), mode="r:") as archive:
            for number, member in enumerate(archive):
                name = member.name
                if number >= MAX_MANIFESTS:
                    raise ValueError(f"there are more than the limit of {MAX_MANIFESTS}")
                plain = (
                    name.isprintable()
                    and len(name.encode()) < 250
                    and normalise(name) == name
                    and ".git" not in name.lower().split("/")
                )
                if (
                    member.isreg()
                    and member.size <= 2**24
                    and not member.issparse()
                    and plain
                    and MANIFEST.search(name)
                ):
                    found[name] = body[member.offset_data : member.offset_data + member.size]
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise BadRequestError(400, f"these are not the project's manifests: {error}") from error
    return found


class Deliveries:
    def __init__(self, site: Site, order: Order, mounted: Mapping[str, Path]) -> None:
        self._site, self._order, self._mounted = site, order, mounted
        self._turn, self._requests = asyncio.Lock(), 0
        self.folders: set[str] = set()
        """Where files were delivered. They are no part of the agent's work."""

    async def serve(self, wire: Wire) -> None:
        site, body = self._site, await wire.body()
        self._requests += 1
        if self._requests > MAX_REQUESTS:
            raise BadRequestError(429, f"an attempt may ask for the set-up step {MAX_REQUESTS} times")
        async with self._turn:
            order = replace(self._order, manifests=await asyncio.to_thread(_manifests, body))
            recipe = await asyncio.to_thread(find_recipe, site, order.commit, order.manifests)
            if recipe is None:
                raise BadRequestError(
                    422,
                    "no manifest that the step knows asks for anything new. "
                    "For other tools, the operator must set worktree_setup.setup_command.",
                )
            # Under a digest of its own, so that no check is ever given what an agent had installed.
            recipe = replace(recipe, lock_sha256=sha256(f"asked {recipe.lock_sha256}".encode()))
            try:
                got = await install(site, order, recipe)
            except StoppedError:
                return
            if got.failure:
                denied = f"\nIt was denied the network. Only the operator can allow: {' '.join(got.needs)}" * bool(
                    got.needs
                )
                raise BadRequestError(
                    422, f"the set-up step failed:\n{site.blobs.text(got.failure.output)[-4000:]}{denied}"
                )
            await self._deliver(wire, got, order.manifests)

    async def _deliver(self, wire: Wire, got: Supply, manifests: Mapping[str, bytes]) -> None:
        assert got.shelf
        self.folders |= set(got.folders)
        try:
            parcel = await asyncio.to_thread(self._pack, got, manifests)
            await wire.begin(200, [("x-folders", ascii(" ".join(got.folders))[1:-1].strip()[:2000] or "-")])
            with parcel.open("rb") as file:
                while (data := file.read(2**18)) and not wire.broken:
                    await wire.write(data)
            await wire.end()
        finally:
            await asyncio.to_thread(folders.discard, got.shelf.folder)

    def _pack(self, got: Supply, manifests: Mapping[str, bytes]) -> Path:
        """What differs from the folders that the agent has, and the lock files that the step brought up to date."""
        assert got.shelf
        tree, parcel = got.shelf.files, got.shelf.folder / "parcel"
        most = self._site.state.spec.quota.file_mb * 2**20
        with tarfile.open(parcel, "w", format=tarfile.PAX_FORMAT) as archive:

            def put(name: str) -> None:
                status = (tree / name).lstat()
                if archive.offset + status.st_size > most:
                    raise BadRequestError(422, "what was installed is larger than `limits.file_mb`")
                if not stat.S_ISLNK(status.st_mode):
                    os.chmod(tree / name, stat.S_IMODE(status.st_mode) | stat.S_IRUSR)
                archive.inodes.clear()  # type: ignore[attr-defined]  # a stream cannot go back for a hard link's twin
                archive.add(tree / name, name, recursive=False)

            for name, made in got.folders.items():
                old, new = _listing(self._mounted.get(name)), _listing(made)
                for inner in old.keys() - new.keys():
                    gone = tarfile.TarInfo(f"{name}/{inner}")
                    gone.pax_headers = {"bernstein.gone": "1"}
                    archive.addfile(gone)
                for inner in (inner for inner, mark in new.items() if old.get(inner) != mark):
                    put(f"{name}/{inner}")
            for name in manifests:
                path = folders.inside(tree, name)
                if "lock" in name.rpartition("/")[2] and path and not path.is_symlink() and path.is_file():
                    put(name)
        return parcel


def _listing(folder: Path | None) -> dict[str, object]:
    """Each file and link below the folder, with what tells a changed one."""
    found: dict[str, object] = {}
    for parent, inner, names in os.walk(folder) if folder else ():
        for path in (os.path.join(parent, name) for name in inner + names):
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode) or stat.S_ISREG(status.st_mode):
                mark = os.readlink(path) if stat.S_ISLNK(status.st_mode) else (status.st_size, status.st_mtime_ns)
                found[os.path.relpath(path, folder)] = mark
    return found
