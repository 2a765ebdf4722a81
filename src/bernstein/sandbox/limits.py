"""Limits a sandbox's processes, memory and files, with control groups if the host allows and otherwise rlimits."""

import contextlib
import os
import re
import resource
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bernstein.evidence.records.environment import Limits
from bernstein.evidence.records.spec import Quota
from bernstein.sandbox import control_groups
from bernstein.sandbox.process import HEAD_BYTES, TAIL_BYTES, limit_notice


class _Controller(NamedTuple):
    limit_file: str
    events_file: str
    limit_was_hit: str
    """A pattern for the events."""
    key: str
    """The setting's key under `limits`."""


_VERSION_1 = {
    "pids": _Controller("pids.max", "pids.events", r"max [1-9]", "processes"),
    "memory": _Controller("memory.limit_in_bytes", "memory.oom_control", r"oom_kill [1-9]", "memory_mb"),
}
_VERSION_2 = _VERSION_1 | {"memory": _Controller("memory.max", "memory.events", r"oom_kill [1-9]", "memory_mb")}

_DESCRIPTORS_PER_SANDBOX = 14
_DESCRIPTORS_FOR_ENGINE = 128


def raise_open_file_limit(sandboxes: int) -> int:
    """Raise this process's limit on open files to fit this many sandboxes, and return how many do fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS_FOR_ENGINE + _DESCRIPTORS_PER_SANDBOX * sandboxes
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
        except (OSError, ValueError):
            # macOS has a ceiling below the hard limit that it reports.
            allowed = soft
    return max(allowed - _DESCRIPTORS_FOR_ENGINE, 0) // _DESCRIPTORS_PER_SANDBOX


def _controller(name: str, group: Path) -> _Controller:
    return (_VERSION_2 if control_groups.is_version_2(group.parent) else _VERSION_1)[name]


def _remove_stale_cgroups(parent: Path) -> None:
    """Remove the empty groups that killed engines left. A recent group may still be waiting for its first process."""
    for group in parent.glob("bernstein-*-*"):
        if (created_at := group.name.split("-")[1]).isdigit() and time.time() - int(created_at) > 60:
            with contextlib.suppress(OSError):
                group.rmdir()


class Limiter:
    """Applies a quota to bubblewrap sandboxes. `in_force` says which of its limits this host can enforce."""

    def __init__(self, quota: Quota, *, use_cgroups: bool, sized_folders: bool, as_root: bool) -> None:
        self._parents = control_groups.writable_groups() if use_cgroups else {}
        for parent in set(self._parents.values()):
            _remove_stale_cgroups(parent)
        memory = quota.memory_mb * 2**20
        kernel = [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]]
        # Root is exempt from RLIMIT_NPROC. Before Linux 5.14, it also counts the user's processes outside the sandbox.
        self._use_nproc_rlimit = not as_root and kernel >= [5, 14]
        self.in_force = Limits(
            processes=quota.processes if self._use_nproc_rlimit or "pids" in self._parents else None,
            memory_bytes=memory if "memory" in self._parents else None,
            process_memory_bytes=None if "memory" in self._parents else memory,
            file_bytes=quota.file_mb * 2**20,
            temporary_bytes=quota.file_mb * 2**20 if sized_folders else None,
            output_bytes=HEAD_BYTES + TAIL_BYTES,
        )

    @contextlib.contextmanager
    def create_cgroups(self) -> Iterator[dict[str, Path]]:
        """Create the control groups for one sandbox, and remove them afterwards."""
        values = {"pids": self.in_force.processes, "memory": self.in_force.memory_bytes}
        group_name = f"bernstein-{time.time():.0f}-{secrets.token_hex(6)}"
        created = {name: parent / group_name for name, parent in self._parents.items()}
        try:
            for group in set(created.values()):
                group.mkdir()
            for name, group in created.items():
                (group / _controller(name, group).limit_file).write_text(str(values[name]))
            yield created
        finally:
            for group in set(created.values()):
                with contextlib.suppress(OSError):
                    group.rmdir()

    def apply(self, first_pid: int, cgroups: dict[str, Path]) -> None:
        """Apply the limits to a sandbox's first process, which must not have started any other process yet."""
        rlimits = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_FSIZE: self.in_force.file_bytes,
            resource.RLIMIT_DATA: self.in_force.process_memory_bytes,
            resource.RLIMIT_NPROC: self.in_force.processes if self._use_nproc_rlimit else None,
        }
        for kind, value in rlimits.items():
            if value is not None:
                current = resource.getrlimit(kind)
                soft, hard = (value if limit == resource.RLIM_INFINITY else min(limit, value) for limit in current)
                resource.prlimit(first_pid, kind, (soft, hard))
        for group in set(cgroups.values()):
            (group / "cgroup.procs").write_text(str(first_pid))


def limit_notices(cgroups: dict[str, Path]) -> bytes:
    """Return a line for each limit that the sandbox hit. A process that is killed for memory prints nothing itself."""
    notices = b""
    for name, group in cgroups.items():
        controller = _controller(name, group)
        if re.search(controller.limit_was_hit, (group / controller.events_file).read_text()):
            notices += limit_notice(controller.key)
    return notices
