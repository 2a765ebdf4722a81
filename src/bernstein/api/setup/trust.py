"""Pins a settings file, a plan or agents' hooks as trusted, and says what that lets runs do."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.api.project import Project
from bernstein.api.setup.agent_trust import AgentTrust, set_agent_trust
from bernstein.errors import UsageError


@dataclass(frozen=True)
class TrustedFile:
    """A file whose pin was set or removed."""

    path: Path
    sha256: str | None
    """None if there are no settings, and only agents' files were pinned."""
    privileges: list[str]
    """What runs may do only while this file is trusted, in words."""
    agents: AgentTrust = field(default_factory=AgentTrust)


def set_trust(
    project: Project, file: Path | None, *, revoke: bool, allow_decrypting: bool, allow_agent_hooks: bool
) -> TrustedFile:
    """Pin a plan or a settings file as it is now, or with `revoke` remove its pin. None means `bernstein.yaml`.

    With the settings go the committed hooks, plugins and MCP servers that the repository has for agents.
    """
    if file and (plan := project.trust_plan(file, revoke=revoke)):
        digest, context_files = plan
        return TrustedFile(file.resolve(), digest, _describe_untracked({"context_files": context_files}))

    source, hooks = project.trust(file, revoke=revoke)
    agents = set_agent_trust(project, source, revoke=revoke or not allow_agent_hooks)
    if not (revoke or allow_agent_hooks):
        agents = AgentTrust(notes=["agents' hooks, plugins and MCP servers are held back"])
    if not source.path.exists():
        if not (agents.files or agents.notes):
            raise UsageError(
                "there is no bernstein.yaml, and no hook, plugin or MCP server of an agent's is committed, "
                "so there is nothing to trust. Name the settings file."
            )
        return TrustedFile(source.path, None, [], agents)
    settings = source.settings
    privileges = list(settings.privileged.describe())
    if settings.prices:
        privileges.append(f"prices, even below the list: {', '.join(settings.prices)}")
    privileges += [
        f"hooks.{hook.event}: {hook.script} runs on the host, as you" for hook in hooks.supported if hook.host
    ]
    if hooks.files:
        privileges.append(f"these files of hooks, as they are now: {', '.join(hooks.files)}")
    if filters := project.allow_decrypting(source, allowed=allow_decrypting and not revoke):
        privileges.append(f"agents read and edit the files of these git filters decrypted: {', '.join(filters)}")
    privileges += _describe_untracked(
        {
            "context_files": settings.context_files,
            "worktree_setup.copy_files": settings.copy_files,
            "worktree_setup.symlink_dirs": settings.shared_dirs,
        }
    )
    return TrustedFile(source.path, source.sha256, privileges, agents)


def _describe_untracked(paths_by_setting: Mapping[str, Collection[str]]) -> list[str]:
    return [f"{setting}, even if untracked: {', '.join(paths)}" for setting, paths in paths_by_setting.items() if paths]
