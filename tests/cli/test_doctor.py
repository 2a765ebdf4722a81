import re
import shutil
from pathlib import Path

import pytest

from tests.support.authority import Authority


def findings(project, *flags, code):
    found = project.json("doctor", *flags, code=code)["findings"]
    assert all(finding["remedy"] for finding in found if finding["status"] != "ok")
    return {finding["name"]: (finding["status"], f"{finding['detail']} {finding['remedy']}") for finding in found}


def test_a_sound_machine_passes_and_each_connection_is_logged(project, model):
    project.use(model)
    project.configure(provider="openai")
    project("init", code=0)
    found = findings(project, *model.airgap, code=0)
    wanted = {
        "git",
        "keys",
        "sandbox",
        "network",
        "agent mine",
        *(f"endpoint {name}" for name in ("anthropic", "openai", "gemini")),
    }
    assert {name for name, (status, _) in found.items() if status == "ok"} >= wanted
    assert [decision["allowed"] for decision in project.decisions("probe")] == [True] * 3
    project("audit", "verify", code=0)


@pytest.mark.slow
def test_each_fault_is_found_and_has_its_remedy(project, model):
    project.use(model)
    project.write({"bernstein.yaml": "cli: claude\n"})
    project("init", code=0)
    (project.key_dir / "chain.key").chmod(0o644)
    assert "chmod 600" in findings(project, code=2)["keys"][1]
    (project.key_dir / "chain.key").chmod(0o600)
    project.env |= {"OPENAI_API_KEY": "wrong", "GOOGLE_GEMINI_BASE_URL": "ftp://x"}
    found = findings(project, code=2)
    for name, remedy in {
        "agent claude": "npm install",
        "endpoint openai": "OPENAI_API_KEY",
        "endpoint gemini": "not a plain URL",
    }.items():
        assert (found[name][0], remedy in found[name][1]) == ("problem", True), found[name]
    assert (
        f"--allow-network {model.address}" in findings(project, "--profile", "airgap", code=2)["endpoint anthropic"][1]
    )
    model.shutdown()
    model.server_close()
    assert "No reply" in findings(project, code=2)["endpoint anthropic"][1]


@pytest.mark.slow
def test_the_settings_profiles_and_policies_count(project, model):
    project.use(model)
    project.configure(provider="openai", profiles=["airgap"])
    assert f"--allow-network {model.address}" in findings(project, code=2)["endpoint openai"][1]

    project.write({"mine.cedar": '@id("closed") @reason("no probes") forbid (principal, action, resource);'})
    project.configure(provider="openai", policies=["mine.cedar"])
    assert "no probes" in findings(project, code=2)["endpoint openai"][1]

    project.write({"mine.cedar": "forbid ("})
    asked = len(project.decisions("probe"))
    assert "mine.cedar" in findings(project, code=2)["policies"][1]
    project.write({"bernstein.yaml": "profiles: [airgap"})
    assert "was not tried" in findings(project, code=2)["endpoint openai"][1]
    assert len(project.decisions("probe")) == asked


def test_a_pin_of_one_file_is_none_for_its_copy(project):
    project.write(dict.fromkeys(("bernstein.yaml", "other.yaml"), "allow_network: [example.com]\n"))
    project("trust", "other.yaml", code=0)
    assert "Not trusted" in findings(project, code=0)["settings"][1]


def test_no_log_is_begun_outside_a_repository(project):
    folder = project.base / "shared"
    for command in (("keys", "token"), ("gui", "serve", "--port=0")):
        assert "git init" in project(*command, cwd=folder, code=2).err
    assert not (folder / ".sdd").exists()


def test_a_sandbox_that_shares_the_network_or_cannot_start_is_found(project):
    project.program("bwrap", f'#!/bin/sh\na=$1 b=$2; shift 2\nexec {shutil.which("bwrap")} $a $b --share-net "$@"\n')
    assert findings(project, code=2)["network"][0] == "problem"
    project.program("bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n")
    [profile] = re.findall(r"install -m 644 (\S+)", findings(project, code=2)["sandbox"][1])
    assert "userns," in Path(profile).read_text()
    assert not (project.root / ".sdd").exists()


def test_a_machine_can_be_checked_before_any_repository_is_on_it(project):
    done = project("doctor", cwd=project.base / "shared", code=0)
    assert re.search(r"ok +network", done.out) and "git init" in done.out


def test_under_airgap_a_timestamp_authority_must_be_named_too(project):
    with Authority(project.base / "authority") as authority:
        asking = ("audit", "timestamp", "--tsa", authority.url, "--profile", "airgap")
        flag = project(*asking, code=2).err.split()[-2:]
        assert not (authority.folder / "query").exists()
        project(*asking, *flag, code=0)
