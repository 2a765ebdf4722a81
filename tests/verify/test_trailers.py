"""Every claim in a commit's trailers is checked against the evidence."""

import re

import pytest

from bernstein.git.commits import Commit
from tests.support.project import gate, step


def amend(project, edit):
    message = project.git("log", "-1", "--format=%B")
    assert edit(message) != message
    project.git("commit", "-q", "--amend", "--cleanup=verbatim", "-m", edit(message))


def adding(line):
    return lambda message: f"{message}\n{line}"


def setting(name, value):
    return lambda message: re.sub(rf"(?m)^(Bernstein-{name}): .*", rf"\1: {value}", message)


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit",
    [
        adding("Bernstein-Approved-By: ciso@example.invalid"),
        adding("bernstein-approved-by : The CISO <ciso@example.invalid>"),
        adding("Bernstein-Reviewed-By: ciso"),
        lambda message: message.replace("\n\n", "\n\nBernstein-Approved-By: ciso\n"),
        setting("Checks", "tests security"),
        setting("Checks", "tests\n  security"),
        setting("Agent", "a-person"),
        setting("Attempt", "2"),
        setting("Prompt-SHA256", "0" * 64),
        setting("Log", "bernstein/" + "0" * 32),
        setting("Checkpoint", "AAAA"),
        adding("Bernstein-Model: the-approved-model"),
    ],
)
def test_a_false_trailer_fails_the_gate_and_lineage_verify(finished, edit):
    amend(finished, edit)
    assert 'says "Bernstein-' in finished("lineage", "gate", "HEAD~..HEAD", code=1).out
    assert 'says "Bernstein-' in finished("lineage", "verify", code=1).err


def test_a_true_checkpoint_of_another_landing_is_a_false_trailer(finished):
    other = finished.git("log", "-1", "--format=%(trailers:key=Bernstein-Checkpoint,valueonly)", "HEAD~")
    amend(finished, setting("Checkpoint", other))
    assert "not the checkpoint of its landing" in finished("lineage", "gate", "HEAD~..HEAD", code=1).out


def test_rewording_and_other_tools_trailers_make_no_claim(finished):
    amend(
        finished, lambda text: text.replace("Task last", "Bernstein-CLI: mend z") + "\nSigned-off-by: Op <o@x.invalid>"
    )
    finished("lineage", "gate", "HEAD~2..HEAD", "--require", code=0)
    finished("lineage", "verify", "--strict", code=0)


def test_a_claim_fails_on_a_persons_commit_and_on_a_clean_merge(finished):
    finished.git("switch", "-qc", "side", "HEAD~2")
    finished.commit({"mine": "x"})
    amend(finished, adding("\n- bernstein-action: bump it"))
    finished("lineage", "gate", "HEAD~..HEAD", code=0)
    finished.git("merge", "-q", "--no-ff", "main", "-m", "Merge\n\nBernstein-Approved-By: ciso")
    assert "names no run" in finished("lineage", "gate", "main..HEAD", code=1).out


def test_in_a_squash_an_approval_holds_only_for_the_task_that_had_it(project):
    project.configure(quality_gates=gate("true"))
    project.run(step("a", "touch a", require_human_approval=True), step("b", "touch b", depends_on="a"), code=3)
    project("approve", "a", code=0)
    project("resume", code=0)
    message = project.git("log", "-2", "--reverse", "--format=* %B")
    project.git("reset", "-q", "--soft", "HEAD~2")
    project.git("commit", "-qm", "Squash\r\n\r\n" + message.replace("\n", "\r\n"), "--cleanup=verbatim")
    project("lineage", "gate", "HEAD~..HEAD", "--require", code=0)
    amend(project, adding(re.search("Bernstein-Approved-By: .*", message)[0]))
    assert "the evidence of task b has none" in project("lineage", "gate", "HEAD~..HEAD", code=1).out


def test_trailers_are_read_as_git_reads_them_and_where_a_squash_puts_them():
    text = "Bernstein-UI: x\n\n    Bernstein-Run: r\n    Bernstein-Checks: a\n      b\n    c\n* BERNSTEIN-TASK : t"
    assert Commit("c", (), text).all_trailers() == [("Run", "r"), ("Checks", "a b"), ("Task", "t")]
