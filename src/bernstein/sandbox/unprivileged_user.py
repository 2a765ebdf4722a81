"""Runs root's sandboxes as a user of the host who owns nothing.

A user namespace only renames its creator. If root starts bubblewrap, the sandbox's user is still root to the kernel,
and owns the system's files, the device nodes and much of /proc. So bubblewrap is started as another user.

That user must still read root's toolchains and write the work tree. Bubblewrap therefore starts in a mount namespace in
which the folders outside the system's are ID-mapped mounts: root's files there appear as that user's, and what the user
writes is stored as root's. No file changes its owner on disk. The sandbox sees only what bubblewrap then mounts.
"""

import contextlib
import ctypes
import errno
import os
import re
import stat
import struct
import subprocess
import sys
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

from bernstein.sandbox.toolchains import SYSTEM_FOLDERS, is_system
from bernstein.system.programs import find_program

HOST_ID = 1_900_018_052
"""The user and the group. It is not `nobody`, whose other processes could enter the namespace through /proc.

The number lies above the ranges of accounts, subordinate ids and systemd's containers.
"""

_UNMAPPED_FOLDERS = (*SYSTEM_FOLDERS, Path("/etc"), Path("/dev"), Path("/proc"), Path("/sys"))
# Other kinds are left alone, because touching a network or automatic mount can block.
_LOCAL_FILE_SYSTEMS = (
    "bcachefs", "btrfs", "erofs", "ext2", "ext3", "ext4", "f2fs", "overlay", "squashfs", "tmpfs", "vfat", "xfs", "zfs",
)  # fmt: skip
_PSEUDO_TERMINAL_MAJOR = 136

_SETRESUID_AND_SETRESGID = {"x86_64": (117, 119), "aarch64": (147, 149)}
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH, _MOUNT_ATTR_IDMAP = 1, 4, 0x100000
_CLONE_NEWNS, _MS_SLAVE = 0x20000, 0x80000

_Result = TypeVar("_Result")


class UnprivilegedUser:
    """Starts bubblewrap as `HOST_ID`, with root's files outside the system's folders shown as that user's."""

    def __init__(self, own: Iterable[Path], toolchains: Iterable[Path]) -> None:
        """Prepare the mounts, so that sandboxes can use root's files in these paths.

        The `own` paths, such as a checkout in /usr/src, are mapped even inside the system's folders.

        Raises:
            OSError: This host cannot do that. The message says why.
        """
        if os.uname().machine not in _SETRESUID_AND_SETRESGID or sys.maxsize < 2**32:
            raise OSError("only x86-64 and AArch64 are supported")
        self._nsenter = _find_util_linux("nsenter")
        real_own = set(_real_paths(own))
        self._needed = real_own.union(_real_paths(toolchains))
        top_files = {path for path in self._needed if path.parent == Path("/") and path.is_file()}
        self._mapped_singly = top_files.union(filter(_is_inside_system_folder, real_own))
        self._namespaces: dict[frozenset[tuple[Path, int]], int] = {}
        self._mount_namespace(())

    def launcher(self, layers: Iterable[Path]) -> list[str]:
        """Return the command that must precede bubblewrap's. It replaces itself, and so leaves no process.

        `layers` are the folders that the sandbox has copy-on-write, such as a cache in /usr/local/cargo.
        """
        namespace = f"/proc/{os.getpid()}/fd/{self._mount_namespace(layers)}"
        return [self._nsenter, f"-m{namespace}", "-S", str(HOST_ID), "-G", str(HOST_ID), "--"]

    def call_as_owner(self, function: Callable[[], None]) -> None:
        """Call a function that sets the limits of one of the user's processes.

        Root may do that only with CAP_SYS_RESOURCE, which containers lack, or with that user as its real user.
        """

        def with_real_ids() -> None:
            # The C library's functions would change the ids of every thread.
            for number in _SETRESUID_AND_SETRESGID[os.uname().machine]:
                _system_call(number, HOST_ID, -1, -1)
            function()

        _in_new_thread(with_real_ids)

    def give_standard_streams(self, pid: int) -> None:
        """Give the user the pipes, file or terminal that were made for a sandbox, so that /dev/stderr can be opened."""
        for descriptor in range(3):
            path = f"/proc/{pid}/fd/{descriptor}"
            with contextlib.suppress(FileNotFoundError):
                found = os.stat(path)
                if not stat.S_ISCHR(found.st_mode) or os.major(found.st_rdev) == _PSEUDO_TERMINAL_MAJOR:
                    os.chown(path, HOST_ID, HOST_ID)

    def _mount_namespace(self, layers: Iterable[Path]) -> int:
        """Return a namespace's descriptor. Sandboxes share one for as long as the same folders need mapping."""
        singly = self._mapped_singly.union(filter(_is_inside_system_folder, _real_paths(layers)))
        with os.scandir("/") as entries:
            top = {Path(entry.path): entry.inode() for entry in entries if entry.is_dir(follow_symlinks=False)}
        folders = {folder: inode for folder, inode in top.items() if not _stays_unmapped(folder)}
        folders |= {path: path.stat().st_ino for path in singly if path.exists()}
        key = frozenset(folders.items())
        if key not in self._namespaces:
            id_map = _id_map()
            self._namespaces[key] = _in_new_thread(lambda: _enter_mapped_namespace(folders, self._needed, id_map))
            weakref.finalize(self, os.close, self._namespaces[key])
        return self._namespaces[key]


def _real_paths(paths: Iterable[Path]) -> Iterator[Path]:
    return (Path(os.path.realpath(path)) for path in paths)


def _enter_mapped_namespace(folders: Iterable[Path], needed: Collection[Path], id_map: int) -> int:
    """Move this thread to a new mount namespace, map the owners there, and return the namespace's descriptor."""
    if _libc().unshare(_CLONE_NEWNS):
        raise OSError(f"root cannot make a mount namespace here: {os.strerror(ctypes.get_errno())}")
    # From here on, no mount reaches the host's namespace.
    _set_mount_attributes(_AT_FDCWD, b"/", _AT_RECURSIVE, propagation=_MS_SLAVE)
    kinds = dict(_mounts())
    places = {*folders, *(place for place in kinds if not _stays_unmapped(place))}
    mapped = set()
    for place in sorted(places):
        if _kind_of(place, kinds) in _LOCAL_FILE_SYSTEMS:
            with contextlib.suppress(OSError):
                _map_owners(place, id_map)
                mapped.add(place)
    for path in sorted(needed):
        nearest = next((folder for folder in (path, *path.parents) if folder in places), None)
        if nearest is None:
            continue
        if nearest not in mapped:
            raise OSError(f"{nearest} ({_kind_of(nearest, kinds)}) does not support ID-mapped mounts")
        for folder in filter(_is_inside_system_folder, nearest.parents):
            if mapped.isdisjoint((folder, *folder.parents)) and not folder.stat().st_mode & stat.S_IXOTH:
                raise OSError(f"only root can enter {folder}, which is one of the system's folders")
    return os.open("/proc/thread-self/ns/mnt", os.O_RDONLY)


def _stays_unmapped(place: Path) -> bool:
    if place.is_relative_to("/dev/shm"):  # noqa: S108
        return False
    return place == place.parent or any(map(place.is_relative_to, _UNMAPPED_FOLDERS))


def _is_inside_system_folder(path: Path) -> bool:
    return path not in _UNMAPPED_FOLDERS and (is_system(path) or path.is_relative_to("/etc"))


def _mounts() -> Iterator[tuple[Path, str]]:
    """Yield each mount point with its kind of file system. Of two at one place, the visible one comes last."""
    for line in Path("/proc/thread-self/mounts").read_bytes().splitlines():
        _, escaped, kind, *_ = line.split(b" ")
        place = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), escaped)
        yield Path(os.fsdecode(place)), os.fsdecode(kind)


def _kind_of(place: Path, kinds: dict[Path, str]) -> str:
    return next((kinds[folder] for folder in (place, *place.parents) if folder in kinds), "unknown")


def _map_owners(place: Path, id_map: int) -> None:
    """Cover a path with an ID-mapped copy of itself. The mounts below it are copied as they are."""
    name = os.fsencode(place)
    copy = _system_call(_OPEN_TREE, _AT_FDCWD, name, _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC)
    try:
        _set_mount_attributes(copy, b"", _AT_EMPTY_PATH, attributes=_MOUNT_ATTR_IDMAP, id_map=id_map)
        _system_call(_MOVE_MOUNT, copy, b"", _AT_FDCWD, name, _MOVE_MOUNT_F_EMPTY_PATH)
    finally:
        os.close(copy)


def _set_mount_attributes(
    start: int, path: bytes, flags: int, *, attributes: int = 0, propagation: int = 0, id_map: int = 0
) -> None:
    request = struct.pack("=4Q", attributes, 0, propagation, id_map)
    try:
        _system_call(_MOUNT_SETATTR, start, path, flags, request, len(request))
    except OSError as error:
        if error.errno == errno.ENOSYS:
            raise OSError("ID-mapped mounts need Linux 5.12") from error
        raise


@cache
def _id_map() -> int:
    """Return the descriptor of a user namespace that maps root to `HOST_ID`, and each lower id to itself."""
    argv = [_find_util_linux("unshare"), "-U", "/bin/sh", "-c", "echo; read -r _"]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, env={}, cwd="/", stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as holder:
        if holder.stdout and (said := holder.stdout.readline()) != b"\n":
            raise OSError(said.decode(errors="replace").strip())
        try:
            for name in ("uid_map", "gid_map"):
                Path(f"/proc/{holder.pid}/{name}").write_text(f"0 {HOST_ID} 1\n1 1 {HOST_ID - 1}\n")
        except PermissionError as error:
            raise OSError(f"root cannot become user {HOST_ID} here, as in a container with few user ids") from error
        return os.open(f"/proc/{holder.pid}/ns/user", os.O_RDONLY)


def _find_util_linux(name: str) -> str:
    usual = f"/usr/bin/{name}"
    if program := usual if os.access(usual, os.X_OK) else find_program(name):
        return program
    raise OSError(f"{name}, of util-linux, is not installed")


def _in_new_thread(function: Callable[[], _Result]) -> _Result:
    """Call a function that changes its thread's namespace or ids. The thread then ends, so that nothing reuses it."""
    with ThreadPoolExecutor(max_workers=1) as thread:
        return thread.submit(function).result()


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _system_call(*arguments: int | bytes) -> int:
    result: int = _libc().syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result
