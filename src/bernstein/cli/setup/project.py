"""The `init`, `trust` and `demo` commands."""

import os
from pathlib import Path

import click

from bernstein.api.project import Project
from bernstein.api.setup.trust import set_trust
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, warn


@click.command()
@click.option(
    "--dir",
    "folder",
    default=".",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The project.",
)
@click.option("--here", is_flag=True, help="Make this folder a project of its own, although one above it has settings.")
@click.option(
    "--new-log", is_flag=True, help="Set the log aside, as it is, and begin another: for lost keys or damage."
)
@options.sandbox
@options.image
@options.allow_index
@options.as_json
def init(
    folder: Path,
    here: bool,
    new_log: bool,
    sandbox: str | None,
    image: str | None,
    allow_index: tuple[str, ...],
    as_json: bool,
) -> None:
    """Make keys, the state folder .sdd/ and, if there is none, a bernstein.yaml with the project's checks.

    It runs each check in the sandbox, and says what is wrong.

    --sandbox, --image and --allow-index are remembered for this repository, outside it. With no --allow-index, the
    indexes are those that your own package managers are set to use.
    """
    os.chdir(folder)
    result = Project(Path.cwd()).init(here=here, new_log=new_log, sandbox=sandbox, image=image, allow_index=allow_index)
    indexes = [rule for rule in result.operator_config.allow_index if rule != "none"]
    usable_checks = {report.check.name: report.check.target for report in result.checks if report.usable}
    if as_json:
        paths = {"state_dir": result.state_dir, "key_dir": result.key_dir, "settings": result.settings}
        fields = {name: str(path) for name, path in paths.items()}
        operator_config = {
            "allow_index": indexes,
            "sandbox": result.operator_config.sandbox or "bubblewrap",
            "image": result.operator_config.image,
        }
        show_json(
            {
                **fields,
                "settings_created": result.created,
                "gates": usable_checks,
                "left_out": result.left_out,
                **operator_config,
            }
        )
        return
    if new_log:
        show("A new log has begun. Any earlier one is kept in .sdd/audit/earlier/, and `audit verify` names it.")
    show(f"Evidence: {result.state_dir} (git ignores it)")
    show(f"Keys:     {result.key_dir} (back them up; give reviewers the output of `bernstein keys export`)")
    show(f"Settings: {result.settings} ({'new' if result.created else 'kept as it is'})")
    for report in result.checks:
        show(f"  {report.check.name}: {report.check.target}")
        show(f"    {report.status}: {report.detail}. {report.remedy}".rstrip())
    if result.not_tried:
        show(f"  No check was tried: {result.not_tried}")
    elif not result.checks:
        show("  No check is on. Name one under quality_gates, or work will land unchecked.")
    show(f"Indexes:  {', '.join(indexes) or 'none, so no task can install a dependency; --allow-index HOST adds one'}")
    for note in result.index_notes:
        show(f"  {note}")
    if result.operator_config.sandbox == "worktree":
        show("Sandbox:  none. Agents and checks run unconfined, until `bernstein init --sandbox bubblewrap`.")
    elif result.operator_config.sandbox not in (None, "bubblewrap"):
        show(
            f"Sandbox:  {result.operator_config.sandbox}, with "
            f"{result.operator_config.image or 'no image yet: bernstein sandbox build'}"
        )
    show("Next: write a plan, and try `bernstein run plan.yaml --dry-run`.")


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("--revoke", is_flag=True, help="Stop trusting FILE.")
@click.option("--no-decrypt", is_flag=True, help="Keep showing agents filtered files as git stores them.")
@click.option("--no-agent-hooks", is_flag=True, help="Keep holding back agents' hooks, plugins and MCP servers.")
@options.as_json
def trust(file: Path | None, revoke: bool, no_decrypt: bool, no_agent_hooks: bool, as_json: bool) -> None:
    """Let FILE (default: bernstein.yaml) widen what runs may do, until it changes. Read it first.

    Agents then also get the hooks, plugins and MCP servers that the last commit has for them, inside the sandbox.

    FILE may be a plan, which may then show agents untracked files, and run on a schedule after an agent's edit.
    """
    trusted = set_trust(
        Project(Path.cwd()), file, revoke=revoke, allow_decrypting=not no_decrypt, allow_agent_hooks=not no_agent_hooks
    )
    for note in trusted.agents.notes:
        warn(note)
    if as_json:
        pin = {"path": str(trusted.path), "sha256": trusted.sha256, "trusted": not revoke}
        show_json(pin | {"widens": trusted.privileges, "agent_files": trusted.agents.files})
        return
    if trusted.sha256 and revoke:
        show(f"{trusted.path} is no longer trusted.")
    elif trusted.sha256:
        show(f"Trusted {trusted.path} (SHA-256 {trusted.sha256[:16]}), until it changes.")
        show("It allows:" if trusted.privileges else "It widens nothing.")
        for privilege in trusted.privileges:
            show(f"  {' '.join(privilege.split())}")
    if trusted.agents.files and revoke:
        show("Agents no longer start the repository's hooks, plugins and MCP servers.")
    elif trusted.agents.files:
        show("Agents start the hooks, plugins and MCP servers in these files, inside the sandbox, until one changes:")
        for path, digest in trusted.agents.files.items():
            show(f"  {path} (SHA-256 {digest[:16]})")


@click.command()
@click.option("--keep", is_flag=True, help="Keep the scratch repository, to look around in.")
def demo(keep: bool) -> None:
    """Run a real plan in a scratch repository, with a scripted agent and model. Needs no key and no network."""
    from bernstein.features.demo.walkthrough import run_demo

    run_demo(show, keep=keep)
