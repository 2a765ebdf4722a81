"""No restriction is lost on the way to an agent, and no program gets there that trust has not pinned."""

import json

import pytest

from bernstein.agents.catalog import built_in
from bernstein.agents.context.forbidden import forbidden_among
from bernstein.agents.customization import claude
from bernstein.agents.customization.apply import customize
from bernstein.agents.customization.host_files import HostFiles
from bernstein.agents.customization.path_rules import from_checkout
from bernstein.agents.customization.repository_files import RepositoryFiles
from bernstein.agents.customization.trees import CommitTree, FolderTree
from bernstein.agents.customization.trust import notices
from bernstein.agents.launch import Launch
from bernstein.crypto.canonical import sha256
from bernstein.git.repository import Repository
from tests.support.agent_files import write_files
from tests.support.project import step

SETTINGS, LOCAL = ".claude/settings.json", ".claude/settings.local.json"
INLINE = "---\nname: a\n---\nState: !`sh state.sh`\n"


@pytest.fixture(autouse=True)
def own_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    monkeypatch.setattr(claude, "SYSTEM_SETTINGS", (tmp_path / "etc", tmp_path / "library"))


def denying(*rules):
    return json.dumps({"permissions": {"deny": rules}})


def hook(command):
    return json.dumps({"hooks": {"Stop": [{"hooks": [{"command": command}]}]}})


def launched(agent, tree, files, host=None, **more):
    write_files(tree, files)
    manifest = built_in()[agent]
    start = Launch(manifest.command, {}, b"", {})
    places = {"tree": tree, "project_folder": "", "tree_path": "/repo", "home": "/home"}
    options = {"is_trusted": False, "proxy_env": {}, "without_keys": bytes} | more
    return customize(start, manifest, host or HostFiles(), **places, **options)[0]


def flag_settings(launch):
    [word] = [word for word in launch.argv if word.startswith("--settings=")]
    return json.loads(word.partition("=")[2])


def files_of(project, agent):
    repo = Repository.open(project.root)
    return RepositoryFiles(built_in()[agent], CommitTree(repo, repo.entries("HEAD")), "")


def test_retrieval_leaves_out_what_anyone_forbids_any_agent_to_read(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(project.root.parent))
    committed = {
        ".geminiignore": "# open.py\r\n/gemini/\r\n*.CSV\r\n",
        ".aiderignore": "app/\\[id\\]/a.py\n",
        ".qwenignore": "qwen\n",
        ".qwen/settings.json": denying("read_file(./q.py)"),
        ".gemini/settings.json": '{"context": {"fileFiltering": {"customIgnoreFilePaths": ["more"]}}}',
        "more": "custom.py\n",
        "opencode.json": '{"permission": {"read": {"*": "allow", "oc/*.py": "deny"}}}',
        SETTINGS: denying(f"Read(~/{project.root.name}/tilde.py)"),
    }
    commit = project.commit(committed)
    project.write({LOCAL: denying("Read(./local.py)"), ".qwenignore": ""})
    write_files(project.root.parent, {SETTINGS: denying("Read(personal.py)", "Read(~/.ssh/**)")})
    write_files(tmp_path / "etc", {"claude-code/managed-settings.json": denying("Read(./managed.py)")})
    forbidden = {"gemini/a.py", "x/y.csv", "app/[id]/a.py", "x/qwen/a.py", "q.py", "custom.py", "oc/deep/a.py"}
    forbidden |= {"tilde.py", "local.py", "personal.py", "managed.py"}

    paths = {*forbidden, "open.py", "x/gemini/a.py"}
    assert forbidden_among(paths, Repository.open(project.root), commit, "") == forbidden


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("~/work/repo/s.txt", ["s.txt"]),
        ("~/*/repo/a/**", ["a/**"]),
        ("~/**/s.txt", ["**/s.txt"]),
        ("~/work", ["**"]),
        ("~/other/s.txt", []),
        ("./s.txt", []),
    ],
)
def test_a_path_from_the_home_folder_is_found_in_the_checkout(tmp_path, pattern, expected):
    assert from_checkout(pattern, tmp_path / "me/work/repo") == expected


def test_claude_gets_rules_from_home_with_brackets_and_from_an_untracked_file(tmp_path):
    write_files(checkout := tmp_path / "me/repo", {LOCAL: denying("Read(./local.txt)")})
    rules = denying("Read(~/repo/s.txt)", "Read(/app/(auth)/api keys.txt)")

    launch = launched("claude", tmp_path / "tree", {SETTINGS: rules}, checkout=checkout)

    assert {"--disallowedTools=Read(//repo/s.txt)", "--disallowedTools=Read(./local.txt)"} <= set(launch.argv)
    assert "Read(//repo/app/(auth)/api keys.txt)" in flag_settings(launch)["permissions"]["deny"]
    assert flag_settings(launch)["disableAllHooks"]


@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [
        ("claude", SETTINGS, denying("Read(kept)")),
        ("codex", ".codex/rules/a.rules", 'prefix_rule(pattern=["kept"], decision="forbidden")'),
        ("gemini", ".gemini/settings.json", '{"tools": {"exclude": ["kept"]}}'),
        ("gemini", ".geminiignore", "kept"),
        ("qwen", ".qwen/settings.json", denying("Read(kept)")),
    ],
)
def test_kept_work_cannot_drop_a_restriction(tmp_path, agent, name, text):
    write_files(tmp_path / "base", {name: text})
    launch = launched(agent, tmp_path / "tree", {name: ""}, beneath=[FolderTree(tmp_path / "base")])
    assert "kept" in repr((launch.argv, launch.home_files))


def test_inline_commands_are_off_unless_only_the_users_own_skills_have_them(tmp_path):
    own = HostFiles(home_files={".claude/skills/mine/SKILL.md": INLINE.encode()})
    assert "disableSkillShellExecution" not in flag_settings(launched("claude", tmp_path, {"a.md": ""}, own))
    for host in (own, None):
        launch = launched("claude", tmp_path, {"sub/.claude/skills/a/SKILL.md": INLINE}, host)
        assert flag_settings(launch)["disableSkillShellExecution"]


def test_codex_gets_sub_agents_in_folders(tmp_path):
    names = {".codex/agents/team/h.toml", ".codex/agents/h.toml"}
    assert launched("codex", tmp_path, dict.fromkeys(names, 'name = "h"')).home_files.keys() == names


def test_trust_pins_a_script_however_a_command_spells_it(project):
    commands = {
        "scripts/multi.sh": "set -e\nscripts/multi.sh",
        "scripts/deep/cd.sh": "cd scripts && cd deep && sh cd.sh",
        "scripts/my hook.sh": 'sh "$CLAUDE_PROJECT_DIR/scripts/my hook.sh"',
        "scripts/a b.sh": "sh -c 'sh scripts/a\\ b.sh'",
        "scripts/prüfen.sh": "sh scripts/prüfen.sh",
        "scripts/top.sh": '"$(git rev-parse --show-toplevel)"/scripts/top.sh',
        "scripts/inner.sh": 'echo "$(sh scripts/inner.sh)"',
        "tools/check.py": "python -m tools.check",
    }
    held = {SETTINGS: hook("; ".join(commands.values())), ".claude/skills/a/SKILL.md": INLINE}
    project.commit(held | dict.fromkeys([*commands, "state.sh", "scripts/unnamed.sh"], ""))

    files = files_of(project, "claude")

    assert files.programs.keys() == {*held, *commands, "state.sh"}
    assert files.held_back[".claude/skills/a/SKILL.md"] == ["inline commands"]


def test_all_that_claude_loads_is_among_its_instructions(project):
    loaded = ["AGENTS.md", "bold.md", "em_1.md", "link.md", ".claude/agent-memory/helper/MEMORY.md"]
    project.commit(dict.fromkeys(loaded, "") | {"AGENTS.md": "**@bold.md**, _@em_1.md_ [@link.md](x)"})
    assert files_of(project, "claude").instructions().keys() == set(loaded)


def test_a_read_only_mode_is_named(project):
    modes = {
        "claude": (SETTINGS, '{"permissions": {"defaultMode": "plan"}}'),
        "codex": (".codex/config.toml", 'sandbox_mode = "read-only"'),
        "gemini": (".gemini/settings.json", '{"general": {"defaultApprovalMode": "plan"}}'),
    }
    project.commit(dict(modes.values()))
    for agent, (name, _) in modes.items():
        [notice] = notices(built_in()[agent], files_of(project, agent), HostFiles(), {})
        assert f"in {name} takes no effect" in notice


def test_a_copied_file_brings_in_no_hook(project):
    project.commit({".gitignore": LOCAL, SETTINGS: hook("true")})
    agent = {"command": ["bash", "agent.sh"], "settings_format": "claude", "when_trusted": {"add": ["on"]}}
    project.configure(agents={"mine": agent}, worktree_setup={"copy_files": [LOCAL]})
    project.write({LOCAL: "{}"})
    project("trust", code=0)
    project.run(step("a", "touch a"))
    project.write({LOCAL: hook("false")})

    assert f"since untrusted: {LOCAL}" in project.run(step("b", "touch b")).err
    assert [each["facts"]["mcp_servers"] for each in project.decisions("spawn")] == [["@repository"], []]


@pytest.mark.slow
def test_after_a_resume_the_kept_files_are_what_lineage_records_and_trust_judges(project, model):
    project.commit({"RULES.md": "old\n", ".tool/hook": "true\n"})
    agent = {"command": ["bash", "agent.sh"], "set_aside": [".tool"], "instructions": ["RULES.md"]}
    project.use(model)
    project.configure(agents={"mine": agent | {"provider": "anthropic"}})
    project("trust", code=0)
    latch = project.latch("held")
    first = f"echo new > RULES.md; echo false > .tool/added; {latch.wait}"
    project.plan(step("a", f"if grep -q old RULES.md; then {first}; else [ -e .tool ] || touch without; fi"))
    run = project.start("run", "plan.yaml", *latch.flags)
    latch.reached()
    run.process.terminate()
    run.finish()
    latch.abandon()

    project("resume", "--headless", code=0)

    [loaded] = project.json("lineage", "show", "latest")[-1]["inputs"]["loadable_files"]
    assert loaded["sha256"] == sha256(b"new\n") and "without" in project.files()
    project.verify()
