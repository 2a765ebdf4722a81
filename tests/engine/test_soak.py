import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cluster import until

SCRIPT = Path(__file__).parents[2] / "benchmarks/soak.py"

# In a process of its own, since the engine's peak memory would begin at that of the test runner.
SOAK = """
import json, pathlib, runpy, sys
results = runpy.run_path(sys.argv[1])["soak"](pathlib.Path(sys.argv[2]), 60, 3, 1)
print(json.dumps([promise for promise, kept in results.items() if not kept]))
"""


@pytest.mark.slow
def test_a_short_soak_keeps_every_promise(tmp_path):
    done = subprocess.run([sys.executable, "-c", SOAK, SCRIPT, tmp_path], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [], done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("landed_before", [[], ["good"]], ids=["once", "twice"])
def test_work_that_a_kill_interrupted_counts_once_and_a_second_landing_still_shows(tmp_path, landed_before):
    soak = runpy.run_path(str(SCRIPT))
    soak["FATES"].clear()
    soak["FATES"]["good"] = 1
    run = soak["Soak"](tmp_path, 1, 1)
    # The first attempt writes its line, and is still running when the engine is killed.
    (run.root / "agent.py").write_text(soak["AGENT"] + 'if "Unfinished work" not in prompt: time.sleep(9999)\n')
    if landed_before:
        (run.root / "work/t0").write_text("good\n")
    run.shell("sh", "-c", "git add -A && git -c user.name=S -c user.email=s@example.invalid commit -qm 2")
    expected = [*landed_before, "good"]

    def has_written():
        return any(path.read_text().split() == expected for path in (tmp_path / soak["STATE"]).rglob("work/t0"))

    with subprocess.Popen(["bernstein", "--headless"], cwd=run.root, env=run.env, stdout=subprocess.DEVNULL) as engine:
        try:
            until(has_written, 60)
        finally:
            engine.kill()
    [task] = run.engine(soak["TASK_CAP"])["tasks"]
    run.model.shutdown()
    run.model.server_close()
    assert (task["status"], task["attempts"]) == ("done", 2)
    assert run.landed_lines() == expected
