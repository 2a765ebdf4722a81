"""What this machine offers a run: the repository at one commit, a sandbox that starts, and the agents' programs."""

import asyncio
import os
import re
import shutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.agents.catalog import built_in
from bernstein.agents.installs import missing_programs
from bernstein.agents.logins import login_path
from bernstein.config.detect.tree import CommitFiles
from bernstein.config.ecosystems.catalog import credential_files
from bernstein.config.options import RunOptions
from bernstein.config.sink_variables import sink_key_files
from bernstein.engine.caches.discovery import answers_folder, find_caches
from bernstein.engine.caches.layers import Caches
from bernstein.engine.caches.used_ecosystems import UsedEcosystems
from bernstein.engine.preflight.detected_checks import base_entries, readable_tree
from bernstein.engine.project_environment.environment import ProjectEnvironment
from bernstein.engine.project_environment.start_folder import bin_folders
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.spec import RunSpec
from bernstein.gateway.redaction import Redactor
from bernstein.gateway.upstream import Upstreams
from bernstein.git.committer import Committer
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.repository import Repository
from bernstein.git.workspace.completeness import check_complete
from bernstein.git.workspace.untracked_files import UntrackedFiles
from bernstein.identity.keyring import key_dir, state_home
from bernstein.identity.machine_key import device_secret_paths
from bernstein.sandbox.backends import load_backend
from bernstein.sandbox.image_contents import ImageContents
from bernstein.sandbox.own_packages import environments_in
from bernstein.sandbox.protocol import Sandbox, SandboxHost
from bernstein.sandbox.toolchains import search_path
from bernstein.text.display import escape_path, one_line

_SCRIPT_NAME = re.compile(r"[\w./-]+\.(sh|py|[cm]?js)")


@dataclass(frozen=True)
class HostResources:
    """What a run, or a trial outside a run, uses of this machine. The sandbox is known to start."""

    repo: Repository
    commit: str
    tracked: Collection[str]
    """The paths in that commit."""
    tree: CommitFiles
    """That commit's files, as detection reads them."""
    untracked_files: UntrackedFiles
    """The untracked files and folders that work trees get."""
    sandbox: Sandbox
    caches: Caches = field(default_factory=Caches)
    upstreams: Upstreams = field(default_factory=lambda: Upstreams({}))
    """The model providers' endpoints. There are none until the run's agents have been chosen."""
    webhook_secrets: tuple[str, ...] = ()
    """The URLs and keys of the run's webhooks, which no record may hold."""
    project_folder: str = ""
    environment: ProjectEnvironment = field(default_factory=ProjectEnvironment)
    """The settings `env` and `services`. There are none until they have been checked against this machine."""
    git_warnings: Sequence[str] = ()
    """What work trees will lack, because the user's checkout lacks it too."""

    @property
    def search_path(self) -> str:
        """The PATH inside a sandbox that runs this machine's programs."""
        root, shared_dirs = self.repo.root, self.untracked_files.sources
        first = (str(root / name) for name in bin_folders(self.project_folder, shared_dirs))
        return os.pathsep.join([*first, search_path(root, shared_dirs)])

    @property
    def image(self) -> ImageContents | None:
        """What the sandbox's image holds, if the sandbox runs one."""
        return self.sandbox.image_contents

    def find_program(self, program: str) -> str | None:
        """Return the path that a sandbox would find the program at."""
        return self.image.programs.get(program) if self.image else shutil.which(program, path=self.search_path)


async def inspect_host(
    repo: Repository, commit: str, spec: RunSpec, options: RunOptions, git_config: UserConfig | None = None
) -> HostResources:
    """Read the commit, check what would be shown to sandboxes, and start one sandbox as a test.

    Raises:
        UsageError: The commit is incomplete, a path may not be shown, or the sandbox does not start.
    """
    backend = load_backend(options.sandbox)
    entries, indexed = await asyncio.gather(
        asyncio.to_thread(base_entries, repo, commit), asyncio.to_thread(repo.indexed)
    )
    git_warnings = await asyncio.to_thread(check_complete, repo, commit, entries)
    native = not backend.capabilities.runs_image
    commands = [check.target for check in spec.gates]
    tree = readable_tree(repo, entries)
    ecosystems = UsedEcosystems.of(tree, spec.project_folder, commands)
    secrets = [*secret_paths(), *Committer(git_config or UserConfig.read(repo), spec.commit).private_paths()]
    of_tools: dict[str, Path] = {}
    caches = Caches(ecosystems)
    if native:
        of_tools, caches = await asyncio.gather(
            ecosystems.dependency_folders(repo.root, answers_folder(repo)),
            find_caches(repo, commit, entries, tree, ecosystems, spec, options, secrets),
        )
    tracked = {*entries, *indexed}
    extras = UntrackedFiles.find(repo, tracked, spec.shared_dirs, spec.copy_files, native=native, of_tools=of_tools)
    for mount in options.mounts:
        if not os.path.exists(mount):  # noqa: ASYNC240
            raise UsageError(f"--mount {mount}: there is no such file or folder.")
    refuse_secret_paths(
        repo.root, [*extras.shared_dirs, *extras.copy_files, *(file.path for file in spec.context_files)]
    )
    sandbox = backend(
        SandboxHost(
            repo.root,
            extras.shared_dirs,
            [Path(mount) for mount in options.mounts],
            secrets,
            spec.quota,
            options.image,
            outside_dirs=extras.outside_dirs,
            environments=[*extras.outside_dirs.values(), *environments_in(of_tools.values())],
            credentials=credential_files(),
            cache_folder=caches.store if caches.used else None,
        )
    )
    await sandbox.probe()
    if sandbox.containers:
        programs = [manifest.command[0] for manifest in spec.agents.values() if manifest.command]
        await sandbox.containers.inspect_image([program for program in programs if program.startswith("/")])
    return HostResources(
        repo,
        commit,
        entries,
        tree,
        extras,
        sandbox,
        caches,
        git_warnings=git_warnings,
        project_folder=spec.project_folder,
    )


def secret_paths() -> list[Path]:
    """Return the files and folders that no sandbox may see: our state and keys, logins, and other keys and PINs."""
    variables = [("BERNSTEIN_CLIENT_KEY", "BERNSTEIN_CLIENT_CERT")]
    for server in built_in().servers_with_certificates():
        variables.append((server.certificate_key_variable, server.certificate_variable))
    # Without a file of its own, a client's key is in the certificate's file.
    client_keys = filter(None, (os.environ.get(key) or os.environ.get(certificate) for key, certificate in variables))
    logins = [path for login in built_in().logins() for path in (login_path(login), Path.home() / login.file)]
    key_files = [*sink_key_files(), *device_secret_paths(), *(Path(key).absolute() for key in client_keys)]
    return [state_home(), key_dir(""), *logins, *key_files]


def refuse_secret_paths(root: Path, names: Sequence[str]) -> None:
    """Refuse paths that lead to the keys, the state or the home folder. The repository's own files name these paths."""
    secret = [path.resolve() for path in (*secret_paths(), root / ".git", root / ".sdd/audit", root / ".sdd/runtime")]
    for name in names:
        target = (root / name).resolve()
        is_inside_secret = any(target.is_relative_to(path) for path in secret)
        if is_inside_secret or any(path.is_relative_to(target) for path in (*secret, Path.home().resolve())):
            raise UsageError(
                f'"{one_line(name)}" would show agents the keys, the state or the home folder. Leave it out.'
            )


def refuse_provider_keys(texts: Iterable[bytes], redactor: Redactor) -> None:
    """Refuse input that holds one of the operator's provider keys."""
    if any(redactor.without_own_keys(text) != text for text in texts):
        raise UsageError(
            "the plan, a ticket, the settings or a context file holds a provider's key, which would reach agents and "
            "the evidence. Take it out: the gateway puts the key into each call itself."
        )


def check_agent_command(name: str, manifest: Manifest, host: HostResources) -> None:
    """Check that the sandbox has the agent's program, its script and the programs that it requires."""
    program, folder = manifest.command[0], host.repo.root / host.project_folder
    in_image = host.image is not None and ("/" not in program or program.startswith("/"))
    found = os.path.normpath(folder / program) if "/" in program and not in_image else host.find_program(program)
    remedy = f"Install it with: {manifest.install}" if manifest.install else ""
    if host.image:
        image = host.sandbox.confinement.image_name
        remedy = f"It must be in the image {image}. Make one with: bernstein sandbox build --cli {name}"
    if found and (missing := missing_programs(manifest, host.find_program)):
        remedy = remedy or "Install it."
        raise UsageError(f'agent "{name}" needs {one_line(missing[0])}, which was not found. {remedy}')
    if found is None or not (in_image or os.path.isfile(found)):
        remedy = remedy or "Install it, or fix `command`."
        raise UsageError(f'agent "{name}": the program {one_line(program)} was not found. {remedy}')

    needed_files = [] if in_image else [found, os.path.realpath(found)]
    # The first argument of an interpreter is its script. Later arguments may be anything.
    for script in manifest.command[1:2]:
        if os.path.isfile(folder / script):
            needed_files.append(os.path.normpath(folder / script))
        elif _SCRIPT_NAME.fullmatch(script):
            raise UsageError(f'agent "{name}": its script {script} was not found. Fix `command`.')
    for path in needed_files:
        _check_visible(name, Path(path), host)


def _check_visible(agent: str, path: Path, host: HostResources) -> None:
    """Check that a file which the agent needs is in its work tree, or somewhere else that the sandbox can see."""
    if path.is_relative_to(host.repo.root):
        relative = escape_path(os.fsencode(path.relative_to(host.repo.root)))
        supplied = (*host.untracked_files.shared_dirs, *host.untracked_files.copy_files)
        if relative not in host.tracked and not any(f"{relative}/".startswith(f"{extra}/") for extra in supplied):
            raise UsageError(
                f'agent "{agent}": {relative} is not committed, and agents start from the last commit. Commit it.'
            )
    elif not (host.image or host.sandbox.can_see(path)):
        raise UsageError(f'agent "{agent}": the sandbox cannot see {path}. Show it with: --mount {path.parent}')
