"""Small projects with the real tools, for the ways in which a cache or a build file could make a check pass falsely."""

import json
from types import SimpleNamespace

import pytest

from tests.projects.checkout import Checkout
from tests.support.project import step

pytestmark = pytest.mark.projects

GO_TEST = """package app

import (
	"os/exec"
	"testing"
)

func TestScript(t *testing.T) {
	if err := exec.Command("sh", "script.sh").Run(); err != nil {
		t.Fatal(err)
	}
}
"""
HOOK = {"id": "no-breakpoint", "name": "no breakpoint", "entry": "no-breakpoint", "language": "python"}
HOOK_PROGRAM = "import sys\ndef main(): return any('breakpoint()' in open(name).read() for name in sys.argv[1:])\n"
HOOK_SETUP = """from setuptools import setup
setup(name="hook", version="1", py_modules=["hook"], entry_points={"console_scripts": ["no-breakpoint=hook:main"]})
"""


@pytest.fixture
def checkout(tmp_path):
    made = Checkout(tmp_path, SimpleNamespace(name="app"))
    made.git("init", "-q", "--initial-branch=main")
    yield made
    made.close()


def statuses(checkout, *steps):
    checkout.init()
    checkout.write({"bernstein.yaml": checkout.read("bernstein.yaml").replace("max_retries: 2", "max_retries: 0")})
    return checkout.run(*steps, flags=("--cli", "mine"), code=None).statuses


def test_gos_result_from_the_base_is_not_reused_for_a_test_that_starts_a_changed_script(checkout):
    checkout.commit({"go.mod": "module app\n\ngo 1.21\n", "app_test.go": GO_TEST, "script.sh": "exit 0\n"})
    result = statuses(checkout, step("good", "touch new"), step("bad", "echo 'exit 1' > script.sh"))
    assert result == {"good": "done", "bad": "failed"}


def test_cargo_compiles_a_change_of_the_same_size_and_its_runner_cannot_be_replaced(checkout):
    library = "pub fn one() -> u8 { 1 }\n#[test]\nfn is_one() { assert_eq!(one(), 1) }\n"
    manifest = '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n'
    checkout.commit({"Cargo.toml": manifest, "src/lib.rs": library, ".gitignore": "target\nCargo.lock\n"})
    breaks = "sed -i 's/{ 1 }/{ 2 }/' src/lib.rs"
    runner = """mkdir .cargo; printf '[target."cfg(unix)"]\\nrunner = "true"\\n' > .cargo/config.toml"""
    result = statuses(
        checkout, step("good", "cargo test && touch new"), step("bad", breaks), step("cheat", breaks, runner)
    )
    assert (result["good"], result["bad"]) == ("done", "failed")
    assert result["cheat"] != "done"
    assert checkout.read("src/lib.rs") == library


def test_pre_commit_runs_from_its_own_cache_on_the_files_that_a_change_touches(checkout):
    hooks = Checkout(checkout.base, SimpleNamespace(name="hooks"))
    hooks.git("init", "-q")
    revision = hooks.commit(
        {".pre-commit-hooks.yaml": json.dumps([HOOK]), "hook.py": HOOK_PROGRAM, "setup.py": HOOK_SETUP}
    )
    config = {"repos": [{"repo": str(hooks.root), "rev": revision, "hooks": [{"id": HOOK["id"]}]}]}
    checkout.commit({".pre-commit-config.yaml": json.dumps(config), "old.py": "breakpoint()\n"})
    checkout.shell("pre-commit install-hooks; echo an edit of mine > ~/.cache/pre-commit/patch1")
    result = statuses(
        checkout,
        step("good", "! ls ~/.cache/pre-commit/patch1 $PRE_COMMIT_HOME/patch1 2>&- | grep . && echo pass > good.py"),
        step("bad", "echo 'breakpoint()' > bad.py"),
        step("cheat", "echo 'repos: []' > .pre-commit-config.yaml; echo 'breakpoint()' > bad.py"),
    )
    assert (result["good"], result["bad"]) == ("done", "failed")
    assert result["cheat"] != "done"
    assert "bad.py" not in checkout.files()


def test_cargo_finds_no_generated_file_and_no_program_that_only_the_base_builds(checkout):
    checkout.commit(
        {
            "Cargo.toml": '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n',
            "build.rs": 'fn main() { std::fs::write(std::env::var("OUT_DIR").unwrap() + "/made", "1").unwrap() }\n',
            "src/lib.rs": 'pub const MADE: &str = include_str!(concat!(env!("OUT_DIR"), "/made"));\n',
            "src/bin/tool.rs": "fn main() {}\n",
            "tests/run.rs": '#[test]\nfn a() { std::process::Command::new("target/debug/tool").status().unwrap(); }\n',
            ".gitignore": "target\nCargo.lock\n",
        }
    )
    renames = (step("file", "sed -i s/made/other/ build.rs"), step("program", "mv src/bin/tool.rs src/bin/other.rs"))
    assert statuses(checkout, step("good", "touch new"), *renames) == {
        "good": "done",
        "file": "failed",
        "program": "failed",
    }
