"""Customizes OpenCode and Kilo, which is built on it.

Each imports a repository's plugins whatever its flags say, so its manifest sets the repository's whole folder aside.
Bernstein gives it that folder's Markdown and skills, and the harmless settings, as the user's own.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import ClassVar

from bernstein.agents.access.variables import table
from bernstein.agents.customization.program import Changes, Layer, Program, Sources
from bernstein.agents.customization.settings import Settings, keys, merge, strings
from bernstein.agents.customization.trees import FileTree
from bernstein.agents.settings_files import read_settings_bytes
from bernstein.config.project_folder import in_enclosing_folders

_FOLDERS = ("agent", "agents", "command", "commands", "skill", "skills")


class OpenCode(Program):
    """OpenCode's settings, and how to pass them on."""

    folder = ".opencode"
    home_settings = ".config/opencode/opencode.json"
    project_settings: ClassVar[tuple[str, ...]] = (
        "opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc",
    )  # fmt: skip
    harmless = keys(r"\$schema agent command compaction default_agent instructions permission tools watcher")
    restrictions = keys("permission tools")
    joined = re.compile("instructions")

    def _instruction_files(self, tree: FileTree, project_folder: str) -> Iterator[tuple[str, str]]:
        """Yield each file of the sub-agents, commands and skills, with its path in the folder of settings."""
        for folder in in_enclosing_folders(project_folder, [self.folder])[::-1]:
            for name in (name for kind in _FOLDERS for name in tree.names_below(f"{folder}/{kind}")):
                yield name, name.removeprefix(f"{folder}/")

    def passed_on(self, tree: FileTree, project_folder: str) -> list[str]:
        names = [name for name, _ in self._instruction_files(tree, project_folder)]
        return names + super().passed_on(tree, project_folder)

    def named_instructions(self, layer: Layer) -> list[str]:
        # A glob stands for the whole of the folder that it begins in.
        patterns = (re.split(r"[^/]*[*?{\[]", name)[0] for name in strings(layer.harmless.get("instructions")))
        folder = layer.name.rpartition("/")[0].removesuffix(self.folder)
        return [posixpath.join(folder, pattern).rstrip("/") for pattern in patterns if pattern]

    def unreadable(self, settings: Settings) -> list[str]:
        read = table(settings, "permission").get("read")
        rules = read if isinstance(read, dict) else {"*": read}
        patterns = [re.sub(r"^\$HOME/", "~/", pattern) for pattern, rule in rules.items() if rule in ("deny", "ask")]
        # Here one slash begins an absolute path, and a star also matches slashes.
        patterns = [f"/{pattern}" if pattern.startswith("/") else pattern for pattern in patterns]
        return patterns + [re.sub(r"\*+", "*/**/*", pattern, count=1) for pattern in patterns if "*" in pattern]

    def changes(self, sources: Sources) -> Changes:
        if sources.is_trusted:
            return Changes()
        changes = Changes(settings=merge(*(layer.harmless for layer in sources.layers), joined=self.joined))
        home_folder = posixpath.dirname(self.home_settings)
        for name, place in self._instruction_files(sources.tree, sources.project_folder):
            changes.home_files[f"{home_folder}/{place}"] = read_settings_bytes(sources.tree.root / name)
        return changes


class Kilo(OpenCode):
    """Kilo's settings, which are OpenCode's under other names."""

    folder = ".kilo"
    home_settings = ".config/kilo/kilo.json"
    project_settings = (
        "opencode.json", "opencode.jsonc", "kilo.json", "kilo.jsonc", ".kilo/kilo.json", ".kilo/kilo.jsonc",
    )  # fmt: skip
