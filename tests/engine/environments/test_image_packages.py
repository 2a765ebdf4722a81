"""In containers, a dependency that only a cache could hold is refused by name, and costs no attempt."""

from pathlib import Path

import pytest

from tests.support.containers import Boxes
from tests.support.project import gate, step

# Stands in for Go, with a module cache in the image.
GO = """#!/bin/sh
for module in $(sed -n 's/^require //p' go.mod); do
  [ -e /image/$module ] || { echo "go: $module: dial tcp: lookup modules.invalid: no such host"; exit 1; }
done
echo 'ok  app'
"""
ADD = step("add", '[ "$RETRY" ] && touch without || echo require right >> go.mod')


@pytest.fixture
def boxes(project):
    made = Boxes(project)
    made.install("go", GO)
    project.commit({"go.mod": "module app\n"})
    project.configure(quality_gates={**gate("go test ./..."), "detect": False}, max_retries=1)
    return made


def test_an_index_that_no_check_could_use_is_refused_before_any_spend(project, boxes):
    error = project.run(ADD, flags=[*boxes.flags, "--allow-index", "modules.invalid"], code=2).err
    assert all(text in error for text in ("--sandbox boxes", "dependency of go", "--allow-index none"))
    assert project.decisions("spawn") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "index", "warns"),
    [
        ({}, "none", False),
        ({}, "npm.invalid", False),
        ({"vendor/modules.txt": ""}, "modules.invalid", False),
        ({"requirements.txt": ""}, "modules.invalid", True),
    ],
)
def test_an_index_that_is_another_tools_or_can_be_used_refuses_nothing(project, boxes, files, index, warns):
    Path(project.env["HOME"], ".npmrc").write_text("registry=https://npm.invalid/\n")
    project.commit({**files, "README": "new\n"})
    done = project.run(step("a", "touch a"), flags=[*boxes.flags, "--allow-index", index])
    assert ("cannot add a dependency of go" in done.text) == warns


@pytest.mark.slow
@pytest.mark.parametrize("image_gets_it", [True, False])
def test_a_dependency_that_the_image_lacks_pauses_the_run_and_costs_no_attempt(project, boxes, image_gets_it):
    paused = project.run(ADD, flags=boxes.flags, code=None)
    assert paused.summary["status"] == "paused"
    assert "needs packages of go that the image lacks" in paused.text
    assert len(project.decisions("spawn")) == 1

    if image_gets_it:
        boxes.install("right", "")
    assert project("resume", "--headless", code=0).statuses == {"add": "done"}
    assert len(project.decisions("spawn")) == (1 if image_gets_it else 2)
    assert ("require right" in project.read("go.mod")) == image_gets_it
    assert ("Do without them" in project.output("add", "prompt")) != image_gets_it
    project.verify()
