import re
import tomllib
from pathlib import Path

import click

from scripts import inventory, write_reference

ROOT = Path(__file__).parents[2]


def test_the_reference_is_what_the_commands_and_the_settings_give():
    written = {path.name: path.read_text() for path in write_reference.FOLDER.iterdir()}
    assert written == write_reference.pages(), "run `make reference`"


def test_every_command_and_flag_has_help_and_none_is_cut_short():
    for context in inventory.commands():
        flags = [flag for flag in context.command.params if isinstance(flag, click.Option) and not flag.hidden]
        assert context.command.help, context.command_path
        assert [flag.opts for flag in flags if not flag.help] == [], context.command_path
        assert not re.search(r"(?m)[a-z]\.\.\.$", context.get_help().partition("\n\n")[2]), context.command_path


def test_every_command_line_in_the_manual_names_a_command_and_its_flags():
    known = {one.command_path: one.command for one in inventory.commands()}
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("keys.example/*.md")]
    blocks = (block for page in pages for block in re.findall(r"(?s)```(?:ba)?sh\n(.*?)```", page.read_text()))
    lines = re.findall(r"(?m)^bernstein\b[^#|>&\n]*", "".join(blocks).replace("\\\n", ""))
    assert len(lines) > 80
    for line in lines:
        words = re.sub(r'"[^"]*"', "TEXT", line).split()
        name = next(name for end in (4, 3, 2, 1) if (name := " ".join(words[:end])) in known)
        command = known["bernstein run" if name == "bernstein" and re.match(r"bernstein\s*(-|$)", line) else name]
        assert not isinstance(command, click.Group), line
        flags = {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}
        assert flags <= {"--help", *(opt for flag in command.params for opt in flag.opts + flag.secondary_opts)}, line


def test_the_page_on_installing_lists_every_extra():
    table = (ROOT / "docs/installing.md").read_text().split("## Extras")[1].split("## ")[0]
    listed = re.findall(r"`([\w-]+)`", "".join(re.findall(r"(?m)^\|([^|]*)", table)))
    assert set(listed) == set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"])
