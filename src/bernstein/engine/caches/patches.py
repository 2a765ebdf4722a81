"""Works out what no sandbox may see of a cache: credentials, and results that were made from older code."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from bernstein.engine.caches.used_ecosystems import UsedCache
from bernstein.sandbox.folder_patches import Patches, without_logins


def cache_patches(cache: UsedCache, own_layers: Sequence[Path], credentials: Sequence[Path]) -> Patches:
    """Return what to hide or to mask in a cache that has these layers above the user's folder."""
    settings = cache.settings
    layers = [*own_layers, *filter(None, [cache.users_folder])]
    patches: dict[str, bytes | None] = {}
    for layer in reversed(layers):
        patches |= without_logins(layer, matching_paths(layer, settings.mask))
    for layer in layers:
        patches |= dict.fromkeys(matching_paths(layer, (*settings.hide, *cache.own_artifacts)))
        if settings.only:
            patches |= dict.fromkeys(_all_but(layer, matching_paths(layer, settings.only)))
    if cache.users_folder:
        top = cache.users_folder.resolve()
        files = (path.resolve() for path in credentials)
        patches |= {str(file.relative_to(top)): None for file in files if top in file.parents}
    return patches


def matching_paths(layer: Path, globs: Sequence[str]) -> list[str]:
    """Return the paths in a layer that match any of the globs."""
    return [str(path.relative_to(layer)) for glob in globs for path in layer.glob(glob)]


def _all_but(layer: Path, shown: Sequence[str]) -> Iterator[str]:
    """Yield the outermost paths of the layer that are neither `shown` nor on the way to a path that is."""
    on_the_way = {Path(), *(parent for name in shown for parent in Path(name).parents)}
    kept = {*on_the_way, *map(Path, shown)}
    for folder in on_the_way:
        yield from (str(folder / name) for name in os.listdir(layer / folder) if folder / name not in kept)
