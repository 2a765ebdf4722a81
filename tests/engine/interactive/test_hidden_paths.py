"""The setting `hide` holds in a session, also for the person's uncommitted edits."""

import pytest

from tests.engine.interactive.test_session_command import QUESTION, opened, project  # noqa: F401 - a fixture
from tests.support.project import gate


@pytest.mark.slow
def test_only_the_person_sees_what_a_check_printed_of_a_hidden_file(project):  # noqa: F811
    project.git("config", "user.name", "Pat")
    project.git("config", "user.email", "pat@example.invalid")
    project.commit({"answers": "TOPAZ\n"})
    project.write({"answers": "TOPAZ edited\n"})
    project.configure(hide=["answers"], quality_gates=gate("cat answers; test ! -e wrong"))
    terminal = opened(project, "--with-edits")
    terminal.answer("touch wrong; exit\n", QUESTION)
    assert "TOPAZ edited" in terminal.screen

    terminal.answer("b\n", "READY")
    terminal.answer("rm wrong; (cat ~/prompt.md answers; git log -p --all) > seen; exit\n", QUESTION)

    assert terminal.finish("l\n") == 0
    assert "Its output is withheld" in project.read("seen")
    assert "TOPAZ" not in project.read("seen")
    assert project.git("show", "HEAD:answers") == "TOPAZ edited"
