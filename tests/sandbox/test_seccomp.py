"""The filter's verdicts for each ABI, and what a real sandbox's calls return."""

import ctypes
import errno
import json
import os
import shutil
import struct

import pytest

from bernstein.sandbox import seccomp
from tests.support.project import gate, step

ALLOW = 0x7FFF0000
on_x86_64 = pytest.mark.skipif(os.uname().machine != "x86_64", reason="The test has x86-64's machine code.")

# Every argument is invalid, so no call would have an effect even without the filter.
CALLS = """
import ctypes, errno, json, mmap, struct, sys
libc = ctypes.CDLL(None, use_errno=True)
def native(*words):
    libc.syscall(*map(ctypes.c_long, (*words, -1, -1, -1, -1, -1, -1)[:7]))
    return ctypes.get_errno()
def i386(*words):
    number, first, second = (*words, -1, -1)[:3]
    page = mmap.mmap(-1, 4096, prot=7)
    # push rbx; mov eax, ebx, ecx and edx; int 0x80; pop rbx; ret
    page.write(struct.pack("<BBiBiBiBi", 0x53, 0xB8, number, 0xBB, first, 0xB9, second, 0xBA, -1))
    page.write(bytes([0xCD, 0x80, 0x5B, 0xC3]))
    return -ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()
calls = json.load(open("calls.json"))
print(json.dumps({name: errno.errorcode[globals()[sys.argv[1]](*words)] for name, words in calls.items()}))
"""


def verdict(abi, number, *arguments, forbid_set_uid=True):
    """Interpret the filter as the kernel does, and return the call's error, or 0 if it is allowed."""
    data = struct.pack("<IIQ6Q", number, abi, 0, *(*arguments, 0, 0, 0, 0, 0, 0)[:6])
    program = list(struct.iter_unpack("=HBBI", seccomp.filter_program(forbid_set_uid=forbid_set_uid)))
    position = value = 0
    while True:
        operation, if_true, if_false, operand = program[position]
        position += 1
        if operation == 0x06:
            return 0 if operand == ALLOW else operand - 0x50000
        if operation == 0x20:
            [value] = struct.unpack_from("<I", data, operand)
        else:
            position += if_true if {0x15: value == operand, 0x45: value & operand}[operation] else if_false


def numbers_of(abi):
    column = list(seccomp.ABIS).index(abi)
    return {name: row[column] for name, row in seccomp.NUMBERS.items() if row[column] is not None}


@pytest.mark.parametrize("abi", seccomp.ABIS)
def test_each_number_is_the_one_that_libseccomp_has(abi):
    try:
        resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_num_arch
    except OSError:
        pytest.skip("libseccomp is not installed.")
    resolve.restype = ctypes.c_char_p
    known = {name.decode(): number for number in range(500) if (name := resolve(seccomp.ABIS[abi], number))}
    known = {"fchmodat2": 452, "quotactl_fd": 443} | known  # Old versions lack these.

    assert numbers_of(abi) == {name: known[name] for name in seccomp.NUMBERS if name in known}


@pytest.mark.parametrize("abi", seccomp.ABIS)
def test_every_abi_gets_the_same_verdicts(abi):
    numbers = numbers_of(abi)

    def error(name, *arguments, **options):
        return verdict(seccomp.ABIS[abi], numbers[name], *arguments, **options)

    assert {error(name) for name in seccomp.FORBIDDEN if name in numbers} == {errno.EPERM}
    assert {error(name) for name in seccomp.ABSENT} == {errno.ENOSYS}
    assert [error("ioctl", 0, request) for request in (0x5412, 2**32 + 0x5412, 0x5413)] == [errno.EPERM, errno.EPERM, 0]
    assert [family for family in range(64) if not error("socket", family)] == [1, 2, 10, 16]
    assert [error("fchmodat", 0, 0, mode) for mode in (0o4755, 0o3777)] == [errno.EPERM, 0]
    assert [error("openat", 0, 0, flags, 0o4755) for flags in (0o101, 0o20200002, 0)] == [errno.EPERM, errno.EPERM, 0]
    assert error("fchmodat", 0, 0, 0o4755, forbid_set_uid=False) == 0
    assert not any(verdict(seccomp.ABIS[abi], number) for number in set(range(500)) - set(numbers.values()))


def test_x32_and_unknown_abis_can_make_no_call():
    assert {verdict(seccomp.ABIS["x86_64"], 0x40000000 + number) for number in range(600)} == {errno.ENOSYS}
    assert verdict(0xC00000F3, 0) == errno.ENOSYS


@on_x86_64
@pytest.mark.parametrize(
    ("abi", "caller"), [("x86_64", "native"), pytest.param("i386", "i386", marks=pytest.mark.slow)]
)
def test_an_agent_and_a_check_get_an_error_from_each_denied_call(project, abi, caller):
    numbers = numbers_of(abi)
    expected = {name: "EPERM" for name in seccomp.FORBIDDEN if name in numbers} | dict.fromkeys(
        seccomp.ABSENT, "ENOSYS"
    )
    calls = {name: [numbers[name]] for name in expected}
    calls |= {"typing": [numbers["ioctl"], -1, 0x5412], "window size": [numbers["ioctl"], -1, 0x5413]}
    calls |= {"vsock": [numbers["socket"], 40, -1], "unix": [numbers["socket"], 1, -1]}
    expected |= {"typing": "EPERM", "window size": "EBADF", "vsock": "EAFNOSUPPORT", "unix": "EINVAL"}
    project.commit({"calls.py": CALLS, "calls.json": json.dumps(calls)})
    project.configure(quality_gates=gate(f"python3 calls.py {caller} || true"))

    project.run(step("a", f"python3 calls.py {caller}; touch a"))

    if abi == "i386" and "Segmentation fault" in project.output("a"):
        pytest.skip("This kernel runs no 32-bit code.")
    assert [json.loads(project.output("a", source)) for source in ("agent", "check tests")] == [expected, expected]
    assert project.decisions("start_run")[0]["action"]["conditions"]["sandbox"]["seccomp"] is True


@pytest.mark.slow
@on_x86_64
def test_a_command_can_debug_its_child_and_add_a_filter_of_its_own(project):
    script = """
import ctypes, os, signal, struct
libc = ctypes.CDLL(None)
if not (child := os.fork()):
    libc.ptrace(0, 0, 0, 0)
    signal.raise_signal(signal.SIGSTOP)
    os._exit(0)
os.waitpid(child, os.WUNTRACED)
assert libc.ptrace(16896, child, 0, 0) == 0  # PTRACE_SETOPTIONS
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
assert libc.syscall(317, 1, 0, struct.pack("HP", 1, ctypes.addressof(allow))) == 0  # seccomp
"""
    project.commit({"debug.py": script})

    project.run(step("a", "python3 debug.py && touch a"))

    assert project.files() == {"a", "debug.py"}


@pytest.mark.slow
def test_only_a_kernel_without_seccomp_runs_without_the_filter_and_that_is_recorded(project):
    def refuse_filter(message):
        refusal = f'case "$*" in *--seccomp*) echo "bwrap: {message}" >&2; exit 1;; esac'
        project.program("bwrap", f'#!/bin/sh\n{refusal}\nexec {shutil.which("bwrap")} "$@"\n')

    refuse_filter("prctl(PR_SET_SECCOMP): Out of memory")
    assert "Out of memory" in project.run(step("a", "touch a"), code=2).err

    refuse_filter("prctl(PR_SET_SECCOMP) reported EINVAL.")
    project.run(step("a", "touch a"))
    assert "seccomp" not in project.decisions("start_run")[0]["action"]["conditions"]["sandbox"]
    assert "Nothing filters" in project("doctor").out
