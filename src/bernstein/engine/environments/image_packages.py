"""Handles the packages that a container can have only from its image.

Go, Cargo, Maven and Gradle install into a cache and not into the project. A container has no caches, so nothing that
the set-up step downloads for those tools could reach a check.
"""

import re
from collections.abc import Callable, Collection, Sequence

from bernstein.config.detect.tree import join
from bernstein.config.ecosystems.catalog import ecosystems
from bernstein.config.indexes import may_serve
from bernstein.engine.caches.used_ecosystems import UsedEcosystems
from bernstein.errors import UsageError
from bernstein.git.workspace.untracked_files import is_tracked


def refuse_useless_indexes(
    used: UsedEcosystems,
    tracked: Collection[str],
    allow_index: Sequence[str],
    backend: str,
    warn: Callable[[str], None],
) -> None:
    """Refuse a run in containers whose allowed index promises dependencies that no check could get.

    If the project has another ecosystem that can use an index, as Python and Node can, there is only a warning.
    """
    names = [
        name
        for name, ecosystem, folders in used
        if ecosystem.installs_only_to_caches
        and any(may_serve(rule, name) for rule in allow_index if rule != "none")
        and not all(is_tracked(join(folder, "vendor"), tracked) for folder in folders)
    ]
    if not names:
        return None
    problem = (
        f"with --sandbox {backend}, a task cannot add a dependency of {' or '.join(names)} from an index, because "
        "checks in a container have only the packages of the image"
    )
    if any(ecosystem.install and not ecosystem.installs_only_to_caches for _, ecosystem, _ in used):
        return warn(problem)
    raise UsageError(
        f"an index is allowed, but {problem}. Use --sandbox bubblewrap. Or put all that the tasks need in the image, "
        "and run with: --allow-index none\nNo agent was started, and nothing was spent."
    )


def ecosystem_lacking_packages(output: str, changed_paths: Callable[[], Collection[str]]) -> str | None:
    """Return the ecosystem whose new packages a failed check says that it lacks, if the change asked for any."""
    for name, ecosystem in ecosystems().items():
        if ecosystem.installs_only_to_caches and ecosystem.missing and re.search(ecosystem.missing, output):
            is_manifest = re.compile(f"(^|/)({ecosystem.manifest_pattern})$").search
            if any(map(is_manifest, changed_paths())):
                return name
    return None
