"""Works out a run's caches from its base commit and this machine."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from bernstein.config.detect.own_artifacts import own_artifacts
from bernstein.config.detect.tree import CommitFiles
from bernstein.config.ecosystems.catalog import credential_files, manifest_pattern
from bernstein.config.indexes import user_configuration
from bernstein.config.options import RunOptions
from bernstein.crypto.canonical import sha256
from bernstein.engine.caches.layers import Caches
from bernstein.engine.caches.used_ecosystems import UsedCache, UsedEcosystems
from bernstein.evidence.records.spec import RunSpec
from bernstein.git.repository import Repository, TreeEntry
from bernstein.log.store import Store

PRIVATE_DATA = "package caches"
"""What a run's environment calls the user's caches, which can hold other projects' private packages."""
FOLDER = "caches"


def answers_folder(repo: Repository) -> Path:
    """Return the folder in which the tools' answers about their folders are remembered. It may not exist."""
    return Store(repo.root).external_folder / "tool-answers"


async def find_caches(
    repo: Repository,
    base: str,
    entries: Mapping[str, TreeEntry],
    tree: CommitFiles,
    ecosystems: UsedEcosystems,
    spec: RunSpec,
    options: RunOptions,
    secrets: Sequence[Path],
) -> Caches:
    """Return the caches of a run whose sandboxes use this machine's programs. `entries` are the base's files."""
    may_install = bool({*options.allow_index, *options.allow_network} - {"none"})
    store = Store(repo.root)
    found = await ecosystems.caches(repo.root, answers_folder(repo), with_downloads=may_install)
    found = [_without_unfit_folder(used, repo.root, secrets, public=options.public_repository) for used in found]
    used = [
        used._replace(own_artifacts=own_artifacts(used.settings.own_artifacts, tree, used.users_folder))
        for used in found
        if may_install
        or used.users_folder
        or used.settings.kind == "build"
        or any((store.external_folder / FOLDER).glob(f"{used.name}.*"))
    ]
    if not used:
        return Caches(ecosystems, shell_env=ecosystems.shell_env())
    is_manifest = manifest_pattern().search
    manifests = [(path, entry.oid) for path, entry in entries.items() if is_manifest(path)]
    return Caches(
        ecosystems,
        used,
        ecosystems.shell_env(),
        credential_files(),
        repo.root,
        store.make_external_folder(FOLDER),
        base,
        precedes_base=cache(lambda commit: commit == base or repo.is_ancestor(commit, base)),
        private_inputs=ascii(
            (options.decrypts, spec.copy_files, spec.shared_dirs, options.mounts, spec.environment_settings, *spec.hide)
        ),
        manifests=sha256(ascii(manifests).encode()),
        hides_files=bool(spec.hide),
    )


def _without_unfit_folder(used: UsedCache, root: Path, secrets: Sequence[Path], *, public: bool) -> UsedCache:
    """Leave out a folder of the user's that holds more than a cache.

    A public repository goes without the folders that only save time, which would make its run hold private data. So
    does a user with an index's password, since an installer may record the URL of each download as it was configured.
    """
    if used.users_folder is None:
        return used
    folder = used.users_folder.resolve()
    protected = [path.resolve() for path in (Path.home(), root, *secrets)]
    holds_more = any(path.is_relative_to(folder) for path in protected)
    is_inside_secret = any(folder.is_relative_to(secret.resolve()) for secret in secrets)
    is_optional = used.settings.kind == "downloads"
    may_hold_passwords = is_optional and not used.settings.variable and user_configuration().credentials
    if holds_more or is_inside_secret or (public and is_optional) or may_hold_passwords:
        return used._replace(users_folder=None)
    return used
