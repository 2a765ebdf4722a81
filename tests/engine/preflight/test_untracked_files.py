"""Who may show agents the user's untracked files, and what becomes of their secrets."""

import json
import subprocess
import sys

import pytest

from bernstein.gateway.redaction import Redactor
from bernstein.git.workspace.build_output import why_build_output
from bernstein.text.file_secrets import secrets_in
from tests.support.project import gate, python, step

PASSWORD = "Tr0ub4dor&3"
COPY = {"worktree_setup": {"copy_files": [".env"]}}


@pytest.fixture
def private(project):
    project.commit({".gitignore": ".env\n"})
    project.write({".env": f"DB_PASSWORD={PASSWORD}\nREGION=north\nOLD_SECRET=Why the last\n", "data/a.csv": "1"})
    return project


def commit(project, name):
    project.commit({name: project.read(name)})


def evidence_with_password(project):
    return [path for path in project.audit.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]


@pytest.mark.parametrize("named", [COPY, {"context_files": [".env"]}, {"worktree_setup": {"symlink_dirs": ["data"]}}])
def test_committed_settings_show_an_untracked_file_only_while_they_are_trusted(private, named):
    private.configure(**named)
    commit(private, "bernstein.yaml")
    assert "Read it, then: bernstein trust\n" in private.run(step("a", "touch a"), code=2).err
    assert "even if untracked" in private("trust", code=0).out
    private("run", "plan.yaml", "--dry-run", code=0)
    private.configure(**named, max_agents=2)
    private("run", "plan.yaml", "--dry-run", code=2)


def test_a_committed_plan_needs_trust_of_its_own_and_its_prompt_has_no_secret(private):
    private.plan(step("a", "touch a"), context_files=[".env"])
    commit(private, "plan.yaml")
    private("trust", code=0)
    assert "bernstein trust plan.yaml" in private.run(code=2).err
    private("trust", "plan.yaml", code=0)
    private.run()
    assert "DB_PASSWORD=[secret]\nREGION=north" in private.output("a", "prompt")
    assert evidence_with_password(private) == []
    private.verify()


def test_checks_can_use_a_copied_secret_which_stays_out_of_the_log_and_cannot_land(private):
    private.configure(**COPY, quality_gates=gate("grep 'Tr0ub4dor.3' .env"))
    done = private.run(step("leak", "cat .env; cp .env copy"), step("fine", "echo north Why the last > fine"), code=1)
    assert done.statuses == {"leak": "failed", "fine": "done"}
    assert (evidence_with_password(private), PASSWORD in private.git("log", "--all", "-p") + done.text) == ([], False)


def test_a_command_outside_a_run_masks_the_secrets_of_the_files_that_it_copied():
    redactor, line = Redactor(), f"DB_PASSWORD={PASSWORD}".encode()
    assert (redactor.prepare_untracked_file(line), redactor.for_storage(line)) == (line, b"DB_PASSWORD=[secret]")


def test_a_tickets_untracked_context_file_has_its_secrets_masked(private):
    private.configure()
    private.write({".sdd/backlog/open/a.md": "---\ncontext_files: .env\n---\n# A\n$ touch a"})
    private("--headless", code=0)
    assert ("DB_PASSWORD=[secret]" in private.output("a", "prompt"), evidence_with_password(private)) == (True, [])


def test_a_copied_secret_does_not_reach_the_model(private, model):
    private.use(model)
    private.configure(provider="openai", **COPY)
    call = """
import json, os, urllib.request as web
body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": open(".env").read()}]}).encode()
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
web.urlopen(web.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers))
"""
    private.run(step("a", python(call), "touch a"))
    assert "DB_PASSWORD=[secret]" in str(model.calls)


@pytest.mark.parametrize(
    ("text", "secrets"),
    [
        ("export DB_PASS='two words' # why\nPORT=5432\nDEBUG=true", ["two words"]),
        ("PASSWORD=hunter2\r\nTOKEN_TTL=3600000\nKEY_PATH=keys/a.pem\nAUTH_URL=https://a.example", ["hunter2"]),
        ("DATABASE_URL=postgres://app:p%40ssw0rd@db/app", ["p%40ssw0rd", "p@ssw0rd"]),
        ('{"user": "someone", "apiKey": "abc123def"}', ["abc123def"]),
        ("db:\n  password: sword-fish\n  host: database", ["sword-fish"]),
        (
            "SIGNER=9f86d081884c7d659a2feaa0c55ad015\nMODEL=claude-sonnet-4-5-20250929",
            ["9f86d081884c7d659a2feaa0c55ad015"],
        ),
        ("machine a.example login me password n3trc-word", ["n3trc-word"]),
        ("POSTGRES_PASSWORD=postgres\nSECRET=changeme\nTOKEN=${OTHER}\nPIN=1234", []),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_look(text, secrets):
    assert sorted(secret.decode() for secret in secrets_in(text.encode())) == secrets


def test_settings_that_name_build_output_are_refused_even_when_trusted(project):
    project.write({"dist/app.js": ""})
    project.configure(worktree_setup={"symlink_dirs": ["dist"]})
    project("trust", code=0)
    assert "counts as build output" in project.run(step("a", "touch a"), code=2).err


@pytest.mark.parametrize(
    ("name", "file", "refused"),
    [
        ("packages/a/dist", "other", True),
        ("lib", "lib/index.js", True),
        ("classes", "classes/a/A.class", True),
        ("build/app.css", "build/app.css", True),
        ("app/_native.so", "app/_native.so", True),
        ("local_settings.py", "local_settings.py", False),
        ("data", "data/a.csv", False),
        ("vendor", "vendor/a/build/a.go", False),
        (".terraform/providers", ".terraform/providers/a.exe", False),
    ],
)
def test_build_output_is_told_from_data_and_dependencies(tmp_path, name, file, refused):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).touch()
    assert bool(why_build_output(tmp_path, name)) == refused


@pytest.mark.slow
@pytest.mark.parametrize(("sandbox", "editable"), [("bubblewrap", False), ("worktree", True)])
def test_a_check_imports_the_trees_own_package_however_it_was_installed(project, sandbox, editable):
    project.commit({".gitignore": ".venv\n", "src/pkg.py": "X = 1\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.root / ".venv"], check=True)
    site = next(project.root.glob(".venv/lib/*/site-packages"))
    origin = json.dumps({"url": project.root.as_uri(), "dir_info": {"editable": editable}})
    files = {"pkg.pth": f"{project.root}/src\n"} if editable else {"pkg.py": "X = 1\n"}
    files |= {"pkg-1.dist-info/direct_url.json": origin, "pkg-1.dist-info/RECORD": "".join(files)}
    project.write({site / name: text for name, text in files.items()})
    project.configure(quality_gates=gate("python -c 'import pkg; assert pkg.X == 1'"))
    project.run(step("a", "echo X = 2 > src/pkg.py"), flags=("--sandbox", sandbox), code=1)
    assert "AssertionError" in project.output("a", "check tests")


def test_a_workspaces_link_leads_to_the_tree_under_test_with_no_sandbox(project):
    project.commit({".gitignore": "node_modules\n", "packages/a/value": "good\n"})
    project.write({"node_modules/@own/other/value": "good\n"})
    (project.root / "node_modules/@own/a").symlink_to("../../packages/a")
    project.configure(quality_gates=gate("! grep -vh good node_modules/@own/a/value node_modules/@own/other/value"))
    project.run(step("a", "echo broken > packages/a/value"), flags=("--sandbox", "worktree"), code=1)
    assert project.output("a", "check tests").strip() == "broken"


def test_what_a_set_up_command_builds_is_refused_before_any_agent_starts(project):
    project.configure(worktree_setup={"setup_command": "mkdir lib; touch lib/a.js", "symlink_dirs": ["lib"]})
    done = project.run(step("a", "touch a"), code=1)
    assert ("counts as build output" in done.text, project.decisions("spawn")) == (True, [])


@pytest.mark.slow
def test_untrusted_settings_get_no_file_that_is_made_while_their_run_is_paused(project):
    project.configure(**COPY)
    commit(project, "bernstein.yaml")
    project.plan(step("a", "ls -A > a"))
    assert project.crash("after:route", "run", "plan.yaml").code == -9
    project.write({".env": "private"})
    project("resume", "--headless", code=0)
    assert ".env" not in project.read("a")
