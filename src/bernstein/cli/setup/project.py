"""`init`, `trust` and `demo`."""

import os
from pathlib import Path

import click

from bernstein.api.project import Project
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json


@click.command()
@click.option(
    "--dir",
    "folder",
    default=".",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The repository.",
)
@click.option(
    "--new-log", is_flag=True, help="Set the log aside, as it is, and begin another: for lost keys or damage."
)
@options.sandbox
@options.image
@options.allow_index
@options.as_json
def init(
    folder: Path, new_log: bool, sandbox: str | None, image: str | None, allow_index: tuple[str, ...], as_json: bool
) -> None:
    """Make keys, the state folder .sdd/ and, if there is none, a bernstein.yaml with the project's checks.

    It runs each check in the sandbox, and says what is wrong.

    --sandbox, --image and --allow-index are remembered for this repository, outside it. With no --allow-index, the
    indexes are those that your own pip and npm configuration names.
    """
    os.chdir(folder)
    done = Project(Path.cwd()).init(new_log=new_log, sandbox=sandbox, image=image, allow_index=allow_index)
    indexes = [rule for rule in done.standing.allow_index if rule != "none"]
    gates = {report.check.name: report.check.target for report in done.checks if report.usable}
    if as_json:
        places = {"state_dir": done.state_dir, "key_dir": done.key_dir, "settings": done.settings}
        fields = {name: str(path) for name, path in places.items()}
        standing = {
            "allow_index": indexes,
            "sandbox": done.standing.sandbox or "bubblewrap",
            "image": done.standing.image,
        }
        show_json({**fields, "settings_created": done.created, "gates": gates, "left_out": done.left_out, **standing})
        return
    if new_log:
        show("A new log has begun. Any earlier one is kept in .sdd/audit/earlier/, and `audit verify` names it.")
    show(f"Evidence: {done.state_dir} (git ignores it)")
    show(f"Keys:     {done.key_dir} (back them up; give reviewers the output of `bernstein keys export`)")
    show(f"Settings: {done.settings} ({'new' if done.created else 'kept as it is'})")
    for report in done.checks:
        show(f"  {report.check.name}: {report.check.target}")
        show(f"    {report.status}: {report.detail}. {report.remedy}".rstrip())
    if done.not_tried:
        show(f"  No check was tried: {done.not_tried}")
    elif not done.checks:
        show("  No check is on. Name one under quality_gates, or work will land unchecked.")
    show(f"Indexes:  {', '.join(indexes) or 'none, so no task can install a dependency; --allow-index HOST adds one'}")
    if done.standing.sandbox == "worktree":
        show("Sandbox:  none. Agents and checks run unconfined, until `bernstein init --sandbox bubblewrap`.")
    elif done.standing.sandbox not in (None, "bubblewrap"):
        show(
            f"Sandbox:  {done.standing.sandbox}, with {done.standing.image or 'no image yet: bernstein sandbox build'}"
        )
    show("Next: write a plan, and try `bernstein run plan.yaml --dry-run`.")


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("--revoke", is_flag=True, help="Take the pin away.")
@click.option("--no-decrypt", is_flag=True, help="Keep showing agents filtered files as git stores them.")
@options.as_json
def trust(file: Path | None, revoke: bool, no_decrypt: bool, as_json: bool) -> None:
    """Let FILE (default: bernstein.yaml) widen what runs may do, until it changes. Read it first.

    FILE may be a plan, which may then show agents untracked files, and run on a schedule after an agent's edit.
    """
    project = Project(Path.cwd())
    if file and (plan := project.trust_plan(file, revoke=revoke)):
        widens = [f"context_files, even if untracked: {', '.join(plan[1])}"] if plan[1] else []
        return _show_pin(file.resolve(), plan[0], widens, revoke=revoke, as_json=as_json)
    source, hooks = project.trust(file, revoke=revoke)
    prices = source.settings.prices
    widens = source.settings.wishes.described() + [f"prices, even below the list: {', '.join(prices)}"] * bool(prices)
    widens += [f"hooks.{hook.event}: {hook.script} runs on the host, as you" for hook in hooks.firing if hook.host]
    widens += [f"these files of hooks, as they are now: {', '.join(hooks.files)}"] * bool(hooks.files)
    if filters := project.allow_decrypting(source, allowed=not (revoke or no_decrypt)):
        widens.append(f"agents read and edit the files of these git filters decrypted: {', '.join(filters)}")
    settings = source.settings
    shown = {
        "context_files": settings.shared.context_files,
        "worktree_setup.copy_files": settings.copy_files,
        "worktree_setup.symlink_dirs": settings.shared_dirs,
    }
    widens += [f"{key}, even if untracked: {', '.join(names)}" for key, names in shown.items() if names]
    return _show_pin(source.path, source.sha256, widens, revoke=revoke, as_json=as_json)


def _show_pin(path: Path, digest: str, widens: list[str], *, revoke: bool, as_json: bool) -> None:
    if as_json:
        show_json({"path": str(path), "sha256": digest, "trusted": not revoke, "widens": widens})
    elif revoke:
        show(f"{path} is no longer trusted.")
    else:
        show(f"Trusted {path} (SHA-256 {digest[:16]}), until it changes.")
        show("It allows:" if widens else "It widens nothing.")
        for line in widens:
            show(f"  {' '.join(line.split())}")


@click.command()
@click.option("--keep", is_flag=True, help="Keep the scratch repository, to look around in.")
def demo(keep: bool) -> None:
    """Run a real plan in a scratch repository, with a scripted agent and model. Needs no key and no network."""
    from bernstein.features.demo.tour import give_tour

    give_tour(show, keep=keep)
