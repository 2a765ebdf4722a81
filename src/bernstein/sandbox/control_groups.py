"""Finds the control groups in which Bernstein may make a group for each sandbox."""

import contextlib
import os
import re
from pathlib import Path

_CONTROLLERS = ("pids", "memory")
_ENGINE_GROUP = "bernstein-engine"
"""A version 2 group that holds a process cannot give controllers to its children, so Bernstein moves to this child."""


def writable_groups(proc: Path = Path("/proc"), mounted_at: Path = Path("/sys/fs/cgroup")) -> dict[str, Path]:
    """Return, for each controller that can be used, the group in which this process may create children.

    The children always lie inside the group that Bernstein was started in, so that group's own limits still hold.
    """
    groups = {}
    with contextlib.suppress(OSError):
        membership = (proc / "self/cgroup").read_text()
        for name, path in re.findall(r"(?m)^\d+:(pids|memory):/(.*)$", membership):
            group = mounted_at / name / path
            if (group / "cgroup.procs").exists() and os.access(group, os.W_OK):
                groups[name] = group
        for path in re.findall(r"(?m)^0::/(.*)$", membership):
            for top in filter(is_version_2, (mounted_at, mounted_at / "unified")):
                groups |= _delegated_groups(top / path, top, proc)
    return groups


def is_version_2(group: Path) -> bool:
    """Return whether the group is of version 2, where one group serves all controllers."""
    return (group / "cgroup.controllers").exists()


def _delegated_groups(own: Path, top: Path, proc: Path) -> dict[str, Path]:
    """Enable the controllers for the children of our version 2 group, if it is delegated and has no other program."""
    group = own.parent if own.name == _ENGINE_GROUP else own
    offered = [name for name in _CONTROLLERS if name in (group / "cgroup.controllers").read_text().split()]
    if not offered or not _is_delegated(group, top):
        return {}
    subtree_control = group / "cgroup.subtree_control"
    if not set(offered) <= set(subtree_control.read_text().split()):
        members = (group / "cgroup.procs").read_text().split()
        if not all(_is_ours(int(pid), proc) for pid in members):
            return {}
        (group / _ENGINE_GROUP).mkdir(exist_ok=True)
        # A child of ours can start another while they are being moved.
        for _ in range(3):
            for pid in (group / "cgroup.procs").read_text().split():
                with contextlib.suppress(ProcessLookupError):
                    (group / _ENGINE_GROUP / "cgroup.procs").write_text(pid)
        subtree_control.write_text(" ".join(f"+{name}" for name in offered))
    return dict.fromkeys(offered, group)


def _is_delegated(group: Path, top: Path) -> bool:
    """Return whether the host has handed this group over.

    An ordinary user is given its files. Root can write to any group, and so needs systemd's mark, or the top group of
    a container. The machine's own top group, which has no `cgroup.type`, is never ours.
    """
    files = (group, group / "cgroup.procs", group / "cgroup.subtree_control")
    if not (group / "cgroup.type").exists() or not all(os.access(file, os.W_OK) for file in files):
        return False
    if os.geteuid() != 0 or group == top:
        return True
    for mark in ("trusted.delegate", "user.delegate"):
        with contextlib.suppress(OSError):
            if os.getxattr(group, mark) == b"1":
                return True
    return False


def _is_ours(pid: int, proc: Path) -> bool:
    """Return whether a process is this one, descends from it, or has ended. One that we cannot see has the id 0."""
    while pid not in (0, os.getpid()):
        try:
            pid = int((proc / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()[1])
        except (FileNotFoundError, ProcessLookupError):
            return True
    return pid != 0
