"""What a caller asks of a run, before the settings, the operator config or the environment have had their say."""

from dataclasses import dataclass
from pathlib import Path

from bernstein.config.sections.policy_options import PolicyOptions
from bernstein.evidence.records.spec import Origin


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """The flags of `bernstein run`, or the arguments of `run_plan`. A default means "not asked for".

    Commands outside a run fill in only the fields that they have flags for. `config.options` says how a request is
    combined with the other sources.
    """

    # The work.
    seed: Path | None = None
    """The settings file to read in place of bernstein.yaml."""
    cli: str | None = None
    """The agent for steps that name none. Naming an agent also lets it use its login, whatever keys are set."""
    model: str | None = None
    max_agents: int | None = None
    budget: int | None = None
    """In millionths of a US dollar. 0 lifts the budget of the plan and the settings."""
    token_budget: int | None = None
    """0 lifts the budget of tokens of the settings."""
    skipped_checks: tuple[str, ...] = ()
    skip_reason: str = ""
    approval: bool = False
    """Whether each change waits for a reviewer."""
    merge: str | None = None
    """Either "direct" or "pr"."""
    auto_pr: bool = False
    land: str | None = None
    """Either "plan" or "ready"."""
    plan_only: bool = False
    origins: tuple[Origin, ...] = ()
    """Where the tasks' text came from, which makes that text untrusted input."""
    api: str = ""
    """How tasks can be posted: "served" for a server's run, "port" for `run --port`, and empty if they cannot."""
    ticket: str = ""
    """The one ticket of the backlog to run, if not all."""

    # The policy.
    profiles: tuple[str, ...] = ()
    policy_files: tuple[Path, ...] = ()
    permission_profile: str | None = None
    max_blast_radius: int | None = None
    """From 0 to 100."""
    allowed_signers: Path | None = None
    signing_key: Path | None = None
    """The SSH key that signs the start of the run."""

    # What sandboxes may reach.
    sandbox: str | None = None
    image: str | None = None
    allow_network: tuple[str, ...] = ()
    allow_index: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()
    trifecta_exception: str = ""
    public_repository: bool = False
    personal_instructions: bool = False

    @property
    def policy_options(self) -> PolicyOptions:
        """What this request adds to the policy, apart from its profiles."""
        return PolicyOptions(
            policies=self.policy_files,
            blast_radii=() if self.max_blast_radius is None else (self.max_blast_radius,),
            permissions=(self.permission_profile,) if self.permission_profile else (),
            allowed_signers=(self.allowed_signers,) if self.allowed_signers else (),
        )

    def budget_or(self, default: int | None) -> int | None:
        """Return the requested budget, or `default` if none was requested. None means no limit."""
        if self.budget is None:
            return default
        return self.budget or None

    def token_budget_or(self, default: int | None) -> int | None:
        """Return the requested budget of tokens, or `default` if none was requested. None means no limit."""
        if self.token_budget is None:
            return default
        return self.token_budget or None
