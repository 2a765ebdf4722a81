"""Each main command in a new interpreter. Most tests use forks, which have every module and so miss no import."""

import pytest

from bernstein.cli.main import bernstein
from tests.support.api import Api
from tests.support.calling import CHAT
from tests.support.project import gate, step

pytestmark = pytest.mark.real_start


@pytest.mark.slow
def test_a_change_is_made_approved_and_landed(project):
    project("init", code=0)
    project.configure(quality_gates=gate("[ -e a ]"))
    project.run(step("a", "echo made > a"), flags=("--approval", "review"), code=3)
    assert "+made" in project("diff", "a", code=0).out
    project("approve", "a", code=0)
    project("resume", code=0)
    assert (project.json("status")["status"], project.read("a")) == ("done", "made\n")


@pytest.mark.slow
def test_a_model_call_is_priced(agent, project):
    agent(f"call({CHAT})")
    assert "local" in project("cost", code=0).out


@pytest.mark.slow
def test_a_posted_task_lands_through_an_engine_that_the_server_starts(project):
    api = Api(project)
    assert api.ended(api.post("touch a"))["status"] == "done"
    api.stop()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("audit verify", "VERIFIED"),
        ("lineage verify latest", "VERIFIED"),
        ("lineage show", "README"),
        ("logs", "checked"),
        ("lineage gate HEAD~2..HEAD", "VERIFIED"),
        ("replay", "come out the same"),
        ("compliance report --framework soc2 -o ../report.html", "report.html"),
        ("policy list", "standard"),
        ("doctor", "bubblewrap"),
    ],
)
def test_a_finished_run_is_read(finished, line, said):
    finished.real_start = True
    assert said in finished(*line.split(), code=0).text


def test_a_bundle_is_exported_and_verified(finished):
    finished.real_start = True
    finished("audit", "export", "latest", "-o", "../run.jsonl", code=0)
    assert "VERIFIED" in finished("verify", "../run.jsonl", "--public-key", finished.trust, code=0).out


@pytest.mark.slow
@pytest.mark.parametrize("command", bernstein.list_commands(None))
def test_each_command_loads_by_itself(project, command):
    assert f"Usage: bernstein {command}" in project(command, "--help", code=0).out
