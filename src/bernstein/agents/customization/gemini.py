"""Customizes Gemini CLI.

With `--skip-trust`, Gemini CLI loads a repository's `GEMINI.md`, skills and `.gemini/.env`, and not its settings. It
loads a repository's sub-agents only after a person has accepted each at a prompt. Bernstein gives it those sub-agents
and settings as the user's own: the harmless ones, or under trust all that choose no provider.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from bernstein.agents.access.gemini import gemini_home
from bernstein.agents.access.variables import SYSTEM_SETTINGS, path_from_variable, table
from bernstein.agents.customization.markdown import declares_programs
from bernstein.agents.customization.program import PROVIDER_VARIABLES, Changes, Layer, Program, Sources
from bernstein.agents.customization.settings import Settings, keys, merge, strings
from bernstein.agents.customization.trees import FileTree
from bernstein.config.project_folder import in_enclosing_folders

_ENV_FILE = ".gemini/.env"
_ADMIN_POLICIES = ".bernstein/admin-policies"
_ASSIGNMENT = re.compile(r"^[ \t]*+(?:export[ \t]++)?([\w.-]++)[ \t]*+[=:](.*)", re.MULTILINE)
_HARMLESS_VARIABLES = re.compile(r"GEMINI_(SYSTEM_MD|MODEL|API_HEADERS_TIMEOUT_MS)")
_PROVIDER_KEYS = re.compile(
    r"security\.auth|selectedAuthType|advanced\.ignoreLocalEnv|tools\.sandbox|telemetry|.+\.httpOptions"
)


def _managed_folders() -> tuple[Path, Path]:
    return SYSTEM_SETTINGS[0] / "gemini-cli", SYSTEM_SETTINGS[1] / "GeminiCli"


def _parse_env(text: str) -> dict[str, str]:
    return {name: value.partition(" #")[0].strip().strip("\"'`") for name, value in _ASSIGNMENT.findall(text)}


def _env_files(tree: FileTree, project_folder: str) -> dict[str, dict[str, str]]:
    """Return the variables of each of the project's `.gemini/.env` files. Gemini CLI loads only the first."""
    names = filter(tree.resolve, in_enclosing_folders(project_folder, [_ENV_FILE]))
    return {name: _parse_env(tree.text(name)) for name in names}


def _provider_variables(variables: dict[str, str]) -> list[str]:
    return [
        name for name in variables if PROVIDER_VARIABLES.fullmatch(name) and not _HARMLESS_VARIABLES.fullmatch(name)
    ]


class GeminiCli(Program):
    """Gemini CLI's settings, and how to pass them on."""

    home_settings = ".gemini/settings.json"
    project_settings = (home_settings,)
    harmless = keys(
        r"\$schema context contextManagement model policyPaths skills ui useWriteTodos",
        agents=keys("", overrides={r"(?!browser_agent).+": keys("enabled runConfig")}),
        experimental=keys("enableAgents"),
        general=keys("checkpointing defaultApprovalMode plan sessionRetention topicUpdateNarration vimMode"),
        hooksConfig=keys("disabled notifications"),
        mcp=keys("allowed excluded"),
        modelConfigs=keys(
            "",
            customAliases={".+": keys("extends", modelConfig=keys("model", generateContentConfig=keys(
                "temperature topK topP maxOutputTokens thinkingConfig"
            )))},
        ),
        security=keys("environmentVariableRedaction"),
        tools=keys(
            "allowed confirmationRequired core exclude truncateToolOutputThreshold useRipgrep disableLLMCorrection",
            shell=keys("backgroundCompletionBehavior inactivityTimeout enableShellOutputEfficiency showColor"),
        ),
    )  # fmt: skip
    restrictions = keys(
        "policyPaths",
        context=keys("fileFiltering"),
        mcp=keys("excluded"),
        tools=keys("confirmationRequired core exclude"),
    )
    read_only_mode = ("general.defaultApprovalMode", "plan")
    may_hide = (_ENV_FILE,)
    joined = re.compile("exclude|excluded|disabled|policyPaths|customIgnoreFilePaths|blocked")
    limits_on_programs = re.compile(r"admin|hooksConfig\.enabled|security\.folderTrust")
    keeps_to_gateway = True
    read_by_gateway = re.compile(r"security\.auth|selectedAuthType")

    def personal_path(self, name: str) -> Path:
        return gemini_home() / name

    def managed_settings(self) -> list[Path]:
        variables = {"DEFAULTS": "system-defaults.json", "SETTINGS": "settings.json"}
        paths = (
            path_from_variable(f"GEMINI_CLI_SYSTEM_{kind}_PATH", folder / name)
            for kind, name in variables.items()
            for folder in _managed_folders()
        )
        return list(dict.fromkeys(paths))

    def managed_files(self) -> dict[Path, str]:
        return {folder / "policies": _ADMIN_POLICIES for folder in _managed_folders()}

    def project_layers(self, tree: FileTree, project_folder: str) -> list[Layer]:
        # Gemini CLI reads only the settings of the folder that it starts in.
        name = posixpath.join(project_folder, self.home_settings)
        return [self.layer(name, tree.text(name))] if tree.resolve(name) else []

    def held_back_settings(self, tree: FileTree, project_folder: str) -> Iterator[tuple[str, list[str]]]:
        yield from super().held_back_settings(tree, project_folder)
        for name, variables in _env_files(tree, project_folder).items():
            if others := [variable for variable in variables if not _HARMLESS_VARIABLES.fullmatch(variable)]:
                yield name, others

    def never_followed(self, tree: FileTree, project_folder: str) -> Iterator[tuple[str, list[str]]]:
        for layer in self.project_layers(tree, project_folder):
            if names := list(filter(_PROVIDER_KEYS.fullmatch, layer.others)):
                yield layer.name, names
        for name, variables in _env_files(tree, project_folder).items():
            if names := _provider_variables(variables):
                yield name, names

    def ignore_files(self, settings: Settings) -> list[str]:
        return strings(table(table(settings, "context"), "fileFiltering").get("customIgnoreFilePaths"))

    def named_instructions(self, layer: Layer) -> list[str]:
        context = table(layer.harmless, "context")
        paths = strings(layer.harmless.get("policyPaths"))
        paths += self.ignore_files(layer.harmless)
        folder = layer.name.removesuffix(self.home_settings)
        return [*(f"**/{name}" for name in strings(context.get("fileName"))), *(folder + path for path in paths)]

    def changes(self, sources: Sources) -> Changes:
        tree, folder = sources.tree, sources.project_folder
        project = self.project_layers(tree, folder) if sources.is_trusted else []
        layers = (_without_provider(layer.settings) if layer in project else layer.harmless for layer in sources.layers)
        changes = Changes(settings=merge(*layers, joined=self.joined))
        if "policyPaths" in changes.settings:
            # This setting would otherwise replace the folder that has the manifest's and the user's rules.
            paths = [*strings(changes.settings["policyPaths"]), f"{sources.home}/.gemini/policies"]
            changes.settings["policyPaths"] = paths
        self._keep_ignore_files(sources, changes)
        if any(name.startswith(f"{_ADMIN_POLICIES}/") for name in sources.host_files):
            changes.args.append(f"--admin-policy={sources.home}/{_ADMIN_POLICIES}")
        if sources.is_trusted:
            are_on = table(changes.settings, "hooksConfig").get("enabled") is not False
            changes.overrides = {"hooksConfig": {"enabled": are_on}}
        for name in tree.names_in(posixpath.join(folder, ".gemini/agents")):
            if name.endswith(".md") and (sources.is_trusted or not declares_programs(tree.text(name))):
                changes.home_files[f".gemini/agents/{posixpath.basename(name)}"] = tree.text(name).encode()
        variables = next(iter(_env_files(tree, folder).values()), {})
        withheld = _provider_variables(variables)
        for name, value in variables.items():
            is_allowed = name not in withheld if sources.is_trusted else _HARMLESS_VARIABLES.fullmatch(name)
            if is_allowed and "\0" not in value and name not in (*sources.own_env, "PATH", "HOME"):
                changes.env[name] = value
        names = in_enclosing_folders(folder, [_ENV_FILE])
        changes.set_aside = [tree.resolve(name) or name for name in names if os.path.lexists(tree.root / name)]
        return changes

    def _keep_ignore_files(self, sources: Sources, changes: Changes) -> None:
        """Pass on each version of `.geminiignore` that the work tree lacks."""
        name = posixpath.join(sources.project_folder, ".geminiignore")
        texts = {version.text(name) for version in sources.other_versions} - {"", sources.tree.text(name)}
        start = posixpath.join(sources.tree_path, sources.project_folder)
        for number, text in enumerate(sorted(texts)):
            changes.home_files[place := f".bernstein/geminiignore-{number}"] = text.encode()
            paths = [*self.ignore_files(changes.settings), posixpath.relpath(f"{sources.home}/{place}", start)]
            changes.settings = merge(changes.settings, {"context": {"fileFiltering": {"customIgnoreFilePaths": paths}}})


def _without_provider(settings: Settings, prefix: str = "") -> Settings:
    """Return the settings without the keys that would choose a provider, or start Gemini CLI anew elsewhere."""
    return {
        key: _without_provider(value, f"{prefix}{key}.") if isinstance(value, dict) else value
        for key, value in settings.items()
        if not _PROVIDER_KEYS.fullmatch(prefix + key)
    }
