"""Debian's PostgreSQL and Redis as services, set up as the manual says."""

import shutil
from pathlib import Path

import pytest

from tests.support.databases import assert_each_had_its_own, plan_with_both_databases
from tests.support.project import processes_with

INSTALLED = shutil.which("redis-server") and any(Path("/usr/lib/postgresql").glob("*/bin/initdb"))


@pytest.mark.slow
@pytest.mark.skipif(not INSTALLED, reason="needs Debian's PostgreSQL and Redis: sh scripts/set-up.sh databases")
def test_parallel_agents_and_each_check_get_their_own_postgresql_and_redis_on_the_same_ports(project):
    for program in ("redis-server", "redis-cli"):
        project.provide(program, shutil.which(program))
    latches = project.latch("a"), project.latch("b")
    plan_with_both_databases(project, waits=[latch.wait for latch in latches])
    running = project.start("run", "plan.yaml", *latches[0].flags)
    for latch in latches:
        latch.reached()
    servers = processes_with("postgres\0-D\0/tmp/postgres")
    for latch in latches:
        latch.release()
    assert running.finish().statuses == {"a": "done", "b": "done"}
    assert_each_had_its_own(project)
    assert len(servers) >= 2 and not any(Path(f"/proc/{server}").exists() for server in servers)
    project.verify()
