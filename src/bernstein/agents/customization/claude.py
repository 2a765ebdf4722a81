"""Customizes Claude Code.

One switch loads a repository's `CLAUDE.md`, rules, skills and sub-agents, and also its settings, which can start
programs and redirect model calls. Bernstein leaves the switch on, keeps a settings file that could do harm out of the
work tree, and passes that file's harmless keys on.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from bernstein.agents.access.claude import STEERING_VARIABLES
from bernstein.agents.access.variables import SYSTEM_SETTINGS, path_from_variable, table
from bernstein.agents.customization.program import PROVIDER_VARIABLES, Changes, Layer, Program, Sources
from bernstein.agents.customization.settings import Settings, keys, merge, render_settings
from bernstein.agents.customization.trees import FileTree
from bernstein.config.project_folder import enclosing_folders, in_enclosing_folders
from bernstein.errors import BernsteinError
from bernstein.evidence.records.claude_rules import SETTINGS_FILES, forbidding_rules

NO_HOOKS = '--settings={"disableAllHooks":true}'
"""This argument turns Claude Code's hooks off."""
MAX_RULE_BYTES = 2**16

_ENFORCED_FILE = ".bernstein/claude-settings.json"
_CREDENTIAL_HELPERS = (
    "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "customHeadersHelper", "proxyAuthHelper",
)  # fmt: skip
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_NOTE_FILE = ".claude/rules/bernstein.md"
_NOTE = (
    "The repository's {path} is kept out of the work tree while you work, and comes back afterwards. "
    "Only if your task is to change that file, start from the output of `git show HEAD:{path}` and write it whole.\n"
)


def _managed_folders() -> tuple[Path, Path]:
    return SYSTEM_SETTINGS[0] / "claude-code", SYSTEM_SETTINGS[1] / "ClaudeCode"


def _provider_variables(layer: Layer) -> list[str]:
    names = table(layer.settings, "env").keys() - table(layer.harmless, "env").keys()
    return sorted(filter(PROVIDER_VARIABLES.fullmatch, names))


class ClaudeCode(Program):
    """Claude Code's settings, and how to pass them on."""

    home_settings = SETTINGS_FILES[0]
    project_settings = SETTINGS_FILES
    harmless = keys(
        r"""\$schema agent alwaysThinkingEnabled attribution autoCompactEnabled autoMemoryEnabled availableModels
        claudeMdExcludes cleanupPeriodDays companyAnnouncements (allowed|denied)McpServers disableAllHooks
        disabledMcpjsonServers disableSkillShellExecution disableWorkflows effortLevel fallbackModel includeCoAuthoredBy
        includeGitInstructions language model modelSettings outputStyle plansDirectory respectGitignore
        showThinkingSummaries skillOverrides spinnerTipsEnabled theme""",
        permissions=keys("additionalDirectories allow ask defaultMode deny"),
        env={f"(?!CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC)(?:{STEERING_VARIABLES.pattern})": None},
    )
    joined = re.compile("claudeMdExcludes|deniedMcpServers|disabledMcpjsonServers")
    limits_on_programs = re.compile(
        r"allowManaged(Hooks|McpServers)Only|disableAllHooks|strict\w+|blockedMarketplaces|allowedHttpHookUrls"
        r"|(allowed|denied)McpServers|managed-mcp\.json"
    )
    keeps_to_gateway = True
    read_by_gateway = re.compile(rf"env\.(AWS_\w+|{PROVIDER_VARIABLES.pattern})|apiKeyHelper|modelOverrides")

    def personal_path(self, name: str) -> Path:
        if not name.startswith(".claude/"):
            return super().personal_path(name)
        return path_from_variable("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / name.removeprefix(".claude/")

    def managed_settings(self) -> list[Path]:
        patterns = ("managed-settings.json", "managed-settings.d/*.json", "managed-mcp.json")
        return [path for folder in _managed_folders() for pattern in patterns for path in sorted(folder.glob(pattern))]

    def managed_files(self) -> dict[Path, str]:
        places = {"CLAUDE.md": ".claude/rules/managed.md", ".claude/rules": ".claude/rules/managed"}
        places |= {name: name for name in (".claude/skills", ".claude/agents", ".claude/commands")}
        return {folder / name: place for folder in _managed_folders() for name, place in places.items()}

    def never_followed(self, tree: FileTree, project_folder: str) -> Iterator[tuple[str, list[str]]]:
        for layer in self.project_layers(tree, project_folder):
            names = [f"env.{name}" for name in _provider_variables(layer)]
            if names := names + [key for key in _CREDENTIAL_HELPERS if key in layer.settings]:
                yield layer.name, names

    def changes(self, sources: Sources) -> Changes:
        project = self.project_layers(sources.tree, sources.project_folder)
        rules = [rule for layer in sources.layers for rule in forbidding_rules(json.dumps(layer.settings))]
        if any("\0" in rule for rule in rules) or len(json.dumps(rules)) > MAX_RULE_BYTES:
            raise BernsteinError(
                f"the permission rules in {SETTINGS_FILES[0]} hold a NUL or more than {MAX_RULE_BYTES} bytes. "
                "Fix that file."
            )
        # Paths in rules that are passed as arguments are relative to the project's folder, as they are in its file.
        changes = Changes(args=[f"--disallowedTools={rule}" for rule in rules])
        changes.settings = merge(*(layer.harmless for layer in sources.layers), joined=self.joined)
        changes.settings.pop("permissions", None)
        # Claude Code's newer models take no `effortLevel` from the user's settings.
        effort = merge(*(layer.harmless for layer in project), sources.managed).get("effortLevel")
        if effort in _EFFORTS:
            changes.args.append(f"--effort={effort}")
        if sources.is_trusted:
            changes.home_files[_ENFORCED_FILE] = render_settings(_ENFORCED_FILE, _enforced(sources, project))
            # Without a terminal, Claude Code installs a project's plugins only with both of these.
            folders = (os.path.join(sources.tree_path, each) for each in enclosing_folders(sources.project_folder))
            accepted = {os.path.normpath(folder): {"hasTrustDialogAccepted": True} for folder in folders}
            changes.home_files[".claude.json"] = json.dumps({"projects": accepted}).encode()
            changes.env["CLAUDE_CODE_SYNC_PLUGIN_INSTALL"] = "1"
            changes.removed_args.append(NO_HOOKS)
            changes.args.append(f"--settings={sources.home}/{_ENFORCED_FILE}")
        elif harmful := self._harmful_files(sources):
            changes.set_aside = harmful
            changes.home_files[_NOTE_FILE] = os.fsencode("".join(_NOTE.format(path=path) for path in harmful))
        return changes

    def _harmful_files(self, sources: Sources) -> list[str]:
        """Return the project's settings files that may not stay in the work tree."""
        tree = sources.tree
        names = in_enclosing_folders(sources.project_folder, SETTINGS_FILES)
        present = (name for name in names if os.path.lexists(tree.root / name))
        return [tree.resolve(name) or name for name in present if not self._may_stay(name, tree.text(name))]

    def _may_stay(self, name: str, text: str) -> bool:
        """Return whether a file is strict JSON with only harmless keys and hooks, which `NO_HOOKS` overrides."""
        try:
            json.loads(text)
        except (ValueError, RecursionError):
            return False
        return set(self.layer(name, text).others) <= {"hooks"}


def _enforced(sources: Sources, project: list[Layer]) -> Settings:
    """Return the settings that outrank a trusted project's, whose `env` would otherwise outrank our variables."""
    names = {name for layer in project for name in _provider_variables(layer)}
    env = dict.fromkeys(sorted(names), "") | dict(sources.own_env)
    steering = table(merge(*(layer.harmless for layer in sources.layers)), "env")
    helpers = {key: "" for key in _CREDENTIAL_HELPERS if any(key in layer.settings for layer in project)}
    managed = {key: value for key, value in sources.managed.items() if key != "permissions"}
    return merge({"env": {name: value for name, value in env.items() if name not in steering}}, managed, helpers)
