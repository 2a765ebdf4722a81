"""How to start an agent. A manifest is data."""

from typing import Literal

from bernstein.crypto.canonical import sha256
from bernstein.evidence.records.base import Frozen

Provider = Literal["anthropic", "openai", "gemini"]
Tier = Literal["small", "medium", "large"]
Reader = Literal["none", "claude", "codex", "gemini", "aider", "openhands"]
Driver = Literal["composio", "mock", "openai_agents", "ralphex", "rovo"]
McpStyle = Literal["claude", "codex", "gemini", "opencode"]


class Login(Frozen):
    """How an agent pays by its own login file, where no key is set. `docs/agents.md` describes the fields."""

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


class OwnKey(Frozen):
    """How an agent pays if it can only call its vendor itself. The key is then inside the sandbox."""

    variables: tuple[str, ...]
    """Any one of them will do."""
    hosts: tuple[str, ...]
    settings: tuple[str, ...] = ()
    """Further variables to pass on, which hold no secret."""


class Server(Frozen):
    """A model server of the agent's own behind the gateway, in place of the provider's usual one."""

    url: str = ""
    url_variables: tuple[str, ...] = ()
    key_variable: str = ""
    model_variable: str = ""
    certificate_variable: str = ""
    certificate_key_variable: str = ""
    authority_variable: str = ""


class Mcp(Frozen):
    """How an agent is told of MCP servers: in which program's format, and in which file of its home folder."""

    style: McpStyle
    file: str
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}  # noqa: RUF012


class Manifest(Frozen):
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
    """Paths in the work tree that it makes for itself. New files there are removed when it ends."""
    set_aside: tuple[str, ...] = ()
    """Paths of the repository's from which it would start programs. They are out of the work tree while it runs."""
    models: dict[Tier, str] = {}  # noqa: RUF012
    needs_model: bool = False
    side_models: tuple[str, ...] = ()
    login: Login | None = None
    own_key: OwnKey | None = None
    server: Server | None = None
    mcp: Mcp | None = None
    base: str = ""
    """The agent that does the work, with this one's `server` and `check`."""
    check: str = ""
    requires: tuple[str, ...] = ()
    """Further programs. `a|b` is either."""
    library: str = ""
    """A Python distribution. The command's first word stands for an interpreter that has it."""
    driver: str = ""
    """A shipped Python program that `{driver}` names, for what one command line cannot do."""
    about: str = ""
    install: str = ""
    version_args: tuple[str, ...] = ("--version",)
    note: str = ""
    unavailable: str = ""
    """Why it cannot be run."""
    successor: str = ""

    @property
    def account(self) -> str | None:
        """The name under which the gateway holds what pays for it."""
        if self.server and self.provider:
            return f"{self.provider}-{sha256(self.server.canonical())[:12]}"
        return self.provider
