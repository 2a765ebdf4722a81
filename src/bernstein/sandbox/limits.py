"""Limits a sandbox's processes, memory and files, with control groups if the host allows and otherwise rlimits."""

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
from bernstein.sandbox.process import HEAD_BYTES, TAIL_BYTES, limit_notice

_LIMIT_FILES = {"pids": "pids.max", "memory": "memory.limit_in_bytes"}
_LIMIT_EVENTS = {
    "pids": ("pids.events", r"max [1-9]", "processes"),
    "memory": ("memory.oom_control", r"oom_kill [1-9]", "memory_mb"),
}
"""For each controller: the file and the pattern that show that its limit was hit, and the key under `limits`."""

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


def _writable_cgroups() -> dict[str, Path]:
    """Return this process's version 1 control groups in which it may create children, by controller.

    Version 2 is of no use here, because a group that holds a process cannot give controllers to children.
    """
    folders = {}
    with contextlib.suppress(OSError):
        for name, path in re.findall(r"(?m)^\d+:(pids|memory):(.*)$", Path("/proc/self/cgroup").read_text()):
            folder = Path(f"/sys/fs/cgroup/{name}{path}")
            if (folder / "cgroup.procs").exists() and os.access(folder, os.W_OK):
                folders[name] = folder
    return folders


def _remove_stale_cgroups(parent: Path) -> None:
    """Remove the empty groups that killed engines left. A recent group may still be waiting for its first process."""
    for group in parent.glob("bernstein-*-*"):
        if (created_at := group.name.split("-")[1]).isdigit() and time.time() - int(created_at) > 60:
            with contextlib.suppress(OSError):
                group.rmdir()


class Limiter:
    """Applies a quota to bubblewrap sandboxes. `in_force` says which of its limits this host can enforce."""

    def __init__(self, quota: Quota, *, use_cgroups: bool, sized_folders: bool) -> None:
        self._parents = _writable_cgroups() if use_cgroups else {}
        for parent in self._parents.values():
            _remove_stale_cgroups(parent)
        memory = quota.memory_mb * 2**20
        kernel = [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]]
        # Root is exempt from RLIMIT_NPROC. Before Linux 5.14, it also counts the user's processes outside the sandbox.
        self._use_nproc_rlimit = os.getuid() != 0 and kernel >= [5, 14]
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
        created = {
            name: parent / f"bernstein-{time.time():.0f}-{secrets.token_hex(6)}"
            for name, parent in self._parents.items()
        }
        try:
            for name, group in created.items():
                group.mkdir()
                (group / _LIMIT_FILES[name]).write_text(str(values[name]))
            yield created
        finally:
            for group in created.values():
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
        for group in cgroups.values():
            (group / "cgroup.procs").write_text(str(first_pid))


def limit_notices(cgroups: dict[str, Path]) -> bytes:
    """Return a line for each limit that the sandbox hit. A process that is killed for memory prints nothing itself."""
    notices = b""
    for controller, group in cgroups.items():
        file, pattern, key = _LIMIT_EVENTS[controller]
        if re.search(pattern, (group / file).read_text()):
            notices += limit_notice(key)
    return notices
