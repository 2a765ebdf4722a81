"""Which of a repository's, a user's and an administrator's files an agent gets, and what the log says of them."""

import json
import tomllib

import pytest

from bernstein.agents.customization.markdown import declares_programs
from bernstein.agents.customization.settings import render_settings
from bernstein.crypto.canonical import sha256
from tests.support.agent_files import with_managed_files, write_files
from tests.support.project import step

HOOKS = json.dumps(
    {
        "permissions": {"allow": ["Bash(./scripts/other.sh)"]},
        "hooks": {"Stop": [{"hooks": [{"command": '"$CLAUDE_PROJECT_DIR"/scripts/stop.sh'}]}]},
    }
)
SEES_HOOK = "if [ -e .tool/hook ]; then touch {0}-with; else touch {0}-without; fi"
AGENT = {"command": ["bash", "agent.sh"], "set_aside": [".tool"], "instructions": ["**/RULES.md", ".skills"]}
LIKE_CLAUDE = {
    "settings_format": "claude",
    "personal": [".claude/CLAUDE.md", ".claude/skills"],
    "when_trusted": {"add": ["on"]},
}


def configure(project, **fields):
    project.configure(agents={"mine": AGENT | fields})


def link(project, name, target):
    (project.root / name).symlink_to(target)
    project.git("add", name)
    project.git("commit", "-qm", "A link")


def loadable(project):
    return {file["path"]: file for file in project.json("lineage", "show", "latest")[0]["inputs"]["loadable_files"]}


@pytest.mark.slow
def test_instructions_with_their_imports_and_links_are_in_lineage_by_digest(project):
    files = {"RULES.md": "See @docs/a.md, and me@mail.md\n", "docs/a.md": "@../b.txt @../../outside\n", "b.txt": "b\n"}
    files |= {"deep/er/RULES.md": "@RULES.md\n", "shared/one/SKILL.md": "One\n"}
    project.commit(files | {"mail.md": "", "deep/NOT-RULES.md": ""})
    link(project, ".skills", "shared")
    configure(project)

    project.run(step("a", "touch a"))

    digests = {path: file["sha256"] for path, file in loadable(project).items()}
    assert digests == {name: sha256(text.encode()) for name, text in (files | {".skills": "shared"}).items()}
    for suspect in ("b.txt", digests["b.txt"]):
        [row] = project.json("lineage", "affected", suspect)
        assert [source["kind"] for source in row["through"]] == ["loadable_instructions"]
    project.verify()


@pytest.mark.slow
def test_trust_turns_on_the_files_as_they_were_and_no_later_edit(project):
    project.commit({".tool/hook": "sh ./scripts/hook.sh\n", "scripts/hook.sh": "true\n"})
    configure(project)
    assert "held back, since they can start programs: .tool/hook" in project.run(step("a", SEES_HOOK.format("a"))).err

    assert project.json("trust")["agent_files"].keys() == {".tool/hook", "scripts/hook.sh"}
    edits = step("b", SEES_HOOK.format("b"), "echo false > scripts/hook.sh")
    during = project.run(edits, step("c", SEES_HOOK.format("c"), depends_on=["b"]))
    after = project.run(step("d", SEES_HOOK.format("d")))

    assert project.files() >= {"a-without", "b-with", "c-without", "d-without"}
    assert "held back" not in during.err and "task c gets no hooks" in during.err
    assert "Changed since you trusted them: scripts/hook.sh" in after.err
    assert [each["facts"]["mcp_servers"] for each in project.decisions("spawn")] == [[], ["@repository"], [], []]
    project.verify()


def test_trust_needs_no_settings_file_and_can_be_revoked(project):
    assert "nothing to trust" in project("trust", code=2).err
    project.commit({".claude/settings.json": HOOKS, "scripts/stop.sh": "true\n", "scripts/other.sh": "true\n"})

    pinned = project.json("trust")["agent_files"]

    assert pinned == {".claude/settings.json": sha256(HOOKS.encode()), "scripts/stop.sh": sha256(b"true\n")}
    assert project.json("trust", "--revoke")["agent_files"] == pinned
    assert [each["action"]["sha256"] for each in project.decisions("trust")] == [*pinned.values(), None, None]


@pytest.mark.parametrize(
    ("committed", "edited", "reason"),
    [
        ({".mcp.json": "{}"}, {".mcp.json": "{ }"}, "differ from the last commit"),
        ({"crush.json": '{"providers": {}}'}, {}, "crush.json chooses a model provider"),
    ],
)
def test_what_the_user_has_not_read_or_what_chooses_a_provider_is_not_pinned(project, committed, edited, reason):
    project.commit(committed)
    project.write(edited)

    done = project("trust", "--json", code=0)

    assert reason in done.err and json.loads(done.out)["agent_files"] == {}


@pytest.mark.slow
def test_trust_and_personal_instructions_survive_a_resume(project):
    project.commit({".tool/hook": "true\n"})
    write_files(project.base / "home", {".tool/RULES.md": "Mine\n"})
    configure(project, personal=[".tool/RULES.md"])
    project("trust", code=0)
    latch = project.latch("held")
    project.plan(step("a", f"[ ! -p {latch.path} ] || {latch.wait}", SEES_HOOK.format("a"), "cp ~/.tool/RULES.md seen"))
    run = project.start("run", "plan.yaml", *latch.flags, "--personal-instructions")
    latch.reached()
    run.process.kill()
    run.finish()
    latch.abandon()
    latch.path.unlink()

    project("resume", "--headless", code=0)

    assert project.files() >= {"a-with", "seen"}
    for decision in (*project.decisions("start_run"), *project.decisions("resume_run")):
        assert decision["action"]["conditions"]["trusted_agent_files"] == {".tool/hook": sha256(b"true\n")}


@pytest.mark.slow
def test_a_reviewer_gets_no_programs(project):
    project.commit({".tool/hook": "true\n"})
    configure(project)
    project("trust", code=0)

    project.run(step("a", "touch a", completion_signals=[{"type": "llm_review", "value": "Is it good?"}]), code=None)

    worker, *reviewers = (each["facts"]["mcp_servers"] for each in project.decisions("spawn"))
    assert worker == ["@repository"] and reviewers and not any(reviewers)


@pytest.mark.slow
def test_personal_instructions_go_inside_only_when_asked_and_without_hooks_or_keys(project, model):
    key = model.env["ANTHROPIC_API_KEY"]
    settings = {
        "language": "Welsh",
        "hooks": {},
        "apiKeyHelper": "cat key",
        "env": {"TOKEN": "t", "MAX_THINKING_TOKENS": "9"},
    }
    files = {
        "CLAUDE.md": f"Mine {key} @.credentials.json\n",
        "settings.json": json.dumps(settings),
        ".credentials.json": "{}",
    }
    files |= {"skills/a/SKILL.md": "A\n", "skills/a/.env": "KEY=1\n", "skills/b/SKILL.md": "---\nhooks: {}\n---\n"}
    write_files(home := project.base / "home/.claude", files)
    (home / "skills/a/notes.txt").symlink_to(home / ".credentials.json")
    project.use(model)
    configure(project, **LIKE_CLAUDE)
    project.run(step("a", "[ ! -e ~/.claude ] && touch a"))

    done = project.run(step("b", "cp -r ~/.claude seen"), flags=["--personal-instructions"])

    assert project.files() == {"a", "seen/CLAUDE.md", "seen/settings.json", "seen/skills/a/SKILL.md"}
    assert json.loads(project.read("seen/settings.json")) == {"language": "Welsh", "env": {"MAX_THINKING_TOKENS": "9"}}
    assert key not in project.read("seen/CLAUDE.md") and "~/.claude/skills/b/SKILL.md" in done.err
    assert ["personal instructions" in each["facts"]["private_data"] for each in project.decisions("spawn")] == [
        False,
        True,
    ]
    assert loadable(project)["~/.claude/CLAUDE.md"]["sha256"] == sha256(files["CLAUDE.md"].encode())
    assert [row["task"] for row in project.json("lineage", "affected", home / "CLAUDE.md")] == ["b"]


@pytest.mark.parametrize("path", [".ssh", ".aws/credentials", ".claude", "Documents/PLAN.md", ".claude/../.ssh/A.md"])
def test_a_repository_cannot_call_any_file_of_the_users_personal_instructions(project, path):
    configure(project, personal=[path])
    assert "bernstein.yaml:1:" in project.run(step("a", "touch a"), flags=["--personal-instructions"], code=2).err


@pytest.mark.slow
def test_an_administrators_limit_outranks_trust_and_what_does_not_apply_is_named(project):
    project.commit({".claude/settings.json": HOOKS})
    configure(project, **LIKE_CLAUDE)
    project("trust", code=0)
    managed = {"allowManagedHooksOnly": True, "permissions": {"deny": ["Read(.env)"]}}
    with_managed_files(
        project, {"claude-code/managed-settings.json": json.dumps(managed), "claude-code/CLAUDE.md": "Ours"}
    )

    done = project.run(step("a", 'echo "$@" > arguments', "cp ~/.claude/rules/managed.md seen"))

    assert (project.read("arguments"), project.read("seen")) == ("--disallowedTools=Read(.env)\n", "Ours")
    assert "your administrator limits them with allowManagedHooksOnly" in done.err
    assert "do not apply inside the sandbox" in done.err


@pytest.mark.parametrize(
    ("front_matter", "expected"),
    [
        ("name: a\nhooks: {}", True),
        ('{"mcpServers": {}}', True),
        ('"mcp\\x53ervers": {}', True),
        ("<<: {mcp_servers: {}}", True),
        ("description: a: b\nhooks:\n  Stop: []", True),
        ("description: React hooks", False),
        ("description: Use when: React hooks", False),
    ],
)
def test_programs_in_front_matter_are_found_however_they_are_spelt(front_matter, expected):
    assert declares_programs(f"---\n{front_matter}\n---\nhooks: in the text\n") == expected


def test_settings_are_written_as_toml_that_reads_back_the_same():
    settings = {"a.b": 'é"\n\x7f😀', "list": [{"on": True}, 1.5], "table": {"deep": {"x": []}}}
    assert tomllib.loads(render_settings("config.toml", settings).decode()) == settings


def test_the_settings_can_be_trusted_without_agents_hooks(project):
    project.commit({".tool/hook": "true\n"})
    configure(project)
    project("trust", code=0)

    assert project.json("trust", "--no-agent-hooks")["agent_files"] == {}
    project.run(step("a", SEES_HOOK.format("a")))

    assert project.files() == {".tool/hook", "a-without"}
