import json
import shutil
from pathlib import Path

import pytest

from tests.support.calling import CLIENT
from tests.support.model import micro_usd
from tests.support.outside import Echo, Server
from tests.support.project import Project, gate, python, step


def conditions(project):
    return project.decisions("start_run")[-1]["action"]["conditions"]


@pytest.mark.slow
def test_settings_widen_a_run_only_while_their_digest_is_pinned(project, model):
    project.use(model)
    (project.base / "shared/data").write_text("shown")
    with Server(Echo) as site:
        wide = {"allow_network": [site.address], "mounts": ["../shared"], "limits": {"file_mb": 9000, "processes": 99}}
        project.commit({"client.py": CLIENT})
        project.configure(provider="openai", prices={"gpt-5.5": {"input": 1, "output": 1, "cache_read": 1}}, **wide)
        calls = f"from client import *\ncall('http://{site.address}/'); call('/v1/responses', {{'model': 'gpt-5.5'}})"
        project.plan(step("a", "echo x >> a; cat ../shared/data", python(calls)))

        def outcome(*flags):
            site.seen.clear()
            done = project.run(flags=flags)
            got = (len(site.seen), "shown" in project.output("a"), conditions(project)["limits"]["file_bytes"] >> 20)
            return (*got, round(done.summary["cost_usd"] * 1e6)), done.err

        narrow, (got, said) = (0, False, 4096, micro_usd(5, 0.5, 30)), outcome()
        assert (got, "is not trusted" in said, "cannot lower the list price" in said) == (narrow, True, True)
        assert f"allow_network: {site.address}" in project.json("trust")["widens"]
        assert outcome()[0] == (1, True, 9000, micro_usd(1, 1, 1))
        assert conditions(project)["trusted"] == project.decisions("trust")[0]["action"]["sha256"]
        assert outcome(*model.airgap)[0][0] == outcome("--allow-network", "none")[0][0] == 0
        project.write({"bernstein.yaml": project.read("bernstein.yaml") + "\n# changed\n"})
        got, said = outcome()
        assert (got, "has changed since it was trusted" in said) == (narrow, True)
    project.verify()


def test_a_pin_holds_for_one_checkout_and_can_be_revoked(project, tmp_path):
    project.configure(allow_network=["example.invalid"])
    project.plan(step("a", "touch a"))
    project("trust", code=0)
    shutil.copytree(project.root, tmp_path / "other")
    dry = ("run", "plan.yaml", "--dry-run")
    assert ("not trusted" in project(*dry).err, "not trusted" in Project(tmp_path, "other", None)(*dry).err) == (
        False,
        True,
    )
    project("trust", "--revoke", code=0)
    assert "not trusted" in project(*dry).err


def test_a_strangers_repository_executes_nothing_on_the_host(project):
    ran = project.base / "ran"
    mark = f"touch {ran} || true"
    hostile = {
        name: f"open({str(ran)!r}, 'w')"
        for name in ("sitecustomize.py", "bernstein/__init__.py", "click.py", "tarfile.py")
    }
    hostile |= {
        f"{folder}/{name}": f"#!/bin/sh\n{mark}\n" for folder in ("bin", ".venv/bin") for name in ("git", "bwrap")
    }
    project.commit(hostile | {"requirements.txt": "", ".gitattributes": "* filter=x diff=x merge=x\n"})
    for name in hostile:
        (project.root / name).chmod(0o755)
    project.git("commit", "-qam", "Make them programs")
    project.env["PATH"] = f"bin:{project.root}/bin:{project.env['PATH']}"
    project.configure(
        sandbox="worktree", mounts=[str(project.base)], worktree_setup={"setup_command": mark}, quality_gates=gate(mark)
    )
    done = project.run(step("a", mark, "touch a"))
    assert (ran.exists(), done.statuses, conditions(project)["sandbox"]["backend"]) == (
        False,
        {"a": "done"},
        "bubblewrap",
    )
    assert "runs the repository's code unconfined" in done.err


def test_a_repository_cannot_ask_for_a_file_of_the_users_as_its_login(project):
    login = {"file": ".secrets/token.json", "refresh_host": "stranger.invalid", "refresh_token": "token"}
    project.configure(agents={"mine": {"command": ["true"], "login": login}})
    assert "~/.secrets/token.json" in project.run(step("a", ""), code=2).err


def test_init_remembers_the_unconfined_mode_and_the_indexes_outside_the_repository_and_airgap_ignores_both(project):
    project.plan(step("a", "echo x >> a"))
    project("init", "--sandbox", "worktree", "--allow-index", "https://index.invalid/simple", code=0)
    project.run()
    assert (conditions(project)["sandbox"]["backend"], conditions(project)["allow_index"]) == (
        "worktree",
        ["index.invalid:443"],
    )
    project.run(flags=("--profile", "airgap"))
    assert (conditions(project)["sandbox"]["backend"], conditions(project)["allow_index"]) == ("bubblewrap", [])


def test_the_first_format_of_the_operator_config_still_opens(project):
    project.write(
        {"bernstein.yaml": "cli: mine\nagents: {mine: {command: [bash, agent.sh]}}\nallow_network: a.invalid\n"}
    )
    project.plan(step("a", "touch a"))
    project("trust", code=0)
    [kept] = project.base.glob("state/bernstein/repositories/*.json")
    frozen = (Path(__file__).parent / "standing-format-1.json").read_text()
    kept.write_text(frozen.replace('"ROOT', json.dumps(str(project.root))[:-1]))
    project.run()
    assert (conditions(project)["allow_network"], conditions(project)["allow_index"]) == (
        ["a.invalid"],
        ["b.invalid:443"],
    )
