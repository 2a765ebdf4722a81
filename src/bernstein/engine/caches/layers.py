"""Gives each sandbox its caches, as layers that it cannot change, and keeps what may serve later sandboxes.

From the top, a cache's layers are: what the set-up step downloaded for this very commit, what was kept from the run's
base, and the user's own folder. Only the set-up step and the checks on the base ever add a layer. What an agent or a
check of its work writes is discarded with its sandbox.
"""

import asyncio
import contextlib
import os
import re
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from bernstein.crypto.canonical import sha256
from bernstein.engine.caches.generations import Generations, remove_expired
from bernstein.engine.caches.patches import cache_patches, matching_paths
from bernstein.engine.caches.used_ecosystems import UsedCache, UsedEcosystems
from bernstein.errors import BernsteinError
from bernstein.git.workspace import folders
from bernstein.git.workspace.untracked_files import make_mount_points
from bernstein.sandbox.protocol import CacheMount, Command

Purpose = Literal["agent", "check", "set_up"]
WRITES = "caches"
"""The folder, in a sandbox's scratch folder, that holds its writes to each cache."""
_CLEANS = re.compile(r"\bclean\b")


@dataclass(frozen=True)
class Caches:
    """One run's caches. With the defaults there are none."""

    ecosystems: UsedEcosystems = field(default_factory=lambda: UsedEcosystems({}))
    used: Sequence[UsedCache] = ()
    shell_env: Mapping[str, str] = field(default_factory=dict)
    credentials: Sequence[Path] = ()
    root: Path = Path()
    store: Path = Path()
    """The folder of all kept generations."""
    base: str = ""
    precedes_base: Callable[[str], bool] = bool
    private_inputs: str = ""
    """Names what a build could have read besides the commit. A cache serves only runs that show the same."""
    manifests: str = ""
    """A digest of the base's manifests. Packages kept for other manifests could hide the user's newer ones."""
    hides_files: bool = False
    """Whether checks see files that agents do not. A build cache could hold those, so only checks then get one."""

    @property
    def shows_users_folders(self) -> bool:
        return any(cache.users_folder for cache in self.used)

    def folder_name(self, cache: UsedCache) -> str:
        """Return the name of the cache's folder, both in the store and among a sandbox's writes."""
        manifests = self.manifests if cache.settings.kind == "packages" else ""
        digest = sha256(ascii((cache.place, self.private_inputs, manifests)).encode())
        return f"{cache.name}.{digest[:16]}"

    def generations(self, cache: UsedCache) -> Generations:
        return Generations(self.store / self.folder_name(cache), self.base, self.precedes_base)

    def is_cold(self, check: str) -> bool:
        """Return whether there is a build cache that this check's command has not yet filled for the base."""
        if not any(cache.settings.kind == "build" for cache in self.used):
            return False
        with self._first_builds.newest() as marks:
            return not (marks and (marks / sha256(os.fsencode(check))).exists())

    def mark_warm(self, check: str) -> None:
        """Note that this check's command has had the time to build the base."""
        if self.is_cold(check):
            with contextlib.suppress(OSError, BernsteinError):
                marks = Path(tempfile.mkdtemp(prefix=".marks-", dir=self.store))
                (marks / sha256(os.fsencode(check))).touch()
                self._first_builds.publish(marks)

    @property
    def _first_builds(self) -> Generations:
        """An empty file for each check that has built. They are kept as a cache is, so that they expire with one."""
        digest = sha256(self.private_inputs.encode())
        return Generations(self.store / f"first-builds.{digest[:16]}", self.base, self.precedes_base)

    @contextlib.asynccontextmanager
    async def open(self, purpose: Purpose, downloads: Path | None, *, on_base: bool) -> AsyncIterator["SandboxCaches"]:
        """Pick the layers for one sandbox. `downloads` are the writes of the set-up step that serves its commit.

        Call this before the work tree is made. Cargo takes a build result for current if it is newer than its sources,
        so every file of the tree must be newer than every layer.
        """
        with contextlib.ExitStack() as held:

            def pick() -> dict[UsedCacheKey, list[Path]]:
                layers = {}
                for cache in self.used:
                    downloaded = downloads / self.folder_name(cache) if downloads else None
                    kept = held.enter_context(self.generations(cache).newest())
                    layers[cache.name, cache.place] = [path for path in (downloaded, kept) if path and path.is_dir()]
                return layers

            own_layers = await asyncio.to_thread(pick) if self.used else {}
            yield SandboxCaches(self, purpose, on_base, own_layers)


UsedCacheKey = tuple[str, str]


class SandboxCaches:
    """The caches of one sandbox."""

    def __init__(
        self, caches: Caches, purpose: Purpose, on_base: bool, own_layers: Mapping[UsedCacheKey, list[Path]]
    ) -> None:
        self._caches = caches
        self._purpose = purpose
        self._on_base = on_base
        self._own_layers = own_layers
        self._kept: list[tuple[UsedCache, Path]] = []

    def add_to(self, command: Command, script: str = "") -> Command:
        """Return the command with its caches and its ecosystems' variables. `script` is the text that it will run."""
        caches = self._caches
        env = {**caches.shell_env, **caches.ecosystems.env()}
        mounts = []
        for cache in sorted(caches.used, key=lambda cache: cache.place):
            # A mounted folder cannot be removed, which `cargo clean` would report as an error.
            in_tree = not cache.place.startswith("~/")
            if (in_tree and _CLEANS.search(script)) or not (mount := self._mount(cache, command)):
                continue
            if in_tree and not make_mount_points(command.tree, {cache.place: Path()}):
                continue
            if cache.settings.variable and mount.path.startswith("/"):
                env[cache.settings.variable] = mount.path
            if mount.writes:
                mount.writes.mkdir(parents=True)
            if mount.writes and mount.keeps_writes:
                self._kept.append((cache, mount.writes))
            mounts.append(mount)
        env |= command.env
        if self._purpose == "check":
            env = caches.ecosystems.with_check_env(env)
            if lines := caches.ecosystems.before_check(script):
                command = replace(command, argv=["/bin/sh", "-c", f'{lines}exec "$@"', "sh", *command.argv])
        return replace(command, env=env, caches=mounts)

    def _mount(self, cache: UsedCache, command: Command) -> CacheMount | None:
        """Return how to show one cache, or None if the sandbox has no use for it."""
        caches = self._caches
        kind = cache.settings.kind
        if kind == "build" and caches.hides_files and self._purpose != "check":
            return None
        is_installer = self._purpose == "set_up"
        keeps_writes = is_installer if kind != "build" else self._purpose == "check" and self._on_base
        own_layers = [layer for layer in self._own_layers[cache.name, cache.place] if self._is_safe(cache, layer)]
        if (kind == "downloads" and self._purpose == "check") or not (own_layers or cache.users_folder or keeps_writes):
            return None
        users = cache.users_folder
        keeps_path = users and cache.settings.variable and not users.is_relative_to(caches.root)
        writes_much = keeps_writes or kind != "packages"
        return CacheMount(
            path=str(users) if keeps_path else cache.place,
            own_layers=own_layers,
            users_folder=users,
            patches=cache_patches(cache, own_layers, caches.credentials),
            own_artifacts=matching_paths(users, cache.own_artifacts) if users else (),
            writes=command.scratch / WRITES / caches.folder_name(cache) if writes_much else None,
            keeps_writes=keeps_writes,
        )

    def _is_safe(self, cache: UsedCache, layer: Path) -> bool:
        """Return whether the layer has no link where another cache is mounted inside this one."""
        prefix = f"{cache.place}/"
        names = [other.place.removeprefix(prefix) for other in self._caches.used if other.place.startswith(prefix)]
        paths = [folders.path_inside(layer, name) for name in names]
        return all(path and (path.is_dir() or not os.path.lexists(path)) and not path.is_symlink() for path in paths)

    async def keep(self) -> None:
        """Keep what a sandbox on the base wrote, for every later one. A cache that cannot be kept is only slower."""
        if self._on_base and self._kept:
            await asyncio.to_thread(self._publish)

    def _publish(self) -> None:
        with contextlib.suppress(OSError, BernsteinError):
            for cache, writes in self._kept:
                self._caches.generations(cache).publish(writes)
            remove_expired(self._caches.store)
