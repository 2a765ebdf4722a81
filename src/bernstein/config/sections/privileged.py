"""The settings that only the operator can grant. They take effect once `bernstein trust` has pinned the file."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, ValidationInfo, field_validator

from bernstein.config.reading.document import Node
from bernstein.config.reading.model import YamlModel
from bernstein.config.reading.nodes import TRUE_WORDS, is_off
from bernstein.config.reading.schema import WhenOff
from bernstein.config.reading.types import Identifier, built_from
from bernstein.config.sections.webhooks import NotifySection, Webhook, Webhooks
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.mcp import McpSettings
from bernstein.evidence.records.network import normalise_rules
from bernstein.evidence.records.spec import Quota
from bernstein.text.display import one_line

IMAGE = re.compile(r"[A-Za-z0-9](?!.*\.\.)[A-Za-z0-9_.:/@-]{0,400}")
_BACKEND = re.compile(r"[\w.-]{1,64}")


@dataclass(frozen=True)
class PrivilegedSettings:
    """Everything in a settings file that gives a run more access than it has by default."""

    allow_network: tuple[str, ...]
    allow_index: tuple[str, ...]
    mounts: tuple[str, ...]
    sandbox: str | None
    image: str | None
    quota: Quota
    secrets: dict[str, str]
    """For each key that reads a file or variable of the operator's, what it reads. These are refused until trusted."""
    trifecta_exception: str
    public: bool
    """Whether the repository is public, so that its files do not count as private data."""
    webhooks: tuple[Webhook, ...]
    pushes: bool
    """Whether runs push their branch and open a pull request."""

    def capped_quota(self) -> Quota:
        """Return the quota for an untrusted file, which may lower a default limit and cannot raise one."""
        return Quota(**{name: min(default, getattr(self.quota, name)) for name, default in Quota()})

    def agents_with_secrets(self) -> set[str]:
        """Return the names of the agents that read a file or a variable of the operator's."""
        return {key.partition(".")[2].rpartition(".")[0] for key in self.secrets if key.startswith("agents.")}

    def describe(self) -> list[str]:
        """Return a line for each privilege that the file asks for, for a person to judge."""
        lists = {"allow_network": self.allow_network, "allow_index": self.allow_index, "mounts": self.mounts}
        lines = [f"{key}: {', '.join(values)}" for key, values in lists.items() if set(values) - {"none"}]
        if self.sandbox == "worktree":
            lines.append("sandbox: worktree, which runs the repository's code unconfined")
        elif self.sandbox not in (None, "bubblewrap"):
            lines.append(f"sandbox: {self.sandbox}")
        if self.image:
            lines.append(f"image: {self.image}")
        lines += [f"limits.{name}: {value}" for name, value in self.quota if value > getattr(Quota(), name)]
        if self.trifecta_exception:
            lines.append(f"allow_trifecta: {self.trifecta_exception}")
        if self.public:
            lines.append("public_repository, so that its files do not count as private data")
        if self.pushes:
            lines.append("pushing each run's branch and opening a pull request")
        lines += [webhook.describe() for webhook in self.webhooks]
        return lines + [f"{key}: {access}" for key, access in self.secrets.items()]


class LimitsSection(YamlModel):
    """The `limits` section, which says what each sandbox may use."""

    processes: int | None = Field(None, ge=16, le=4_000_000, description="Processes and threads.")
    memory_mb: int | None = Field(None, ge=64, le=10**9, description="Memory, in MiB.")
    file_mb: int | None = Field(None, ge=1, le=10**9, description="The size of any one file, in MiB.")
    cpus: int | None = Field(None, ge=1, le=10**9, description="Processors. Only containers apply this limit.")

    def build(self) -> Quota:
        return Quota(**self.model_dump(exclude_none=True))


class PrivilegedKeys(YamlModel):
    """The top-level keys that ask for privileges. Use them through `Settings.privileged`, after checking for trust."""

    quota: Annotated[Quota, built_from(LimitsSection)] = Field(
        default_factory=Quota, validation_alias="limits", description="What each sandbox may use."
    )
    allow_trifecta: Annotated[Identifier, WhenOff("")] = Field(
        "", description="The reason why untrusted input, private data and network access may meet in one task."
    )
    auto_pr: bool = Field(False, description="Whether to push each run's branch and open a pull request.")
    webhooks: Webhooks = Field((), description="URLs that are told of events.")
    notify: Annotated[tuple[Webhook, ...], built_from(NotifySection), WhenOff(())] = Field(
        (), description="Who is told when a run ends."
    )
    public_repository: bool = Field(False, description="With `true`, its files do not count as private data.")
    allow_network: tuple[str, ...] = Field((), description="Hosts that agents and checks may reach.")
    allow_index: tuple[str, ...] = Field(
        (), description="Package indexes that agents and the set-up step may install from."
    )
    mounts: tuple[str, ...] = Field((), description="Further folders of the host's to show in sandboxes.")
    sandbox: Identifier | None = Field(None, description="The sandbox's back end.")
    image: Annotated[Identifier | None, WhenOff(None)] = Field(None, description="The image for a container sandbox.")

    @classmethod
    def inapplicable_keys(cls, values: Mapping[str, Node]) -> Collection[str]:
        # The original Bernstein's `sandbox` is a mapping that asks for a container, which we cannot honour.
        sandbox = values.get("sandbox")
        names_backend = sandbox is not None and isinstance(sandbox.value, str) and not is_off(sandbox)
        return () if names_backend else ("sandbox",)

    @field_validator("allow_trifecta")
    @classmethod
    def _require_reason(cls, reason: str) -> str:
        if reason.strip().lower() in TRUE_WORDS:
            raise ValueError('allow_trifecta needs a reason for the log, such as: "our own team writes every ticket"')
        return one_line(reason)

    @field_validator("allow_network", "allow_index")
    @classmethod
    def _parse_network_rules(cls, entries: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        try:
            return normalise_rules(filter(str.strip, entries))
        except ValueError as error:
            raise ValueError(f"{info.field_name}: {error}") from error

    @field_validator("sandbox")
    @classmethod
    def _check_backend_name(cls, written: str) -> str:
        return _checked_identifier("sandbox", written, _BACKEND, "docker").lower()

    @field_validator("image")
    @classmethod
    def _check_image_name(cls, written: str | None) -> str | None:
        return _checked_identifier("image", written or "", IMAGE, "python:3.12") or None


def _checked_identifier(key: str, written: str, pattern: re.Pattern[str], example: str) -> str:
    name = written.strip()
    if name and not pattern.fullmatch(name):
        raise ValueError(f'{key}: "{one_line(name)}" is not a valid name. Write one such as {example}.')
    return name


def describe_secret_access(
    own_agents: Mapping[str, Manifest],
    shipped_agents: Mapping[str, Manifest],
    mcp_servers: Mapping[str, McpSettings],
    env_variables: Collection[str],
) -> dict[str, str]:
    """Return, by key, which of the operator's files and variables the settings' agents, MCP servers and `env` read."""
    access = {"env": f"it reads ${', $'.join(env_variables)}"} if env_variables else {}
    for name, manifest in own_agents.items():
        access |= _agent_secret_access(name, manifest, shipped_agents.get(name))
    for name, settings in mcp_servers.items():
        server = settings.summary()
        if server.variables:
            recipient = f" for {server.host}" if server.host else ""
            access[f"mcp_servers.{name}"] = f"it reads ${', $'.join(server.variables)}{recipient}"
    return access


def _agent_secret_access(agent: str, manifest: Manifest, shipped: Manifest | None) -> dict[str, str]:
    def describe(files: Iterable[str], variables: Iterable[str], hosts: Iterable[str]) -> str:
        sources = [*files, *(f"${name}" for name in variables if name)]
        return f"it reads {', '.join(sources) or 'nothing'} and reaches {', '.join(hosts)}"

    access = {}
    if login := manifest.login:
        variables = (login.folder_variable, *login.variables)
        access[f"agents.{agent}.login"] = describe([f"~/{login.file}"], variables, (*login.hosts, login.refresh_host))
    if key := manifest.own_key:
        access[f"agents.{agent}.own_key"] = describe((), key.variables + key.settings, key.hosts)
    shipped_server = shipped.server if shipped else None
    if (server := manifest.server) and server != shipped_server:
        variables = tuple(value for name, value in server if name.endswith("_variable"))
        hosts = filter(None, [*(f"${name}" for name in server.url_variables), server.url])
        access[f"agents.{agent}.server"] = describe((), variables, hosts)
    return access
