"""The `search` and `skills` commands, which show the code and the skills that agents are offered."""

from pathlib import Path
from typing import Any

import click

from bernstein.api.formatting import one_line
from bernstein.api.setup.context import ProjectContext, Skill, skill_file_name, with_line_numbers
from bernstein.cli import options
from bernstein.cli.terminal import show, show_json, show_on_stderr, show_table, warn


@click.command()
@click.argument("query", nargs=-1, required=True)
@click.option(
    "-n", "--limit", type=click.IntRange(1, 200), default=8, metavar="N", help="How many chunks; 8 by default."
)
@options.as_json
def search(query: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Show the chunks of the last commit that best fit QUERY, and which of them a prompt would hold."""
    result = ProjectContext(Path.cwd()).search(" ".join(query), limit)
    if as_json:
        show_json(
            [
                hit.source.model_dump(mode="json", exclude={"kind"})
                | {"score": hit.score, "in_prompt": hit in result.in_prompt, "text": hit.text.decode(errors="replace")}
                for hit in result.hits
            ]
        )
        return
    for hit in result.hits:
        location = "{}:{}-{}".format(hit.source.path, *hit.source.lines or ())
        left_out = "" if hit in result.in_prompt else ", not in a prompt"
        show(f"{location}  (score {hit.score:.3g}, {hit.source.sha256[:12]}{left_out})\n{with_line_numbers(hit)}\n")
    if not result.hits:
        show_on_stderr("Nothing matches. Only committed files are searched, and not for words as common as `the`.")


@click.group()
def skills() -> None:
    """List and show the skills that agents are offered."""


def _skill_fields(skill: Skill) -> dict[str, Any]:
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
    catalog = ProjectContext(Path.cwd()).skill_catalog()
    for note in catalog.notes:
        warn(note)
    rows = [_skill_fields(skill) for skill in catalog.skills.values()]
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
    file = skill_file_name(reference, script, file)
    skill, text = ProjectContext(Path.cwd()).skill_text(name, file)
    if as_json:
        show_json(_skill_fields(skill) | {"file": file, "text": text})
        return
    show(text.rstrip("\n"))
    if others := [other for other in skill.files if other != file]:
        show_on_stderr(f"\nAlso in this skill: {one_line(', '.join(others), 2000)}")
