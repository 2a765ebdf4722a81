"""A sandbox that root starts keeps what root chose to show it, and none of root's other ownership."""

import json
import os
import shlex
import shutil
import stat
import subprocess
import sys

import pytest

from tests.support.project import gate, step

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="Only root's sandboxes change their user.")

SET_UID = """
import errno, json, os, stat
open("file", "w").close()
def error(action):
    try:
        action()
    except OSError as problem:
        return errno.errorcode[problem.errno]
print(json.dumps([
    error(lambda: os.chmod("file", 0o4755)),
    error(lambda: os.fchmod(os.open("file", os.O_RDONLY), 0o4755)),
    error(lambda: os.open("new", os.O_CREAT | os.O_WRONLY, 0o4755)),
    error(lambda: os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o4755)),
    error(lambda: os.mknod("node", stat.S_IFREG | 0o4755)),
    error(lambda: os.chmod("file", 0o755)),
]))
"""
WRITE_TO_CACHE = """
import asyncio, sys
from pathlib import Path
from bernstein.evidence.records.spec import Quota
from bernstein.sandbox.bubblewrap import Bubblewrap
from bernstein.sandbox.protocol import CacheMount, Command, SandboxHost
scratch = Path(sys.argv[1])
sandbox = Bubblewrap(SandboxHost(scratch / "tree", (), (), (), Quota()))
asyncio.run(sandbox.probe())
argv = ["sh", "-c", "echo more >> ~/cache/file && cat ~/cache/file"]
caches = [CacheMount("~/cache", users_folder=Path("/usr/src/cache"))]
result = asyncio.run(sandbox._run(Command(argv, scratch / "tree", scratch, {}, 60, asyncio.Event(), caches=caches)))
print(sandbox.confinement.as_root, result.output.decode())
"""


def with_mounts(project, *commands):
    """Start Bernstein in a mount namespace of its own, after these commands, so that the machine stays as it is."""
    script = f'(PATH=/usr/bin:/bin; {" && ".join(commands)}) && exec "$@"'
    project.command = [shutil.which("unshare"), "--mount", "/bin/sh", "-c", script, "sh", *project.command]


def recorded_sandbox(project):
    return project.decisions("start_run")[0]["action"]["conditions"]["sandbox"]


def private_file(path):
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.write_text("private\n")
    path.chmod(0o600)


def test_no_call_makes_a_set_uid_file(project):
    project.commit({"set_uid.py": SET_UID})

    project.run(step("a", "python3 set_uid.py"))

    assert json.loads(project.output("a")) == ["EPERM"] * 5 + [None]
    assert recorded_sandbox(project)["as_root"] is False


@pytest.mark.slow
def test_roots_files_in_the_system_folders_and_roots_devices_are_not_the_sandboxs(project):
    system = project.base / "system"
    private_file(system / "secret")
    private_file(system / "mounted/file")
    system.chmod(0o755)
    (system / "public").write_text("public\n")
    device = project.base / "full"
    os.mknod(device, stat.S_IFCHR | 0o666, os.makedev(1, 7))
    mode = device.stat().st_mode
    with_mounts(project, f"mount --bind {system} /usr/src", f"mount --bind {device} /dev/full")
    script = "cat /usr/src/public /usr/src/secret /usr/src/mounted/file > read; chmod 600 /dev/full; true"

    project.run(step("a", script), flags=("--mount", "/usr/src/mounted"))

    assert project.read("read") == "public\nprivate\n"
    assert "/usr/src/secret: Permission denied" in project.output("a")
    assert "Operation not permitted" in project.output("a")
    assert device.stat().st_mode == mode


@pytest.mark.slow
@pytest.mark.parametrize("native_overlays", [True, False])
def test_what_only_root_can_read_still_works_when_it_is_shown(project, native_overlays):
    if not native_overlays:
        project.without_overlays(outer=True)
    project.commit({".gitignore": "node_modules\n"})
    tool, mounted = project.base / "tool/bin/greet", project.base / "data/file"
    for path in (tool, mounted, project.root / "node_modules/dep/index.js"):
        private_file(path)
    tool.write_text("#!/bin/sh\necho hello\n")
    tool.chmod(0o700)
    project.root.chmod(0o700)
    project.env["PATH"] += f":{tool.parent}"
    project.command = ["/bin/sh", "-c", 'umask 077; exec "$@"', "sh", *project.command]
    script = f"greet && cat {mounted} && echo more >> node_modules/dep/index.js && git status --short"
    script += " && echo out > /dev/stdout && echo error > /dev/stderr && cat /dev/stdin > /dev/null && touch ~/a"
    project.configure(quality_gates=gate(f"bash -c {shlex.quote(script)}"))

    project.run(step("a", f"{script} && touch made"), flags=("--mount", str(mounted.parent)))

    assert (project.files(), (project.root / "made").stat().st_uid) == ({".gitignore", "made"}, 0)
    assert recorded_sandbox(project)["as_root"] is False


def test_a_layer_inside_the_system_folders_can_be_written_to(tmp_path):
    private_file(tmp_path / "system/cache/file")
    (tmp_path / "system").chmod(0o755)
    (tmp_path / "scratch/tree").mkdir(parents=True)
    script = f'mount --bind {tmp_path}/system /usr/src && exec "$@"'
    argv = ["unshare", "--mount", "sh", "-c", script, "sh", sys.executable, "-c", WRITE_TO_CACHE, tmp_path / "scratch"]

    env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path / "home")}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=False)

    assert (done.stdout, done.stderr) == ("False private\nmore\n\n", "")
    assert (tmp_path / "system/cache/file").read_text() == "private\n"


@pytest.mark.slow
def test_a_file_system_that_cannot_be_mapped_keeps_working_and_root_is_recorded(project):
    (folder := project.base / "ram").mkdir()
    with_mounts(project, f"mount -t ramfs -o mode=700 none {folder}", f"echo private > {folder}/file")

    done = project.run(step("a", f"cat {folder}/file > read"), flags=("--mount", str(folder)))

    reason = f"{folder} (ramfs) does not support ID-mapped mounts"
    assert project.read("read") == "private\n"
    assert (recorded_sandbox(project)["as_root"], recorded_sandbox(project)["why_root"]) == (True, reason)
    assert reason in done.err
