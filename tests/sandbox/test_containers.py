"""The engine with a container back end. Real Docker and real pods are under the marker `cluster`."""

import json
import sys
import uuid

import pytest

from bernstein.config.operator_config import OperatorConfig
from bernstein.config.options import resolve_options
from bernstein.config.run_request import RunRequest
from bernstein.sandbox import docker
from bernstein.sandbox.protocol import LostError
from tests.support.cluster import until
from tests.support.containers import Boxes, placed
from tests.support.project import gate, processes_with, python, step


@pytest.fixture
def boxes(project):
    return Boxes(project)


@pytest.mark.slow
def test_an_agent_that_only_the_image_has_works_there_and_the_evidence_says_where(project, boxes):
    boxes.install("imaged", "#!/bin/sh\nexec bash agent.sh\n")
    project.commit({"gone": "x", "folder/inner": "x", "tool": "true\n"})
    project.write({".venv/pyvenv.cfg": "", ".venv/bin/mac-only": "", "data/big": "shown"})
    project.configure(
        agents={"mine": {"command": ["imaged"]}},
        quality_gates=gate('test "$PWD" = /sandbox/tree && touch litter'),
        worktree_setup={"symlink_dirs": ["data", ".venv"]},
    )
    work = "rm -r gone folder; echo now > folder; chmod +x tool; ln -s README link; cp data/big 'né w'"
    project.run(step("a", work, "git log --format=%s; git status --short README; ls -A"), flags=boxes.flags)
    assert project.files() == {"folder", "tool", "link", "né w"}
    assert [line[:6] for line in project.git("ls-tree", "HEAD", "link", "tool").splitlines()] == ["120000", "100755"]
    assert project.output("a").splitlines()[:2] == ["By the user"] * 2 and ".venv" not in project.output("a")
    places = [record["details"] for record in project.records("sandbox.placed")]
    assert [(one["image"], one["node"]) for one in places] == [(boxes.digest, "node-1")] * 3
    granted = project.json("cards", "show", "a")["capabilities"]["extensions"][0]["params"]
    assert (granted["sandbox"], granted["image"], granted["node"]) == ("boxes", boxes.digest, "node-1")
    project.verify()
    assert project.by_both_verifiers() == (0, 0)
    assert boxes.listed() == {}


CALL = """
import json, os, urllib.request
body = json.dumps({"model": "gpt-5", "messages": [{"role": "user", "content": "x" * 3_000_000}]}).encode()
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
reply = urllib.request.urlopen(urllib.request.Request(url, body, headers))
open("status", "w").write(str(reply.status))
"""


@pytest.mark.slow
def test_the_gateway_is_reached_over_the_stream_under_airgap(project, boxes, model):
    project.use(model)
    project.configure(provider="openai")
    project.run(step("a", python(CALL)), flags=(*boxes.flags, *model.airgap))
    assert (project.read("status"), len(project.records("model.called"))) == ("200", 1)


@pytest.mark.slow
def test_no_network_is_claimed_only_after_the_probe_shows_it(project, boxes):
    (boxes.folder / "networked").touch()
    project.plan(step("a", "touch a"))
    refused = project.run(flags=(*boxes.flags, "--profile", "airgap"), code=2)
    assert "containers may have a network" in refused.text and "an air gap needs" in refused.text
    assert project.decisions("start_run")[0]["action"]["conditions"]["sandbox"]["network"] is False
    found = project.json("doctor", *boxes.flags, "--profile", "airgap", code=2)["findings"]
    assert [one["status"] for one in found if one["name"] in ("sandbox", "network")] == ["ok", "problem"]


@pytest.mark.slow
def test_lost_containers_and_a_full_quota_use_up_no_attempt_and_three_losses_pause_the_run(project, boxes):
    boxes.install("hold", "#!/bin/sh\nsleep 600\n")
    project.plan(step("a", "hold; touch a"))
    running = project.start("run", "plan.yaml", *boxes.flags)
    for times in (1, 2, 3):
        placed(project, times)
        if times == 1:
            (boxes.folder / "full").touch()
        boxes.evict()
    done = running.finish()
    assert (done.code, (boxes.folder / "full").exists()) == (1, False)
    assert "3 containers were lost" in done.text and "the box was evicted" in done.text
    boxes.install("hold", "#!/bin/sh\n")
    assert project("resume", "--headless", code=0).statuses == {"a": "done"}
    assert [one["action"]["cause"] for one in project.decisions("retry")] == ["sandbox"] * 3
    project.verify()


@pytest.mark.slow
def test_a_check_whose_container_is_lost_runs_again_and_the_agent_does_not(project, boxes):
    boxes.install(hold := uuid.uuid4().hex, "#!/bin/sh\nsleep 600\n")
    signals = [{"type": "test_passes", "value": hold}]
    project.plan(step("a", "touch a", completion_signals=signals))
    running = project.start("run", "plan.yaml", *boxes.flags)
    placed(project, 2)
    until(lambda: processes_with(f"/image/{hold}"))
    (boxes.image / hold).unlink()
    boxes.install(hold, "#!/bin/sh\n")
    boxes.evict()
    assert "evicted" in running.until("sandbox.lost", "a")["message"]
    assert (running.finish().code, len(project.decisions("spawn"))) == (0, 1)
    project.verify()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["clean", "resume"])
def test_after_a_kill_containers_end_by_themselves_and_only_ours_are_removed(project, boxes, command):
    boxes.install(marker := uuid.uuid4().hex, "#!/bin/sh\nsleep 600\n")
    project.plan(step("a", f"{marker}; touch a"))
    running = project.start("run", "plan.yaml", *boxes.flags)
    until(lambda: processes_with(f"/image/{marker}"))
    [ours] = boxes.listed()
    (boxes.folder / "another.box").write_text(json.dumps({"bernstein-run": "20260101-000000-abcdef"}))
    assert project.json("clean")["containers"] == []
    running.process.kill()
    until(lambda: not processes_with(f"/image/{marker}"))
    boxes.install(marker, "#!/bin/sh\n")
    assert project.json("clean", "--dry-run")["containers"] == [ours] and ours in boxes.listed()
    project(command, code=0)
    assert list(boxes.listed()) == ["another"]


@pytest.mark.slow
def test_a_command_can_neither_end_the_first_process_nor_reach_the_stream_nor_plant_a_git_directory(project, boxes):
    tries = "kill -9 1; kill -INT 1; kill -STOP 1; kill -9 -1; echo junk > /proc/1/fd/1 || echo shielded"
    plant = "mkdir -p sub/.GIT; echo x > sub/.GIT/config; echo x > .git/config; mkfifo pipe; touch sub/a"
    project.run(step("a", tries, plant, "setsid sleep 600 &"), flags=boxes.flags)
    assert (project.files(), "shielded" in project.output("a")) == ({"sub/a"}, True)


@pytest.mark.slow
def test_files_beyond_the_limit_fail_the_attempt_and_say_so(project, boxes):
    project.configure(limits={"file_mb": 1})
    project.run(step("a", "head -c 900000 /dev/zero > a; cp a b"), flags=boxes.flags, code=1)
    assert "hold more than `limits.file_mb`" in project.output("a") and project.files() == set()


@pytest.mark.slow
def test_what_the_set_up_step_installs_travels_to_agents_and_checks(project, boxes):
    install = (
        "mkdir -p node_modules/.bin; printf '#!/bin/sh\\necho ran' > node_modules/.bin/t; chmod +x node_modules/.bin/t"
    )
    project.configure(worktree_setup={"setup_command": install}, quality_gates=gate("t"))
    project.run(step("a", "t > a"), flags=boxes.flags)
    assert (project.files(), project.read("a"), len(project.records("set_up.finished"))) == ({"a"}, "ran\n", 1)


@pytest.mark.slow
def test_settings_choose_a_back_end_and_an_image_only_once_trusted(project, boxes):
    project.configure(sandbox="boxes", image="plain")
    project.plan(step("a", "echo $PWD >> a"))
    assert "these have no effect: sandbox: boxes; image: plain" in project.run().text
    project("trust", code=0)
    project.run()
    assert project.read("a").split() == [str(project.root), "/sandbox/tree"]


def test_init_remembers_the_back_end_and_doctor_tries_it(project, boxes):
    assert project.json("init", *boxes.flags)["image"] == "plain"
    found = {one["name"]: one for one in project.json("doctor")["findings"]}
    assert boxes.digest in found["sandbox"]["detail"] and found["network"]["status"] == "ok"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--sandbox", "boxes"), "needs an image"),
        (("--sandbox", "boxes", "--image", "absent"), "there is no image absent"),
        (("--sandbox", "boxes", "--image", "a b"), "not the name of an image"),
        (("--image", "plain"), "runs no image"),
        ((*Boxes.flags, "--mount", "/usr"), "Put the files in the image"),
        ((*Boxes.flags, "--cli", "claude"), "bernstein sandbox build --cli claude"),
        (("--sandbox", "boxs"), 'Did you mean "boxes"'),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_starts(project, boxes, flags, said):
    project.program("claude", "#!/bin/sh\n")
    assert said in project.run(step("a", "touch a"), flags=flags, code=2).text
    assert not project.audit.exists()


@pytest.mark.parametrize(
    ("before", "flags", "said"),
    [
        ("import bernstein.cli.runs.run, zoneinfo; sys.platform = 'darwin'", (), "only on Linux. Here, use Docker"),
        ("sys.modules['docker'] = None", ("--sandbox", "docker"), "pip install '.[docker]'"),
    ],
)
def test_a_machine_that_lacks_the_means_is_told_the_way(project, before, flags, said):
    project.command = [sys.executable, "-P", "-c", f"import sys; {before}; from bernstein.cli.main import main; main()"]
    assert said in project.run(step("a", "touch a"), flags=flags, code=2).text


@pytest.mark.parametrize(
    ("remembered", "used"), [("docker", "docker"), ("kubernetes", "bubblewrap"), ("worktree", "bubblewrap")]
)
def test_under_airgap_a_remembered_back_end_counts_only_if_it_confines_on_this_machine(tmp_path, remembered, used):
    operator_config = OperatorConfig(root="", sandbox=remembered)
    assert resolve_options(RunRequest(profiles=("airgap",)), tmp_path, None, operator_config, {}).sandbox == used


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        *(("DOCKER_HOST", host, "Unix socket") for host in ("tcp://far.invalid:2375", "ssh://far.invalid", "unix://")),
        ("DOCKER_CONTEXT", "mistyped", "context does not exist"),
    ],
)
def test_neither_a_far_daemon_nor_the_default_one_by_mistake_is_chosen(tmp_path, monkeypatch, variable, value, said):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path), variable: value})
    with pytest.raises(LostError, match=said):
        docker._daemon_address()
