"""Customizes Codex.

Codex reads a repository's settings, rules and sub-agents only if it trusts the project, and then also starts the
repository's MCP servers. Until `bernstein trust`, Bernstein gives Codex the harmless part of them as the user's own.
"""

import json
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bernstein.agents.access.variables import SYSTEM_SETTINGS, path_from_variable, table
from bernstein.agents.customization.program import Changes, Layer, Program, Sources
from bernstein.agents.customization.settings import Settings, inline_toml, keys, merge, render_settings, strings
from bernstein.agents.customization.trees import FileTree
from bernstein.config.project_folder import in_enclosing_folders

_INSTRUCTIONS_KEY = "model_instructions_file"
_SUB_AGENTS = ".codex/agents"
_NEVER_FOLLOWED = ("web_search", "notify", "plugins", "marketplaces")
"""Codex takes no `notify` from a project, and loads only the plugins that a person has installed in its home folder."""


def _files_in(tree: FileTree, project_folder: str, folder: str, suffix: str) -> list[str]:
    """Return the files of one kind in the project's folder and in those above it, weakest first."""
    folders = in_enclosing_folders(project_folder, [folder])[::-1]
    return [name for each in folders for name in tree.names_in(each) if name.endswith(suffix)]


def _rules(tree: FileTree, project_folder: str) -> list[str]:
    return [tree.text(name) for name in _files_in(tree, project_folder, ".codex/rules", ".rules")]


def _instructions_file(layer: Layer) -> list[str]:
    """Return the file that replaces Codex's own instructions, from the repository's root, if the layer names one."""
    names = strings(layer.harmless.get(_INSTRUCTIONS_KEY))
    return [posixpath.normpath(posixpath.join(posixpath.dirname(layer.name), name)) for name in names[:1]]


def _rule_text(rule: Any) -> str:
    """Return one of the `prefix_rules` of an administrator's `requirements.toml` as a line of a rules file."""
    words = rule.get("pattern") if isinstance(rule, dict) else None
    if not isinstance(words, list):
        return ""
    pattern = [word.get("token") or word.get("any_of") if isinstance(word, dict) else word for word in words]
    fields = {"pattern": pattern} | {key: rule[key] for key in ("decision", "justification") if key in rule}
    arguments = (f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in fields.items())
    return f"prefix_rule({', '.join(arguments)})\n"


class Codex(Program):
    """Codex's settings, and how to pass them on."""

    home_settings = ".codex/config.toml"
    project_settings = (home_settings,)
    harmless = keys(
        r"""name description nickname_candidates (developer_)?instructions model_instructions_file compact_prompt model
        review_model (plan_mode|model)_reasoning_(effort|summary) model_verbosity model_context_window personality
        model_auto_compact_token_limit model_supports_reasoning_summaries (hide|show_raw)_agent_reasoning
        project_doc_(max_bytes|fallback_filenames) project_root_markers tool_output_token_limit allow_login_shell
        approval_policy sandbox_mode sandbox_workspace_write background_terminal_max_timeout file_opener tui notice""",
        agents=keys("enabled max_\\w+ job_max_runtime_seconds default_subagent_\\w+"),
        features=keys("multi_agent shell_tool shell_snapshot unified_exec view_image goals"),
        rules=keys("prefix_rules"),
        shell_environment_policy=keys("inherit exclude include_only ignore_default_excludes filters"),
        skills=keys("config bundled include_instructions"),
        tools=keys("view_image"),
    )
    read_only_mode = ("sandbox_mode", "read-only")
    limits_on_programs = re.compile(r"allow_managed_hooks_only|mcp_servers|plugins|marketplaces|features")
    keeps_to_gateway = True
    read_by_gateway = re.compile(r"model_providers?|profiles?|(openai|chatgpt)_base_url")
    has_imports = False

    def personal_path(self, name: str) -> Path:
        if not name.startswith(".codex/"):
            return super().personal_path(name)
        return path_from_variable("CODEX_HOME", Path.home() / ".codex") / name.removeprefix(".codex/")

    def managed_settings(self) -> list[Path]:
        return [SYSTEM_SETTINGS[0] / "codex" / f"{name}.toml" for name in ("config", "managed_config", "requirements")]

    def managed_files(self) -> dict[Path, str]:
        return {SYSTEM_SETTINGS[0] / "codex" / name: f".codex/{name}" for name in ("rules", "skills")}

    def _sub_agents(self, tree: FileTree, project_folder: str) -> list[Layer]:
        folders = in_enclosing_folders(project_folder, [_SUB_AGENTS])[::-1]
        names = (name for folder in folders for name in tree.names_below(folder) if name.endswith(".toml"))
        return [self.layer(name, tree.text(name)) for name in names]

    def held_back_settings(self, tree: FileTree, project_folder: str) -> Iterator[tuple[str, list[str]]]:
        yield from super().held_back_settings(tree, project_folder)
        yield from ((layer.name, layer.others) for layer in self._sub_agents(tree, project_folder) if layer.others)

    def never_followed(self, tree: FileTree, project_folder: str) -> Iterator[tuple[str, list[str]]]:
        for layer in self.project_layers(tree, project_folder):
            assert self.read_by_gateway
            if names := [key for key in layer.others if key in _NEVER_FOLLOWED or self.read_by_gateway.fullmatch(key)]:
                yield layer.name, names
        yield from ((name, []) for name in _files_in(tree, project_folder, ".agents/plugins", ".json"))

    def named_instructions(self, layer: Layer) -> list[str]:
        fallbacks = strings(layer.harmless.get("project_doc_fallback_filenames"))
        return [*(f"**/{name}" for name in fallbacks), *_instructions_file(layer)]

    def changes(self, sources: Sources) -> Changes:
        tree, folder = sources.tree, sources.project_folder
        project = self.project_layers(tree, folder)
        changes = Changes(settings=merge(*(layer.harmless for layer in sources.layers)))
        # The user's and the administrator's would name a file that the sandbox does not have.
        changes.settings.pop(_INSTRUCTIONS_KEY, None)
        changes.settings.pop("rules", None)
        for name in (name for layer in project for name in _instructions_file(layer)):
            changes.settings[_INSTRUCTIONS_KEY] = posixpath.join(sources.tree_path, name)
        if isinstance(rules := table(sources.managed, "rules").get("prefix_rules"), list):
            changes.home_files[".codex/rules/requirements.rules"] = "".join(map(_rule_text, rules)).encode()
        own_rules = _rules(tree, folder)
        other_rules = (text for each in sources.other_versions for text in _rules(each, folder))
        for number, text in enumerate(dict.fromkeys(text for text in other_rules if text not in own_rules)):
            changes.home_files[f".codex/rules/checkout-{number}.rules"] = text.encode()
        if sources.is_trusted:
            changes.settings["projects"] = {sources.tree_path: {"trust_level": "trusted"}}
            changes.args = [f"--config={key}={inline_toml(value)}" for key, value in _enforced(sources).items()]
            return changes
        for number, text in enumerate(own_rules):
            changes.home_files[f".codex/rules/project-{number}.rules"] = text.encode()
        for layer in self._sub_agents(tree, folder):
            name = layer.name[layer.name.index(f"{_SUB_AGENTS}/") :]
            changes.home_files[name] = render_settings(name, layer.harmless)
        return changes


def _enforced(sources: Sources) -> Settings:
    """Return the settings that outrank a trusted project's. Codex itself takes no provider from a project."""
    managed = {key: value for key, value in sources.managed.items() if key not in ("rules", _INSTRUCTIONS_KEY)}
    return managed | {"web_search": "disabled"}
