"""The one resolver of a run's options. Dry, real and resumed runs use it, and so do `doctor`, `init` and `hooks`.

The sources, strongest first:

1. The request: flags, or the arguments of `run_plan`.
2. The environment: BERNSTEIN_PROFILE_MODE and BERNSTEIN_NETWORK_POLICY.
3. The settings. What only restricts always counts. Privileged settings count once `bernstein trust` has pinned them.
4. The operator config.

An organisation's policy that is in force here is a floor below which none of them can go.

For a resumed run, what the run recorded takes the place of 3 and 4. A single value comes from the strongest source that
has one, and lists are joined. `resolve_options` has a line for each option.

The choices that a plan can make too (agent, model, budget and parallelism) are part of the run's specification, which
`config.job` builds. There the request outranks the plan, and the plan outranks the settings.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bernstein.config.job import SettingsFile
from bernstein.config.operator_config import OperatorConfig
from bernstein.config.organisation import in_force
from bernstein.config.policy_files import assemble_rules
from bernstein.config.run_request import RunRequest
from bernstein.config.sections.policy_options import PolicyOptions
from bernstein.config.sections.privileged import IMAGE
from bernstein.errors import UsageError
from bernstein.evidence.records.actions import StartRun
from bernstein.evidence.records.environment import PERSONAL_INSTRUCTIONS, RecordedEnvironment
from bernstein.evidence.records.network import normalise_rules
from bernstein.identity.allowed_signers import read_allowed_signers
from bernstein.policy.rules import Rules
from bernstein.sandbox.backends import is_configurable_in_airgap, load_backend
from bernstein.text.display import one_line

if TYPE_CHECKING:
    from bernstein.identity.organisation.policy import Organisation

DEFAULT_SANDBOX = "bubblewrap"


@dataclass(frozen=True, kw_only=True)
class ResolvedPolicy:
    """The rules and the network allowance. A command that starts no sandbox needs nothing more."""

    rules: Rules
    profiles: tuple[str, ...]
    policy_options: PolicyOptions
    """What the rules were generated from. A resumed run has only its profiles here."""
    allow_network: tuple[str, ...]
    allow_index: tuple[str, ...]
    """What the set-up step may reach besides `allow_network`."""
    organisations: Sequence["Organisation"] = ()
    """The organisations' policies that are in force."""

    @property
    def airgap(self) -> bool:
        return "airgap" in self.profiles


@dataclass(frozen=True, kw_only=True)
class RunOptions(ResolvedPolicy):
    """Everything that the operator allows a run, with nothing left to decide."""

    sandbox: str
    image: str | None
    mounts: tuple[str, ...]
    trusted: str | None
    """The digest of the settings, if `bernstein trust` has pinned them."""
    trusted_agent_files: Mapping[str, str]
    """The pinned files of the repository's hooks, plugins and MCP servers for agents, each with its digest."""
    personal_instructions: bool
    decrypts: bool
    """Whether agents see the files that a git filter encrypts as clear text."""
    login_agents: tuple[str, ...]
    """The agents that the operator chose, which may use their logins whatever keys are set."""
    trifecta_exception: str
    public_repository: bool
    skipped_checks: tuple[str, ...]
    skip_reason: str
    signing_key: Path | None


@dataclass(frozen=True)
class RecordedRun:
    """What the log holds of the options of a run that is to be resumed."""

    start: StartRun
    environment: RecordedEnvironment
    """As of the latest start or resume."""
    rules: Rules


@dataclass(frozen=True)
class _Grants:
    """What one source other than the request allows sandboxes."""

    allow_network: tuple[str, ...] = ()
    allow_index: tuple[str, ...] = ()
    sandbox: str | None = None
    image: str | None = None
    mounts: tuple[str, ...] = ()
    trusted: str | None = None
    trusted_agent_files: Mapping[str, str] = field(default_factory=dict)
    personal_instructions: bool = False
    login_agents: tuple[str, ...] = ()
    trifecta_exception: str = ""
    public_repository: bool = False


def resolve_options(
    request: RunRequest,
    root: Path,
    source: SettingsFile | RecordedRun | None,
    operator_config: OperatorConfig,
    environ: Mapping[str, str] = os.environ,
    *,
    settings_policy: bool = True,
) -> RunOptions:
    """Combine all sources into the options of a run in the repository at `root`.

    `source` is the settings for a new or dry run, and the record for a resumed one. It is None outside a repository.
    With `settings_policy` off, the policy that the settings name is left out, so that `doctor` can go on without it.

    Raises:
        UsageError: A value is invalid, a policy file cannot be used, or a resumed run is asked for a new profile.
    """
    if isinstance(source, RecordedRun):
        policy = replace(_recorded_policy(request, source, environ), organisations=in_force(root))
        request = _request_on_resume(request, source.start)
        grants = _recorded_grants(source.environment)
    else:
        policy = resolve_policy(request, root, source if settings_policy else None, environ)
        grants = _new_run_grants(root, source, operator_config, airgap=policy.airgap)

    sandbox = request.sandbox or grants.sandbox or DEFAULT_SANDBOX
    check_image(sandbox, request.image)
    offline = "none" in policy.allow_network
    return RunOptions(
        rules=policy.rules,
        profiles=policy.profiles,
        policy_options=policy.policy_options,
        organisations=policy.organisations,
        allow_network=_join_network_rules(policy.allow_network, grants.allow_network),
        allow_index=_join_network_rules(policy.allow_index, () if offline else grants.allow_index),
        sandbox=sandbox,
        image=request.image or grants.image,
        mounts=tuple(dict.fromkeys([*map(os.path.abspath, request.mounts), *grants.mounts])),
        trusted=grants.trusted,
        trusted_agent_files=grants.trusted_agent_files,
        personal_instructions=request.personal_instructions or grants.personal_instructions,
        decrypts=operator_config.allows_decrypting(grants.trusted),
        login_agents=(request.cli,) if request.cli else grants.login_agents,
        trifecta_exception=request.trifecta_exception or grants.trifecta_exception,
        public_repository=request.public_repository or grants.public_repository,
        skipped_checks=request.skipped_checks,
        skip_reason=request.skip_reason,
        signing_key=request.signing_key,
    )


def resolve_policy(
    request: RunRequest, root: Path, settings_file: SettingsFile | None, environ: Mapping[str, str] = os.environ
) -> ResolvedPolicy:
    """Return the rules that a new run would be under. This is the first step of `resolve_options`.

    The request and the settings both add rules, and each policy file is read here, once. The network allowance is only
    that of the request and the environment, because the settings' allowance is for sandboxes.

    Raises:
        UsageError: A value is invalid, or a policy file cannot be used.
    """
    from_settings = settings_file.settings.policy_options if settings_file else PolicyOptions()
    organisations = in_force(root)
    required_profiles = (profile for organisation in organisations for profile in organisation.runs.profiles)
    profiles = _profiles((*request.profiles, *from_settings.profiles, *required_profiles), environ)
    load_backend(request.sandbox or DEFAULT_SANDBOX)
    allow_network, allow_index = _requested_network(request, environ)
    policy_options = replace(request.policy_options + from_settings, profiles=profiles)
    if settings_file and from_settings != PolicyOptions():
        policy_options += PolicyOptions(sources=(settings_file.named,))
    signers = read_allowed_signers(policy_options.allowed_signers[0]).text if policy_options.allowed_signers else None
    required: dict[str, str] = {}
    if organisations:
        from bernstein.config.organisation import floor

        required, signers = floor.sources(organisations), floor.signers(organisations, signers)
        policy_options += floor.preferences(organisations)
    return ResolvedPolicy(
        rules=assemble_rules(policy_options, root, signers, required),
        organisations=organisations,
        profiles=profiles,
        policy_options=policy_options,
        allow_network=allow_network,
        allow_index=allow_index,
    )


def _new_run_grants(
    root: Path, settings_file: SettingsFile | None, operator_config: OperatorConfig, *, airgap: bool
) -> _Grants:
    """Return what the settings and the operator config allow together. The settings are the stronger."""
    settings = _settings_grants(root, settings_file, operator_config) if settings_file else _Grants()
    grants = replace(
        settings,
        allow_index=(*settings.allow_index, *operator_config.allow_index),
        sandbox=settings.sandbox or operator_config.sandbox,
        image=settings.image or operator_config.image,
        trusted_agent_files=operator_config.trusted_agent_files,
    )
    if not airgap:
        return grants
    # In an air gap, only the request opens the network, or chooses a sandbox that is unconfined or on another machine.
    sandbox = grants.sandbox if is_configurable_in_airgap(grants.sandbox) else None
    return replace(grants, allow_network=(), allow_index=(), sandbox=sandbox)


def _settings_grants(root: Path, settings_file: SettingsFile, operator_config: OperatorConfig) -> _Grants:
    """Return the privileged settings if they are trusted, and otherwise only what confines more."""
    privileged = settings_file.settings.privileged
    if not operator_config.trusts(settings_file):
        insists_on_confinement = privileged.sandbox == DEFAULT_SANDBOX and operator_config.sandbox in (None, "worktree")
        return _Grants(sandbox=DEFAULT_SANDBOX if insists_on_confinement else None)
    return _Grants(
        allow_network=privileged.allow_network,
        allow_index=privileged.allow_index,
        sandbox=privileged.sandbox,
        image=privileged.image,
        mounts=tuple(
            os.path.normpath(root / settings_file.project_folder / os.path.expanduser(mount))
            for mount in privileged.mounts
        ),
        trusted=settings_file.sha256,
        trifecta_exception=privileged.trifecta_exception,
        public_repository=privileged.public,
    )


def _recorded_policy(request: RunRequest, recorded: RecordedRun, environ: Mapping[str, str]) -> ResolvedPolicy:
    """Return the policy that the run began with, and the network allowance that is requested now."""
    profiles = recorded.environment.profiles
    requested_profiles = _profiles(request.profiles, environ)
    load_backend(request.sandbox or DEFAULT_SANDBOX)
    allow_network, allow_index = _requested_network(request, environ)
    if not allow_network and "none" in recorded.environment.allow_network:
        # `none` also turns off webhooks and logins, so it must not lapse just because the flag is not typed again.
        allow_network = ("none",)
    if missing := set(requested_profiles) - set(profiles):
        raise UsageError(f"the run began without the profile {missing.pop()}, and cannot take it on. Start a new one.")
    return ResolvedPolicy(
        rules=recorded.rules,
        profiles=profiles,
        policy_options=PolicyOptions(profiles=profiles),
        allow_network=allow_network,
        allow_index=allow_index,
    )


def _request_on_resume(request: RunRequest, start: StartRun) -> RunRequest:
    """Drop what can be asked only at the start. A resume can change just the network and the trifecta exception."""
    return RunRequest(
        trifecta_exception=request.trifecta_exception,
        skipped_checks=start.skipped_gates,
        skip_reason=start.skip_reason,
        signing_key=request.signing_key,
    )


def _recorded_grants(environment: RecordedEnvironment) -> _Grants:
    return _Grants(
        allow_network=environment.allow_network,
        allow_index=environment.allow_index,
        sandbox=environment.sandbox.backend,
        image=environment.sandbox.image_name,
        mounts=environment.mounts,
        trusted=environment.trusted,
        trusted_agent_files=environment.trusted_agent_files,
        personal_instructions=PERSONAL_INSTRUCTIONS in environment.private,
        login_agents=tuple(environment.logins),
        trifecta_exception=environment.trifecta_exception,
        public_repository="repository" not in environment.private,
    )


def _profiles(named: Iterable[str], environ: Mapping[str, str]) -> tuple[str, ...]:
    """Return the standard profile, the named ones and the environment's, in lower case and each once."""
    names = ["standard", *named]
    if from_environment := environ.get("BERNSTEIN_PROFILE_MODE", "").strip():
        names.append(from_environment)
    profiles = tuple(dict.fromkeys(name.lower() for name in names))
    Rules.check_profiles(profiles)
    return profiles


def _requested_network(request: RunRequest, environ: Mapping[str, str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return `allow_network` and `allow_index`. The environment counts only if the request names no host."""
    allow_network = parse_network_rules("--allow-network", request.allow_network)
    from_environment = environ.get("BERNSTEIN_NETWORK_POLICY", "").strip()
    if from_environment and not allow_network:
        allow_network = parse_network_rules("BERNSTEIN_NETWORK_POLICY", [from_environment])
    return allow_network, parse_network_rules("--allow-index", request.allow_index)


def _join_network_rules(requested: tuple[str, ...], granted: Iterable[str]) -> tuple[str, ...]:
    """Return both lists as one. A requested `none` shuts out every other source, and a granted one adds nothing."""
    if "none" in requested:
        return requested
    return tuple(dict.fromkeys([*requested, *(rule for rule in granted if rule != "none")]))


def parse_network_rules(flag: str, written: Iterable[str]) -> tuple[str, ...]:
    """Return the rules in their canonical form, or raise UsageError with the name of the flag."""
    try:
        return normalise_rules(written)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from error


def check_image(backend: str | None, image: str | None, flag: str = "--image") -> None:
    """Check that `image` is a valid name, and that the back end, if one is given, runs images."""
    if image is not None and not IMAGE.fullmatch(image):
        raise UsageError(f'{flag}: "{one_line(image)}" is not the name of an image.')
    if backend and not load_backend(backend).capabilities.runs_image and image:
        raise UsageError(f"--image: the sandbox {backend} runs no image. Add: --sandbox docker")
