import sys

import pytest

from tests.support.project import gate, python, step

LIMITS = {"processes": 40, "memory_mb": 200, "file_mb": 2}
FORK = """
import os, time
for number in range(200):
    try:
        os.fork() or (time.sleep(60), os._exit(0))
    except OSError:
        break
print("forked", number)
"""
WITHOUT_GROUPS = (
    "import bernstein.sandbox.control_groups as c; c.writable_groups = dict\n"
    "from bernstein.cli.main import main; main()"
)


@pytest.mark.parametrize("groups", [True, False])
def test_each_limit_that_the_log_names_holds_for_agents_and_checks(project, groups):
    if not groups:
        project.command = [sys.executable, "-P", "-c", WITHOUT_GROUPS]
    project.configure(limits=LIMITS, quality_gates=gate("[ ! -e heavy ] || head -c 3000000 /dev/zero > big"))
    done = project.run(
        step("forks", "touch forks", python(FORK)),
        step("memory", "touch memory", python("b'x' * 400 * 2**20")),
        step("file", "head -c 3000000 /dev/zero > file"),
        step("folder", "touch folder; for n in 1 2 3; do head -c 1000000 /dev/zero > /tmp/$n || exit; done"),
        step("heavy", "touch heavy"),
        code=1,
    )
    logged = project.decisions("start_run")[0]["action"]["conditions"]["limits"]
    assert (logged["memory_bytes"] or logged["process_memory_bytes"], logged["file_bytes"]) == (200 * 2**20, 2 * 2**20)
    assert (int(project.output("forks").split()[1]) < 40) == (logged["processes"] == 40)
    assert ("limits.memory_mb" if logged["memory_bytes"] else "MemoryError") in project.output("memory")
    folder = "failed" if logged["temporary_bytes"] else "done"
    assert done.statuses == {"forks": "done", "memory": "failed", "file": "failed", "folder": folder, "heavy": "failed"}
