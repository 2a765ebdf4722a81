"""`lineage gate --require` passes only work that was checked, confined and green, unless told otherwise."""

import pytest

from tests.support.project import gate, step

EXISTS = {"completion_signals": [{"type": "path_exists", "path": "a"}]}
RUNS = {"completion_signals": [{"type": "command", "command": "true"}]}
SKIP = ("--skip-gate", "tests", "--skip-gate-reason", "in a hurry")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "signals", "flags", "code", "exceptions"),
    [
        (None, {}, (), 0, ["unchecked"]),
        (None, EXISTS, (), 0, ["unchecked"]),
        ("true", {}, ("--sandbox", "worktree"), 0, ["unconfined"]),
        ("false", RUNS, (), 1, ["red-check"]),
        ("[ ! -e a ]", RUNS, SKIP, 0, ["skipped-check"]),
        ("[ ! -e a ]", EXISTS, SKIP, 0, ["unchecked", "skipped-check"]),
    ],
)
def test_each_exception_fails_until_it_is_allowed_by_name(project, check, signals, flags, code, exceptions):
    project.configure(quality_gates=gate(check) if check else {"tests": False})
    run = project.run(step("a", "touch a", **signals), flags=flags, code=code).summary["run_id"]
    command = ("lineage", "gate", f"bernstein/{run}~..bernstein/{run}")

    def allowing(names):
        return (*command, "--require", *(word for name in names for word in ("--allow", name)))

    assert list(project.json(*command)["commits"][0]["exceptions"]) == exceptions
    others = {"unchecked", "unconfined", "red-check", "skipped-check"} - {exceptions[0]}
    assert f"--allow {exceptions[0]}" in project(*allowing(others), code=1).out
    assert exceptions[0] in project(*allowing(exceptions), code=0).out


def test_an_exception_that_does_not_exist_or_has_no_effect_is_refused(finished):
    assert "red-check" in finished("lineage", "gate", "HEAD~..HEAD", "--require", "--allow", "red", code=2).err
    assert "--require" in finished("lineage", "gate", "HEAD~..HEAD", "--allow", "unchecked", code=2).err
