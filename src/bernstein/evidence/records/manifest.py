"""Agent manifests: the data that says how to start each agent."""

from typing import Literal

from bernstein.crypto.canonical import sha256
from bernstein.evidence.records.base import FrozenModel

Provider = Literal["anthropic", "openai", "gemini"]
Tier = Literal["small", "medium", "large"]
Reader = Literal["none", "claude", "codex", "gemini", "aider", "openhands"]
Driver = Literal["composio", "mock", "openai_agents", "ralphex", "rovo"]
SettingsFormat = Literal["claude", "codex", "gemini", "kilo", "opencode", "qwen"]
McpStyle = Literal["claude", "codex", "gemini", "opencode"]
ToolKind = Literal["shell", "read", "write", "fetch", "mcp", "other"]


class Tool(FrozenModel):
    """What one of an agent's tools does, and which of its arguments say to what."""

    kind: ToolKind
    command: str = ""
    """The argument that holds the command. A tool that takes free text has that text as the argument `input`."""
    paths: tuple[str, ...] = ()
    """The arguments that hold a path or a list of paths."""
    patch: str = ""
    """The argument that holds a patch in the format of Codex's `apply_patch`."""
    folder: str = ""
    """The argument that holds the folder in which the tool works, if that is not the agent's own."""
    script: bool = False
    """The command is a program that calls the agent's other tools."""


class Login(FrozenModel):
    """How an agent pays with its own login file when no API key is set. `docs/agents.md` describes the fields."""

    file: str
    folder_variable: str = ""
    hosts: tuple[str, ...]
    refresh_host: str
    refresh_token: str
    refreshed: tuple[str, ...]
    shown: tuple[str, ...]
    variables: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    home_files: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    at_gateway: bool = False
    """The login is that of Claude Code, Codex or Gemini CLI, which the gateway holds. Any other is copied inside."""


class OwnKey(FrozenModel):
    """How an agent pays if it cannot use the gateway's routes and must call its vendor itself."""

    variables: tuple[str, ...]
    """The variables that can hold the key. Any one of them is enough."""
    hosts: tuple[str, ...]
    settings: tuple[str, ...] = ()
    """Further variables to pass on, which hold no secret."""
    at_proxy: bool = False
    """The agent gets a placeholder, and the proxy puts the key in. Otherwise the key enters the sandbox."""
    json_field: str = ""
    """The field that holds the key, if the variable holds a JSON object."""


class Server(FrozenModel):
    """A model server that the gateway calls for this agent, in place of the provider's usual one."""

    url: str = ""
    url_variables: tuple[str, ...] = ()
    key_variable: str = ""
    model_variable: str = ""
    certificate_variable: str = ""
    certificate_key_variable: str = ""
    authority_variable: str = ""


class Mcp(FrozenModel):
    """How an agent is given its MCP servers: in which program's format, and in which file of its home folder."""

    style: McpStyle
    file: str
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}  # noqa: RUF012


class WhenTrusted(FrozenModel):
    """How an agent's launch changes once `bernstein trust` has pinned the repository's hooks, plugins and servers."""

    paths: tuple[str, ...] = ()
    """Where the repository declares them, besides `set_aside` and the settings of `settings_format`."""
    remove: tuple[str, ...] = ()
    add: tuple[str, ...] = ()
    env: dict[str, str] = {}  # noqa: RUF012


class Manifest(FrozenModel):
    """How to start one agent CLI. `docs/agents.md` describes the fields and their placeholders."""

    command: tuple[str, ...] = ()
    """Empty only until `base` is resolved, or where the agent is `unavailable`."""
    model_args: tuple[str, ...] = ()
    prompt_args: tuple[str, ...] = ()
    provider: Provider | None = None
    env: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    home_files: dict[str, str] = {}  # noqa: RUF012
    reader: Reader = "none"
    litter: tuple[str, ...] = ()
    """The paths in the work tree that the agent creates for its own use. New files there are removed when it ends."""
    set_aside: tuple[str, ...] = ()
    """The repository's paths from which the agent would start programs. They are moved away while it runs."""
    when_trusted: WhenTrusted | None = None
    instructions: tuple[str, ...] = ()
    """The repository's paths from which the agent can load instructions. A leading `**/` stands for any folder."""
    personal: tuple[str, ...] = ()
    """The paths in the user's home folder that hold personal instructions for the agent."""
    settings_format: SettingsFormat | None = None
    """The program whose settings the agent reads. It gets the harmless keys of the repository's settings."""
    models: dict[Tier, str] = {}  # noqa: RUF012
    default_model: str = ""
    """The model that the user's own configuration of the agent names. It outranks `models`."""
    needs_model: bool = False
    side_models: tuple[str, ...] = ()
    login: Login | None = None
    own_key: OwnKey | None = None
    server: Server | None = None
    mcp: Mcp | None = None
    tools: dict[str, Tool] = {}  # noqa: RUF012
    """The agent's tools by name. A name with `{server}` and `{tool}` stands for those of MCP servers."""
    without_scripts: tuple[str, ...] = ()
    """What is put before the command so that the agent makes single calls, when a rule about tools is in force."""
    base: str = ""
    """Another agent that does the work, with this manifest's `server` and `check`."""
    check: str = ""
    requires: tuple[str, ...] = ()
    """Other programs that the agent needs. `a|b` means either one."""
    library: str = ""
    """A Python distribution that the agent needs. The command's first word stands for an interpreter that has it."""
    driver: str = ""
    """A shipped Python program that `{driver}` expands to, for an agent that one command line cannot drive."""
    about: str = ""
    install: str = ""
    version_args: tuple[str, ...] = ("--version",)
    note: str = ""
    unavailable: str = ""
    """The reason why the agent cannot be run, if it cannot."""
    successor: str = ""

    @property
    def account(self) -> str | None:
        """The name under which the gateway holds the credentials for this agent."""
        if self.server and self.provider:
            return f"{self.provider}-{sha256(self.server.canonical())[:12]}"
        return self.provider
