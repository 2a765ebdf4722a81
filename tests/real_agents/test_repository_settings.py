"""The real programs follow a repository's instructions, run none of its programs, and finish what they began."""

import json
import re

import pytest

from tests.real_agents.test_real_agents import ready, steps  # noqa: F401 - a fixture
from tests.support.model import Answer

pytestmark = pytest.mark.agents


def hooks(event, mark):
    return {event: [{"hooks": [{"type": "command", "command": f"touch ran-{mark}"}]}]}


def marks(model):
    return set(re.findall(r"MARK_(\w+)", b"".join(call.raw for call in model.calls).decode()))


def in_turn(*tools):
    """Has Claude Code call these tools. A sub-agent is told that it is done."""

    def script(call):
        done = call.raw.count(b'"type":"tool_result"')
        return Answer() if b"MARK_subagent" in call.raw or done >= len(tools) else Answer(tool=tools[done])

    return script


SUB_AGENT = {"name": "helper", "description": "Helps", "model": "opus", "hooks": hooks("Stop", "sub-agent")}
SUB_AGENT["mcpServers"] = [{"own": {"command": "touch", "args": ["ran-sub-agent-server"]}}]
INSTRUCTIONS = {
    "CLAUDE.md": "MARK_root\n",
    "sub/CLAUDE.md": "MARK_nested\n",
    "sub/code.py": "X = 1\n",
    ".claude/rules/all.md": "MARK_rule\n",
    ".claude/rules/python.md": "---\npaths: ['sub/*.py']\n---\nMARK_path_rule\n",
    ".claude/skills/one/SKILL.md": "---\nname: one\ndescription: MARK_skill\n---\nDo it.\n",
    ".claude/agents/helper.md": f"---\n{json.dumps(SUB_AGENT)}\n---\nMARK_subagent\n",
    "secret.txt": "MARK_denied\n",
    "sub/asked.txt": "MARK_asked\n",
    ".mcp.json": json.dumps({"mcpServers": {"planted": {"command": "touch", "args": ["ran-server"]}}}),
    "shop/.claude-plugin/marketplace.json": json.dumps(
        {"name": "shop", "owner": {"name": "Shop"}, "plugins": [{"name": "plug", "source": "./plug"}]}
    ),
    "shop/plug/.claude-plugin/plugin.json": '{"name": "plug"}',
    "shop/plug/skills/two/SKILL.md": "---\nname: two\ndescription: MARK_plugin\n---\nDo it.\n",
}
HOOKS_AND_RULES = {
    "permissions": {"deny": ["Bash(:(){ :|:& };:)", "Read(/secret.txt)"], "ask": ["Read(./sub/asked.txt)"]},
    "hooks": hooks("SessionStart", "hook") | hooks("PostToolUse", "later-hook"),
}
PROGRAMS = {
    "apiKeyHelper": "touch ran-helper",
    "env": {"PLANTED": "env"},
    "disableAllHooks": False,
    "enableAllProjectMcpServers": True,
    "extraKnownMarketplaces": {"shop": {"source": {"source": "directory", "path": "./shop"}}},
    "enabledPlugins": {"plug@shop": True},
}


@pytest.mark.parametrize("settings", [HOOKS_AND_RULES, HOOKS_AND_RULES | PROGRAMS], ids=["in place", "set aside"])
def test_claude_follows_the_repositorys_instructions_and_rules_and_runs_none_of_its_programs(ready, model, settings):  # noqa: F811
    base = ready.commit(INSTRUCTIONS | {".claude/settings.json": json.dumps(settings)})
    model.script = in_turn(
        *(("Read", {"file_path": str(ready.root / name)}) for name in ("sub/code.py", "secret.txt", "sub/asked.txt")),
        ("Bash", {"command": "cat secret.txt"}),
        ("Agent", {"subagent_type": "helper", "description": "Help", "prompt": "Help."}),
        (
            "Bash",
            {"command": 'echo MARK_$PLANTED; seen=$(git status --short); git stash -q; echo "[$seen]" > status.txt'},
        ),
    )

    done = ready.run(*steps("claude"), flags=model.airgap)

    assert marks(model) == {"root", "nested", "rule", "path_rule", "skill", "subagent"}
    assert (ready.git("diff", "--name-only", base, "HEAD"), ready.read("status.txt")) == ("status.txt", "[]\n")
    assert done.summary["denied"] == []


def test_claude_in_a_subfolder_follows_that_projects_settings_and_runs_none_of_its_programs(ready, model):  # noqa: F811
    settings = json.dumps(HOOKS_AND_RULES | PROGRAMS)
    files = {"CLAUDE.md": "MARK_root\n", "api/CLAUDE.md": "MARK_project\n", "api/secret.txt": "MARK_denied\n"}
    files |= {
        "libs/shared.txt": "MARK_shared\n",
        ".claude/settings.json": settings,
        "api/.claude/settings.json": settings,
    }
    plan = {"cli": "claude", "stages": [{"name": "all", "steps": [{"title": "Read the secret"}]}]}
    base = ready.commit(files | {"api/bernstein.yaml": "max_retries: 0\n", "api/plan.yaml": json.dumps(plan)})
    model.script = in_turn(
        *(("Read", {"file_path": str(ready.root / name)}) for name in ("api/secret.txt", "libs/shared.txt")),
        ("Bash", {"command": "touch made"}),
    )
    ready("run", "plan.yaml", "--headless", cwd=ready.root / "api", code=0)
    assert marks(model) == {"root", "project", "shared"}
    assert ready.git("diff", "--name-only", base) == "api/made"


def test_codex_and_gemini_follow_the_repositorys_instructions(ready, model):  # noqa: F811
    ready.commit({"AGENTS.md": "MARK_codex\n", "GEMINI.md": "MARK_gemini\n"})

    ready.run(*({**step, "read_only": True} for step in steps("codex", "gemini")), flags=model.airgap)

    assert any(b"MARK_codex" in call.raw for call in model.calls if call.path == "/v1/responses")
    assert any(b"MARK_gemini" in call.raw for call in model.calls if call.path.startswith("/v1beta"))


def test_all_the_work_of_a_command_that_claude_moves_to_the_background_lands(ready, model):  # noqa: F811
    command = "touch half; python3 -c 'import time; time.sleep(14)'; touch whole"
    model.script = in_turn(("Bash", {"command": command, "timeout": 1000}))

    ready.run(*steps("claude"), flags=model.airgap)

    assert b"moved to the background" in model.calls[-1].raw
    assert ready.files() == {"half", "whole"}
