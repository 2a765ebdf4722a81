"""Shows folders copy-on-write in a bubblewrap sandbox: dependency folders and caches.

bubblewrap has overlays only from 0.11, and never without syncing the whole disk afterwards. In the other cases an
outer user namespace mounts them, and bubblewrap binds the results. That needs Linux 5.11.
"""

import contextlib
import json
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.sandbox.folder_patches import Patches, is_plain_path
from bernstein.sandbox.protocol import CacheMount

_CACHE_FOLDERS = (".cache", ".tmp", ".vite", ".vite-temp", ".vitest")
_MAX_ENTRY_MOUNTS = 1500

# This script runs in the outer namespace. It names folders by their descriptors, since a path may hold a comma.
_MOUNT = """
import ctypes, json, os, sys
libc = ctypes.CDLL(None, use_errno=True)
def mount(kind, target, options):
    if libc.mount(kind, os.fsencode(target), kind, 6, options.encode()):
        sys.exit("cannot mount an overlay: " + os.strerror(ctypes.get_errno()))
def named(path):
    return "/proc/self/fd/%d" % os.open(path, os.O_PATH)
for layers, folder, upper in json.loads(sys.argv[1]):
    if not upper:
        mount(b"tmpfs", folder, "mode=700")
        os.mkdir(upper := folder + "/upper")
    os.mkdir(folder + "/work")
    os.mkdir(folder + "/merged")
    options = (":".join(map(named, layers)), named(upper), named(folder + "/work"))
    mount(b"overlay", folder + "/merged", "lowerdir=%s,upperdir=%s,workdir=%s,userxattr,volatile" % options)
os.execv(sys.argv[2], sys.argv[2:])
"""


@dataclass(frozen=True)
class OverlaySupport:
    """Which overlays work on this machine."""

    native: bool = False
    """bubblewrap mounts overlays whose writes go to memory."""
    outer: bool = False
    """An outer namespace does."""
    on_disk: bool = False
    """An outer namespace mounts overlays whose writes go to the scratch folder's disk."""


class Overlays:
    """Collects one command's copy-on-write mounts, and gives bubblewrap's arguments for each."""

    def __init__(self, support: OverlaySupport, scratch: Path) -> None:
        self._support = support
        self._scratch = scratch
        self._folder_count = 0
        self._outer_mounts: list[tuple[list[str], str, str]] = []

    def launcher(self, bwrap: str, python: str) -> list[str]:
        """Return the command that must precede bubblewrap's own, if any overlay needs the outer namespace."""
        if not self._outer_mounts:
            return []
        namespace = ["--unshare-user", "--uid", "0", "--gid", "0", "--cap-add", "ALL", "--dev-bind", "/", "/"]
        script = [python, "-I", "-S", "-c", _MOUNT, json.dumps(self._outer_mounts)]
        return [bwrap, *namespace, "--die-with-parent", "--chdir", "/", "--", *script]

    def dependency_folder(self, source: Path, mount_point: Path, patches: Patches) -> list[str]:
        """Show a dependency folder, so that tools can write to it and cannot change the original.

        Without overlays, each entry is mounted read-only in a temporary folder. If there are too many, the whole folder
        is read-only.
        """
        if self._support.native or self._support.outer:
            return self._overlay([*self._patch_layer(patches), source.resolve()], str(mount_point), None)
        return [*self._entry_mounts(source, mount_point), *self.covers(source, str(mount_point), patches)]

    def _entry_mounts(self, source: Path, mount_point: Path) -> list[str]:
        entries = [entry for entry in os.scandir(source) if entry.name not in _CACHE_FOLDERS]
        if len(entries) > _MAX_ENTRY_MOUNTS:
            return ["--ro-bind", str(source), str(mount_point)]
        args = ["--tmpfs", str(mount_point)]
        for entry in entries:
            args += ["--symlink", os.readlink(entry)] if entry.is_symlink() else ["--ro-bind", entry.path]
            args.append(str(mount_point / entry.name))
        return args

    def cache(self, cache: CacheMount, mount_point: str) -> list[str]:
        """Show a cache's layers. Where no overlay can keep the writes that are wanted, the cache starts empty.

        Without any overlays, a build cache starts empty too, and of any other only the top layer is shown, read-only.
        """
        support = self._support
        layers = cache.layers
        if layers and support.on_disk and cache.writes:
            return self._overlay([*self._patch_layer(cache.patches), *layers], mount_point, cache.writes)
        if layers and (support.native or support.outer) and not cache.keeps_writes:
            return self._overlay([*self._patch_layer(cache.patches), *layers], mount_point, None)
        if layers and not cache.writes:
            return ["--ro-bind", str(layers[0]), mount_point, *self.covers(layers[0], mount_point, cache.patches)]
        return ["--bind", str(cache.writes or self._new_folder()), mount_point]

    def _new_folder(self) -> Path:
        self._folder_count += 1
        folder = self._scratch / "overlays" / str(self._folder_count)
        folder.mkdir(parents=True)
        return folder

    def _overlay(self, layers: Sequence[Path], mount_point: str, upper: Path | None) -> list[str]:
        """Mount the layers, the top one first. Writes go to `upper`, or else to memory."""
        if self._support.native and not upper:
            sources = [word for layer in reversed(layers) for word in ("--overlay-src", str(layer))]
            return [*sources, "--tmp-overlay", mount_point]
        folder = self._new_folder()
        self._outer_mounts.append((list(map(str, layers)), str(folder), str(upper or "")))
        return ["--bind", str(folder / "merged"), mount_point]

    def _patch_layer(self, patches: Patches) -> list[Path]:
        """Return a layer that applies the patches to the layers below it, or no layer if there are none."""
        if not patches:
            return []
        layer = self._new_folder()
        for name, content in _outermost(patches).items():
            (layer / name).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                with contextlib.suppress(OSError):
                    os.mknod(layer / name, stat.S_IFCHR)  # the device 0:0, which an overlay reads as "deleted"
                    continue
            (layer / name).write_bytes(content or b"")
        return [layer]

    def covers(self, source: Path, mount_point: str, patches: Patches) -> list[str]:
        """Return the mounts that patch a read-only folder. They can add no file, and a hidden path is left empty."""
        args = []
        for name, content in _outermost(patches).items():
            if (source / name).exists() and is_plain_path(source, name):
                cover = self._new_folder()
                if not (source / name).is_dir():
                    (cover := cover / "file").write_bytes(content or b"")
                args += ["--ro-bind", str(cover), f"{mount_point}/{name}"]
        return args


def _outermost(patches: Patches) -> Patches:
    return {name: patch for name, patch in patches.items() if patches.keys().isdisjoint(map(str, Path(name).parents))}
