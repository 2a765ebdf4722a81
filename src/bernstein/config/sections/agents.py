"""Reads an agent's manifest: a shipped one, or an entry under `agents` in the settings.

The models here are what people write. Their `build` methods give the records in `evidence/records/manifest.py`, which
are part of the stored format and so cannot carry rules for input.
"""

import re
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from bernstein.config.common_keys import checked_name
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, SectionError, YamlModel, named_entries, read_model
from bernstein.config.reading.schema import FromNode
from bernstein.config.reading.types import (
    VARIABLE_NAME,
    Command,
    Environment,
    ModelName,
    Paths,
    Stripped,
    Words,
    built_from,
    names_matching,
)
from bernstein.evidence.records.manifest import (
    Driver,
    Login,
    Manifest,
    Mcp,
    McpStyle,
    OwnKey,
    Provider,
    Reader,
    Server,
    SettingsFormat,
    Tool,
    ToolKind,
    WhenTrusted,
)
from bernstein.evidence.records.network import NetworkRule, authority, host_and_port
from bernstein.text.display import one_line

_HOME_FILE = r"(\.?\w[\w.-]*/)*\.?\w[\w.-]*"
_PERSONAL_PATH = (
    r"(\.\w[\w-]*/)(\w[\w-]*/)?([A-Z]+(\.override)?\.md|rules|skills|agents|commands|output-styles|policies)"
)
_ALLOWED_BESIDE_BASE = {"base", "check", "server", "models", "needs_model", "requires", "about", "install", "note"}


def _check_variable_name(written: str, info: ValidationInfo) -> str:
    name = written.strip()
    if not re.fullmatch(VARIABLE_NAME, name, re.ASCII):
        # Only the start is shown, because this may be a secret that was pasted in place of its variable's name.
        raise SectionError(f'"{one_line(name, 12)}" in {info.field_name} is not the name of a variable. Write one.')
    return name


def _parse_host(written: str) -> str:
    """Return `host:port` for a host or a URL. The port is 443 unless it is given."""
    try:
        host = authority(*host_and_port(written.strip() if "://" in written else f"https://{written.strip()}"))
        NetworkRule.parse(host)
    except ValueError:
        raise SectionError(f'"{one_line(written)}" is not a host. Write one like login.example.') from None
    return host


_Variables = tuple[Annotated[str, AfterValidator(_check_variable_name)], ...]
_Host = Annotated[str, AfterValidator(_parse_host)]
_HomeFiles = Annotated[dict[str, str], names_matching(_HOME_FILE)]
_Prose = Annotated[str, AfterValidator(lambda text: " ".join(text.split()))]


class ModelsSection(YamlModel):
    """The agent's model for each size of task."""

    small: ModelName = Field(None, description="The model for small, simple tasks.")
    medium: ModelName = Field(None, description="The model for most tasks.")
    large: ModelName = Field(None, description="The model for large or complex tasks.")

    def build(self) -> dict[str, str]:
        return self.model_dump(exclude_none=True)


class LoginSection(YamlModel):
    """How the agent uses its own login file, where no provider key is set."""

    file: Stripped = Field(
        description="The JSON login file, below the home folder.", examples=["`file: .agent/login.json`"]
    )
    refresh_token: Stripped = Field(
        description="The field of the file that holds the refresh token.", examples=["`refresh_token: tokens.refresh`"]
    )
    refreshed: tuple[str, ...] = Field((), description="The other fields that a refresh rewrites.")
    folder_variable: str = Field("", description="A variable that moves the file's folder.")
    hosts: tuple[_Host, ...] = Field((), description="The hosts that the agent may reach.")
    refresh_host: _Host = Field(
        description="The host that refreshes tokens.", examples=["`refresh_host: login.example`"]
    )
    shown: tuple[str, ...] = Field((), description="Further top-level fields for the agent's copy of the file.")
    variables: tuple[str, ...] = Field((), description="Variables to pass on when the login is used.")
    args: Words = Field((), description="Further arguments when the login is used.")
    home_files: _HomeFiles = Field({}, description="Further files when the login is used.")
    at_gateway: bool = Field(False, description="Whether it is the vendor's own login, which the gateway can hold.")

    @field_validator("file")
    @classmethod
    def _check_file(cls, file: str) -> str:
        if not re.fullmatch(_HOME_FILE, file, re.ASCII):
            raise SectionError("the login's file must lie below the home folder. Write one like .agent/login.json.")
        return file

    def build(self) -> Login:
        refreshed = (self.refresh_token, *self.refreshed)
        shown = dict.fromkeys([*self.shown, *(name.partition(".")[0] for name in refreshed)])
        return Login.model_validate(self.model_dump() | {"refreshed": refreshed, "shown": tuple(shown)})


class OwnKeySection(YamlModel):
    """The key of an agent that can only call its vendor directly."""

    variables: _Variables = Field(description="Where the key may be.", examples=["`variables: [AGENT_API_KEY]`"])
    hosts: tuple[_Host, ...] = Field(
        description="The hosts that the agent may reach.", examples=["`hosts: [api.agent.example]`"]
    )
    settings: _Variables = Field((), description="Further variables to pass on, which hold no secret.")
    inside: bool = Field(False, description="Whether the key must enter the sandbox, since the proxy cannot add it.")
    json_field: Stripped = Field("", description="The field that holds the key, if the variable holds a JSON object.")

    def build(self) -> OwnKey:
        return OwnKey.model_validate(self.model_dump(exclude={"inside"}) | {"at_proxy": not self.inside})


class ServerSection(YamlModel):
    """A model server of the agent's own. Of each `_variable` key, only the first name counts."""

    key_variable: _Variables = Field((), description="The variable that holds the server's key.")
    model_variable: _Variables = Field((), description="The variable that holds the model, if none is named.")
    certificate_variable: _Variables = Field((), description="The variable that names a client certificate.")
    certificate_key_variable: _Variables = Field((), description="The variable that names that certificate's key.")
    authority_variable: _Variables = Field((), description="The variable that names a certificate authority.")
    url: Stripped = Field("", description="The server's base URL.")
    url_variables: _Variables = Field((), description="Variables that outrank `url`.")

    @model_validator(mode="after")
    def _require_url(self) -> Self:
        if not (self.url or self.url_variables):
            raise self.source.missing("url", "`url: https://models.example/v1`")
        return self

    def build(self) -> Server:
        single = {name: names[0] for name, names in self if name.endswith("_variable") and names}
        return Server(url=self.url, url_variables=self.url_variables, **single)


class McpSection(YamlModel):
    """How the agent is told of MCP servers."""

    style: McpStyle = Field(description="Whose file format the agent reads.", examples=["`style: claude`"])
    file: Stripped = Field("", validate_default=True, description="The file to write, below the home folder.")
    args: Words = Field((), description="Further arguments when there are MCP servers.")
    env: Environment = Field({}, description="Further variables when there are MCP servers.")

    @field_validator("file")
    @classmethod
    def _check_file(cls, file: str) -> str:
        if not re.fullmatch(_HOME_FILE, file, re.ASCII):
            raise SectionError("mcp needs a file below the home folder. Write one like `file: .agent/mcp.json`.")
        return file

    def build(self) -> Mcp:
        return Mcp(style=self.style, file=self.file, args=self.args, env=self.env)


class WhenTrustedSection(YamlModel):
    """What `bernstein trust` changes, so that the agent starts the repository's hooks, plugins and MCP servers."""

    paths: Paths = Field((), description="Where the repository declares those, besides `set_aside`.")
    remove: Words = Field((), description="Arguments to take out of `command`.")
    add: Words = Field((), description="Arguments to add to `command`.")
    env: Environment = Field({}, description="Further variables.")

    def build(self) -> WhenTrusted:
        return WhenTrusted(paths=self.paths, remove=self.remove, add=self.add, env=self.env)


class ToolSection(YamlModel):
    """What one of the agent's tools does."""

    kind: ToolKind = Field(description="What rules about tools see as `kind`.", examples=["`kind: shell`"])
    command: Stripped = Field("", description="The argument that holds the command. Free text is named `input`.")
    paths: tuple[str, ...] = Field((), description="The arguments that hold a path or a list of paths.")
    patch: Stripped = Field("", description="The argument that may hold a patch in the format of `apply_patch`.")
    folder: Stripped = Field("", description="The argument that holds the folder in which the tool works.")
    script: bool = Field(False, description="Whether the command is a program that calls the agent's other tools.")


def _read_tools(node: Node, subject: str, context: ReadContext) -> dict[str, Tool]:
    tools = {}
    for name, entry in named_entries(node, subject).items():
        if not re.fullmatch(r"[^{}]+|[^{}]*\{server\}[^{}]+\{tool\}", name):
            remedy = 'For the tools of MCP servers, write one like "mcp_{server}_{tool}".'
            raise entry.error(f'"{one_line(name)}" is not the name of a tool. {remedy}')
        section = read_model(ToolSection, entry, context, f"{subject}.{one_line(name)}")
        tools[name] = Tool.model_validate(section.model_dump())
    return tools


def _optional(model: type[YamlModel]) -> FromNode:
    """Mark a section that is None if it is an empty mapping."""
    section = built_from(model)

    def read(node: Node, subject: str, context: ReadContext) -> Any:
        return None if node.value == {} else section.read(node, subject, context)

    return FromNode(read, section.takes, section.nested)


class AgentEntry(YamlModel):
    """How to start one agent. `docs/agents.md` describes the placeholders that commands and files may hold."""

    command: Command = Field((), description="The program and its arguments.")
    model_args: Words = Field((), description="Arguments that are added when a model is named.")
    prompt_args: Words = Field((), description="Arguments that are added last.")
    version_args: Words = Field((), description="Arguments that print the version, in place of `--version`.")
    base: Stripped = Field("", description="In place of `command`: the agent that does the work.")
    check: Stripped = Field("", description="A shell command that this agent's work must pass.")
    library: Stripped = Field("", description="A Python distribution whose interpreter runs the command.")
    successor: Stripped = Field("", description="The agent to use instead of an unavailable one.")
    about: _Prose = Field("", description="What the agent is, for `integrations list`.")
    install: _Prose = Field("", description="How to install the agent.")
    note: _Prose = Field("", description="What else its users should know.")
    unavailable: _Prose = Field("", description="Why the agent cannot be run.")
    driver: Driver | None = Field(None, description="The shipped Python program that `{driver}` names.")
    provider: Provider | None = Field(None, description="The protocol in which the agent calls models.")
    env: Environment = Field({}, description="Variables for the agent.")
    home_files: _HomeFiles = Field({}, description="Files to put in the agent's home folder.")
    reader: Reader = Field("none", description="Whose output format the agent writes.")
    models: Annotated[dict[str, str], built_from(ModelsSection)] = Field({}, description="A model for each size.")
    needs_model: bool = Field(False, description="Whether to refuse a run that names no model.")
    side_models: tuple[str, ...] = Field((), description="Globs of models that it may call besides the task's own.")
    litter: Paths = Field((), description="Paths that the agent makes for itself. New files there are dropped.")
    set_aside: Paths = Field((), description="Paths that are out of the work tree while the agent runs.")
    when_trusted: Annotated[WhenTrusted | None, _optional(WhenTrustedSection)] = Field(
        None, description="What `bernstein trust` turns on."
    )
    instructions: Paths = Field((), description="Paths from which the agent loads instructions, for lineage.")
    personal: Paths = Field((), description="Paths in your home folder that `--personal-instructions` gives it.")
    settings_format: SettingsFormat | None = Field(None, description="Whose settings files the agent reads.")
    requires: tuple[str, ...] = Field((), description="Further programs that the agent needs.")
    login: Annotated[Login | None, _optional(LoginSection)] = Field(None, description="Its own login file.")
    own_key: Annotated[OwnKey | None, _optional(OwnKeySection)] = Field(None, description="Its vendor's key.")
    server: Annotated[Server | None, _optional(ServerSection)] = Field(None, description="Its own model server.")
    mcp: Annotated[Mcp | None, _optional(McpSection)] = Field(None, description="How it is told of MCP servers.")
    tools: Annotated[dict[str, Tool], FromNode(_read_tools, "mapping", {".NAME": ToolSection})] = Field(
        {}, description="The agent's tools, by their names."
    )
    without_scripts: Words = Field((), description="What to put before `command` when a rule about tools is in force.")

    @field_validator("litter", "set_aside")
    @classmethod
    def _refuse_whole_tree(cls, paths: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if any(path == "." or ".git" in path.lower().split("/") for path in paths):
            raise SectionError(f"{info.field_name} names the whole work tree, or git's own state. Name narrower paths.")
        return paths

    @field_validator("personal")
    @classmethod
    def _require_instructions(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        # A repository can define an agent, and must not thereby choose which of the user's files go inside.
        if wrong := next((path for path in paths if not re.fullmatch(_PERSONAL_PATH, path, re.ASCII)), None):
            raise SectionError(
                f'"{one_line(wrong)}" in personal is not where agents keep instructions. Name a file such as '
                ".tool/AGENTS.md, or a folder such as .tool/skills, rules, agents or commands."
            )
        return paths

    def build(self, template: Manifest | None = None) -> Manifest:
        """Return the manifest, with the template's values for the keys that were left out. A null clears a value."""
        given = {name: getattr(self, name) for name in Manifest.model_fields if name in self.source.values}
        if "driver" in given:
            given["driver"] = self.driver or ""
        # With a command of its own, an entry replaces a shipped agent that would have had a base.
        inherited = dict(template) if template and not (template.base and self.command) else {}
        inherited.pop("unavailable", None)
        manifest = Manifest.model_validate(inherited | given)
        node = self.source.node
        if not (manifest.command or manifest.base or manifest.unavailable):
            raise self.source.missing("command", "`command: [bash, agent.sh]`")
        if manifest.base and (conflicting := sorted(given.keys() - _ALLOWED_BESIDE_BASE)):
            raise node.error(
                f"an agent with a `base` is started by its base's command. Remove `{conflicting[0]}`, or the base."
            )
        if manifest.server and not (manifest.provider or manifest.base):
            raise self.source.missing("provider", "`provider: openai`, the protocol that its server speaks")
        if manifest.login and (manifest.own_key or manifest.server):
            raise node.error("an agent with a `login` can have no `own_key` and no `server`. Keep one.")
        return manifest


def read_manifest(node: Node, file_name: str) -> Manifest:
    """Read a file that holds one agent's manifest."""
    return read_model(AgentEntry, node, ReadContext(), file_name).build()


def _read_own_agents(node: Node, subject: str, context: ReadContext) -> dict[str, Manifest]:
    """Read the `agents` section. A shipped agent of the same name that has no command serves as a template."""
    agents = {}
    for name, entry in named_entries(node, subject).items():
        if name.lower() == "auto":
            raise entry.error('"auto" means any installed agent. Give this one another name.')
        shipped = context.shipped_agents.get(name)
        template = shipped if shipped and not shipped.command else None
        # Like those of a shipped manifest, the paths apply to whichever folder the agent starts in.
        agents[name] = read_model(
            AgentEntry, entry, replace(context, project_folder=""), f"{subject}.{one_line(name)}"
        ).build(template)
        checked_name(entry, "an agent's name", name)
    return agents


OwnAgents = Annotated[dict[str, Manifest], FromNode(_read_own_agents, "mapping", {".NAME": AgentEntry})]
