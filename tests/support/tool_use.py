"""A confined agent that is given tool calls, and reports a result for each without carrying it out."""

import json
from pathlib import Path

from tests.support import tool_replies
from tests.support.calling import CLIENT, PRICES
from tests.support.model import Answer
from tests.support.project import step
from tests.support.rules import forbid

ROUTES = {
    "messages": ("anthropic", "/v1/messages"),
    "chat": ("openai", "/v1/chat/completions"),
    "responses": ("openai", "/v1/responses"),
    "gemini": ("gemini", "/v1beta/models/local:generateContent"),
}
TOOLS = {
    "sh": {"kind": "shell", "command": "line"},
    "put": {"kind": "write", "paths": ["path"]},
    "get": {"kind": "read", "paths": ["path"]},
}
WORK = """
from client import *
from tool_replies import answering_request
document = json.load(begin({route!r}, {{"model": "local"}}))
for _ in range(2):
    call({route!r}, answering_request({protocol!r}, document))
open("a", "w")
"""
NO_APPLY = forbid("no-apply", "use_tool", 'when { context.command like "*terraform apply*" }')


def answer_with(model, protocol, *calls):
    answers = iter([Answer(verbatim=json.dumps(tool_replies.reply(protocol, *calls)[0]).encode())])
    model.script = lambda call: next(answers, Answer())


def prepare(project, model, protocol, *calls):
    """The agent gets these calls, and then sends their results twice."""
    provider, route = ROUTES[protocol]
    project.use(model)
    work = WORK.format(route=route, protocol=protocol)
    replies = Path(tool_replies.__file__).read_text()
    project.commit({"client.py": CLIENT, "tool_replies.py": replies, "work.py": work, ".gitignore": "__pycache__\n"})
    agent = {"command": ["bash", "agent.sh"], "provider": provider, "tools": TOOLS}
    project.configure(agents={"mine": agent}, prices=PRICES)
    project.plan(step("a", "python3 work.py"))
    answer_with(model, protocol, *calls)
