"""Works out which instructions, settings and programs an attempt's agent can load, for the log and for the launch."""

from collections.abc import Callable
from pathlib import Path

from bernstein.agents.customization.host_files import HostFiles, read_host_files
from bernstein.agents.customization.repository_files import RepositoryFiles
from bernstein.agents.customization.trees import CommitTree, TreeWithCopies
from bernstein.agents.customization.trust import is_trusted, named
from bernstein.engine.preflight.detected_checks import base_entries
from bernstein.errors import BernsteinError
from bernstein.evidence.records.actions import Route
from bernstein.evidence.records.environment import PERSONAL_INSTRUCTIONS, RecordedEnvironment
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.sources import AgentFile
from bernstein.evidence.state import RunState, TaskState
from bernstein.git.repository import Repository, TreeEntry
from bernstein.git.workspace.hidden_paths import HiddenPaths
from bernstein.lineage.sources import starting_commit

MAX_RECORDED_BYTES = 400_000
"""How much of a record the repository's instruction files may take up. A record can hold 1 MiB."""
_BYTES_PER_FILE = 110


def host_files_for(manifest: Manifest, environment: RecordedEnvironment) -> HostFiles:
    """Return the administrator's files for the agent, and the user's if the run has opted in to them."""
    return read_host_files(manifest, personal=PERSONAL_INSTRUCTIONS in environment.private)


def find_agent_files(repo: Repository, state: RunState, action: Route, warn: Callable[[str], None]) -> list[AgentFile]:
    """Return the files that the attempt's agent can load. It gets the repository's programs only if these hold some."""
    manifest = state.spec.agents[action.agent]
    host = host_files_for(manifest, state.environment)
    pins = state.environment.trusted_agent_files
    if not (manifest.instructions or manifest.settings_format or pins):
        return host.records

    task = state.tasks[action.task]
    folder = state.spec.project_folder
    # The work tree also holds the work that this attempt goes on with, and the copies of untracked files.
    entries = HiddenPaths(state.spec.hide).visible(base_entries(repo, starting_commit(task, task.last_attempt)))
    files = RepositoryFiles(manifest, CommitTree(repo, entries), folder)
    programs: dict[str, str] = {}
    if pins and task.spec.job == "work" and pins.keys() & files.programs.keys():
        if changed := files.unpinned(pins) or _unpinned_copies(repo, entries, manifest, state, repo.root):
            warn(f"task {action.task} gets no hooks or servers of the repository's, since untrusted: {named(changed)}")
        elif is_trusted(manifest, files, host, pins):
            programs = files.programs
    records = [AgentFile(kind="program", path=path, sha256=digest) for path, digest in programs.items()]
    instructions = {path: digest for path, digest in files.instructions().items() if path not in programs}
    room = MAX_RECORDED_BYTES
    for number, (path, digest) in enumerate(instructions.items()):
        room -= _BYTES_PER_FILE + 2 * len(path.encode())
        if room < 0:
            warn(f"task {action.task}: lineage names only {number} of the {len(instructions)} instruction files")
            break
        records.append(AgentFile(kind="instructions", path=path, sha256=digest))
    return records + host.records


def _unpinned_copies(
    repo: Repository, entries: dict[str, TreeEntry], manifest: Manifest, state: RunState, source: Path
) -> list[str]:
    """Return the programs that `copy_files` would add from this folder. Trust pins only what is committed."""
    if not state.spec.copy_files:
        return []
    tree = TreeWithCopies(repo, entries, {name: source / name for name in state.spec.copy_files})
    return RepositoryFiles(manifest, tree, state.spec.project_folder).unpinned(state.environment.trusted_agent_files)


def refuse_unpinned_copies(repo: Repository, state: RunState, task: TaskState, tree: Path) -> None:
    """Check the copies in the work tree of an attempt that gets the repository's programs.

    Raises:
        BernsteinError: One has gained a program since the attempt was prepared.
    """
    if state.spec.copy_files:
        manifest = state.spec.agents[task.last_attempt.route.agent]
        entries = base_entries(repo, starting_commit(task, task.last_attempt))
        if changed := _unpinned_copies(repo, entries, manifest, state, tree):
            raise BernsteinError(f"these changed while the attempt was starting: {named(changed)}")


def beneath_kept_work(repo: Repository, task: TaskState, hidden: HiddenPaths) -> list[CommitTree]:
    """Return the attempt's base, if its work tree also holds earlier work, which may have removed a restriction."""
    if not task.starting_files:
        return []
    return [CommitTree(repo, hidden.visible(base_entries(repo, task.last_attempt.route.base)))]


def recorded_host_files(manifest: Manifest, state: RunState, recorded: tuple[AgentFile, ...]) -> HostFiles:
    """Read the user's and the administrator's files again, for the launch.

    Raises:
        BernsteinError: They are no longer those that the attempt has recorded.
    """
    host = host_files_for(manifest, state.environment)
    if changed := set(host.records) - set(recorded):
        raise BernsteinError(f"these changed while the attempt was starting: {named(file.path for file in changed)}")
    return host
