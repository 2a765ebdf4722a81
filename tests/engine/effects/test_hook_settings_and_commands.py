"""What is refused before a run, what a hook's answer means, and the `hooks` commands."""

import json
import subprocess

import pytest

from bernstein.agents.catalog import built_in
from bernstein.config.job import read_job
from bernstein.config.run_request import RunRequest
from bernstein.errors import UsageError
from bernstein.evidence.records.hooks import read_answer
from tests.support.project import processes_with, step

HOOKS = ".bernstein/hooks"


def read(root, settings, files=()):
    for name, text in {"bernstein.yaml": settings, "a.sh": "true\n", **dict(files)}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    (root / "plan.yaml").write_text(json.dumps({"name": "x", "stages": [{"name": "s", "steps": [step("a", "true")]}]}))
    return read_job(root / "plan.yaml", root, built_in(), RunRequest())


@pytest.mark.parametrize(
    ("stdout", "status"),
    [
        (b"", "allowed"),
        (b"[INFO] All checks passed!\n", "allowed"),
        (b'{"decision": "allow"}\n', "allowed"),
        (b'{"decision": "annotate", "data": {"ticket": 7}}', "allowed"),
        (b'\xef\xbb\xbf{\r\n  "decision": "deny"\r\n}\r\n', "denied"),
        (b'{"decision": "mutate", "data": {}}', "nonsense"),
        (b'checking\n{"decision": "deny"}', "nonsense"),
        (b'checking... {"decision": "deny"}', "nonsense"),
        (b'{"decision": "deny", "decision": "allow"}', "nonsense"),
        (b'{"decison": "deny"}', "nonsense"),
        (b'{"decision": "block"}', "nonsense"),
        (b'{"decision": null}', "nonsense"),
        (b"{'decision': 'deny'}", "nonsense"),
        (b'[{"decision": "deny"}]', "nonsense"),
        (b"DENY\n", "nonsense"),
        (b"checking\ndeny\n", "nonsense"),
        (b"50%\rdeny\n", "nonsense"),
        (b"\xff\xfe", "nonsense"),
        (b"a\0b", "nonsense"),
        pytest.param(b'{"data":' * 20_000, "nonsense", id="deep"),
    ],
)
def test_nothing_that_may_be_meant_as_a_veto_passes_for_consent(stdout, status):
    assert read_answer(stdout)[0] == status


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("hooks: [a.sh]", "must be a mapping from events"),
        ("hooks: {pre_marge: a.sh}", 'Did you mean "pre_merge"'),
        ("hooks: {preToolUse: a.sh}", "cannot fire: an agent's tools"),
        ("hooks: {pre_task: [{plugin: mine}]}", "cannot fire: a plugin"),
        ("hooks: {pre_task: absent.sh}", '"absent.sh" is not a file'),
        ("hooks: {pre_task: ../a.sh}", "bernstein.yaml:1"),
        ("hooks: {pre_task: /bin/true}", "bernstein.yaml:1"),
        ("hooks: {pre_task: [a.sh, ./a.sh]}", "named twice"),
        ("hooks: {pre_task: [{script: a.sh, timeout: 0}]}", "from 1 to 3600"),
        ("hooks: {pre_task: [{script: a.sh, timout: 5}]}", 'Did you mean "timeout"'),
        ("hooks: {pre_task: [{timeout: 5}]}", "has no script"),
        ("webhooks: [{url: 'private-word'}]", "webhooks[1]: this is not a URL"),
        ("webhooks: [{url: 'http://127.0.0.1:private-word/'}]", "this is not a URL"),
        ("webhooks: [{events: [run.started]}]", "has no url"),
        ("webhooks: [{url: '${A}', events: [task.faild]}]", 'Did you mean "task.failed"'),
        ("webhooks: [{url: '${A}', secret: private-word}]", "a secret does not belong in this file"),
        ("webhooks: [" + "'${A}'," * 17 + "]", "limit of 16"),
        ("notify: {webhook: private-word}", "notify.webhook: this is not a URL"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(tmp_path, settings, said):
    with pytest.raises(UsageError) as refusal:
        read(tmp_path, settings)
    assert said in str(refusal.value)
    assert "private-word" not in str(refusal.value)


def test_what_cannot_fire_is_never_accepted_silently(tmp_path):
    files = {f"{HOOKS}/{name}": "true" for name in ("idle.sh", "post-merge.sh", "post_task", "lib.sh")}
    job = read(tmp_path, "hooks: {post_archive: a.sh, post_task: {plugin: mine}}", files)
    assert job.spec.hooks == ()
    assert len(job.warnings) == 5
    for name in ("idle.sh", "post-merge.sh", "hooks/post_task ", "post_archive", "mine"):
        assert any(name in warning for warning in job.warnings)


@pytest.mark.parametrize("name", ["pre-merge.sh", "pre_merge", "PreTask.py"])
def test_a_veto_whose_file_is_misnamed_is_refused(tmp_path, name):
    with pytest.raises(UsageError, match="without its veto"):
        read(tmp_path, "", {f"{HOOKS}/{name}": "false"})


def test_a_link_cannot_make_a_hook_of_a_file_outside_the_repository(tmp_path):
    (tmp_path / "outside").write_text("private")
    (folder := tmp_path / "repo" / HOOKS).mkdir(parents=True)
    (folder / "pre_task.sh").symlink_to(tmp_path / "outside")
    with pytest.raises(UsageError, match="leads out of the project's files"):
        read(tmp_path / "repo", "")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_script_saved_on_windows_is_the_same_hook(tmp_path, encoding):
    script, name = "#!/bin/sh\necho é\n", f"{HOOKS}/pre_task.sh"
    clean = read(tmp_path, "", {name: script}).spec
    saved = read(tmp_path, "", {name: script.replace("\n", "\r\n").encode(encoding), f"{HOOKS}/.DS_Store": b"\xff\x81"})
    assert (saved.spec.hooks, saved.spec.hook_files) == (clean.hooks, clean.hook_files)
    assert clean.hook_files


def test_list_and_check_name_each_hook_and_what_keeps_it_from_firing(project):
    project.write({"a.sh": "true", "b": "#!/usr/bin/env absent-shell\n", f"{HOOKS}/pre_task.py": "pass"})
    project.write({"other.yaml": "hooks: {pre_task: {script: a.sh, timeout: 5}}"})
    listed = project.json("hooks", "list", "--config", "other.yaml")
    assert [(one["script"], one["timeout_s"]) for one in listed] == [("a.sh", 5), (f"{HOOKS}/pre_task.py", 30)]
    said = project("hooks", "check", code=0).out
    assert all(word in said for word in ("ok: ", "preToolUse", "postToolUse", "pre_archive", "idle", "`mutate`"))
    project.configure(hooks={"preToolUse": "a.sh", "post_task": ["b", {"script": "a.sh", "host": True}]})
    silent, missing, untrusted = project.json("hooks", "check", code=1)["problems"]
    assert "cannot fire" in silent
    assert "needs absent-shell" in missing
    assert "bernstein trust" in untrusted
    assert not (project.root / ".sdd").exists()


def test_a_dry_run_changes_nothing_and_a_run_by_hand_is_logged(project):
    trace = project.base / "shared/trace"
    judge = "import json\nif 'WIP' in json.loads(input())['data']['title']: print(json.dumps({'decision': 'deny'}))"
    project.write({"mark.sh": f"touch {trace}; echo tried", f"{HOOKS}/pre_task.py": judge})
    project.write({"payload.json": '{"title": "WIP: login"}'})
    project.configure(hooks={"pre_task": {"script": "mark.sh", "host": True}})
    dry = project.json("hooks", "dry-run", "pre_task", "--payload", "payload.json", code=1)
    assert [one["status"] for one in dry["hooks"]] == ["allowed", "denied"]
    assert not trace.exists()
    project("trust", code=0)
    assert "| tried" in project("hooks", "run", "pre_task", code=0).out
    assert trace.exists()
    assert [one["facts"]["confined"] for one in project.decisions("hook")] == [True, True, False, True]
    assert "cannot fire" in project("hooks", "run", "idle", code=2).err
    assert "--payload is not JSON" in project("hooks", "dry-run", "pre_task", "--payload", '{"n": NaN}', code=2).err
    assert project.by_both_verifiers() == (0, 0)


@pytest.mark.slow
def test_a_signal_ends_a_host_hook_that_was_fired_by_hand_and_the_log_says_so(project):
    latch = project.latch("hook")
    project.write({"slow.sh": f"sh -c '{latch.wait}'", "later.sh": "true"})
    project.configure(hooks={"post_task": [{"script": "slow.sh", "host": True, "timeout": 300}, "later.sh"]})
    project("trust", code=0)
    command = [*project.command, "hooks", "run", "post_task"]
    with subprocess.Popen(command, cwd=project.root, env=project.env, stderr=subprocess.PIPE, text=True) as process:
        latch.reached()
        process.terminate()
        assert "stopped at slow.sh" in process.stderr.read()
    left = processes_with(str(latch.path))
    latch.abandon()
    assert (process.returncode, left) == (1, [])
    assert [record["details"]["status"] for record in project.records("hook.finished")] == ["error"]
    project("audit", "verify", code=0)
