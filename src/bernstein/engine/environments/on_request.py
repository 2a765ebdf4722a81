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
from bernstein.config.ecosystems.catalog import manifest_pattern
from bernstein.engine.context import RecordingContext
from bernstein.engine.environments.cache import InstalledDependencies
from bernstein.engine.environments.installer import DependencyInstaller
from bernstein.engine.environments.set_up import SetUpRequest, StoppedError
from bernstein.evidence.records.paths import normalise
from bernstein.gateway.http.connection import AgentHttpConnection, BadRequestError
from bernstein.git.workspace import folders
from bernstein.sandbox.protocol import Sandbox

MAX_REQUESTS = 10
MAX_MANIFESTS = 500
_MAX_MANIFEST_BYTES = 2**24
SCRIPT = ".bernstein/set-up"


def set_up_client_files(port: int, sandbox: Sandbox, home: str) -> dict[str, bytes]:
    """Return the files of `~/.bernstein/set-up`, the script with which an agent asks for the set-up step."""
    argv = [
        "python3" if sandbox.capabilities.runs_image else os.path.realpath(sys.executable),
        "-I",
        "-S",
        f"{home}/{SCRIPT}.py",
        str(port),
        sandbox.tree_path,
        manifest_pattern().pattern,
    ]
    source = Path(agents.__file__).with_name("ask_for_set_up.py").read_bytes()
    return {SCRIPT: os.fsencode(f"exec {shlex.join(argv)}\n"), f"{SCRIPT}.py": source}


def _read_manifests(body: bytes) -> dict[str, bytes]:
    """Return the manifests in the tar archive that an agent sent. Other members are ignored, and none is unpacked."""
    manifests: dict[str, bytes] = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(body), mode="r:") as archive:
            for number, member in enumerate(archive):
                if number >= MAX_MANIFESTS:
                    raise ValueError(f"there are more than the limit of {MAX_MANIFESTS}")
                is_plain_file = member.isreg() and not member.issparse() and member.size <= _MAX_MANIFEST_BYTES
                if _is_safe_path(member.name) and is_plain_file and manifest_pattern().search(member.name):
                    manifests[member.name] = body[member.offset_data : member.offset_data + member.size]
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise BadRequestError(400, f"these are not the project's manifests: {error}") from error
    return manifests


def _is_safe_path(name: str) -> bool:
    return (
        name.isprintable()
        and len(name.encode()) < 250
        and normalise(name) == name
        and ".git" not in name.lower().split("/")
    )


class SetUpRoute:
    """The gateway's route at which one attempt asks for the set-up step."""

    def __init__(
        self,
        recording: RecordingContext,
        installer: DependencyInstaller,
        request: SetUpRequest,
        mounted: Mapping[str, Path],
    ) -> None:
        """Serve the attempt that `request` names. `mounted` are the dependency folders that its agent started with."""
        self._recording = recording
        self._installer = installer
        self._request = request
        self._mounted = mounted
        self._one_at_a_time = asyncio.Lock()
        self._request_count = 0
        self.delivered_folders: set[str] = set()
        """The folders that the agent was sent files for. Those files are no part of the agent's work."""

    async def serve(self, connection: AgentHttpConnection) -> None:
        """Install what the agent's manifests ask for, and reply with an archive of the files that the agent lacks."""
        body = await connection.read_body()
        self._request_count += 1
        if self._request_count > MAX_REQUESTS:
            raise BadRequestError(429, f"an attempt may ask for the set-up step {MAX_REQUESTS} times")
        async with self._one_at_a_time:
            manifests = await asyncio.to_thread(_read_manifests, body)
            try:
                installed = await self._installer.install_for_agent(replace(self._request, manifests=manifests))
            except StoppedError:
                return
            if installed is None:
                raise BadRequestError(
                    422,
                    "no manifest that the step knows asks for anything new. "
                    "For other tools, the operator must set worktree_setup.setup_command.",
                )
            if installed.failure:
                message = f"the set-up step failed:\n{self._recording.blobs.text(installed.failure.output)[-4000:]}"
                if flags := " ".join(installed.missing_flags):
                    message += f"\nIt was denied the network. Only the operator can allow: {flags}"
                raise BadRequestError(422, message)
            await self._send_files(connection, installed, manifests)

    async def _send_files(
        self, connection: AgentHttpConnection, installed: InstalledDependencies, manifests: Mapping[str, bytes]
    ) -> None:
        """Stream the archive to the agent, and then remove the step's work tree."""
        assert installed.install_tree
        self.delivered_folders |= set(installed.folders)
        try:
            archive = await asyncio.to_thread(self._pack, installed, manifests)
            folder_names = ascii(" ".join(installed.folders))[1:-1].strip()[:2000]
            await connection.start_response(200, [("x-folders", folder_names or "-")])
            with archive.open("rb") as file:
                while (data := file.read(2**18)) and not connection.is_broken:
                    await connection.write(data)
            await connection.end_response()
        finally:
            await asyncio.to_thread(folders.discard, installed.install_tree.folder)

    def _pack(self, installed: InstalledDependencies, manifests: Mapping[str, bytes]) -> Path:
        """Write an archive of what differs from the agent's folders, with the lock files that the step updated."""
        assert installed.install_tree
        tree = installed.install_tree.files
        archive_path = installed.install_tree.folder / "installed.tar"
        max_bytes = self._recording.state.spec.quota.file_mb * 2**20
        with tarfile.open(archive_path, "w", format=tarfile.PAX_FORMAT) as archive:

            def add(name: str) -> None:
                status = (tree / name).lstat()
                if archive.offset + status.st_size > max_bytes:
                    raise BadRequestError(422, "what was installed is larger than `limits.file_mb`")
                if not stat.S_ISLNK(status.st_mode):
                    os.chmod(tree / name, stat.S_IMODE(status.st_mode) | stat.S_IRUSR)
                # Hard links go in as plain files, since the agent reads a stream and cannot go back to their targets.
                archive.inodes.clear()  # type: ignore[attr-defined]
                archive.add(tree / name, name, recursive=False)

            for name, folder in installed.folders.items():
                old = _fingerprints(self._mounted.get(name))
                new = _fingerprints(folder)
                for file in old.keys() - new.keys():
                    deletion = tarfile.TarInfo(f"{name}/{file}")
                    deletion.pax_headers = {"bernstein.gone": "1"}
                    archive.addfile(deletion)
                for file, fingerprint in new.items():
                    if old.get(file) != fingerprint:
                        add(f"{name}/{file}")
            for name in manifests:
                path = folders.path_inside(tree, name)
                if "lock" in name.rpartition("/")[2] and path and not path.is_symlink() and path.is_file():
                    add(name)
        return archive_path


def _fingerprints(folder: Path | None) -> dict[str, object]:
    """Return each link below the folder with its target, and each file with its size and modification time."""
    fingerprints: dict[str, object] = {}
    if folder is None:
        return fingerprints
    for parent, subfolders, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in subfolders + names):
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                fingerprints[os.path.relpath(path, folder)] = os.readlink(path)
            elif stat.S_ISREG(status.st_mode):
                fingerprints[os.path.relpath(path, folder)] = (status.st_size, status.st_mtime_ns)
    return fingerprints
