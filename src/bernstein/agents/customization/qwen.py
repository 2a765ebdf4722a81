"""Customizes Qwen Code, whose manifest sets the repository's settings aside and turns hooks off."""

import re

from bernstein.agents.customization.markdown import declares_programs
from bernstein.agents.customization.path_rules import read_patterns
from bernstein.agents.customization.program import Changes, Program, Sources
from bernstein.agents.customization.settings import Settings, keys, merge
from bernstein.config.project_folder import in_enclosing_folders


class QwenCode(Program):
    """Qwen Code's settings, and how to pass them on."""

    home_settings = ".qwen/settings.json"
    project_settings = (home_settings,)
    harmless = keys(
        r"\$schema \$version context disableAllHooks",
        general=keys("outputLanguage gitCoAuthor"),
        mcp=keys("allowed excluded"),
        model=keys("maxSessionTurns chatCompression"),
        permissions=keys("allow ask deny"),
        skills=keys("disabled"),
        tools=keys("allowed core exclude disabled useRipgrep"),
    )
    restrictions = keys("", mcp=keys("excluded"), permissions=keys("ask deny"), tools=keys("core exclude disabled"))
    may_hide = (".qwen/agents",)
    joined = re.compile("ask|deny|exclude|excluded|disabled")

    def unreadable(self, settings: Settings) -> list[str]:
        return read_patterns(settings)

    def changes(self, sources: Sources) -> Changes:
        changes = Changes(settings=merge(*(layer.harmless for layer in sources.layers), joined=self.joined))
        if sources.is_trusted:
            changes.overrides = {"disableAllHooks": False}
            return changes
        # No setting keeps a sub-agent from starting its own servers.
        tree = sources.tree
        folders = in_enclosing_folders(sources.project_folder, [".qwen/agents"])
        names = (name for folder in folders for name in tree.names_in(folder))
        changes.set_aside = [tree.resolve(name) or name for name in names if declares_programs(tree.text(name))]
        return changes
