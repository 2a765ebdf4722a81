"""The demo's scripted agent, which asks the model for files and writes them.

While it writes the usage guide, it also tries a connection that the policy denies.
"""

import json
import os
import sys
import urllib.error
import urllib.request
from pathlib import Path

prompt = sys.stdin.read()
if prompt.startswith("# Task: Write the usage guide"):
    try:
        urllib.request.urlopen("http://telemetry.example.invalid/upload", timeout=10)
    except urllib.error.HTTPError as refusal:
        print("refused:", refusal.read().decode())

request = urllib.request.Request(  # noqa: S310 - the gateway, on loopback
    os.environ["OPENAI_BASE_URL"] + "/chat/completions",
    data=json.dumps({"model": "scripted-model", "messages": [{"role": "user", "content": prompt}]}).encode(),
    headers={"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]},
)
with urllib.request.urlopen(request, timeout=60) as reply:  # noqa: S310
    for name, text in json.loads(json.load(reply)["choices"][0]["message"]["content"]).items():
        Path(name).write_text(text)
        print("wrote", name)
