"""What Bernstein must know of an agent's program in order to give it the harmless part of some settings."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from bernstein.agents.customization.settings import Keys, Settings, parse_settings, split
from bernstein.agents.customization.trees import FileTree, FolderTree
from bernstein.config.project_folder import in_enclosing_folders

PROVIDER_VARIABLES = re.compile(
    r"(ANTHROPIC|OPENAI|GOOGLE|GEMINI|CODE_ASSIST|CLOUD_ML|VERTEX|CLAUDE_CODE_(USE|SKIP|OAUTH|API|CLIENT|CUSTOM))_\w+"
    r"|AWS_BEARER_TOKEN_BEDROCK|CLAUDE_CONFIG_DIR|(?i:(https?|all|no)_proxy)"
)
"""The variables that could move an agent's model calls, or change who pays. A repository never sets them."""


class Layer(NamedTuple):
    """One settings file."""

    name: str
    settings: Settings
    """The whole file, which is empty if it is malformed."""
    harmless: Settings
    others: list[str]
    """The dotted names of the keys that are not known to be harmless."""


@dataclass(frozen=True)
class Sources:
    """Everything that customizes the program for one attempt."""

    tree: FolderTree
    project_folder: str
    tree_path: str
    """Where the agent sees the work tree."""
    home: str
    layers: list[Layer]
    """The settings of the user, the project and the administrator, weakest first."""
    managed: Settings
    """The harmless part of the administrator's settings."""
    host_files: Mapping[str, bytes]
    """The user's and the administrator's files, by their paths in the sandbox's home folder."""
    is_trusted: bool
    own_env: Mapping[str, str]
    """The variables that Bernstein gives the agent."""
    argv: Sequence[str]
    checkout: Path
    """The root of the user's own copy of the repository."""
    other_versions: Sequence[FileTree]
    """The checkout, and the commit beneath any kept work. Their restrictions hold as well as the work tree's."""


@dataclass
class Changes:
    """How an attempt's launch differs from what the agent's manifest says."""

    args: list[str] = field(default_factory=list)
    removed_args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    home_files: dict[str, bytes] = field(default_factory=dict)
    set_aside: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=dict)
    """What goes into the user's settings in the sandbox, beneath the manifest's own."""
    overrides: Settings = field(default_factory=dict)
    """What goes there above the manifest's own."""


class Program:
    """An agent's program whose settings Bernstein does not read. A subclass describes one whose settings it does."""

    home_settings: ClassVar[str] = ""
    """The user's settings file, from the home folder."""
    project_settings: ClassVar[tuple[str, ...]] = ()
    """The project's settings files, weakest first."""
    harmless: ClassVar[Keys] = {}
    """The keys that start no program, hold no secret and choose no provider."""
    restrictions: ClassVar[Keys] = {}
    """Those of the harmless keys that forbid something."""
    read_only_mode: ClassVar[tuple[str, str] | None] = None
    """The dotted key and the value that keep the plain agent from writing. The manifest's command outranks them."""
    may_hide: ClassVar[tuple[str, ...]] = ()
    """The project's paths that `changes` may set aside without telling the agent itself."""
    has_inline_commands: ClassVar[bool] = False
    """Whether the program runs the commands in a skill's text as it loads the skill."""
    joined: ClassVar[re.Pattern[str] | None] = None
    """The keys whose lists add up from one layer to the next."""
    limits_on_programs: ClassVar[re.Pattern[str] | None] = None
    """The administrator's keys and files that limit hooks, plugins or MCP servers."""
    read_by_gateway: ClassVar[re.Pattern[str] | None] = None
    """The administrator's keys that choose a provider, which `agents.access` follows or refuses."""
    keeps_to_gateway: ClassVar[bool] = False
    """Whether `changes` makes the gateway outrank a provider that a trusted project chooses."""
    has_imports: ClassVar[bool] = True

    def personal_path(self, name: str) -> Path:
        """Return where the user keeps what the program, by default, finds at this path of the home folder."""
        return Path.home() / name

    def managed_settings(self) -> list[Path]:
        """Return the administrator's settings files, weakest first."""
        return []

    def managed_files(self) -> dict[Path, str]:
        """Return the administrator's other files and folders, each with its place in the sandbox's home folder."""
        return {}

    def layer(self, name: str, text: str) -> Layer:
        """Read one settings file."""
        settings = parse_settings(name, text)
        if settings is None:
            return Layer(name, {}, {}, ["malformed"] if text.strip() else [])
        return Layer(name, settings, *split(settings, self.harmless))

    def project_layers(self, tree: FileTree, project_folder: str) -> list[Layer]:
        """Return the settings in the project's folder and in those above it, weakest first."""
        names = in_enclosing_folders(project_folder, self.project_settings[::-1])[::-1]
        return [self.layer(name, tree.text(name)) for name in names if tree.resolve(name)]

    def restricting_layers(self, version: FileTree, tree: FileTree, project_folder: str) -> Iterator[Layer]:
        """Yield the restrictions in those settings of another version of the project that the work tree lacks."""
        present = self.project_layers(tree, project_folder)
        for layer in self.project_layers(version, project_folder):
            if layer not in present and (kept := split(layer.harmless, self.restrictions)[0]):
                yield Layer(layer.name, kept, kept, [])

    def unreadable(self, settings: Settings) -> list[str]:
        """Return the patterns of the files that these settings forbid reading, as Claude Code's rules spell them."""
        return []

    def ignore_files(self, settings: Settings) -> list[str]:
        """Return the further ignore files that these settings name."""
        return []

    def held_back_settings(self, tree: FileTree, project_folder: str) -> Iterator[tuple[str, list[str]]]:
        """Yield each of the project's settings files that has more than harmless keys, with those other keys."""
        return ((layer.name, layer.others) for layer in self.project_layers(tree, project_folder) if layer.others)

    def passed_on(self, tree: FileTree, project_folder: str) -> list[str]:
        """Return the project's files that take full effect, even if the manifest sets them aside."""
        return [layer.name for layer in self.project_layers(tree, project_folder) if not layer.others]

    def never_followed(self, tree: FileTree, project_folder: str) -> Iterator[tuple[str, list[str]]]:
        """Yield the project's files and keys that take no effect even under trust, since the gateway decides them."""
        return iter(())

    def named_instructions(self, layer: Layer) -> list[str]:
        """Return the further instruction files that these settings of the project's name."""
        return []

    def changes(self, sources: Sources) -> Changes:
        """Return how to launch the program so that it follows the sources.

        Raises:
            BernsteinError: A restriction cannot be passed on.
        """
        return Changes()
