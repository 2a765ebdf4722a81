"""Builds the seccomp filter that keeps a sandbox from the parts of the kernel that no build or test needs.

The filter is a classic BPF program, which bubblewrap loads. It is assembled here, because libseccomp is a library of
the system that a host may lack. The tests compare each number with libseccomp's.

Debugging, Unix sockets, seccomp, Landlock and the calls for mounts and namespaces are left alone. Browsers, debuggers
and the agents' own sandboxes use them, and the sandbox's namespaces already confine them.
"""

import errno
import os
import stat
import struct
from collections.abc import Iterable
from functools import cache

ABIS = {"x86_64": 0xC000003E, "i386": 0x40000003, "aarch64": 0xC00000B7, "arm": 0x40000028}
"""The kernel's `AUDIT_ARCH` value for each way of making a system call. A process can use more than one."""
_MACHINES = ("x86_64", "i686", "aarch64", "armv7l", "armv8l")

NUMBERS: dict[str, tuple[int | None, ...]] = {
    "acct": (163, 51, 89, 51),
    "add_key": (248, 286, 217, 309),
    "bpf": (321, 357, 280, 386),
    "chmod": (90, 15, None, 15),
    "creat": (85, 8, None, 8),
    "delete_module": (176, 129, 106, 129),
    "fchmod": (91, 94, 52, 94),
    "fchmodat": (268, 306, 53, 333),
    "fchmodat2": (452, 452, 452, 452),
    "finit_module": (313, 350, 273, 379),
    "init_module": (175, 128, 105, 128),
    "io_uring_enter": (426, 426, 426, 426),
    "io_uring_register": (427, 427, 427, 427),
    "io_uring_setup": (425, 425, 425, 425),
    "ioctl": (16, 54, 29, 54),
    "ioperm": (173, 101, None, None),
    "iopl": (172, 110, None, None),
    "kexec_file_load": (320, None, 294, 401),
    "kexec_load": (246, 283, 104, 347),
    "keyctl": (250, 288, 219, 311),
    "mknod": (133, 14, None, 14),
    "mknodat": (259, 297, 33, 324),
    "open": (2, 5, None, 5),
    "open_by_handle_at": (304, 342, 265, 371),
    "openat": (257, 295, 56, 322),
    "openat2": (437, 437, 437, 437),
    "perf_event_open": (298, 336, 241, 364),
    "quotactl": (179, 131, 60, 131),
    "quotactl_fd": (443, 443, 443, 443),
    "reboot": (169, 88, 142, 88),
    "request_key": (249, 287, 218, 310),
    "socket": (41, 359, 198, 281),
    "socketcall": (None, 102, None, None),
    "swapoff": (168, 115, 225, 115),
    "swapon": (167, 87, 224, 87),
    "syslog": (103, 103, 116, 103),
    "userfaultfd": (323, 374, 282, 388),
}
"""Each system call's numbers, in the order of `ABIS`. None means that the ABI lacks the call."""

FORBIDDEN = (
    "acct", "add_key", "bpf", "delete_module", "finit_module", "init_module", "ioperm", "iopl", "kexec_file_load",
    "kexec_load", "keyctl", "open_by_handle_at", "perf_event_open", "quotactl", "quotactl_fd", "reboot", "request_key",
    "swapoff", "swapon", "syslog", "userfaultfd",
)  # fmt: skip
ABSENT = ("io_uring_enter", "io_uring_register", "io_uring_setup")
"""These fail as on a kernel that lacks them, so that programs fall back to ordinary calls."""

_TYPING_IOCTLS = (0x5412, 0x541C)  # TIOCSTI and TIOCLINUX, which put input into a terminal
# No network namespace confines some of the other families. AF_VSOCK, for one, reaches a virtual machine's host.
_SOCKET_FAMILIES = (1, 2, 10, 16)  # AF_UNIX, AF_INET, AF_INET6 and AF_NETLINK
_SOCKETCALL_SOCKET = 1
_CREATING_FLAGS = 0o100 | 0o20000000  # O_CREAT and __O_TMPFILE
_MODE_ARGUMENTS = {"chmod": 1, "creat": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2, "mknod": 1, "mknodat": 2}
_FLAGS_ARGUMENTS = {"open": 1, "openat": 2}
"""The position of each call's flags. The mode comes next."""
_X32_BIT = 0x40000000

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_OFFSET, _ABI_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16

_Code = list[bytes]


def is_available() -> bool:
    """Return whether the filter knows this processor's system calls."""
    return os.uname().machine in _MACHINES


@cache
def filter_program(*, forbid_set_uid: bool) -> bytes:
    """Return the filter, as bubblewrap's `--seccomp` reads it. Every call of an unknown ABI, such as x32, fails.

    `forbid_set_uid` is for a sandbox whose files belong to root on the host's disk.
    """
    rules = _common_rules()
    if forbid_set_uid:
        rules |= _set_uid_rules()
    program = _load(_ABI_OFFSET)
    for column, abi in enumerate(ABIS.values()):
        block = _load(_NUMBER_OFFSET) + _if_any_bit(_X32_BIT, _fail(errno.ENOSYS))
        for name, rule in rules.items():
            if (number := NUMBERS[name][column]) is not None:
                block += _if_equal(number, rule)
        program += _if_equal(abi, block + _allow())
    return b"".join(program + _fail(errno.ENOSYS))


def _common_rules() -> dict[str, _Code]:
    """Return the code that decides each system call. Every path through a rule ends with a verdict."""
    return {
        **dict.fromkeys(FORBIDDEN, _fail(errno.EPERM)),
        **dict.fromkeys(ABSENT, _fail(errno.ENOSYS)),
        "ioctl": _load_argument(1) + _if_among(_TYPING_IOCTLS, _fail(errno.EPERM)) + _allow(),
        "socket": _load_argument(0) + _if_among(_SOCKET_FAMILIES, _allow()) + _fail(errno.EAFNOSUPPORT),
        # This call keeps the socket's family in memory, which a filter cannot read.
        "socketcall": _load_argument(0) + _if_equal(_SOCKETCALL_SOCKET, _fail(errno.ENOSYS)) + _allow(),
    }


def _set_uid_rules() -> dict[str, _Code]:
    def check_mode(position: int) -> _Code:
        return _load_argument(position) + _if_any_bit(stat.S_ISUID, _fail(errno.EPERM)) + _allow()

    rules = {name: check_mode(position) for name, position in _MODE_ARGUMENTS.items()}
    for name, position in _FLAGS_ARGUMENTS.items():
        rules[name] = _load_argument(position) + _if_any_bit(_CREATING_FLAGS, check_mode(position + 1)) + _allow()
    # This call keeps the mode in memory. Programs fall back to `openat`.
    return rules | {"openat2": _fail(errno.ENOSYS)}


def _instruction(operation: int, value: int, *, skip_if_false: int = 0) -> _Code:
    return [struct.pack("=HBBI", operation, 0, skip_if_false, value)]


def _load(offset: int) -> _Code:
    return _instruction(_LOAD, offset)


def _load_argument(position: int) -> _Code:
    """Load an argument's lower 32 bits. The kernel ignores the others in each argument that the rules read."""
    return _load(_ARGUMENTS_OFFSET + 8 * position)


def _if_equal(value: int, then: _Code) -> _Code:
    return _instruction(_JUMP_IF_EQUAL, value, skip_if_false=len(then)) + then


def _if_among(values: Iterable[int], then: _Code) -> _Code:
    return [instruction for value in values for instruction in _if_equal(value, then)]


def _if_any_bit(bits: int, then: _Code) -> _Code:
    return _instruction(_JUMP_IF_ANY_BIT, bits, skip_if_false=len(then)) + then


def _allow() -> _Code:
    return _instruction(_RETURN, 0x7FFF0000)


def _fail(error: int) -> _Code:
    return _instruction(_RETURN, 0x00050000 | error)
