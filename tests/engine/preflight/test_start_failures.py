"""A check that cannot start is told from one that is red. The outputs are those of the real tools, shortened."""

import pytest

from bernstein.config.detect.tree import CommitFiles
from bernstein.engine.preflight.start_failures import start_failure
from bernstein.engine.preflight.starting_checks import is_to_add
from bernstein.evidence.records.spec import Task

FILES = {
    "pyproject.toml": '[project]\nname = "calc"\ndependencies = ["PyYAML>=6", "calc-extras[x]"]\n',
    "requirements-dev.txt": "python-dateutil==2\n",
    "package.json": '{"devDependencies": {"@scope/kit": "1"}}',
    "calc/__init__.py": "",
}
TREE = CommitFiles(FILES, lambda paths: {path: FILES[path] for path in paths})


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("make[1]: Entering\n/usr/bin/python3: No module named pytest\nmake: *** [test] Error 1", "no module pytest"),
        ("make: pytest: No such file or directory\nmake: *** [Makefile:2: test] Error 127", "program pytest"),
        ("> test\n> jest\n\nsh: 1: jest: not found", "program jest"),
        ("E   ModuleNotFoundError: No module named 'yaml'\n1 error in 0.1s", "dependency yaml"),
        ("ModuleNotFoundError: No module named 'dateutil'\nRan 1 test in 0.0s", "dependency dateutil"),
        ("__main__.py: error: unrecognized arguments: --cov=calc", "plugin of pytest"),
        ("# Error: Cannot find module '@scope/kit/sub'\n# tests 1", "dependency @scope/kit/sub"),
        ('a.go:4:2: x.test/y@v1.0.0: Get "https://x.test/y.zip": dial tcp: lookup x.test', "go needs"),
        (
            "error: no matching package named `a` found\nAs a reminder, you're using offline mode",
            "cargo needs",
        ),
        ("error: could not create update-hash directory: '/h/.rustup/update-hashes'", "Rust toolchain"),
        (
            "[ERROR] Plugin a:b:1 could not be resolved: Cannot access central in offline mode",
            "maven needs",
        ),
        (
            "An unexpected error has occurred: CalledProcessError: command: ('git', 'fetch')",
            "pre-commit needs",
        ),
        ("E   ModuleNotFoundError: No module named 'calc.to_be_written'", None),
        ("E   ModuleNotFoundError: No module named 'to_be_written'", None),
        ("Error: Cannot find module './to-be-written'", None),
        ("sh: 1: tool: not found\nFAILED test_a.py::test_it\n1 failed, 2 passed in 0.1s", None),
        ("--- FAIL: TestIt (0.00s)\n    a_test.go:9:1: dial tcp 127.0.0.1:1: refused", None),
        ("./a.go:3:1: syntax error: unexpected x\nFAIL\tm [build failed]", None),
        ("check.sh: line 2: data.txt: No such file or directory", None),
    ],
)
def test_a_missing_program_or_dependency_is_not_taken_for_a_red_base(output, cause):
    failure = start_failure("failed", output, lambda: TREE)
    assert failure is None if cause is None else cause in failure.reason and failure.remedy


@pytest.mark.parametrize(
    ("missing", "words", "files", "expected"),
    [
        ("pytest", "Add pytest", (), True),
        ("pytest", "Migrate from nose to `pytest`", (), True),
        ("pytest", "Set up the test runner", (), True),
        ("pytest", "List pytest among the dev dependencies", (), True),
        ("pytest", "We need pytest", ("pyproject.toml",), True),
        ("pytest", "Scaffold the project", ("requirements.txt",), True),
        ("./check.sh", "Write check.sh", (), True),
        ("pytest", "Add pytest tests for the parser", (), False),
        ("pytest", "Add a feature, and run pytest", (), False),
        ("pytest", "Raise the version", ("pyproject.toml",), False),
    ],
)
def test_only_a_task_that_is_to_add_the_runner_lets_a_run_begin_without_it(missing, words, files, expected):
    task = Task(id="a", title=words, description="0" * 64, files=files)
    assert is_to_add(task, "", missing, FILES) is expected
