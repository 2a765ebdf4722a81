"""Our own wheel. It comes from a path and never from an index, where another project has its name."""

import shutil
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from bernstein.errors import UsageError
from bernstein.features.wheelhouse import pip
from bernstein.features.wheelhouse.collect import collect
from bernstein.features.wheelhouse.lock import read_lock
from bernstein.features.wheelhouse.target import Target
from bernstein.features.wheelhouse.wheel import PROJECT, Wheel
from bernstein.system.text import read_text

_REMEDY = "Give --source the path of Bernstein's source folder or of its .whl. It is never taken from an index."


def own_lock(source: Path, *, with_extras: bool) -> Path | None:
    path = source / ("requirements/extras.txt" if with_extras else "requirements/runtime.txt")
    return path if path.exists() else None


def own_wheel(source: Path, target: Target, lock: Path | None, scratch: Path) -> Wheel:
    if source.is_dir():
        # The build's tools run here, whatever the target is, and are held to the lock like everything else.
        here = Target.parse()
        tools = collect(_build_requirements(source), None, here, read_lock(lock, here) if lock else None, scratch)
        folder = _without_recorded_version(source, scratch)
        path = pip.build(folder, [tool.path for tool in tools.wheels.values()], scratch)
    elif source.is_file() and source.suffix == ".whl":
        path = source
    else:
        raise UsageError(f"{source}: no folder and no wheel. {_REMEDY}")
    wheel = Wheel.read(path, target)
    if wheel.name != PROJECT:
        raise UsageError(f"{source}: that is {wheel.name}. {_REMEDY}")
    return wheel


def _without_recorded_version(source: Path, scratch: Path) -> Path:
    """Return a folder whose build works the version out from the files.

    An unpacked sdist would be built under the version in its PKG-INFO, even after it was patched.
    """
    if not (source / "PKG-INFO").exists():
        return source
    ignored = shutil.ignore_patterns("PKG-INFO", ".git", ".venv", "dist")
    return shutil.copytree(source, scratch / "source", symlinks=True, ignore=ignored)


def _build_requirements(source: Path) -> list[Requirement]:
    """Building runs the folder's code, so another project's folder is refused first."""
    path = source / "pyproject.toml"
    try:
        document = tomllib.loads(read_text(path, str(path), 2**20, []))
        if document["project"]["name"] == PROJECT:
            return [Requirement(line) for line in document["build-system"]["requires"]]
    except (UsageError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path}: missing, or not Bernstein's. {_REMEDY}") from error
    raise UsageError(f"{path}: it is another project's. {_REMEDY}")
