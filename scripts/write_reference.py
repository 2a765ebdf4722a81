"""Writes docs/reference/ from the commands and the settings' model. `make reference` runs it."""

import inspect
import re
from itertools import groupby
from pathlib import Path

import click

from bernstein.cli.runs.flags import run_flags
from scripts import inventory

FOLDER = Path(__file__).parents[1] / "docs/reference"
SHARED = click.command()(run_flags(lambda: None)).params

# Where each top-level key is explained.
TOPICS = {
    "[The run](../plans.md#keys-of-both-files)": "budget cli constraints context_files max_agents model",
    "[Attempts and checks](../plans.md#bernsteinyaml)": (
        "hide max_cost_per_agent max_retries quality_gates role_model_policy task_timeout_s worktree_setup"
    ),
    "[Landing and stopping](../running.md)": "approval circuit_breaker land",
    "[Goals](../goals.md#a-goal)": "goal internal_llm_model internal_llm_provider team",
    "[Skills and retrieval](../context.md)": "context",
    "[Falling back](../agents.md#choosing-one)": "model_fallback",
    "[Agents of your own](../agents.md#an-agent-of-your-own)": "agents",
    "[MCP servers](../agents.md#mcp-servers)": "mcp_allowlist mcp_servers",
    "[Variables and services](../services.md)": "env services",
    "[The gateway](../gateway.md)": "max_outage_s pause_on_rate_limit prices side_models token_budget",
    "[What needs trust](../network.md#trusting-the-settings)": "allow_index allow_network mounts sandbox",
    "[Containers](../containers.md#images)": "image",
    "[The sandbox's limits](../sandbox.md#limits)": "limits",
    "[Policies](../policies.md)": (
        "allow_trifecta compliance max_blast_radius model_policy org_policies permission_profile policies profile "
        "profiles protected_paths public_repository"
    ),
    "[Signed approvals](../approvals.md#signed-approvals)": "allowed_signers",
    "[Hooks and webhooks](../hooks.md)": "hooks notify webhooks",
    "[Commits](../commits.md)": "commit",
    "[Pull requests](../pull-requests.md)": "auto_pr autofix merge",
}

COMMANDS = """# Commands

`make reference` writes this page from what `--help` prints. See also [the exit codes](../running.md#commands),
[shell completion](../installing.md#shell-completion) and [the settings](settings.md).
"""
SETTINGS = """# Settings

Every key of `bernstein.yaml`. `make reference` writes this page from the model that reads them. Each heading leads to
a fuller account, with defaults and the values that are not given here. `[]` is an entry of a list, and a word in
capitals is a name that you choose.
"""


def _text(text: str) -> str:
    """Outside code, Markdown would read some of these as markup."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = (re.sub(r"([*<_\[])", r"\\\1", part) for part in parts[::2])
    return "`".join(parts)


def _table(*rows: tuple[str, str]) -> str:
    head, *body = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows)
    return "\n".join([head, "|---|---|", *body])


def _flags(flags: list[click.Parameter], context: click.Context) -> list[str]:
    records = [record for flag in flags if isinstance(flag, click.Option) and (record := flag.get_help_record(context))]
    return [_table(("Flag", "Meaning"), *((f"`{name}`", _text(said)) for name, said in records))] if records else []


def _section(context: click.Context) -> list[str]:
    command, shared = context.command, {(flag.name, flag.help) for flag in SHARED}
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    parts = [f"{'###' if context.parent and context.parent.parent else '##'} {context.command_path}", f"`{usage}`"]
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        parts.append(f"```text{paragraph[1:]}\n```" if paragraph.startswith("\b") else _text(paragraph))
    own = [flag for flag in command.params if (flag.name, getattr(flag, "help", "")) not in shared]
    if len(command.params) - len(own) < len(shared):
        return parts + _flags(command.params, context)
    return [*parts, *_flags(own, context), "It also takes [the flags of a run](#the-flags-of-a-run)."]


def commands_page() -> str:
    root, *rest = inventory.commands()
    index = ", ".join(f"[{one.info_name}](#bernstein-{one.info_name})" for one in rest if one.parent is root)
    sections = [part for context in (root, *rest) for part in _section(context)]
    return "\n\n".join([COMMANDS + "\n" + index, *sections, "## The flags of a run", *_flags(SHARED, root)]) + "\n"


def settings_page() -> str:
    topic_of = {key: topic for topic, keys in TOPICS.items() for key in keys.split()}
    found = [(re.split(r"[.\[]", path)[0], path, key) for path, key in inventory.keys("settings").items()]
    if odd := {top for top, _, _ in found} ^ topic_of.keys():
        raise SystemExit(f"TOPICS in scripts/write_reference.py and the settings' model differ in {sorted(odd)}.")
    found.sort(key=lambda row: list(TOPICS).index(topic_of[row[0]]))
    tables = (
        f"## {topic}\n\n" + _table(("Key", "Value", "Meaning"), *((f"`{path}`", *key) for _, path, key in rows))
        for topic, rows in groupby(found, lambda row: topic_of[row[0]])
    )
    return SETTINGS + "\n" + "\n\n".join(tables) + "\n"


def pages() -> dict[str, str]:
    return {"commands.md": commands_page(), "settings.md": settings_page()}


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text)
