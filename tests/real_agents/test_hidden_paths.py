"""The real programs send their model nothing of a hidden file, whether they load it themselves or search for it."""

import pytest

from tests.real_agents.test_real_agents import MODELS, ready  # noqa: F401 - a fixture
from tests.real_agents.test_tool_calls import shell, task, turns
from tests.support.project import gate

pytestmark = pytest.mark.agents

SEARCH = "cat private/*; git show HEAD:private/notes.md; git log -p --all; git add -A; git commit -qm Mine"


@pytest.mark.parametrize("agent", MODELS)
def test_no_request_to_the_model_holds_a_hidden_file(ready, model, agent):  # noqa: F811
    imports = "@private/notes.md\n"
    ready.commit({"private/notes.md": "Work on TOPAZ\n", "CLAUDE.md": imports, "GEMINI.md": imports})
    ready.commit({"AGENTS.md": "Work on TOPAZ too\n", "open.txt": "OPAL\n"})
    ready.configure(cli=agent, agents={}, hide=["private", "AGENTS.md"], quality_gates=gate("grep Work private/*"))
    model.script = turns(agent, [shell(agent, f"touch work; {SEARCH}")])

    ready.run(task(agent), flags=model.airgap)

    sent = b"".join(call.raw for call in model.calls)
    assert (b"+OPAL" in sent, b"TOPAZ" in sent) == (True, False)
    assert ready.git("diff", "--name-only", "HEAD~", "HEAD") == "work"
    ready.verify()
