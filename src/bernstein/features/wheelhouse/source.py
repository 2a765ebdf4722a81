"""Finds or builds Bernstein's own wheel. It never comes from an index, where another project has the same name."""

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
    """Return the lock file that ships in the source folder, if there is one."""
    path = source / ("requirements/extras.txt" if with_extras else "requirements/runtime.txt")
    return path if path.exists() else None


def own_wheel(source: Path, target: Target, lock: Path | None, scratch: Path) -> Wheel:
    """Return Bernstein's wheel: `source` itself if that is a wheel, or else one built from that folder."""
    if source.is_dir():
        # The build tools run on this machine, whatever the target is. They must match the lock like everything else.
        this_machine = Target.parse()
        requirements = _build_requirements(source)
        pins = read_lock(lock, this_machine) if lock else None
        tools = collect(requirements, None, this_machine, pins, scratch)
        folder = _without_recorded_version(source, scratch)
        path = pip.build(folder, [tool.path for tool in tools.wheels.values()], scratch)
    elif source.is_file() and source.suffix == ".whl":
        path = source
    else:
        raise UsageError(f"{source}: neither a folder nor a wheel. {_REMEDY}")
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
    """Return the source's build requirements. Another project is refused, since building runs its code."""
    path = source / "pyproject.toml"
    try:
        document = tomllib.loads(read_text(path, str(path), 2**20, []))
        if document["project"]["name"] == PROJECT:
            return [Requirement(line) for line in document["build-system"]["requires"]]
    except (UsageError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path}: missing, or not Bernstein's. {_REMEDY}") from error
    raise UsageError(f"{path}: it is another project's. {_REMEDY}")
