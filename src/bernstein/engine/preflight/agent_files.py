"""Finds, before a run, which of the repository's programs its agents get, and names what they do not get."""

from collections.abc import Mapping
from typing import NamedTuple

from bernstein.agents.customization.host_files import read_host_files
from bernstein.agents.customization.repository_files import RepositoryFiles
from bernstein.agents.customization.trees import CommitTree
from bernstein.agents.customization.trust import is_trusted, notices
from bernstein.engine.preflight.detected_checks import base_entries
from bernstein.evidence.records.spec import RunSpec
from bernstein.git.repository import Repository


class AgentFilesReview(NamedTuple):
    """What a run's agents get of the files that customize them."""

    trusted: dict[str, str]
    """The digest of each file of the programs that some agent gets."""
    warnings: list[str]


def review_agent_files(
    repo: Repository, commit: str, spec: RunSpec, pins: Mapping[str, str], *, personal: bool
) -> AgentFilesReview:
    """Hold the commit's hooks, plugins and MCP servers against the pins of `bernstein trust`."""
    review = AgentFilesReview({}, [])
    tree = CommitTree(repo, base_entries(repo, commit))
    for name, manifest in spec.real_agents.items():
        files = RepositoryFiles(manifest, tree, spec.project_folder)
        host = read_host_files(manifest, personal=personal)
        if is_trusted(manifest, files, host, pins):
            review.trusted.update(files.programs)
        review.warnings.extend(f'agent "{name}": {notice}' for notice in notices(manifest, files, host, pins))
        if personal and not manifest.personal:
            review.warnings.append(f'agent "{name}" gets no personal instructions, since its manifest names none')
    return review
