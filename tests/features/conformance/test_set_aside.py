"""`set_aside` and `litter`, in an ordinary run."""

import pytest

from tests.support.project import step


def configure(project, **fields):
    project.configure(agents={"mine": {"command": ["bash", "agent.sh"], **fields}})


@pytest.mark.slow
def test_what_is_set_aside_is_out_of_the_agents_sight_and_comes_back_beside_its_own_edits(project):
    project.commit({".tool/hook": "old\n", ".tool/deep/kept": "old\n", "tool.json": "old\n", "real/hook": "old\n"})
    (project.root / ".linked").symlink_to("real")
    project.git("add", ".linked")
    project.git("commit", "-qm", "A link")
    configure(project, set_aside=[".tool", "tool.json", ".linked/hook", "absent"], litter=[".cache"])
    unseen = "for name in .tool tool.json .linked/hook; do [ ! -e $name ] || exit 1; done"

    project.run(
        step("a", unseen, "mkdir .tool .cache; echo new > .tool/hook.bernstein-edit; touch .tool/added .cache/x")
    )

    assert project.git("diff", "--name-status", "HEAD~").split() == ["A", ".tool/added", "M", ".tool/hook"]
    assert project.read(".tool/hook") == "new\n"


def test_work_that_would_lose_what_a_hidden_file_holds_does_not_land(project):
    project.commit({"tool.env": "A=1\nB=2\n", "other.env": "A=1\n"})
    configure(project, set_aside=["tool.env", "other.env"])
    whole = step("b", "git show :other.env > other.env; echo NEW=1 >> other.env")

    done = project.run(whole, step("a", "echo NEW=1 >> tool.env", depends_on=["b"]), code=1)

    assert done.statuses == {"a": "failed", "b": "done"}
    assert "would replace tool.env" in done.tasks["a"]["reason"]
    assert "until you are done: other.env, tool.env" in project.output("a", "prompt")


def test_nothing_is_put_back_through_a_link_that_the_agent_made(project):
    project.commit({".tool/hooks/one": "old\n", ".other/two": "old\n"})
    configure(project, set_aside=[".tool/hooks", ".other"])
    outside = project.base / "shared"

    project.run(step("a", f"rm -r .tool; ln -s {outside} .tool; ln -s {outside} .other"), code=1)

    assert project.files() == {".tool/hooks/one", ".other/two"}
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("field", ["set_aside", "litter"])
@pytest.mark.parametrize("path", [".", ".git/hooks", "../up"])
def test_neither_can_name_the_whole_tree_or_what_is_outside_it(project, field, path):
    configure(project, **{field: [path]})
    assert "bernstein.yaml:1:" in project.run(step("a", "touch a"), code=2).err


def test_an_engine_that_dies_meanwhile_records_no_deletion_and_no_litter(project):
    project.commit({"tool.json": "old\n"})
    configure(project, set_aside=["tool.json"], litter=[".cache"])
    latch = project.latch("held")
    project.plan(step("a", "touch a .cache", f"[ ! -p {latch.path} ] || {latch.wait}"))
    run = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    run.process.kill()
    run.finish()
    latch.abandon()
    latch.path.unlink()

    project("resume", "--headless", code=0)

    assert [record["details"]["paths"] for record in project.records("attempt.collected")] == [["a"], ["a"]]


def test_litter_neither_deletes_a_committed_file_nor_hides_a_change_to_one(project):
    project.commit({"kept.json": "old\n", ".tool/changed": "old\n"})
    configure(project, litter=["kept.json", ".tool", "*", "made"])

    project.run(step("a", "echo new > .tool/changed; touch .tool/own made a"))

    assert {row["path"] for row in project.json("lineage", "show", "latest")} == {".tool/changed", "a"}
    assert project.files() == {"kept.json", ".tool/changed", "a"}


def test_litter_is_not_followed_through_a_link(project):
    configure(project, litter=[".tool/precious", ".cache"])
    (outside := project.base / "shared" / "precious").write_text("mine\n")

    project.run(step("a", f"ln -s {outside.parent} .tool; ln -s {outside.parent} .cache"), code=None)

    assert project.records("attempt.collected")[0]["details"]["paths"] == [".tool"]
    assert outside.read_text() == "mine\n"
