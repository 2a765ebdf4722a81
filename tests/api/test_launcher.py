"""A command that Bernstein starts reports its result on a channel of its own."""

import contextlib
import os
import tempfile

import pytest

from bernstein.api import launcher
from bernstein.api.launcher import LaunchedCommand, LaunchRequest
from tests.support.project import step


@pytest.fixture
def launch(project, monkeypatch):
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)

    def launch_and_wait(**fields):
        request = LaunchRequest(command=["run"], folder=project.root, **fields)
        with tempfile.TemporaryFile() as output, contextlib.closing(LaunchedCommand(request, output)) as child:
            return child.wait()

    return launch_and_wait


@pytest.mark.slow
def test_a_run_reports_its_start_its_name_and_its_exit_code(project, launch):
    project.plan(step("a", "exit 1"))
    result = launch(work=project.root / "plan.yaml", run_id="20260101-000000-abcdef")
    assert (result.started, result.run_id, result.error, result.exit_code) == (True, "20260101-000000-abcdef", None, 1)


@pytest.mark.slow
def test_an_error_arrives_whole_though_it_holds_the_word_error(project, launch):
    result = launch(work=project.root / "error: plan.yaml")
    assert (result.started, result.error_class, result.exit_code) == (False, "UsageError", 2)
    assert result.error.startswith(f"{project.root}/error: plan.yaml")


@pytest.mark.slow
def test_a_run_refuses_files_other_than_those_that_its_parent_looked_at(project, launch):
    project.plan(step("a", "touch a"))
    result = launch(work=project.root / "plan.yaml", expected_digests=["0" * 64])
    assert not result.started and "the plan or the settings changed" in result.error


def test_a_process_that_only_inherited_the_variable_writes_to_no_file_of_its_own(tmp_path, monkeypatch):
    with (tmp_path / "unrelated").open("wb") as unrelated:
        monkeypatch.setenv("_BERNSTEIN_REPORT_TO", f"{unrelated.fileno()}:0:0")
        launcher.report_started("a-run")
    assert (tmp_path / "unrelated").read_bytes() == b""
