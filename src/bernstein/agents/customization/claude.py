"""Customizes Claude Code.

One switch loads a repository's `CLAUDE.md`, rules, skills and sub-agents, and also its settings, which can start
programs and redirect model calls. Bernstein leaves the switch on, keeps a settings file that could do harm out of the
work tree, and passes that file's harmless keys on.
"""

import json
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from bernstein.agents.access.claude import STEERING_VARIABLES
from bernstein.agents.access.variables import SYSTEM_SETTINGS, path_from_variable, table
from bernstein.agents.customization.markdown import has_inline_commands
from bernstein.agents.customization.path_rules import PATH_RULE, from_checkout, read_patterns
from bernstein.agents.customization.program import PROVIDER_VARIABLES, Changes, Layer, Program, Sources
from bernstein.agents.customization.settings import Settings, keys, merge, render_settings
from bernstein.agents.customization.trees import FileTree
from bernstein.config.project_folder import enclosing_folders, in_enclosing_folders
from bernstein.errors import BernsteinError
from bernstein.evidence.records.claude_rules import SETTINGS_FILES, forbidding_rules
from bernstein.git.workspace.hidden_files import note_on_hidden

NO_HOOKS = '--settings={"disableAllHooks":true}'
"""This argument turns Claude Code's hooks off."""
MAX_RULE_BYTES = 2**16

_ENFORCED_FILE = ".bernstein/claude-settings.json"
_CREDENTIAL_HELPERS = (
    "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "customHeadersHelper", "proxyAuthHelper",
)  # fmt: skip
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_NOTE_FILE = ".claude/rules/bernstein.md"
_SURVIVES_AS_ARGUMENT = re.compile(r"[^()]*(\([^()]*\))?")
"""Claude Code splits an argument at each space or comma that follows a closing bracket, even an inner one."""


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
    restrictions = keys("", permissions=keys("ask deny"))
    read_only_mode = ("permissions.defaultMode", "plan")
    has_inline_commands = True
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

    def unreadable(self, settings: Settings) -> list[str]:
        return read_patterns(settings)

    def changes(self, sources: Sources) -> Changes:
        project = self.project_layers(sources.tree, sources.project_folder)
        rules = list(dict.fromkeys(rule for layer in sources.layers for rule in _rules_of(layer, sources)))
        if any("\0" in rule for rule in rules) or len(json.dumps(rules)) > MAX_RULE_BYTES:
            raise BernsteinError(
                f"the permission rules in {SETTINGS_FILES[0]} hold a NUL or more than {MAX_RULE_BYTES} bytes. "
                "Fix that file."
            )
        # Paths in rules that are passed as arguments are relative to the project's folder, as they are in its file.
        changes = Changes(args=[f"--disallowedTools={rule}" for rule in filter(_SURVIVES_AS_ARGUMENT.fullmatch, rules)])
        others = [rule for rule in rules if not _SURVIVES_AS_ARGUMENT.fullmatch(rule)]
        enforced: Settings = {"permissions": {"deny": others}} if others else {}
        changes.settings = merge(*(layer.harmless for layer in sources.layers), joined=self.joined)
        changes.settings.pop("permissions", None)
        # Claude Code's newer models take no `effortLevel` from the user's settings.
        effort = merge(*(layer.harmless for layer in project), sources.managed).get("effortLevel")
        if effort in _EFFORTS:
            changes.args.append(f"--effort={effort}")
        if sources.is_trusted:
            changes.home_files[_ENFORCED_FILE] = render_settings(_ENFORCED_FILE, _enforced(sources, project) | enforced)
            # Without a terminal, Claude Code installs a project's plugins only with both of these.
            folders = (os.path.join(sources.tree_path, each) for each in enclosing_folders(sources.project_folder))
            accepted = {os.path.normpath(folder): {"hasTrustDialogAccepted": True} for folder in folders}
            changes.home_files[".claude.json"] = json.dumps({"projects": accepted}).encode()
            changes.env["CLAUDE_CODE_SYNC_PLUGIN_INSTALL"] = "1"
            changes.removed_args.append(NO_HOOKS)
            changes.args.append(f"--settings={sources.home}/{_ENFORCED_FILE}")
            return changes
        if enforced or NO_HOOKS in sources.argv:
            enforced["disableAllHooks"] = True
            if not _only_host_has_inline_commands(sources):
                enforced["disableSkillShellExecution"] = True
            changes.removed_args.append(NO_HOOKS)
            changes.args.append(f"--settings={json.dumps(enforced)}")
        if harmful := self._harmful_files(sources):
            changes.set_aside = harmful
            changes.home_files[_NOTE_FILE] = os.fsencode(note_on_hidden(harmful))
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


def _rules_of(layer: Layer, sources: Sources) -> Iterator[str]:
    """Yield a file's forbidding rules, and each again by the path that it has in the sandbox, if that could differ."""
    for rule in forbidding_rules(json.dumps(layer.settings)):
        yield rule
        if not (match := PATH_RULE.fullmatch(rule)):
            continue
        tool, pattern = match.groups()
        paths = from_checkout(pattern, sources.checkout)
        if re.match("/[^/]", pattern) and not _SURVIVES_AS_ARGUMENT.fullmatch(rule):
            # In our settings, such a path would not start at the project's folder.
            paths.append(posixpath.join(sources.project_folder, pattern[1:]))
        yield from (f"{tool}(/{sources.tree_path}/{path})" for path in paths)


def _only_host_has_inline_commands(sources: Sources) -> bool:
    """Return whether the user's or the administrator's skills run commands, and none of the repository's does."""
    texts = (data.decode(errors="replace") for name, data in sources.host_files.items() if name.endswith(".md"))
    if not any(map(has_inline_commands, texts)):
        return False
    tree = sources.tree
    # A link can make a skill of any file.
    names = [name for name in tree.names_below(".") if name.endswith(".md")]
    return not any(has_inline_commands(tree.text(name)) for name in names)


def _enforced(sources: Sources, project: list[Layer]) -> Settings:
    """Return the settings that outrank a trusted project's, whose `env` would otherwise outrank our variables."""
    names = {name for layer in project for name in _provider_variables(layer)}
    env = dict.fromkeys(sorted(names), "") | dict(sources.own_env)
    steering = table(merge(*(layer.harmless for layer in sources.layers)), "env")
    helpers = {key: "" for key in _CREDENTIAL_HELPERS if any(key in layer.settings for layer in project)}
    managed = {key: value for key, value in sources.managed.items() if key != "permissions"}
    return merge({"env": {name: value for name, value in env.items() if name not in steering}}, managed, helpers)
