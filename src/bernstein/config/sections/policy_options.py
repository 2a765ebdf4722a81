"""What the command line and the settings add to a run's policy. All of it only restricts, so it needs no trust."""

import re
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, AliasChoices, Field, ValidationInfo, field_validator, model_validator

from bernstein.config.reading import document
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, YamlModel, read_model
from bernstein.config.reading.nodes import as_choice, as_text, is_off
from bernstein.config.reading.schema import Called, FromNode, WhenOff
from bernstein.config.reading.types import CommaSeparated, Identifier, RawNode, built_from
from bernstein.config.reading.unknown_keys import UnknownKeys
from bernstein.config.regions import check_region_names
from bernstein.evidence.records.manifest import Provider
from bernstein.evidence.records.paths import pattern_parts
from bernstein.evidence.records.spec import SHELL_AGENT
from bernstein.text.display import one_line

PRESETS = {"development": "standard", "none": "standard", "standard": "standard", "regulated": "regulated"}
"""The profile for each of the original's `--compliance` presets. The log, signatures and lineage are always on here."""
_PermissionProfile = Literal["read-only", "reviewer", "builder", "custom"]
PERMISSIONS: tuple[str, ...] = get_args(_PermissionProfile)
Profile = Literal["standard", "airgap", "regulated"]


@dataclass(frozen=True)
class PolicyOptions:
    """Restrictions on a run. Adding two together gives the restrictions of both."""

    profiles: tuple[str, ...] = ()
    policies: tuple[Path, ...] = ()
    protected_paths: tuple[str, ...] = ()
    allowed_providers: tuple[tuple[str, ...], ...] = ()
    """One list from each source. Every list must name the provider or the agent."""
    denied_providers: tuple[str, ...] = ()
    preferred_providers: tuple[str, ...] = ()
    required_regions: tuple[tuple[str, ...], ...] = ()
    """One list from each source. Every list must cover each region in which a call may run."""
    blast_radii: tuple[int, ...] = ()
    permissions: tuple[str, ...] = ()
    allowed_signers: tuple[Path, ...] = ()
    """Only the first file counts."""
    sources: tuple[Path, ...] = ()
    """The YAML files that these options were read from."""

    def __add__(self, other: "PolicyOptions") -> "PolicyOptions":
        names = (field.name for field in fields(self))
        return PolicyOptions(
            **{name: tuple(dict.fromkeys(getattr(self, name) + getattr(other, name))) for name in names}
        )

    def allows_provider(self, agent: str, provider: str | None) -> bool:
        """Return whether the lists of allowed and denied providers let this agent work."""
        names = {agent, provider}
        is_allowed = all(names.intersection(allowed) for allowed in self.allowed_providers)
        return is_allowed and names.isdisjoint(self.denied_providers)


def blast_radius(written: str) -> int:
    """Convert a blast radius from 0 to 1, as the original Bernstein writes it, to the policy's 0 to 100."""
    if not re.fullmatch(r"0(\.[0-9]{0,9})?|\.[0-9]{1,9}|1(\.0{0,9})?", written.strip()):
        raise ValueError(f'"{one_line(written)}" is not a blast radius. Write a number from 0 to 1, such as 0.5.')
    return int(Decimal(written) * 100)


def _read_blast_radius(node: Node, subject: str, context: ReadContext) -> int:
    try:
        return blast_radius(as_text(node, subject))
    except ValueError as error:
        raise node.error(str(error)) from error


def _read_existing_file(node: Node, subject: str, context: ReadContext) -> Path:
    written = as_text(node, subject).strip().replace("\\", "/")
    path = context.folder / (Path.home() / written[2:] if written.startswith("~/") else written)
    if len(written) > 1000 or not path.is_file():
        raise node.error(f'{subject}: there is no file "{one_line(written)}". Write its path from {context.folder}.')
    return path


def _check_path_pattern(written: str) -> str:
    pattern_parts(written)
    if re.search(r",\s|/,", written):
        raise ValueError(f'"{one_line(written)}" would be one path. List each by itself, or put | between.')
    return written.strip()


def _with_usual_spellings(written: tuple[str, ...]) -> tuple[str, ...]:
    """Return each name as it was written, since it may be an agent's, and as a provider of that name is spelled."""
    names = (one_line(name, 64) for name in written)
    return tuple(
        spelled for name in names for spelled in dict.fromkeys([name, name.lower().replace("google", "gemini")])
    )


_ExistingFile = Annotated[Path, FromNode(_read_existing_file)]
PathPattern = Annotated[Identifier, AfterValidator(_check_path_pattern)]
_Providers = Annotated[CommaSeparated, AfterValidator(_with_usual_spellings)]


class ModelPolicySection(YamlModel):
    """The `model_policy` section, which limits the providers and agents that a run may use."""

    unknown_keys = UnknownKeys.REFUSE_UNLESS_OFF

    required_region: Annotated[CommaSeparated, WhenOff(())] = Field(
        (), description="The only regions in which models may run: `eu`, `us`, or a cloud's own names."
    )
    allowed_providers: _Providers = Field((), description="The only providers or agents that may be used.")
    denied_providers: _Providers = Field((), description="Providers or agents that must not be used.")
    prefer: _Providers = Field((), description="Providers or agents to try first.")
    allow_cross_region_fallback: RawNode | None = Field(None, description="Has no effect.")

    @field_validator("required_region")
    @classmethod
    def _check_regions(cls, written: tuple[str, ...]) -> tuple[str, ...]:
        return check_region_names(written, "required_region")

    @field_validator("allowed_providers", "denied_providers")
    @classmethod
    def _refuse_typos(cls, names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        """Refuse a near miss of a known name, which would deny nobody. Other names may be another project's agents."""
        assert isinstance(info.context, ReadContext)
        known = {name.lower() for name in (*get_args(Provider), "google", SHELL_AGENT, *info.context.agent_names)}
        for name in sorted(names):
            if name.lower() not in known and (close := get_close_matches(name.lower(), known, n=1, cutoff=0.85)):
                raise ValueError(
                    f'{info.field_name}: "{name}" is not a known provider or agent. Did you mean "{close[0]}"?'
                )
        return tuple(sorted(names))

    @model_validator(mode="after")
    def _warn_of_fallback(self) -> Self:
        if self.allow_cross_region_fallback:
            self.source.context.diagnostics.ignore("allow_cross_region_fallback", self.allow_cross_region_fallback)
        return self

    def build(self) -> PolicyOptions:
        return PolicyOptions(
            allowed_providers=(self.allowed_providers,) if self.allowed_providers else (),
            denied_providers=self.denied_providers,
            preferred_providers=self.prefer,
            required_regions=(self.required_region,) if self.required_region else (),
        )


class ComplianceSection(YamlModel):
    """The `compliance` key, when it is written as a mapping."""

    preset: RawNode | None = Field(None, description="`development`, `standard` or `regulated`.")


def _read_compliance(node: Node, subject: str, context: ReadContext) -> tuple[str, ...]:
    """Return the profile for a preset that is written by itself or under `preset`."""
    preset = read_model(ComplianceSection, node, context, subject).preset if isinstance(node.value, dict) else node
    if preset is None or is_off(preset):
        return ()
    return (PRESETS[as_choice(preset, subject, PRESETS)],)


class PolicyKeys(YamlModel):
    """The keys that restrict a run, in the settings or in an organisation's policy file."""

    protected_paths: tuple[PathPattern, ...] = Field((), description="Paths whose changes need an approval.")
    max_blast_radius: Annotated[int | None, FromNode(_read_blast_radius)] = Field(
        None, description="The highest blast radius, from 0 to 1, that a change may have."
    )
    profiles: tuple[Annotated[Profile, Called("profile")], ...] = Field(
        (), validation_alias=AliasChoices("profiles", "profile"), description="Shipped sets of rules to apply."
    )
    model_policy: Annotated[PolicyOptions, built_from(ModelPolicySection)] = Field(
        PolicyOptions(), description="Which providers and agents may be used."
    )
    compliance: Annotated[tuple[str, ...], FromNode(_read_compliance, nested={"": ComplianceSection})] = Field(
        (), description="The original Bernstein's way to name a profile."
    )
    policies: tuple[Annotated[_ExistingFile, Called("policies")], ...] = Field((), description="Cedar files to apply.")
    permission_profile: _PermissionProfile | None = Field(None, description="A shipped limit on what tasks may do.")
    allowed_signers: _ExistingFile | None = Field(None, description="The file of the SSH keys that may approve.")

    def build_policy_options(self) -> PolicyOptions:
        return replace(
            self.model_policy,
            profiles=(*self.profiles, *self.compliance),
            policies=self.policies,
            protected_paths=self.protected_paths,
            blast_radii=() if self.max_blast_radius is None else (self.max_blast_radius,),
            permissions=(self.permission_profile,) if self.permission_profile else (),
            allowed_signers=(self.allowed_signers,) if self.allowed_signers else (),
        )


class OrgPolicyRules(PolicyKeys):
    """The rules of an organisation's policy file. No key may go unheeded, because the file exists only to restrict."""

    subject = "an organisation's policy"
    unknown_keys = UnknownKeys.REFUSE_UNLESS_OFF


class OrgPolicyFile(OrgPolicyRules):
    """An organisation's policy file, whose rules may be at the top or under `overrides`."""

    name: RawNode | None = Field(None, description="For the file's readers.")
    description: RawNode | None = Field(None, description="For the file's readers.")
    version: RawNode | None = Field(None, description="For the file's readers.")
    overrides: OrgPolicyRules = Field(default_factory=OrgPolicyRules.defaults, description="Further rules.")


def _read_org_policy(node: Node, subject: str, context: ReadContext) -> PolicyOptions:
    """Read a profile's name, or the path of a Cedar file or of a YAML policy file."""
    name = as_text(node, subject).strip().lower()
    if name in get_args(Profile):
        return PolicyOptions(profiles=(name,))
    path = _read_existing_file(node, "org_policies", context)
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        return PolicyOptions(policies=(path,))
    content = document.load(path, one_line(str(node.value)), context.diagnostics.notes)
    file = read_model(OrgPolicyFile, content, replace(context, folder=path.parent))
    options = file.overrides.build_policy_options() + file.build_policy_options()
    if options == PolicyOptions():
        raise node.error(f"{one_line(path.name)} restricts nothing. Write a rule in it, or leave it out.")
    return options + PolicyOptions(sources=(path,))


OrgPolicy = Annotated[PolicyOptions, FromNode(_read_org_policy)]
