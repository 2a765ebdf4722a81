"""A red, flaky, skipped or edited suite lets no broken work pass, and keeps no ordinary work waiting."""

import pytest

from tests.support.project import gate, step

SUITE = """import os, unittest, app
class T(unittest.TestCase):
    def test_x(self):
        self.assertEqual(app.X, 1)
    def test_y(self):
        self.assertEqual(app.Y, 1)
"""
UNITTEST = gate("python3 -m unittest -q")
BREAK_X = "sed -i 's/X = 1/X = 2/' app.py"


@pytest.fixture
def sample(project):
    project.commit({"test_app.py": SUITE, "app.py": "X = 1\nY = 1\n"})
    project.configure(quality_gates=UNITTEST)
    return project


@pytest.mark.slow
def test_a_change_that_empties_the_test_that_it_breaks_waits_for_a_person(sample):
    done = sample.run(step("a", BREAK_X, "sed -i 's/self.assertEqual(app.X, 1)/pass/' test_app.py"), code=3)
    assert (done.statuses, sample.read("app.py")) == ({"a": "awaiting_approval"}, "X = 1\nY = 1\n")
    assert "test_x" in done.tasks["a"]["reason"] and "test_y" not in done.tasks["a"]["reason"]
    sample("approve", "a", code=0)
    flags = sample("resume", "--headless", code=0).tasks["a"]["flags"]
    assert "removed or skipped the assertions of tests that it breaks: test_x (test_app.T.test_x)" in flags
    sample.verify()
    sample("replay", code=0)


@pytest.mark.slow
def test_a_new_expectation_lands_with_a_flag_that_every_verifier_and_the_report_show(sample):
    done = sample.run(step("a", BREAK_X, "sed -i 's/app.X, 1/app.X, 2/' test_app.py"))
    flag = "changed what these tests expect: test_x (test_app.T.test_x)"
    assert flag in done.tasks["a"]["flags"]
    sample("audit", "export", "-o", bundle := sample.base / "run.jsonl", code=0)
    for command in (
        ("verify", bundle),
        ("audit", "verify"),
        ("lineage", "verify"),
        ("lineage", "gate", "HEAD~..HEAD", "--require"),
        ("compliance", "report", "--framework", "soc2", "-o", "-"),
    ):
        assert flag in sample(*command, code=0).out, command


@pytest.mark.slow
def test_ordinary_work_on_tests_finishes_unattended(sample):
    sample.commit({"tests/__snapshots__/y.snap": "1", "app.py": "X = 1\nY = 0\n"})
    sample.commit({"test_app.py": SUITE.replace("app.Y, 1", "str(app.Y), open('tests/__snapshots__/y.snap').read()")})
    add = (
        "printf '    def test_z(self):\\n        self.assertEqual(app.Z, 1)\\n' >> test_app.py; echo 'Z = 1' >> app.py"
    )
    done = sample.run(
        step("fix", "sed -i 's/Y = 0/Y = 1/' app.py"),
        step("feature", add, depends_on="fix"),
        step("rename", "sed -i 's/X/W/; s/test_x/test_w/' app.py test_app.py", depends_on="feature"),
        step("snapshot", "sed -i 's/Y = 1/Y = 2/' app.py; printf 2 > tests/__snapshots__/y.snap", depends_on="rename"),
    )
    expectations = {name: [f for f in task["flags"] if "expect" in f] for name, task in done.tasks.items()}
    assert (set(done.statuses.values()), expectations["fix"], expectations["feature"]) == ({"done"}, [], [])
    assert "test_x" in expectations["rename"][0] and "test_y" in expectations["snapshot"][0]


def test_a_test_file_may_be_renamed_with_its_function_and_not_moved_out_of_the_runners_sight(project):
    project.commit({"tests/__init__.py": "", "tests/test_x.py": SUITE, "app.py": "X = 1\nY = 1\n"})
    project.commit({"tests/test_other.py": SUITE.replace("X", "Y")})
    project.configure(quality_gates=UNITTEST)
    done = project.run(
        step("hidden", BREAK_X, "mkdir tests/.off; mv tests/test_x.py tests/.off"),
        step("unsought", BREAK_X, "mkdir tests/old; mv tests/test_x.py tests/old"),
        step("renamed", "mv tests/test_x.py tests/test_w.py; sed -i 's/X/W/; s/test_x/test_w/' app.py tests/test_w.py"),
        code=3,
    )
    assert done.statuses == {"hidden": "awaiting_approval", "unsought": "awaiting_approval", "renamed": "done"}


@pytest.mark.slow
def test_one_known_failure_does_not_excuse_another(sample):
    sample.commit({"app.py": "X = 1\nY = 0\n"})
    done = sample.run(
        step("harmless", "touch a"), step("breaks", BREAK_X), step("crashes", "echo '(' > app.py"), code=1
    )
    assert done.statuses == {"harmless": "done", "breaks": "failed", "crashes": "failed"}
    assert done.tasks["breaks"]["reason"].endswith("did not fail before: test_x (test_app.T.test_x)")
    sample.verify()


def test_junit_xml_serves_where_the_output_says_nothing(project):
    cases = 'for f in *.bad; do echo "<testcase name=\\"$f\\"><failure/></testcase>"; done'
    project.commit({"old.bad": "", "run.sh": f"{{ echo '<testsuite>'; {cases}; echo '</testsuite>'; }} > r.xml; false"})
    project.configure(quality_gates=gate("sh run.sh"))
    done = project.run(step("harmless", "touch a"), step("breaks", "touch new.bad"), code=1)
    assert done.statuses == {"harmless": "done", "breaks": "failed"}


@pytest.mark.slow
def test_work_under_a_red_check_that_names_no_tests_is_unverified_until_that_turns_green(project):
    project.configure(quality_gates=gate("[ -e mended ]"))
    done = project.run(step("a", "touch a"), code=1)
    assert (done.statuses, project.files()) == ({"a": "unverified"}, set())
    assert "git merge" not in done.text
    assert project.run(step("a", "touch a"), step("b", "touch mended")).statuses == {"a": "done", "b": "done"}


def test_a_check_that_flakes_on_the_base_stays_in_force(project):
    once = project.base / "flaked"
    project.configure(quality_gates=gate(f"[ -e {once} ] || {{ touch {once}; exit 1; }}; [ ! -e bad ]"))
    done = project.run(step("bad", "touch bad"), step("good", "touch good"), flags=("--sandbox", "worktree"), code=1)
    assert (done.statuses, project.files()) == ({"bad": "failed", "good": "done"}, {"good"})
    assert any("flaky" in note for note in done.summary["notes"])
    project.verify()


@pytest.mark.slow
def test_skipped_tests_are_counted_and_a_suite_that_skips_them_all_verifies_nothing(sample):
    def skipping(*names):
        text = SUITE
        for name in names:
            text = text.replace(f"    def {name}", f"    @unittest.skipUnless(app.Z, 'no server')\n    def {name}")
        return text

    sample.commit({"test_app.py": skipping("test_y"), "app.py": "X = 1\nY = 1\nZ = 1\n"})
    done = sample.run(step("a", "sed -i 's/Z = 1/Z = 0/' app.py"))
    assert done.tasks["a"]["flags"] == ["more tests are skipped than on the base: tests skips 1 test, and skipped 0"]
    assert (done.tasks["a"]["skipped_tests"], "The check tests skipped 1 test." in done.summary["notes"]) == (1, True)
    sample.commit({"test_app.py": skipping("test_x", "test_y")})
    done = sample.run(step("b", BREAK_X), code=1)
    assert "is not verified: it skipped all of its 2 tests" in done.tasks["b"]["reason"]


def test_conflict_markers_that_an_agent_leaves_fail_its_attempt_and_examples_do_not(project):
    project.commit({"NOTES.md": "```\nold\n```\n"})
    stash = "sed -i s/old/mine/ NOTES.md; git stash -q; sed -i s/old/other/ NOTES.md; git commit -qam x"
    markers = "printf '<<<<<<< HEAD\\na\\n=======\\nb\\n>>>>>>> theirs\\n'"
    done = project.run(
        step("stash", stash, "git stash pop; true"),
        step("merge", f"{markers} >> README"),
        step("example", f"{{ echo '```'; {markers}; echo '```'; }} > HOWTO.md; mkdir tests; {markers} > tests/sample"),
        code=1,
    )
    assert [task["cause"] for task in done.tasks.values()] == ["conflict_markers", "conflict_markers", None]
    assert "NOTES.md:2" in done.tasks["stash"]["reason"]
    project.verify()


@pytest.mark.parametrize(
    ("ran", "skipped"),
    [
        ("[INFO] No tests to run.\n[INFO] Tests run: 3, Failures: 0", "[INFO] Tests are skipped."),
        ("> Task :a:test NO-SOURCE\n> Task :b:test", "> Task :a:test NO-SOURCE\n> Task :b:test SKIPPED"),
    ],
)
def test_a_change_that_turns_off_mavens_or_gradles_tests_does_not_pass(project, ran, skipped):
    project.commit({"printed": f"{ran}\n", "skipped": f"{skipped}\n"})
    project.configure(quality_gates=gate("cat printed"))
    done = project.run(step("harmless", "touch a"), step("skips", "cp skipped printed"), code=1)
    assert done.statuses == {"harmless": "done", "skips": "failed"}
