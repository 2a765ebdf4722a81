"""A pause costs no attempt, a kill leaves no sandbox behind, and an old bubblewrap works or is named."""

import contextlib
import os
import select
import shutil
import signal
import time

import pytest

from tests.support.project import gate, processes_with, step

TIMEOUT_S = 3


def bubblewrap_without(project, *options):
    """Make bubblewrap refuse these options, as a version from before them does."""
    refusals = "".join(
        f'grep -qa -e {option} /proc/$$/cmdline "/proc/self/fd/$2" '
        f'&& {{ echo "bwrap: Unknown option {option}" >&2; exit 1; }}\n'
        for option in options
    )
    project.program("bwrap", f'#!/bin/sh\nPATH={project.bin}\n{refusals}exec {shutil.which("bwrap")} "$@"\n')


@pytest.mark.slow
def test_the_time_for_which_bernstein_is_stopped_counts_against_no_timeout(project):
    agent, check = project.latch("agent"), project.latch("check")
    checks = gate(f"test ! -e made || {check.wait}") | {"timeout_s": TIMEOUT_S}
    project.configure(task_timeout_s=TIMEOUT_S, quality_gates=checks)
    project.plan(step("a", agent.wait, "sleep 0.2", "touch made"))
    running = project.start("run", "plan.yaml", *agent.flags)

    for latch in (agent, check):
        latch.reached()
        running.process.send_signal(signal.SIGSTOP)
        time.sleep(TIMEOUT_S + 0.5)
        running.process.send_signal(signal.SIGCONT)
        time.sleep(0.3)
        latch.release()

    assert running.finish().statuses == {"a": "done"}


def test_no_bubblewrap_remains_after_a_kill_just_as_a_sandbox_starts(project):
    latch, alive = project.latch("start"), project.base / "alive"
    os.mkfifo(alive)
    marker = f"marker-of-{project.base}"
    # Every process of the sandbox inherits descriptor 9, so that pipe ends when the last of them has.
    real = f'{shutil.which("bwrap")} --setenv MARKER {marker} "$@"'
    project.program("bwrap", f"#!/bin/sh\nexec 9>{alive}\n{latch.wait}\nexec {real}\n")
    project.plan(step("a", "true"))
    running = project.start("run", "plan.yaml")
    try:
        with alive.open("rb") as ended:
            latch.reached()
            running.process.kill()
            running.process.wait()
            with contextlib.suppress(BrokenPipeError):
                latch.release()

            assert select.select([ended], [], [], 30)[0]
    finally:
        for pid in processes_with(marker):
            os.kill(pid, signal.SIGKILL)


def test_bubblewrap_0_4_works(project):
    bubblewrap_without(project, "--tmp-overlay", "--disable-userns", "--size", "--perms")

    project.run(step("a", "touch /tmp/a /var/tmp/a /dev/shm/a && touch made"))

    assert project.files() == {"made"}


def test_an_older_bubblewrap_is_told_the_version_that_is_needed(project):
    bubblewrap_without(project, "--json-status-fd")

    said = project.run(step("a", "true"), code=2).err

    assert "needs bubblewrap 0.4 or later" in said and "AppArmor" not in said
