"""The version of CPython and the platform that a wheelhouse is built for."""

import re
import sys
from dataclasses import dataclass
from typing import Self

from packaging import tags
from packaging.markers import Marker

from bernstein.errors import UsageError

_PYTHON = re.compile(r"3\.(1[1-9]|[2-9][0-9])(\.[0-9]{1,2})?")
_PLATFORM = re.compile(r"(manylinux|musllinux|macosx)_([0-9]{1,2})_([0-9]{1,2})_([a-z][a-z0-9_]{1,20})")
_LEGACY_PLATFORM_NAMES = {
    "manylinux_2_17": "manylinux2014",
    "manylinux_2_12": "manylinux2010",
    "manylinux_2_5": "manylinux1",
}


@dataclass(frozen=True)
class Target:
    """The machine on which a wheelhouse will be installed. `system` is manylinux, musllinux or macosx."""

    python: str
    system: str
    release: tuple[int, int]
    """The version of glibc, musl or macOS."""
    machine: str

    @classmethod
    def parse(cls, python: str | None = None, platform: str | None = None) -> Self:
        """Parse the values of `--python` and `--platform`. Each defaults to this machine's."""
        python = python or ".".join(map(str, sys.version_info[:3]))
        platform = platform or next(filter(_PLATFORM.fullmatch, tags.platform_tags()), sys.platform)
        if not _PYTHON.fullmatch(python):
            raise UsageError(f"--python {python}: name a version from 3.11 on, such as 3.12 or 3.12.4.")
        for new, old in _LEGACY_PLATFORM_NAMES.items():
            platform = platform.replace(f"{old}_", f"{new}_")
        if not (match := _PLATFORM.fullmatch(platform)):
            raise UsageError(
                f"--platform {platform}: name the site's C library and processor, such as manylinux_2_28_x86_64 "
                "(glibc 2.28) or macosx_14_0_arm64."
            )
        return cls(python, match[1], (int(match[2]), int(match[3])), match[4])

    @property
    def platform(self) -> str:
        return f"{self.system}_{self.release[0]}_{self.release[1]}_{self.machine}"

    @property
    def full_version(self) -> str:
        return self.python if self.python.count(".") == 2 else f"{self.python}.0"

    @property
    def minor(self) -> int:
        return int(self.python.split(".")[1])

    @property
    def abi(self) -> str:
        return f"cp3{self.minor}"

    def platforms(self) -> list[str]:
        """Return every platform tag that runs on the target, best first.

        pip does not add the tags of older C libraries by itself.
        """
        if self.system == "macosx":
            return list(tags.mac_platforms(self.release, self.machine))
        names = [f"{self.system}_{self.release[0]}_{minor}" for minor in range(self.release[1], -1, -1)]
        return [
            f"{alias}_{self.machine}" for name in names for alias in (name, _LEGACY_PLATFORM_NAMES.get(name)) if alias
        ]

    def runs(self, wheel_tags: frozenset[tags.Tag]) -> bool:
        """Return whether the target can install a wheel that has these tags."""
        version = (3, self.minor)
        platforms = self.platforms()
        native = tags.cpython_tags(version, [self.abi], platforms)
        pure = tags.compatible_tags(version, self.abi, platforms)
        return not wheel_tags.isdisjoint([*native, *pure])

    def meets(self, marker: Marker | None, extra: str = "") -> bool:
        """Return whether an environment marker is true on the target.

        Every variable is set here, because `evaluate` would take a missing one from this machine.
        """
        if marker is None:
            return True
        is_mac = self.system == "macosx"
        environment = {
            "extra": extra,
            "implementation_name": "cpython",
            "implementation_version": self.full_version,
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_system": "Darwin" if is_mac else "Linux",
            "python_full_version": self.full_version,
            "python_version": f"3.{self.minor}",
            "sys_platform": "darwin" if is_mac else "linux",
        }
        try:
            # The site's kernel is unknown, so a marker must give the same answer for any version of it.
            [answer] = {
                marker.evaluate({**environment, "platform_release": kernel, "platform_version": kernel})
                for kernel in ("0", "9999")
            }
        except (ValueError, KeyError) as error:
            raise UsageError(
                f"the marker `{marker}` cannot be judged for another machine. Avoid that dependency."
            ) from error
        return answer
