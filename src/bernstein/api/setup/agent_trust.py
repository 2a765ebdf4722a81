"""Pins the hooks, plugins and MCP servers that a repository has for agents, as its last commit holds them."""

from dataclasses import dataclass, field

from bernstein.agents.customization.host_files import read_host_files
from bernstein.agents.customization.repository_files import RepositoryFiles
from bernstein.agents.customization.trees import CommitTree
from bernstein.agents.customization.trust import named, why_never_trusted
from bernstein.api.project import Project
from bernstein.config.job import SettingsFile
from bernstein.engine.operator.config import read_operator_config
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.repository import Repository
from bernstein.text.display import escape_path


@dataclass(frozen=True)
class AgentTrust:
    """The agents' files whose pins were set or removed."""

    files: dict[str, str] = field(default_factory=dict)
    """The digest of each, by its path."""
    notes: list[str] = field(default_factory=list)
    """What could not be trusted, and why."""


def set_agent_trust(project: Project, source: SettingsFile, *, revoke: bool) -> AgentTrust:
    """Pin the files for every known agent, or with `revoke` remove all such pins."""
    repo = Repository.open(project.store.root)
    pins = read_operator_config(repo.root).trusted_agent_files
    if revoke:
        project.pin_agent_files(dict.fromkeys(pins))
        return AgentTrust(pins)
    trust = AgentTrust()
    if not repo.resolve("HEAD"):
        return trust
    tree = CommitTree(repo, repo.entries(repo.head()))
    for name, manifest in source.settings.agents.items():
        files = RepositoryFiles(manifest, tree, source.project_folder)
        if not files.held_back:
            continue
        reason = why_never_trusted(manifest, files, read_host_files(manifest, personal=False))
        # The user reads the checkout, and agents get the commit.
        if not reason and (edited := _edited(repo) & files.programs.keys()):
            reason = f"these differ from the last commit, which is what agents get: {named(sorted(edited))}"
        if reason:
            trust.notes.append(f'agent "{name}" does not get the repository\'s programs, since {reason}')
        else:
            trust.files.update(files.programs)
    project.pin_agent_files(trust.files)
    return trust


def _edited(repo: Repository) -> set[str]:
    """Return the tracked paths that differ from the last commit, in the index or in the checkout."""
    git = UserConfig.read(repo).without_filters(repo.git)
    rows = git.raw("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no").split(b"\0")[:-1]
    return {escape_path(row[3:]) for row in rows}
