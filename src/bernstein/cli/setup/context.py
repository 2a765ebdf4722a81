"""`search` and `skills`: what agents are offered."""

from pathlib import Path
from typing import Any

import click

from bernstein.agents.context.builder import numbered
from bernstein.agents.context.skills import Skill
from bernstein.api.context import Context
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, show_table, tell, warn
from bernstein.errors import UsageError
from bernstein.evidence.records.text import one_line
from bernstein.system.text import decode


@click.command()
@click.argument("query", nargs=-1, required=True)
@click.option(
    "-n", "--limit", type=click.IntRange(1, 200), default=8, metavar="N", help="How many chunks; 8 by default."
)
@options.as_json
def search(query: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Show the chunks of the last commit that best fit QUERY, and which of them a prompt would hold."""
    found = Context(Path.cwd()).search(" ".join(query), limit)
    if as_json:
        show_json(
            [
                hit.source.model_dump(mode="json", exclude={"kind"})
                | {"score": hit.score, "in_prompt": hit in found.in_prompt, "text": hit.text.decode(errors="replace")}
                for hit in found.hits
            ]
        )
        return
    for hit in found.hits:
        place = "{}:{}-{}".format(hit.source.path, *hit.source.lines or ())
        left_out = ", not in a prompt" * (hit not in found.in_prompt)
        show(f"{place}  (score {hit.score:.3g}, {hit.source.sha256[:12]}{left_out})\n{numbered(hit)}\n")
    if not found.hits:
        tell("Nothing matches. Only committed files are searched, and not for words as common as `the`.")


@click.group()
def skills() -> None:
    """List and show the skills that agents are offered."""


def _fields(skill: Skill) -> dict[str, Any]:
    return {
        "name": skill.name,
        "description": skill.description,
        "shipped": skill.source.kind == "shipped_skill",
        "path": skill.source.path,
        "sha256": skill.source.sha256,
        "files": skill.files,
    }


@skills.command("list")
@options.as_json
def list_skills(as_json: bool) -> None:
    """List the shipped skills and those of the last commit, and warn of any that is left out."""
    shelf = Context(Path.cwd()).shelf()
    for note in shelf.notes:
        warn(note)
    rows = [_fields(skill) for skill in shelf.skills.values()]
    if as_json:
        show_json(rows)
        return
    table = [
        [
            row["name"],
            "shipped" if row["shipped"] else row["path"],
            row["sha256"][:12],
            one_line(row["description"], 70),
        ]
        for row in rows
    ]
    show_table([["NAME", "FROM", "DIGEST", "DESCRIPTION"], *table])


@skills.command("show")
@click.argument("name")
@click.argument("file", default="SKILL.md")
@click.option("--reference", metavar="NAME", help="The same as the FILE references/NAME.")
@click.option("--script", metavar="NAME", help="The same as the FILE scripts/NAME.")
@options.as_json
def show_skill(name: str, file: str, reference: str | None, script: str | None, as_json: bool) -> None:
    """Print the SKILL.md of the skill NAME, or another FILE of its folder."""
    file = f"references/{reference}" if reference else f"scripts/{script}" if script else file
    skill, data = Context(Path.cwd()).skill_file(name, file)
    try:
        text = decode(data, file, [])
    except UsageError as error:
        raise UsageError(f"{skill.source.path}/{file} is not UTF-8 text. Open it with another program.") from error
    if as_json:
        show_json(_fields(skill) | {"file": file, "text": text})
        return
    show(text.rstrip("\n"))
    if others := [other for other in skill.files if other != file]:
        tell(f"\nAlso in this skill: {one_line(', '.join(others), 2000)}")
