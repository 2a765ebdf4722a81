"""Reads skill packs in the Agent Skills layout: a folder with a SKILL.md, whose front matter names and describes it.

A project's skills are read from a commit, so a work tree of that commit holds exactly the files that were recorded.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pydantic import Field

from bernstein.agents.context.eligible import SKILL_FOLDERS
from bernstein.config.reading import document
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, YamlModel, read_model
from bernstein.config.reading.types import Stripped
from bernstein.config.reading.unknown_keys import UnknownKeys
from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.sources import Source
from bernstein.git.repository import Repository, TreeEntry
from bernstein.git.workspace.hidden_paths import HiddenPaths
from bernstein.lineage.sources import SKILL_FILE, files_below, pack_digest
from bernstein.system.text import decode
from bernstein.text.credentials import find_credentials
from bernstein.text.display import one_line

MAX_SKILLS = 100
MAX_FILE_BYTES = 2**20
MAX_FRONT_MATTER_CHARS = 20_000
MAX_PACK_BYTES = 64 * 2**20
MAX_DESCRIPTION_CHARS = 1024
SKILLS_IN_HOME = ".bernstein/skills"
"""Where an agent finds the shipped skills, below its home folder."""

_SHIPPED = Path(__file__).with_name("shipped")
_SKILL_PATH = re.compile(rf"({'|'.join(map(re.escape, SKILL_FOLDERS))})/([^/]+)/{re.escape(SKILL_FILE)}", re.IGNORECASE)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*(\n.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_UNQUOTED_VALUE = re.compile(
    r"^((?:description|argument-hint|compatibility|when_to_use):[ \t]+)([^\s\"'|>].*)$", re.MULTILINE
)


class _FrontMatter(YamlModel):
    """The keys of a SKILL.md that Bernstein uses. The format belongs to others, who add keys of their own."""

    subject = "the front matter"
    unknown_keys = UnknownKeys.IGNORE

    description: str = Field(examples=["`description:`, with what the skill does and when to use it"])
    name: Stripped = ""
    disable_model_invocation: bool = False


@dataclass(frozen=True)
class Skill:
    """One skill pack that can be offered to an agent."""

    name: str
    description: str
    source: Source
    files: Mapping[str, str]
    """The digest of each file, by its path in the pack."""


@dataclass
class SkillCatalog:
    """The skills that are on offer, by name, and what was wrong with the others."""

    skills: dict[str, Skill] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What was left out and why, and what departs from the specification."""
    unusable: int = 0
    """How many packs were left out because of a fault or a limit."""


@cache
def shipped_files() -> dict[str, bytes]:
    """Return the files of the shipped skills, by their paths from an agent's home folder.

    They are read only once, so that what an agent gets is what was recorded.
    """
    paths = (path for path in sorted(_SHIPPED.rglob("*")) if path.is_file() and "__pycache__" not in path.parts)
    return {f"{SKILLS_IN_HOME}/{path.relative_to(_SHIPPED)}": path.read_bytes() for path in paths}


@cache
def _shipped_skills() -> list[Skill]:
    skills = []
    files = shipped_files()
    for folder in (path.rpartition("/")[0] for path in files if path.endswith(f"/{SKILL_FILE}")):
        digests = {
            path[len(folder) + 1 :]: sha256(data) for path, data in files.items() if path.startswith(f"{folder}/")
        }
        skills.append(_parse_skill(f"~/{folder}", files[f"{folder}/{SKILL_FILE}"], digests, [], shipped=True))
    return [skill for skill in skills if skill]


def is_skill_file(path: str) -> bool:
    """Return whether the path is that of a skill's SKILL.md, in any letter case."""
    return bool(_SKILL_PATH.fullmatch(path))


def in_skill_folders(entries: Mapping[str, TreeEntry]) -> dict[str, TreeEntry]:
    return {path: entry for path, entry in entries.items() if path.startswith(SKILL_FOLDERS)}


def without_hidden_packs(entries: Mapping[str, TreeEntry], hidden: HiddenPaths) -> dict[str, TreeEntry]:
    """Leave out each pack that has a hidden file. An agent would not get the pack that its digest describes."""
    hidden_paths = hidden.among(entries)
    packs = (f"{path.rpartition('/')[0]}/" for path in entries if is_skill_file(path))
    incomplete = tuple(pack for pack in packs if any(path.startswith(pack) for path in hidden_paths))
    return {path: entry for path, entry in entries.items() if not path.startswith(incomplete)}


def read_skill_catalog(repo: Repository | None, entries: Mapping[str, TreeEntry]) -> SkillCatalog:
    """Return the project's skills, and the shipped ones that they do not replace.

    A bad pack is left out with a note, and does not stop the run.
    """
    paths = [path for folder in SKILL_FOLDERS for path in entries if path.startswith(folder) and is_skill_file(path)]
    catalog = SkillCatalog(unusable=len(paths[MAX_SKILLS:]))
    if catalog.unusable:
        catalog.notes.append(f"{paths[MAX_SKILLS]}: it and those after it are over the limit of {MAX_SKILLS} skills.")
    for path in paths[:MAX_SKILLS]:
        assert repo
        try:
            skill = _read_committed_skill(repo, entries, path, catalog.notes)
        except UsageError as error:
            catalog.notes.append(f"{error} The skill is left out.")
            catalog.unusable += 1
            continue
        if skill and (first := catalog.skills.setdefault(skill.name, skill)) is not skill:
            catalog.notes.append(f"{path}: left out, since {first.source.path} has the same name.")
    catalog.skills = dict(sorted(({skill.name: skill for skill in _shipped_skills()} | catalog.skills).items()))
    return catalog


def _read_committed_skill(
    repo: Repository, entries: Mapping[str, TreeEntry], path: str, notes: list[str]
) -> Skill | None:
    """Read the committed pack whose SKILL.md is at `path`.

    Raises:
        UsageError: The pack has a symbolic link or a credential, is too large, or is invalid.
    """
    folder, _, file = path.rpartition("/")
    oids = files_below(entries, folder)
    if file != SKILL_FILE:
        raise UsageError(f"{path}: the file must be named {SKILL_FILE}, in just that case. Rename it.")
    # What a link leads to would be outside the pack's digest.
    if link := next((name for name in oids if entries[f"{folder}/{name}"].mode == "120000"), None):
        raise UsageError(f"{folder}/{link}: it is a symbolic link. Put the file itself there.")
    if entries[path].size > MAX_FILE_BYTES or sum(entries[f"{folder}/{name}"].size for name in oids) > MAX_PACK_BYTES:
        limits = f"{MAX_FILE_BYTES // 2**20} MiB for {SKILL_FILE}, or {MAX_PACK_BYTES // 2**20} MiB for a pack"
        raise UsageError(f"{path}: over the limit of {limits}. Make it smaller.")
    if file not in oids:
        return None
    blobs = dict(repo.blobs(set(oids.values())))
    if credentials := find_credentials(path.encode() + b" " + blobs[oids[file]]) or find_credentials(blobs[oids[file]]):
        raise UsageError(f"{path}:{credentials[0].line}: it holds a credential ({credentials[0].kind}). Take that out.")
    files = {name: sha256(blobs[oid]) for name, oid in oids.items()}
    return _parse_skill(folder, blobs[oids[file]], files, notes, shipped=False)


def _parse_skill(folder: str, data: bytes, files: dict[str, str], notes: list[str], *, shipped: bool) -> Skill | None:
    """Return the skill that a SKILL.md describes, or None if it asks not to be offered to a model.

    Small departures from the specification are noted and forgiven, as its guide for implementers asks.
    """
    path, name = f"{folder}/{SKILL_FILE}", folder.rpartition("/")[2]
    content = _parse_front_matter(decode(data, path, notes), path)
    if not re.fullmatch(r"[\w. -]{1,64}", name):
        raise UsageError(f"{path}: its folder's name must be up to 64 letters, digits and hyphens. Rename it.")
    keys = read_model(_FrontMatter, content, ReadContext())
    if not all(part.isalnum() and part == part.lower() for part in name.split("-")):
        notes.append(f"{path}: a skill's name should be lower-case letters and digits, with single hyphens between.")
    if keys.name != name:
        notes.append(f'{path}: it should say `name: {name}`, as its folder is named. It is offered as "{name}".')
    if len(keys.description.strip()) > MAX_DESCRIPTION_CHARS:
        notes.append(f"{path}: the description is cut off at the limit of {MAX_DESCRIPTION_CHARS} characters.")
    if keys.disable_model_invocation:
        notes.append(f"{path}: left out, since it says `disable-model-invocation`.")
        return None
    kind = "shipped_skill" if shipped else "skill"
    source = Source.model_validate(
        {"kind": kind, "path": folder, "sha256": pack_digest(files), "file_sha256": files[SKILL_FILE]}
    )
    return Skill(name, one_line(keys.description, MAX_DESCRIPTION_CHARS), source, files)


def _parse_front_matter(text: str, path: str) -> Node:
    if not (match := _FRONT_MATTER.match(text[:MAX_FRONT_MATTER_CHARS])):
        raise UsageError(
            f"{path}:1: no front matter within {MAX_FRONT_MATTER_CHARS} characters. "
            "Begin the file with `---`, `name:` and `description:` lines, and `---` again."
        )
    try:
        return document.parse(match[1], path)
    except UsageError:
        # "description: Use when: ..." and "argument-hint: [a] [b]" are not YAML, and other agents take them.
        quoted = _UNQUOTED_VALUE.sub(lambda line: line[1] + json.dumps(line[2], ensure_ascii=False), match[1])
        return document.parse(quoted, path)
