"""A package manager's copy of one of the project's own packages may not bring an old build into a check."""

import json

from tests.support.project import step


def test_a_file_dependency_that_was_copied_with_its_build_is_refused(project):
    project.commit({"package.json": json.dumps({"dependencies": {"own": "file:own"}}), "own/src/a.ts": ""})
    project.write({"node_modules/own/src/a.ts": "", "node_modules/own/dist/a.js": "", "own/dist/a.js": ""})
    assert 'the build "own/dist"' in project.run(step("a", "touch a"), code=2).err
    project.commit({"own/dist/a.js": ""})
    assert project.run().statuses == {"a": "done"}
