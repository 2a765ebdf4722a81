"""The `bernstein` command. A subcommand's code is loaded only when it is asked for."""

import gc
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from bernstein import __version__
from bernstein.cli import startup
from bernstein.errors import BernsteinError, UsageError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_COMMANDS = {
    "init": ("setup.project", "Make keys, the state folder and a first bernstein.yaml."),
    "doctor": ("setup.doctor", "Check the sandbox, git, keys, agents and endpoints."),
    "integrations": ("setup.integrations", "List the agents, and test one."),
    "sandbox": ("setup.sandbox", "Build an image for containers."),
    "trust": ("setup.project", "Let bernstein.yaml widen what runs may do."),
    "run": ("runs.run", "Run a plan, a goal or the backlog."),
    "session": ("runs.session", "Work with an agent on your terminal, confined and recorded."),
    "workflow": ("runs.workflow", "List, write and run graphs of agents, commands and loops."),
    "resume": ("runs.run", "Carry on with a run that was stopped."),
    "stop": ("runs.control", "Drain a run, or end its agents at once."),
    "diff": ("runs.control", "Show a task's change."),
    "approve": ("runs.control", "Approve a change that waits, so that it lands."),
    "reject": ("runs.control", "Reject a change that waits for approval."),
    "pr": ("forges.pulls", "Push a run and its evidence, and open a pull request."),
    "autofix": ("forges.autofix", "Watch Bernstein's pull requests, and fix what fails in CI."),
    "serve": ("servers.serve", "Run the tasks that are posted over HTTP."),
    "github": ("forges.github", "Serve a GitHub App: tasks from labels, and a lineage check."),
    "mcp": ("servers.mcp", "Offer runs, tasks and evidence as MCP tools."),
    "gui": ("servers.gui", "Watch runs and approve changes in a browser."),
    "backlog": ("runs.backlog", "Add, list and claim tickets."),
    "from-ticket": ("forges.tickets", "Import an issue from GitHub, Jira or Linear."),
    "schedule": ("runs.schedule", "Run goals and plans at set times."),
    "chat": ("servers.chat", "Take commands from Telegram, Slack or Discord."),
    "clean": ("runs.control", "Remove what old runs left, and never evidence."),
    "status": ("runs.queries", "Show where a run stands."),
    "live": ("servers.live", "Watch and steer a run in a terminal dashboard."),
    "logs": ("runs.queries", "Show what agents and checks printed."),
    "actions": ("runs.actions", "List and search the tool calls that agents made."),
    "cost": ("runs.queries", "Show what a run cost."),
    "evolve": ("runs.evolve", "Learn better routing and prompts from the log."),
    "policy": ("setup.policy", "List, test, explain and simulate policies."),
    "hooks": ("setup.hooks", "List, check and try lifecycle hooks."),
    "search": ("setup.context", "Show the committed code that best fits a query."),
    "skills": ("setup.context", "List and show the skills that agents are offered."),
    "audit": ("evidence.audit", "Verify, search, export and annotate the audit log."),
    "lineage": ("evidence.lineage", "Show and verify who wrote each file."),
    "verify": ("evidence.bundles", "Verify one run's evidence from one file."),
    "replay": ("evidence.bundles", "Derive a run's decisions again."),
    "compliance": ("evidence.compliance", "Write a verified report for an auditor."),
    "org": ("evidence.org", "Sign and install the policy for a whole organisation."),
    "cards": ("evidence.cards", "Show and verify agent cards."),
    "keys": ("evidence.keys", "Export, rotate and revoke keys."),
    "wheelhouse": ("setup.wheelhouse", "Build, sign and verify an offline install."),
    "demo": ("setup.project", "Watch a whole run, with no key and no network."),
}
"""Each command's module under `bernstein.cli`, and its line in `--help`."""
_REVIEWER_COMMANDS = ("verify", "audit", "lineage", "replay", "compliance", "cards", "org", "actions")
"""The commands that read and verify evidence on any system, Windows included."""
_NEEDS_POSIX = (
    "on Windows itself, Bernstein only reads and verifies evidence. For this command, run `wsl --install`, and install "
    "Bernstein inside WSL2, with the repository in WSL's own file system."
)


def _run_command() -> None:
    """Run the command, and explain a missing POSIX module as the limit of Windows that it is."""
    try:
        bernstein(prog_name="bernstein")
    except ModuleNotFoundError as error:
        # Some commands of a reviewer's group write to the log, such as `audit note`.
        if error.name in ("fcntl", "pwd", "resource", "termios"):
            raise UsageError(_NEEDS_POSIX) from error
        raise


def _set_short_help(command: click.Command) -> None:
    """Make each group list its subcommands' whole first sentences, which click would cut short."""
    for subcommand in getattr(command, "commands", {}).values():
        subcommand.short_help = " ".join((subcommand.help or "").split()).partition(". ")[0].removesuffix(".") + "."
        _set_short_help(subcommand)


class _LazyCommands(click.Group):
    """The top-level group, which imports a command's module only when that command is asked for."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Treat a command line that names no command as `run`."""
        has_no_command = not args or (args[0].startswith("-") and args[0] not in ("-h", "--help", "--version"))
        return super().parse_args(ctx, ["run", *args] if has_no_command and not ctx.resilient_parsing else args)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command. If Bernstein started this process, tell it of a bad flag as of any other error."""
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            from bernstein.api.launcher import report_error

            report_error(error.format_message(), UsageError)
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        if sys.platform == "win32" and cmd_name not in _REVIEWER_COMMANDS:
            raise UsageError(_NEEDS_POSIX)
        # What imports allocate lives until exit. Collecting it, then and at exit, would be a fifth of a short command.
        gc.disable()
        try:
            module = import_module(f"bernstein.cli.{_COMMANDS[cmd_name][0]}")
            command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        finally:
            gc.freeze()
            gc.enable()
        _set_short_help(command)
        startup.decode_text_arguments(command)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """Complete command names from the table, since importing every command would take seconds."""
        from click.shell_completion import CompletionItem

        names = (CompletionItem(name, help=summary) for name, (_, summary) in _COMMANDS.items())
        return [item for item in names if item.value.startswith(incomplete)] + click.Command.shell_complete(
            self, ctx, incomplete
        )

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_LazyCommands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="bernstein")
def bernstein() -> None:
    """Run CLI coding agents in parallel, land only checked work, and leave evidence that verifies offline.

    With no command it is `run`: `bernstein -g "Add JWT auth"` plans and runs a goal, and `bernstein` alone works
    through the backlog.

    \b
    Exit codes: 0 done or verified; 1 a task failed or the evidence is bad;
    2 wrong usage, input or set-up; 3 undecided until a person acts.
    """


def main() -> None:
    """Run the command line, and turn an expected error into a message and an exit code."""
    startup.restart_in_utf8_mode()
    # Modules that a command imports later also allocate many long-lived objects. The default threshold is 700.
    gc.set_threshold(20_000)
    startup.open_closed_streams()
    startup.set_output_encoding()
    try:
        _run_command()
    except (BernsteinError, OSError) as error:
        from bernstein.api.launcher import report_error
        from bernstein.cli.terminal import show_on_stderr

        where = f"{os.fsdecode(error.filename)}: " if isinstance(error, OSError) and error.filename else ""
        message = f"{where}{getattr(error, 'strerror', None) or error}"
        report_error(message, type(error))
        show_on_stderr(f"error: {message}")
        sys.exit(getattr(error, "exit_code", 1))
    finally:
        gc.freeze()  # The process is about to end, so a last collection would only take time.
