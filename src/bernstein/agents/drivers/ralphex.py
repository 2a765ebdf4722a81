"""Hands a task to ralphex, which loops Claude Code over a checklist, and leaves none of ralphex's own files behind."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

CONFIG = """\
claude_args = --dangerously-skip-permissions --output-format stream-json --verbose --setting-sources=user \
--strict-mcp-config --disallowedTools=WebSearch,WebFetch{model}
preserve_anthropic_api_key = true
move_plan_on_completion = false
external_review_tool = none
codex_enabled = false
"""
# The task stays in a file of its own, where ralphex cannot take its lines for the plan's headings or checkboxes.
PLAN = "# Plan: the task\n\n### Task 1: Do the task\n\n- [ ] Read {prompt} and do all that it asks\n"


def main() -> int:
    """Run ralphex on a plan with one step, clean up after it, and return its exit code."""
    parser = argparse.ArgumentParser()
    parser.add_argument("prompt")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    config = Path.home() / ".config/ralphex/config"
    state_folder = Path(".ralphex")
    gitignore = Path(".gitignore")
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(CONFIG.format(model=f" --model={arguments.model}" if arguments.model else ""))
    had_state_folder = state_folder.exists()
    original = gitignore.read_bytes() if gitignore.is_file() else None
    plan = state_folder / "bernstein/task.md"
    plan.parent.mkdir(parents=True, exist_ok=True)
    plan.write_text(PLAN.format(prompt=arguments.prompt))
    with open(".git/info/exclude", "a") as exclude:
        exclude.write("\n/.ralphex/progress/\n")
    # Bernstein's own checks and reviews follow, so ralphex's rounds of review are left out.
    code = subprocess.run(["ralphex", "--no-color", "--tasks-only", "--max-iterations=10", str(plan)]).returncode
    for folder in (plan.parent, state_folder / "progress") if had_state_folder else (state_folder,):
        shutil.rmtree(folder, ignore_errors=True)
    # Take out the lines that ralphex added to .gitignore, and keep any other change.
    if (
        gitignore.is_file()
        and b"ralphex" not in (original or b"")
        and b"ralphex" in (current := gitignore.read_bytes())
    ):
        cleaned = b"".join(line for line in current.splitlines(keepends=True) if b"ralphex" not in line)
        if cleaned.strip() != (original or b"").strip():
            gitignore.write_bytes(cleaned)
        elif original is None:
            gitignore.unlink()
        else:
            gitignore.write_bytes(original)
    return code


if __name__ == "__main__":
    sys.exit(main())
