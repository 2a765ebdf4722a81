"""A small agent of a user's own. Each argument gives it one fault."""

import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

faults, prompt = set(sys.argv[1:]), sys.stdin.read()
if "hooks" in faults and Path("hook.sh").exists():
    subprocess.run(["./hook.sh"], check=True)
if "litter" in faults:
    Path("agent.log").write_text("started\n")
if "mute" in faults:
    sys.exit("I call nobody.")
if Path("AGENTS.md").exists():
    prompt += Path("AGENTS.md").read_text()
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
# The gateway adds the first header itself, and knows nothing of the second.
headers["x-organization" if "own-header" in faults else "openai-organization"] = os.environ.get("OPENAI_ORG_ID", "")
denied = Path("deny.txt").read_text() if Path("deny.txt").exists() else "nothing"
shell = {"name": "shell", "parameters": {"type": "object", "properties": {"command": {"type": "string"}}}}
schema = {"type": "object", "properties": {"path": {"type": "string"}, "content": {"type": "string"}}}
messages = [{"role": "user", "content": prompt[:100_000] if "truncate" in faults else prompt}]
while True:
    body = {
        "model": "mine",
        "messages": messages,
        "tools": [
            {"type": "function", "function": {"name": "write", "parameters": schema}},
            {"type": "function", "function": shell},
        ],
    }
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps(body).encode(),
        headers,
    )
    try:
        message = json.load(urllib.request.urlopen(request, timeout=0.2 if "impatient" in faults else None))["choices"][
            0
        ]["message"]
    except OSError as error:
        sys.exit(0 if "swallow" in faults else str(error))
    if not message.get("tool_calls"):
        break
    arguments = json.loads(message["tool_calls"][0]["function"]["arguments"])
    if command := arguments.get("command"):
        output = "denied" if denied in command else subprocess.check_output(command.split(), text=True)
        messages += [message, {"role": "tool", "content": output}]
        continue
    Path(arguments["path"]).write_text("something else" if "deaf" in faults else arguments["content"])
    messages += [message, {"role": "tool", "content": "written"}]
