"""An agent with no model, for trying settings, policies and checks. It writes one note for each task."""

import hashlib
import json
import re
import sys
from pathlib import Path


def main() -> str | None:
    """Answer the prompt on standard input. Return an error message, or None for success."""
    prompt = sys.stdin.buffer.read()
    kind, _, title = prompt.decode(errors="replace").partition("\n")[0].removeprefix("# ").partition(": ")
    if kind == "Review":
        return "The mock agent judges nothing. Name another agent for the role `reviewer`."
    if kind == "Planning":
        print(json.dumps({"tasks": [{"id": "mock", "title": "Write a note", "description": "No model planned it."}]}))
    elif b"\nThis task is read-only." not in prompt:
        words = re.findall(r"[a-z0-9]+", title.lower())[:6]
        digest = hashlib.sha256(prompt).hexdigest()
        note = Path("mock", "-".join([*words, digest[:8]])[-100:] + ".md")
        note.parent.mkdir(exist_ok=True)
        with note.open("a", encoding="utf-8") as file:
            file.write(f"The mock agent was given a prompt whose SHA-256 is {digest}. It did none of the work.\n")
    return None


if __name__ == "__main__":
    sys.exit(main())
