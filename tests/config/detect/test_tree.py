"""The folder of a check can be read back from its command."""

import pytest

from bernstein.config.detect.tree import DetectedCheck, folder_of


@pytest.mark.parametrize("folder", ["", "app", "my app/web"])
@pytest.mark.parametrize("builds", [(), (("", "npm run build"),), (("lib", "npm run build"), ("ui", "make"))])
def test_a_detected_checks_folder_is_found_behind_its_builds(folder, builds):
    assert folder_of(DetectedCheck("tests", "js", folder, "npm test", builds=builds).shell_command) == folder


@pytest.mark.parametrize(
    ("command", "folder"),
    [("cd ./a/ && cd b; pytest", "a/b"), ("cd a && make && cd .. && pytest", ""), ("echo cd a", ""), ("cd 'a", "")],
)
def test_a_written_commands_folder_follows_each_cd(command, folder):
    assert folder_of(command) == folder
