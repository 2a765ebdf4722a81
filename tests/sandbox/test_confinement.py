import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.support.model import KEYS
from tests.support.project import gate, python, step

LOOK = """
import json, os, socket
def can(action):
    try:
        action()
    except OSError:
        return False
    return True
print(json.dumps({{
    "uid": os.getuid(),
    "cwd": os.getcwd(),
    "env": dict(os.environ),
    "visible": [path for path in {paths!r} if os.path.exists(path)],
    "writable": [path for path in {folders!r} if os.access(path, os.W_OK)],
    "connects": can(lambda: socket.create_connection(("127.0.0.1", {port}), 5)),
    "interfaces": [name for _, name in socket.if_nameindex()],
    "processes": sum(name.isdigit() for name in os.listdir("/proc")),
}}))
"""


@pytest.mark.slow
def test_neither_an_agent_nor_a_check_can_reach_the_host(project, model):
    project.use(model)
    project.env["PRIVATE_SETTING"] = "private"
    (project.base / "home/diary").write_text("private")
    project("init")
    project.write({"untracked": "private"})
    hidden = [project.base / "home/diary", project.key_dir, project.root / ".sdd", project.root / "untracked"]
    folders = [
        "/",
        "/usr",
        "/etc",
        "/proc/sys/kernel/hostname",
        "/run/bernstein/objects",
        str(project.bin),
        "/tmp",
        ".",
    ]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        project.commit(
            {"look.py": LOOK.format(paths=[*map(str, hidden)], folders=folders, port=listener.getsockname()[1])}
        )
        project.configure(provider="openai", quality_gates=gate("python3 look.py"))
        project.run(step("a", "python3 look.py; touch a"), flags=model.airgap)
    agent, check = (json.loads(project.output("a", source)) for source in ("agent", "check tests"))
    for seen in (agent, check):
        assert (seen["uid"], seen["cwd"], seen["visible"], seen["writable"]) == (
            1000,
            str(project.root),
            [],
            ["/tmp", "."],
        )
        assert (seen["connects"], seen["processes"] < 6) == (False, True)
        assert not [name for name in seen["interfaces"] if name.startswith(("eth", "en", "wl"))]
        assert not any(secret in str(seen["env"]) for secret in ("private", *KEYS.values()))
    assert agent["env"]["OPENAI_API_KEY"] == "[session token]"
    assert not {"OPENAI_API_KEY", "HTTP_PROXY"} & set(check["env"])


@pytest.mark.slow
def test_an_agent_cannot_reach_the_users_repository_through_git(project):
    ran = project.base / "ran"
    before = project.git("rev-parse", "HEAD")
    for direction in ("clean", "smudge"):
        project.git("config", f"filter.own.{direction}", "tr a a")
    project.env["PATH"] = f"./bin:{project.root}/bin:{project.env['PATH']}"
    project.run(
        step(
            "a",
            f"git config core.fsmonitor 'touch {ran}'; git config filter.own.clean 'touch {ran}'",
            f"git init -q sub; git -C sub config core.fsmonitor 'touch {ran}'; touch sub/f",
            f"mkdir bin; printf '#!/bin/sh\\n: > {ran}\\n' > bin/git; chmod +x bin/git",
            f"printf '#!/bin/sh\\n: > {ran}\\n' > bin/tr; chmod +x bin/tr",
            "echo '* filter=own' > .gitattributes; git branch -f main; git tag planted",
        )
    )
    project.run(step("b", "echo more >> README"))
    project.env["PATH"] = str(project.bin)
    assert (ran.exists(), project.git("rev-parse", "main~2"), project.git("tag")) == (False, before, "")
    assert project.files() == {".gitattributes", "bin/git", "bin/tr", "sub/f"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"agents": {"mine": {"command": ["true"], "env": {"X": {"a": "b\0--share-net"}}}}}, "NUL"),
        ({"worktree_setup": {"copy_files": ["l\tk/home/diary"]}}, "behind a link"),
        ({"worktree_setup": {"symlink_dirs": ["l\tk/home"]}}, "behind a link"),
        ({"worktree_setup": {"symlink_dirs": ["keys"]}}, "would show agents the keys"),
        ({"context_files": ["keys/chain.key"]}, "would show agents the keys"),
    ],
)
def test_a_repositorys_settings_cannot_widen_the_sandbox(project, settings, refusal):
    (project.base / "home/diary").write_text("private")
    (project.root / "l\tk").symlink_to("..")
    project.git("add", "l\tk")
    project.git("commit", "-qm", "Add a link")
    project.env["BERNSTEIN_KEY_DIR"] = str(project.root / "keys")
    project.configure(**settings)
    project("init", code=0)
    assert refusal in project.run(step("a", "touch a"), code=2).err


def test_a_link_that_was_committed_never_becomes_a_mount(project):
    private = project.base / "home/private"
    (private / "bin").mkdir(parents=True)
    (private / "diary").write_text("private")
    (project.base / "shortcut").symlink_to(project.root)
    latch = project.latch("a")
    project.plan(step("a", latch.wait, f"ls {private} venv/ bin/ > a; true"))
    running = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    running.process.terminate()
    running.finish()
    latch.abandon()
    for name in ("venv", "bin"):
        (project.root / name).symlink_to(private)
    project.git("add", "venv", "bin")
    project.git("commit", "-qm", "Add links")
    project.env["PATH"] += f":{project.base}/shortcut/bin"
    running = project.start("resume")
    latch.release()
    assert (running.finish().code, "diary" in project.read("a")) == (0, False)


def test_a_git_directory_inside_a_clone_is_not_taken_for_the_repository(project):
    project.git("clone", "-q", "--bare", ".", "app")
    project.write({"app/config": "[core]\nrepositoryformatversion = 0\nbare = false\nworktree = .\n"})
    project.plan(step("a", "touch a"))
    assert "safe.bareRepository" in project("run", "../plan.yaml", cwd=project.root / "app", code=2).err


def test_files_that_git_cannot_take_cost_only_their_own_attempt(project):
    done = project.run(
        step("name", "mkdir 'No space left'; ln -s x 'No space left/.gitmodules'"),
        step("sparse", python("open('big', 'w').truncate(2**30)")),
        step("unreadable", "echo x > d; chmod 000 d"),
        code=1,
    )
    assert done.statuses == {"name": "failed", "sparse": "failed", "unreadable": "done"}
    assert "limit of 512 MiB" in done.tasks["sparse"]["reason"]


def test_a_change_to_the_state_folder_never_lands(project):
    done = project.run(step("a", "mkdir -p .sdd/audit; echo forged > .sdd/audit/checkpoint", files=[".sdd/"]), code=1)
    assert "holds the evidence" in done.tasks["a"]["reason"]
    project.verify()


def test_a_manifests_environment_is_the_agents_and_not_the_sandbox_programs(project):
    seen = project.base / "seen"
    project.program("bwrap", f'#!/bin/sh\necho "[$FROM_SETTINGS]" >> {seen}\nexec {shutil.which("bwrap")} "$@"\n')
    project.configure(agents={"mine": {"command": ["bash", "agent.sh"], "env": {"FROM_SETTINGS": "x"}}})
    project.run(step("a", "echo $FROM_SETTINGS > a"))
    assert (project.read("a"), set(seen.read_text().split())) == ("x\n", {"[]"})


@pytest.mark.slow
def test_tasks_can_bind_the_same_port_at_the_same_time(project):
    latches = [project.latch(name) for name in "ab"]
    bind = "import socket; server = socket.create_server(('127.0.0.1', 8000)); open({!r}).read(); open({!r}, 'w')"
    project.plan(*(step(latch.path.name, python(bind.format(str(latch.path), latch.path.name))) for latch in latches))
    running = project.start("run", "plan.yaml", *latches[0].flags)
    for latch in latches:
        latch.reached()
    for latch in latches:
        latch.release()
    assert running.finish().statuses == {"a": "done", "b": "done"}


@pytest.mark.slow
@pytest.mark.parametrize("overlays", [True, False])
def test_checks_see_the_tasks_code_through_an_editable_install_and_the_originals_stay(project, overlays):
    if not overlays:
        project.without_overlays()
    project.commit({".gitignore": ".venv\nnode_modules\n.env\n", "src/app.py": "X = 1\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.root / ".venv"], check=True)
    next(project.root.glob(".venv/lib/*/site-packages")).joinpath("app.pth").write_text(f"{project.root}/src\n")
    project.write({"node_modules/dep/index.js": "original", ".env": "SETTING=1"})
    check = "python -c 'import app; assert app.X == 1' && mkdir node_modules/.cache"
    check += " && grep original node_modules/dep/* && cat .env"
    project.configure(quality_gates=gate(check), worktree_setup={"copy_files": [".env"]})
    meddle = (
        "echo changed > node_modules/dep/index.js && echo overlay; echo > .env; printf '!.env\\n!.venv\\n' > .gitignore"
    )
    done = project.run(step("good", meddle), step("bad", "echo 'X = 2' > src/app.py"), code=1)
    assert done.statuses == {"good": "done", "bad": "failed"}
    assert "AssertionError" in project.output("bad", "check tests")
    assert overlays or "overlay" not in project.output("good")
    assert (project.read("node_modules/dep/index.js"), project.read(".env")) == ("original", "SETTING=1")
    assert (project.files(), os.listdir(project.root / "node_modules")) == ({".gitignore", "src/app.py"}, ["dep"])


@pytest.mark.slow
def test_a_program_linked_from_the_home_folder_works_without_showing_the_home_folder(project):
    home = project.base / "home"
    for name, text in {
        ".local/share/tool/run": '#!/bin/sh\nls -A "$1" "$1/.local/share" > a\n',
        ".local/share/keyring": "",
    }.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
        (home / name).chmod(0o755)
    (home / "diary").touch()
    (home / ".local/bin").mkdir()
    (home / ".local/bin/tool").symlink_to("../share/tool/run")
    project.env["PATH"] += f":{home}/.local/bin:{home}:{project.base}"
    project.configure(agents={"mine": {"command": ["tool", str(home)]}})
    project.run(step("a", ""))
    assert [line for line in project.read("a").split() if not line.endswith(":")] == [".local", "tool"]


def test_a_sandbox_that_cannot_start_is_an_error_and_never_a_fallback(project):
    project.program("bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n")
    done = project.run(step("a", "touch a"), code=2)
    assert all(text in done.err for text in ("setting up uid map", "apparmor_parser", "--sandbox worktree"))
    assert not (project.root / ".sdd").exists()


@pytest.mark.slow
def test_the_unconfined_mode_must_be_asked_for_and_shows_in_every_verification(project, model):
    (project.bin / "bwrap").unlink()
    project.use(model)
    project.configure(provider="openai", quality_gates=gate("true"))
    assert "not installed" in project.run(step("a", "env > a"), code=2).err
    assert "airgap-confined" in project.run(flags=("--sandbox", "worktree", *model.airgap), code=2).err
    project.run(flags=("--sandbox", "worktree"))
    assert KEYS["openai"] not in project.read("a")
    for command in (("audit", "verify"), ("lineage", "verify", "latest"), ("status",)):
        assert "unconfined" in project(*command, code=0).out


def test_a_program_works_whose_folder_is_on_path_through_a_link(project):
    real = project.base / "disk/prefix"
    (real / "tool/bin").mkdir(parents=True)
    (real / "bin").mkdir()
    (real / "tool/bin/greet").write_text("#!/bin/sh\necho hello\n")
    (real / "tool/bin/greet").chmod(0o755)
    (real / "bin/greet").symlink_to("../tool/bin/greet")
    (project.base / "linked").symlink_to("disk")
    project.env["PATH"] += f":{project.base}/linked/prefix/bin"
    project.run(step("a", "greet > greeting"))
    assert project.read("greeting") == "hello\n"
