"""Works out which instructions, settings and programs an attempt's agent can load, for the log and for the launch."""

from collections.abc import Callable

from bernstein.agents.customization.host_files import HostFiles, read_host_files
from bernstein.agents.customization.repository_files import RepositoryFiles
from bernstein.agents.customization.trees import CommitTree
from bernstein.agents.customization.trust import is_trusted, named
from bernstein.engine.preflight.detected_checks import base_entries
from bernstein.errors import BernsteinError
from bernstein.evidence.records.actions import Route
from bernstein.evidence.records.environment import PERSONAL_INSTRUCTIONS, RecordedEnvironment
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.sources import AgentFile
from bernstein.evidence.state import RunState
from bernstein.git.repository import Repository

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

    def files_of(commit: str) -> RepositoryFiles:
        return RepositoryFiles(manifest, CommitTree(repo, base_entries(repo, commit)), state.spec.project_folder)

    task = state.tasks[action.task]
    files = files_of(action.base)
    programs: dict[str, str] = {}
    if pins and task.spec.job == "work" and pins.keys() & files.programs.keys():
        # The work tree also holds the work that this attempt goes on with.
        versions = [files, *map(files_of, task.starting_files or ())]
        if changed := sorted({path for version in versions for path in version.unpinned(pins)}):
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


def recorded_host_files(manifest: Manifest, state: RunState, recorded: tuple[AgentFile, ...]) -> HostFiles:
    """Read the user's and the administrator's files again, for the launch.

    Raises:
        BernsteinError: They are no longer those that the attempt has recorded.
    """
    host = host_files_for(manifest, state.environment)
    if changed := set(host.records) - set(recorded):
        raise BernsteinError(f"these changed while the attempt was starting: {named(file.path for file in changed)}")
    return host
