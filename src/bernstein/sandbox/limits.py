"""Bounds a sandbox's processes, memory and files with what the host offers: control groups, else resource limits."""

import contextlib
import os
import re
import resource
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

from bernstein.evidence.records.environment import Limits
from bernstein.evidence.records.spec import Quota
from bernstein.sandbox.process import HEAD_BYTES, TAIL_BYTES, met_limit

_SETTINGS = {"pids": "pids.max", "memory": "memory.limit_in_bytes"}
_BREACHES = {
    "pids": ("pids.events", r"max [1-9]", "processes"),
    "memory": ("memory.oom_control", r"oom_kill [1-9]", "memory_mb"),
}

_DESCRIPTORS_EACH, _DESCRIPTORS_BESIDES = 14, 128


def make_room(sandboxes: int) -> int:
    """Let this process open enough files for that many. Returns how many its hard limit has room for."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS_BESIDES + _DESCRIPTORS_EACH * sandboxes
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
        except (OSError, ValueError):
            # macOS has a ceiling below the hard limit that it reports.
            allowed = soft
    return max(allowed - _DESCRIPTORS_BESIDES, 0) // _DESCRIPTORS_EACH


def _own_groups() -> dict[str, Path]:
    """The version 1 groups that this process is in and may divide. Version 2 divides none that holds a process."""
    found = {}
    with contextlib.suppress(OSError):
        for name, path in re.findall(r"(?m)^\d+:(pids|memory):(.*)$", Path("/proc/self/cgroup").read_text()):
            folder = Path(f"/sys/fs/cgroup/{name}{path}")
            if (folder / "cgroup.procs").exists() and os.access(folder, os.W_OK):
                found[name] = folder
    return found


def _sweep(parent: Path) -> None:
    """The empty groups of engines that were killed. A young one may be waiting for its first process."""
    for group in parent.glob("bernstein-*-*"):
        if (made := group.name.split("-")[1]).isdigit() and time.time() - int(made) > 60:
            with contextlib.suppress(OSError):
                group.rmdir()


class Limiter:
    def __init__(self, quota: Quota, *, groups: bool, sized_folders: bool) -> None:
        self._parents = _own_groups() if groups else {}
        for parent in self._parents.values():
            _sweep(parent)
        memory, kernel = quota.memory_mb * 2**20, [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]]
        # Root is exempt from this limit, and before Linux 5.14 it counts the user's processes outside the sandbox too.
        self._by_rlimit = os.getuid() != 0 and kernel >= [5, 14]
        self.in_force = Limits(
            processes=quota.processes if self._by_rlimit or "pids" in self._parents else None,
            memory_bytes=memory if "memory" in self._parents else None,
            process_memory_bytes=None if "memory" in self._parents else memory,
            file_bytes=quota.file_mb * 2**20,
            temporary_bytes=quota.file_mb * 2**20 if sized_folders else None,
            output_bytes=HEAD_BYTES + TAIL_BYTES,
        )

    @contextlib.contextmanager
    def groups(self) -> Iterator[dict[str, Path]]:
        values = {"pids": self.in_force.processes, "memory": self.in_force.memory_bytes}
        made = {
            name: parent / f"bernstein-{time.time():.0f}-{secrets.token_hex(6)}"
            for name, parent in self._parents.items()
        }
        try:
            for name, group in made.items():
                group.mkdir()
                (group / _SETTINGS[name]).write_text(str(values[name]))
            yield made
        finally:
            for group in made.values():
                with contextlib.suppress(OSError):
                    group.rmdir()

    def apply(self, first_process: int, groups: dict[str, Path]) -> None:
        """That process must not have started any other yet."""
        wanted = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_FSIZE: self.in_force.file_bytes,
            resource.RLIMIT_DATA: self.in_force.process_memory_bytes,
            resource.RLIMIT_NPROC: self.in_force.processes if self._by_rlimit else None,
        }
        for kind, value in wanted.items():
            if value is not None:
                now = resource.getrlimit(kind)
                soft, hard = (value if limit == resource.RLIM_INFINITY else min(limit, value) for limit in now)
                resource.prlimit(first_process, kind, (soft, hard))
        for group in groups.values():
            (group / "cgroup.procs").write_text(str(first_process))


def breaches(groups: dict[str, Path]) -> bytes:
    """Lines for the end of the output. A process that is killed for its memory says nothing itself."""
    met = [
        _BREACHES[name][2]
        for name, group in groups.items()
        if re.search(_BREACHES[name][1], (group / _BREACHES[name][0]).read_text())
    ]
    return b"".join(map(met_limit, met))
