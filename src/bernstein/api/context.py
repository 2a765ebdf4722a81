"""The skills and the code that an attempt from the last commit would be offered."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from bernstein.agents.catalog import built_in
from bernstein.agents.context import builder, eligible, skills
from bernstein.agents.context.index import Hit, Index
from bernstein.agents.context.skills import Shelf
from bernstein.config.fields import Remarks
from bernstein.config.job import read_settings_file
from bernstein.errors import UsageError
from bernstein.evidence.records.text import escape_path, one_line, suggestion
from bernstein.git.repository import Repository
from bernstein.lineage.sources import SKILL_FILE
from bernstein.log.store import Store


@dataclass(frozen=True)
class Found:
    hits: list[Hit]
    in_prompt: list[Hit]
    """Those that a task with just these words would be given."""
    indexed: int


class Context:
    def __init__(self, folder: Path) -> None:
        self._repo = Repository.open(folder)
        self._settings = read_settings_file(self._repo.root, None, built_in(), Remarks()).settings
        head = self._repo.resolve("HEAD")
        self._entries = self._repo.entries(head, sizes=True) if head else {}

    def search(self, query: str, limit: int) -> Found:
        if not query.strip():
            raise UsageError('the query is empty. Say what to look for, as in: bernstein search "retry on timeout"')
        root, options, path = self._repo.root, self._settings.context, None
        with contextlib.suppress(OSError, UsageError):
            Store(root).make_folders()
            path = builder.index_path(root)
        own = eligible.agents_own(self._settings.agents.values(), root)
        with contextlib.closing(Index(self._repo, path)) as index:
            files = eligible.by_name(self._entries, options.exclude, own)
            files = eligible.without_unreadable(files, self._repo, "HEAD") if files else files
            hits = index.search(files, query, max(limit, builder.MAX_CHUNKS))
        return Found(hits[:limit], builder.within(hits, options.retrieval_bytes), index.indexed)

    def shelf(self) -> Shelf:
        shelf, root = skills.read_shelf(self._repo, skills.in_skill_folders(self._entries)), self._repo.root
        on_disk = [file for folder in eligible.SKILL_FOLDERS for file in sorted(root.glob(f"{folder}/*/{SKILL_FILE}"))]
        # One agent's folder is often a link to another's.
        for file in dict.fromkeys(real if (real := one.resolve()) in on_disk else one for one in on_disk):
            if (name := escape_path(bytes(file.relative_to(root)))) not in self._entries:
                shelf.notes.append(f"{name}: left out, since it is not committed or lies behind a link.")
        if not self._settings.context.skills:
            shelf.notes.append("the settings turn skills off, so agents are offered none of these.")
        return shelf

    def skill_file(self, name: str, file: str) -> tuple[skills.Skill, bytes]:
        shelf = self.shelf()
        if (skill := shelf.skills.get(name)) is None:
            why = next((note for note in shelf.notes if f"/{name}/" in note), suggestion(name, shelf.skills))
            raise UsageError(f'there is no skill "{one_line(name)}". {why}')
        if file not in skill.files:
            raise UsageError(f'the skill {name} has no file "{one_line(file)}". {suggestion(file, skill.files)}')
        path = f"{skill.source.path}/{file}"
        if skill.source.kind == "shipped_skill":
            return skill, skills.shipped_files()[path.removeprefix("~/")]
        return skill, next(data for _, data in list(self._repo.blobs([self._entries[path].oid])))
