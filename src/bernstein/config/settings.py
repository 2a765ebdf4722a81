"""The model of `bernstein.yaml`.

To add a setting, declare a field here or in one of the `sections`, use it in the resolver, and run `make reference`.
A new top-level key also needs a topic in `scripts/write_reference.py`.
"""

from collections import ChainMap
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

from pydantic import Field, field_validator, model_validator

from bernstein.config.common_keys import ProviderChoiceKeys, SharedKeys
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, SectionError, read_model
from bernstein.config.reading.nodes import as_mapping, is_off
from bernstein.config.reading.schema import WhenOff
from bernstein.config.reading.types import CommaSeparated, Identifier, ModelName, SpendingCap, built_from
from bernstein.config.sections.agents import OwnAgents
from bernstein.config.sections.autofix import AutofixSettings
from bernstein.config.sections.commit import CommitSection
from bernstein.config.sections.fallback import FallbackSection
from bernstein.config.sections.hide import HiddenGlobs
from bernstein.config.sections.hooks import NamedHooks
from bernstein.config.sections.mcp import MAX_SERVERS, McpServerEntry, check_server_name
from bernstein.config.sections.policy_options import OrgPolicy, PolicyKeys, PolicyOptions
from bernstein.config.sections.prices import PriceEntry
from bernstein.config.sections.privileged import PrivilegedKeys, PrivilegedSettings, describe_secret_access
from bernstein.config.sections.prompt_context import ContextSection, PromptContext
from bernstein.config.sections.quality_gates import MAX_TIMEOUT_S, CheckSettings, QualityGatesSection
from bernstein.config.sections.services import ProjectVariables, Services
from bernstein.config.sections.worktree_setup import WorktreeSetupSection
from bernstein.evidence.records.commit_rules import CommitRules
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.mcp import McpSettings
from bernstein.evidence.records.money import MAX_TOKEN_BUDGET, Price
from bernstein.evidence.records.project_environment import EnvironmentSettings
from bernstein.evidence.records.spec import Choice, Fallback
from bernstein.text.display import one_line, suggestion


class Settings(SharedKeys, PolicyKeys, PrivilegedKeys):
    """A project's settings. The fields are the file's keys, and the properties are what follows from several keys."""

    subject = "the settings"
    # In the original Bernstein this limits a server, which a run does not start.
    harmless_keys = ("rate_limit",)

    # Who does the work.
    own_agents: OwnAgents = Field({}, validation_alias="agents", description="Agents of your own, by name.")
    role_model_policy: dict[str, ProviderChoiceKeys] = Field({}, description="An agent and a model for each role.")
    fallback: Annotated[Fallback, built_from(FallbackSection)] = Field(
        default_factory=Fallback, validation_alias="model_fallback", description="Who takes over after failures."
    )
    mcp_servers: dict[str, McpServerEntry] = Field({}, description="MCP servers that agents may use, by name.")
    mcp_allowlist: CommaSeparated = Field((), description="If it is given, only these MCP servers are used.")

    # Attempts and checks.
    max_retries: int | None = Field(None, ge=0, le=100, description="Further attempts after a task's first.")
    task_timeout_s: int | None = Field(None, ge=1, le=MAX_TIMEOUT_S, description="Seconds for one attempt's agent.")
    max_cost_per_agent: SpendingCap = Field(None, description="The most that one task may spend. 0 means no cap.")
    quality_gates: QualityGatesSection = Field(
        default_factory=QualityGatesSection.defaults, description="The checks that every task's work must pass."
    )
    worktree_setup: WorktreeSetupSection = Field(
        default_factory=WorktreeSetupSection.defaults, description="What work trees get besides committed files."
    )
    hide: HiddenGlobs = Field((), description="Paths that no agent can read, in files or in history. Checks see them.")
    env: ProjectVariables = Field({}, description="Variables for agents, checks, services and the set-up step.")
    services: Services = Field((), description="Servers to start in every agent's and check's sandbox, by name.")

    # Landing and stopping.
    approval_mode: Literal["auto", "review", "pr"] | None = Field(
        None, validation_alias="approval", description="With `review`, a person approves each change."
    )
    merge: Literal["direct", "pr"] | None = Field(None, description="With `pr`, work goes into a pull request.")
    land: Literal["plan", "ready"] | None = Field(None, description="Whether tasks land in order, or when ready.")
    commit: Annotated[CommitRules, built_from(CommitSection)] = Field(
        default_factory=CommitRules.model_construct, description="The form of commit messages, sign-off and signing."
    )
    breaker: Annotated[int | None, WhenOff(None)] = Field(
        5, ge=2, le=10_000, validation_alias="circuit_breaker", description="Failures in a row that stop the run."
    )
    autofix: AutofixSettings = Field(
        default_factory=AutofixSettings.defaults, description="Limits on fixes of failing pull requests."
    )
    hooks: NamedHooks = Field((), description="Scripts to run at events, by event.")
    org_policies: tuple[OrgPolicy, ...] = Field((), description="An organisation's profiles and policy files.")

    # Goals and prompts.
    goal: str | None = Field(None, description="What to do if no goal, plan or ticket is given.")
    team: CommaSeparated = Field((), description="The roles that a plan for a goal may use.")
    internal_llm_provider: Identifier = Field(
        "auto", description="The agent that plans and reviews. With `none`, goals are planned by rules."
    )
    internal_llm_model: ModelName = Field(None, description="The model that plans and reviews.")
    context: PromptContext = Field(
        default_factory=lambda: ContextSection.defaults().build(), description="What is added to prompts."
    )

    # The gateway.
    prices: dict[str, Annotated[Price, built_from(PriceEntry)]] = Field({}, description="Prices, by model.")
    side_models: tuple[str, ...] = Field((), description="Globs of models that agents may call besides their own.")
    pause_on_rate_limit: bool = Field(True, description="Whether a provider's rate limit pauses new attempts.")
    max_outage_s: int | None = Field(
        None, ge=0, le=86400, description="How long a provider's outage is waited out before the run pauses."
    )
    token_budget: int | None = Field(
        None, ge=0, le=MAX_TOKEN_BUDGET, description="The most tokens that a run may use. 0 means no cap."
    )

    @field_validator("role_model_policy")
    @classmethod
    def _normalise_roles(cls, entries: dict[str, ProviderChoiceKeys]) -> dict[str, ProviderChoiceKeys]:
        by_role: dict[str, ProviderChoiceKeys] = {}
        for written, entry in entries.items():
            role = written.strip().lower()
            if role in by_role:
                raise entry.source.node.error(f'the role "{one_line(written)}" was already given. Keep only one.')
            by_role[role] = entry
        return by_role

    @field_validator("mcp_servers")
    @classmethod
    def _check_mcp_servers(cls, entries: dict[str, McpServerEntry]) -> dict[str, McpServerEntry]:
        if len(entries) > MAX_SERVERS:
            raise SectionError(f"mcp_servers has more than the limit of {MAX_SERVERS}. Name fewer.")
        for name, entry in entries.items():
            check_server_name(name, entry.source.node)
        return entries

    @field_validator("team")
    @classmethod
    def _normalise_team(cls, written: tuple[str, ...]) -> tuple[str, ...]:
        roles = tuple(one_line(role, 64).lower() for role in written)
        return () if "auto" in roles else roles

    @model_validator(mode="after")
    def _warn_of_unknown_names(self) -> Self:
        diagnostics, values = self.source.context.diagnostics, self.source.values
        if not self._uses_internal_model:
            if not self.plans_by_rules:
                provider = one_line(self.internal_llm_provider)
                diagnostics.warn(
                    values["internal_llm_provider"],
                    f'internal_llm_provider "{provider}" is not an agent, so the run\'s own agent plans and reviews',
                )
            if model := self.source.value("internal_llm_model"):
                diagnostics.ignore("internal_llm_model", model)
        for name in self.mcp_allowlist:
            if name not in self.mcp_servers:
                remedy = suggestion(name, self.mcp_servers)
                diagnostics.warn(values["mcp_allowlist"], f'"{one_line(name)}" is not in mcp_servers. {remedy}')
        return self

    @property
    def agents(self) -> Mapping[str, Manifest]:
        """Every agent that can be named. A shipped agent's manifest is only read when it is looked up."""
        return ChainMap(self.own_agents, cast(dict[str, Manifest], self.source.context.shipped_agents))

    @property
    def role_choices(self) -> dict[str, Choice]:
        return {role: entry.choice for role, entry in self.role_model_policy.items()}

    @cached_property
    def mcp(self) -> dict[str, McpSettings]:
        """The MCP servers that are switched on and allowed. An empty `mcp_allowlist` allows none."""
        allowed = self.mcp_allowlist if "mcp_allowlist" in self.source.values else self.mcp_servers
        return {name: entry.build() for name, entry in self.mcp_servers.items() if entry.is_enabled and name in allowed}

    @cached_property
    def environment(self) -> EnvironmentSettings:
        """The project's variables and services."""
        return EnvironmentSettings(env=self.env, services=self.services)

    @cached_property
    def check_settings(self) -> CheckSettings:
        return self.quality_gates.build_checks()

    @property
    def may_skip_checks(self) -> bool:
        return self.quality_gates.allow_bypass

    @property
    def shared_dirs(self) -> tuple[str, ...]:
        return self.worktree_setup.symlink_dirs

    @property
    def copy_files(self) -> tuple[str, ...]:
        return self.worktree_setup.copy_files

    @property
    def setup_command(self) -> str | None:
        return self.worktree_setup.setup_command

    @property
    def limits(self) -> dict[str, int]:
        """The numeric fields of a `RunSpec` that the file sets. The others keep that record's defaults."""
        limits = {
            "max_retries": self.max_retries,
            "task_timeout_s": self.task_timeout_s,
            "check_timeout_s": self.quality_gates.timeout_s,
            "max_checks": self.quality_gates.parallel,
            "setup_timeout_s": self.worktree_setup.timeout_s,
            "task_budget": self.max_cost_per_agent,
            "max_outage_s": self.max_outage_s,
        }
        return {name: value for name, value in limits.items() if value is not None}

    @property
    def approval(self) -> bool:
        """Whether a person must approve each change."""
        return self.approval_mode == "review"

    @property
    def by_pull_request(self) -> bool:
        """Whether work goes into a pull request, and not onto the user's branch."""
        return "pr" in (self.approval_mode, self.merge)

    @property
    def plans_by_rules(self) -> bool:
        """Whether goals are planned by rules, with no model."""
        provider = self.source.value("internal_llm_provider")
        return provider is not None and is_off(provider)

    @property
    def planner_choice(self) -> Choice:
        """The agent and model that plan goals and review changes."""
        return Choice(cli=self._internal_agent, model=self.internal_llm_model if self._uses_internal_model else None)

    @cached_property
    def _internal_agent(self) -> str | None:
        written = self.internal_llm_provider.strip().lower()
        if written == "auto":
            return None
        return next((name for name in self.agents if name.lower() == written), None)

    @property
    def _uses_internal_model(self) -> bool:
        return self._internal_agent is not None or self.internal_llm_provider.strip().lower() == "auto"

    @cached_property
    def policy_options(self) -> PolicyOptions:
        """All restrictions on a run. An organisation's come first, so its allowed signers outrank the project's."""
        return sum(self.org_policies, PolicyOptions()) + self.build_policy_options()

    @cached_property
    def privileged(self) -> PrivilegedSettings:
        """Everything in the file that needs the operator's trust."""
        return PrivilegedSettings(
            allow_network=self.allow_network,
            allow_index=self.allow_index,
            mounts=self.mounts,
            sandbox=self.sandbox,
            image=self.image,
            quota=self.quota,
            secrets=describe_secret_access(
                self.own_agents, self.source.context.shipped_agents, self.mcp, self.environment.operator_variables()
            ),
            trifecta_exception=self.allow_trifecta,
            public=self.public_repository,
            webhooks=self.webhooks + self.notify,
            pushes=self.auto_pr or self.by_pull_request,
        )


def read_settings(
    node: Node, root: Path, built_in: Mapping[str, Manifest], diagnostics: Diagnostics, project_folder: str = ""
) -> Settings:
    """Read a settings file's content. Relative paths start in the project's folder, below the repository's `root`.

    Raises:
        UsageError: The first thing that is wrong, with its file, line and remedy.
    """
    # Any key may name an agent that the same file defines, so those names are collected first.
    section = as_mapping(node, Settings.subject).get("agents")
    own_entries = section.value if section and isinstance(section.value, dict) else {}
    context = ReadContext(
        diagnostics=diagnostics,
        agent_names=ChainMap(own_entries, cast(dict[str, Any], built_in)),
        has_own_agents=bool(own_entries),
        shipped_agents=built_in,
        folder=root / project_folder,
        project_folder=project_folder,
    )
    return read_model(Settings, node, context)
