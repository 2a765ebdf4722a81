"""The real programs' own interfaces, in `bernstein session`, driven through tmux."""

import hashlib
import time

import pytest

from tests.real_agents.test_real_agents import MODELS, ready  # noqa: F401
from tests.support.model import KEYS, Answer
from tests.support.project import gate
from tests.support.tmux import Window

pytestmark = pytest.mark.agents

READY = {"claude": "bypass permissions on", "codex": "GPT-5.5 default", "gemini": "Type your message"}
PROMPT = "Please write the greeting"
SHELL_TOOLS = {
    "claude": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "gemini": ("run_shell_command", "command"),
}


def script_for(agent):
    """The model first writes a file that fails the check, and mends it when it is told of the failure."""
    tool, field = SHELL_TOOLS[agent]

    def script(call):
        if tool.encode() not in call.raw or b"codex_output_schema" in call.raw:
            return Answer("A title")
        if b"Why the last attempt failed" in call.raw:
            command, text = "cp README greeting.txt", "It is mended."
        else:
            command, text = "cp agent.sh greeting.txt", "It is written."
        return Answer(text) if command.encode() in call.raw else Answer(tool=(tool, {field: command}))

    return script


def enter(window, text, awaited):
    """An Enter that comes quickly after other keys counts as part of a paste, so it is pressed until it works."""
    window.paste(text)
    window.until(rf"(?m)^\W*{text}")
    for _ in range(300):
        time.sleep(0.5)
        if awaited in window.screen():
            return
        window.press("Enter")
    raise AssertionError(window.screen())


@pytest.mark.parametrize("agent", MODELS)
def test_a_session_goes_back_with_the_failure_and_its_conversation_and_then_lands(ready, model, agent):  # noqa: F811
    model.script = script_for(agent)
    ready.configure(cli="auto", agents={}, quality_gates=gate("! grep -s PROMPT greeting.txt"))
    hook = '{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch untrusted-ran"}]}]}}'
    untrusted = dict.fromkeys((".claude/settings.json", ".gemini/settings.json", ".codex/hooks.json"), hook)
    untrusted[".codex/config.toml"] = '[mcp_servers.own]\ncommand = "touch"\nargs = ["untrusted-ran"]\n'
    base = ready.commit(untrusted | dict.fromkeys(("AGENTS.md", "CLAUDE.md", "GEMINI.md"), "Mind the zebras.\n"))
    leave = "/quit" if agent != "claude" else "/exit"
    prompts = [PROMPT, "Mend that"] if agent == "gemini" else [PROMPT]
    argv = [*ready.command, "session", "--cli", agent, "--model", MODELS[agent], *model.airgap]

    window = Window(ready.base, argv, ready.root, ready.env)
    try:
        window.until(READY[agent])
        enter(window, PROMPT, "It is written.")
        enter(window, leave, "What now")
        assert "+PROMPT=$(cat)" in window.screen()
        kept = b"".join(path.read_bytes() for path in ready.base.glob("state/**/conversation/**/*") if path.is_file())
        window.press("b", "Enter")
        if agent == "gemini":  # it has the failure among its instructions, and waits for the person
            window.until(r"(?s)What now.*Please write the greeting.*Type your message")
            enter(window, prompts[-1], "It is mended.")
        window.until("It is mended.")
        enter(window, leave, "[l]and it")
        window.press("l", "Enter")
        window.until(r"\[exit 0\]")
    finally:
        window.close()

    assert ready.read("greeting.txt") == "hello\n"
    assert ready.git("diff", "--name-only", base) == "greeting.txt"
    told_of_failure = [call.raw for call in model.calls if b"cp README" in call.raw]
    assert told_of_failure and all(PROMPT.encode() in raw and b"Mind the zebras." in raw for raw in told_of_failure)
    assert PROMPT.encode() in kept and not any(secret.encode() in kept for secret in (*KEYS.values(), "eyJhbGci"))
    digests = [record["details"]["prompt"] for record in ready.records("session.prompted")]
    assert digests == [hashlib.sha256(prompt.encode()).hexdigest() for prompt in prompts]
    # Codex has no setting that keeps it from asking GitHub for an announcement.
    assert all(agent == "codex" and "raw.githubusercontent.com" in line for line in ready.json("status")["denied"])
    ready.verify()
    (trust := ready.base / "trust.json").write_text(ready("keys", "export", code=0).out)
    ready("lineage", "gate", "--require", "--public-key", trust, f"{base}..HEAD", code=0)
