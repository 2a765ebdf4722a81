"""Version 2 control groups, in ordinary folders that stand in for the kernel's."""

import os
from pathlib import Path

import pytest

from bernstein.evidence.records.spec import Quota
from bernstein.sandbox import control_groups
from bernstein.sandbox.limits import Limiter, limit_notices


@pytest.fixture
def scope(tmp_path, monkeypatch):
    """The group of an ordinary user's `systemd-run --scope`, which holds only this process."""
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    files = {
        "proc/self/cgroup": "0::/run.scope\n",
        "proc/2/stat": "2 (a) shell) S 0",
        "proc/3/stat": f"3 (git) S {os.getpid()}",
        "cgroup/cgroup.controllers": "cpu memory pids",
        "cgroup/cgroup.subtree_control": "cpu memory pids",
        "cgroup/cgroup.procs": "",
        "cgroup/run.scope/cgroup.controllers": "cpu memory pids",
        "cgroup/run.scope/cgroup.subtree_control": "",
        "cgroup/run.scope/cgroup.type": "domain",
        "cgroup/run.scope/cgroup.procs": f"3\n{os.getpid()}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path / "cgroup/run.scope"


def groups_in(folder: Path):
    return control_groups.writable_groups(folder / "proc", folder / "cgroup")


def test_bernstein_moves_aside_in_a_delegated_group_and_enables_the_controllers(scope, tmp_path):
    assert groups_in(tmp_path) == {"pids": scope, "memory": scope}
    assert (scope / "bernstein-engine/cgroup.procs").read_text() == str(os.getpid())
    assert (scope / "cgroup.subtree_control").read_text() == "+pids +memory"


def test_an_engine_that_a_server_starts_uses_the_servers_group(scope, tmp_path):
    (tmp_path / "proc/self/cgroup").write_text("0::/run.scope/bernstein-engine\n")
    (scope / "cgroup.subtree_control").write_text("memory pids")

    assert groups_in(tmp_path) == {"pids": scope, "memory": scope}


@pytest.mark.parametrize("reason", ["shared", "no controllers", "not delegated to root", "the machine's own"])
def test_any_other_group_is_left_alone(scope, tmp_path, monkeypatch, reason):
    if reason == "shared":
        (scope / "cgroup.procs").write_text(f"2\n{os.getpid()}\n")
    elif reason == "no controllers":
        (scope / "cgroup.controllers").write_text("cpu")
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 0)
    if reason == "the machine's own":
        (tmp_path / "proc/self/cgroup").write_text("0::/\n")

    assert groups_in(tmp_path) == {}
    assert ((scope / "cgroup.subtree_control").read_text(), list(tmp_path.rglob("bernstein-*"))) == ("", [])


def test_one_group_holds_both_limits_and_reports_them(scope, monkeypatch):
    monkeypatch.setattr(control_groups, "writable_groups", lambda: {"pids": scope, "memory": scope})
    limiter = Limiter(Quota(processes=40, memory_mb=200), use_cgroups=True, sized_folders=True, as_root=True)

    with limiter.create_cgroups() as groups:
        [group] = set(groups.values())
        (group / "pids.events").write_text("max 0\n")
        (group / "memory.events").write_text("max 7\noom 1\noom_kill 1\n")

        assert [(group / name).read_text() for name in ("pids.max", "memory.max")] == ["40", str(200 * 2**20)]
        assert limit_notices(groups) == b"\n[The sandbox met the limit that `limits.memory_mb` sets.]\n"
    assert (limiter.in_force.processes, limiter.in_force.memory_bytes) == (40, 200 * 2**20)
