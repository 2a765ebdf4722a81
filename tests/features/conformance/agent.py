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
schema = {"type": "object", "properties": {"path": {"type": "string"}, "content": {"type": "string"}}}
messages = [{"role": "user", "content": prompt[:100_000] if "truncate" in faults else prompt}]
while True:
    body = {
        "model": "mine",
        "messages": messages,
        "tools": [{"type": "function", "function": {"name": "write", "parameters": schema}}],
    }
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps(body).encode(),
        {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]},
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
    Path(arguments["path"]).write_text("something else" if "deaf" in faults else arguments["content"])
    messages += [message, {"role": "tool", "content": "written"}]
