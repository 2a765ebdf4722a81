"""A coding agent on the OpenAI Agents SDK, with a shell and tools to write and edit files.

The SDK sends each tool's name, parameters and docstring to the model, so they are part of the prompt.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

MAX_TURNS = 500
MAX_OUTPUT_BYTES = 30_000
COMMAND_TIMEOUT_S = 600


def shell(command: str) -> str:
    """Run a shell command in the repository. Returns its exit code and the end of its output."""
    # The output goes to a file, because a server that the command left running would keep a pipe open.
    with tempfile.TemporaryFile() as output:
        try:
            argv = ["/bin/sh", "-c", command]
            done = subprocess.run(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=COMMAND_TIMEOUT_S
            )
            ending = f"exit code {done.returncode}"
        except subprocess.TimeoutExpired:
            ending = f"stopped after {COMMAND_TIMEOUT_S} s"
        output.seek(max(0, output.seek(0, 2) - MAX_OUTPUT_BYTES))
        return f"{ending}\n{output.read(MAX_OUTPUT_BYTES).decode(errors='replace')}"


def write_file(path: str, content: str) -> str:
    """Create or replace a file."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode())
    return "Written."


def edit_file(path: str, old: str, new: str) -> str:
    """Replace text that occurs exactly once in a file."""
    data = Path(path).read_bytes()
    if (times := data.count(old.encode())) != 1:
        return f"Nothing was changed: that text occurs {times} times."
    Path(path).write_bytes(data.replace(old.encode(), new.encode()))
    return "Edited."


def main() -> None:
    """Run the agent on the prompt on standard input, and print its final answer."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--model")
    model = parser.parse_args().model
    sdk = importlib.import_module("agents")
    # Tracing would send each prompt to OpenAI a second time, bypassing the gateway.
    sdk.set_tracing_disabled(True)
    agent = sdk.Agent(
        name="Engineer",
        instructions="You are a software engineer in a git repository. Do the task with your tools, then sum up.",
        model=sdk.OpenAIProvider().get_model(model),
        tools=[sdk.function_tool(tool) for tool in (shell, write_file, edit_file)],
    )
    print(
        sdk.Runner.run_sync(agent, sys.stdin.buffer.read().decode(errors="replace"), max_turns=MAX_TURNS).final_output
    )


if __name__ == "__main__":
    main()
