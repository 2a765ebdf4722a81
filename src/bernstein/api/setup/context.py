"""Shows the skills and the code that an attempt starting from the last commit would be offered."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from bernstein.agents.catalog import built_in
from bernstein.agents.context import builder, eligible, skills
from bernstein.agents.context.builder import with_line_numbers
from bernstein.agents.context.index import CodeIndex, SearchHit
from bernstein.agents.context.skills import Skill, SkillCatalog
from bernstein.config.job import read_settings_file
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.errors import UsageError
from bernstein.git.repository import Repository
from bernstein.git.sparse_checkout import checked_out
from bernstein.git.workspace.hidden_paths import HiddenPaths
from bernstein.lineage.sources import SKILL_FILE
from bernstein.log.store import Store
from bernstein.system.text import decode
from bernstein.text.display import escape_path, one_line, suggestion

__all__ = ["ProjectContext", "Skill", "skill_file_name", "with_line_numbers"]


@dataclass(frozen=True)
class SearchResult:
    """The result of a search of the committed code."""

    hits: list[SearchHit]
    in_prompt: list[SearchHit]
    """The hits that a task with exactly these words would get in its prompt."""
    indexed: int


def skill_file_name(reference: str | None, script: str | None, default: str = SKILL_FILE) -> str:
    """Return the path, inside a skill's folder, of the named reference or else the named script."""
    if reference:
        return f"references/{reference}"
    return f"scripts/{script}" if script else default


class ProjectContext:
    """The prompt context that a repository's last commit and its settings provide."""

    def __init__(self, folder: Path) -> None:
        self._repo = Repository.open(folder)
        source = read_settings_file(folder, None, built_in(), Diagnostics())
        self._settings = source.settings
        self._project_folder = source.project_folder
        head = self._repo.resolve("HEAD")
        self._entries = checked_out(self._repo, self._repo.entries(head, sizes=True)) if head else {}

    def search(self, query: str, limit: int) -> SearchResult:
        """Return the `limit` chunks of committed code that best match the query."""
        if not query.strip():
            raise UsageError('the query is empty. Say what to look for, as in: bernstein search "retry on timeout"')
        root = self._repo.root
        options = self._settings.context
        path = None  # where the index cannot be stored, it is built in memory
        with contextlib.suppress(OSError, UsageError):
            Store(root).make_folders()
            path = builder.index_path(root)
        agents_files = eligible.agent_script_paths(self._settings.agents.values(), root, self._project_folder)
        visible = HiddenPaths(self._settings.hide).visible(self._entries)
        with contextlib.closing(CodeIndex(self._repo, path)) as index:
            files = eligible.quotable_by_name(
                eligible.in_project(visible, self._project_folder), options.exclude, agents_files
            )
            files = eligible.without_unreadable(files, self._repo, "HEAD", self._project_folder) if files else files
            hits = index.search(files, query, max(limit, builder.MAX_CHUNKS))
        return SearchResult(hits[:limit], builder.hits_within_budget(hits, options.retrieval_bytes), index.indexed)

    def skill_catalog(self) -> SkillCatalog:
        """Return the shipped and the committed skills, with a note on each skill that is left out."""
        entries = skills.without_hidden_packs(skills.in_skill_folders(self._entries), HiddenPaths(self._settings.hide))
        catalog = skills.read_skill_catalog(self._repo, entries)
        root = self._repo.root
        on_disk = [file for folder in eligible.SKILL_FOLDERS for file in sorted(root.glob(f"{folder}/*/{SKILL_FILE}"))]
        # One agent's folder is often a link to another's.
        distinct = dict.fromkeys(file.resolve() if file.resolve() in on_disk else file for file in on_disk)
        for file in distinct:
            if (name := escape_path(bytes(file.relative_to(root)))) not in self._entries:
                catalog.notes.append(f"{name}: left out, since it is not committed or lies behind a link.")
        if not self._settings.context.skills:
            catalog.notes.append("the settings turn skills off, so agents are offered none of these.")
        return catalog

    def skill_file(self, name: str, file: str) -> tuple[skills.Skill, bytes]:
        """Return a skill and the bytes of one of its files."""
        catalog = self.skill_catalog()
        if (skill := catalog.skills.get(name)) is None:
            hint = next((note for note in catalog.notes if f"/{name}/" in note), suggestion(name, catalog.skills))
            raise UsageError(f'there is no skill "{one_line(name)}". {hint}')
        if file not in skill.files:
            raise UsageError(f'the skill {name} has no file "{one_line(file)}". {suggestion(file, skill.files)}')
        path = f"{skill.source.path}/{file}"
        if skill.source.kind == "shipped_skill":
            return skill, skills.shipped_files()[path.removeprefix("~/")]
        return skill, next(data for _, data in list(self._repo.blobs([self._entries[path].oid])))

    def skill_text(self, name: str, file: str) -> tuple[Skill, str]:
        """Return a skill and one of its files as text, in any encoding that Bernstein reads."""
        skill, data = self.skill_file(name, file)
        try:
            return skill, decode(data, file, [])
        except UsageError as error:
            raise UsageError(f"{skill.source.path}/{file} is not UTF-8 text. Open it with another program.") from error
