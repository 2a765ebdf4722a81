"""Reads the file of an organisation's policy. No key may go unheeded, because the file exists only to restrict."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import AfterValidator, AliasChoices, Field, model_validator

from bernstein.config.organisation.cedar import check_own_rules
from bernstein.config.reading import document
from bernstein.config.reading.document import Node
from bernstein.config.reading.model import ReadContext, YamlModel, read_model
from bernstein.config.reading.nodes import as_text
from bernstein.config.reading.schema import Called, FromNode
from bernstein.config.reading.types import CommaSeparated, Dollars, RawNode, Stripped
from bernstein.config.reading.unknown_keys import UnknownKeys
from bernstein.config.regions import check_region_names
from bernstein.config.sections.policy_options import PathPattern, Profile
from bernstein.errors import UsageError
from bernstein.evidence.records.environment import Cloud
from bernstein.evidence.records.manifest import Provider
from bernstein.identity.organisation.members import Device, LogKey, Member, Roster, SshKey
from bernstein.identity.organisation.policy import Administrators, EvidenceRequirements, Organisation, RunRequirements
from bernstein.identity.organisation.signed_file import SignedFile
from bernstein.identity.witnesses import Witness, WitnessQuorum
from bernstein.system.text import decode, read_text
from bernstein.text.display import one_line, suggestion
from bernstein.verify.shortfalls import Allowable

T = TypeVar("T")
MEMBER_NAME = r"[a-z0-9][a-z0-9@._+-]{0,99}"
_NAME_ADVICE = "Use lower-case letters, digits and @ . _ + -, as in an email address."


def _parsed(parse: Callable[[str], T]) -> FromNode:
    """Mark a value that `parse` makes from text, and for which it raises `ValueError` with the whole message."""

    def read(node: Node, subject: str, context: ReadContext) -> T:
        try:
            return parse(as_text(node, subject).strip())
        except ValueError as error:
            raise node.error(str(error)) from error

    return FromNode(read)


def _start_of(text: str) -> datetime:
    """Return a time in UTC. A date stands for the start of that day."""
    try:
        moment = datetime.fromisoformat(text)
        if not 1970 < moment.year < 9000:
            raise ValueError("out of range")
    except ValueError as error:
        raise ValueError(
            f'"{one_line(text)}" is not a date. Write one like 2027-03-31 or 2027-03-31T14:00Z.'
        ) from error
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _end_of(text: str) -> datetime:
    """Return a time in UTC. A date includes that whole day."""
    moment = _start_of(text)
    try:
        date.fromisoformat(text)
    except ValueError:
        return moment
    return moment + timedelta(days=1)


def _check_providers(names: tuple[str, ...]) -> tuple[str, ...]:
    known = (*get_args(Provider), *get_args(Cloud))
    names = tuple(name.lower().replace("google", "gemini") for name in names)
    for name in (name for name in names if name not in known):
        raise ValueError(f'there is no provider "{one_line(name)}". {suggestion(name, known)}')
    return names


def _check_printable(text: str) -> str:
    if not text.isprintable() or len(text) > 200:
        raise ValueError(f'"{one_line(text, 40)}" must be one line of at most 200 printable characters.')
    return text


def _read_commands(node: Node, subject: str, context: ReadContext) -> tuple[str, ...]:
    items = node.value if isinstance(node.value, list) else [node]
    if node.value is None or not all(commands := tuple(as_text(item, subject).strip() for item in items)) or not items:
        raise node.error(f"{subject} has no command. Write the command, or a list of those that you accept.")
    return commands


_End = Annotated[datetime, _parsed(_end_of)]
_SshKey = Annotated[Any, _parsed(SshKey.parse)]
_LogKey = Annotated[Any, _parsed(LogKey.parse)]
_Line = Annotated[Stripped, AfterValidator(_check_printable)]
_Names = Annotated[CommaSeparated, AfterValidator(lambda names: tuple(map(_check_printable, names)))]


class _Section(YamlModel):
    unknown_keys = UnknownKeys.REFUSE


class DeviceSection(_Section):
    """One machine or hardware key."""

    ssh_keys: tuple[_SshKey, ...] = ()
    log_keys: tuple[_LogKey, ...] = ()
    revoked_from: Annotated[datetime | None, _parsed(_start_of)] = None


class MemberSection(_Section):
    """One person or CI identity."""

    team: _Line = ""
    emails: _Names = Field((), validation_alias=AliasChoices("emails", "email"))
    joined: Annotated[datetime | None, _parsed(_start_of)] = Field(None, validation_alias=AliasChoices("from"))
    until: Annotated[datetime | None, _parsed(_end_of)] = None
    devices: dict[str, DeviceSection] = {}  # noqa: RUF012 - pydantic copies defaults

    @model_validator(mode="after")
    def _check_dates(self) -> Self:
        if self.joined and self.until and self.until <= self.joined:
            raise ValueError(f"{self.source.subject}: `until` is before `from`. Correct one of them.")
        return self


class AdministratorsSection(_Section):
    """Who signs the policy."""

    threshold: int = Field(ge=1, le=100, examples=["threshold: 2"])
    keys: dict[str, tuple[_SshKey, ...]] = Field(examples=["keys, with each administrator's name and SSH key"])

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if (able := sum(map(bool, self.keys.values()))) < self.threshold:
            raise ValueError(f"the threshold is {self.threshold}, and only {able} of the administrators have a key.")
        return self


class RequireSection(_Section):
    """What every run must meet."""

    profiles: tuple[Annotated[Profile, Called("profile")], ...] = ()
    signatures: bool = True
    checks: dict[str, Annotated[tuple[str, ...], FromNode(_read_commands)]] = {}  # noqa: RUF012
    agents: _Names = ()
    models: _Names = ()
    providers: Annotated[CommaSeparated, AfterValidator(_check_providers)] = ()
    regions: Annotated[CommaSeparated, AfterValidator(lambda names: check_region_names(names, "regions"))] = ()
    budget: Annotated[int | None, *get_args(Dollars)[1:]] = None
    protected_paths: tuple[PathPattern, ...] = ()
    allow_exceptions: tuple[Annotated[Allowable, Called("exception")], ...] = ()
    only_runs: bool = False
    rules: RawNode | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("agents", "models", "providers", "regions"):
            if key in self.source.values and not getattr(self, key):
                raise self.source.values[key].error(f"{key} lists nothing. List what you allow, or leave the key out.")
        if self.budget == 0:
            raise self.source.values["budget"].error("a budget of 0 is ambiguous. Write an amount, or leave it out.")
        if "regulated" in self.profiles and not self.signatures:
            raise self.source.values["signatures"].error("the profile regulated needs signatures. Remove this line.")
        return self

    def build(self) -> RunRequirements:
        values = {name: getattr(self, name) for name in RunRequirements.__dataclass_fields__}
        values["checks"] = {name.strip().lower(): commands for name, commands in self.checks.items()}
        values["rules"] = "\n" * self.rules.line + as_text(self.rules, "rules") if self.rules else ""
        return RunRequirements(**values)


class EvidenceSection(_Section):
    """What operators may do to their evidence."""

    retention_days: int = Field(0, ge=0, le=36500)
    erasure: Literal["allowed", "forbidden"] = "allowed"
    erasure_orders: _Names = ()
    holds: dict[str, _Line] = {}  # noqa: RUF012

    def build(self) -> EvidenceRequirements:
        return EvidenceRequirements(self.retention_days, self.erasure == "allowed", self.erasure_orders, self.holds)


class WitnessSection(_Section):
    """One C2SP witness."""

    key: Stripped = Field(examples=["the witness's verifier key"])
    url: Stripped = ""


class WitnessesSection(_Section):
    """The witnesses, of which a quorum must cosign each run."""

    quorum: int = Field(ge=1, le=100, examples=["quorum: 2"])
    members: dict[str, WitnessSection] = Field(examples=["members, with each witness's name and key"])

    def build(self) -> WitnessQuorum:
        witnesses = []
        at_fault: YamlModel = self
        try:
            for name, at_fault in self.members.items():
                witnesses.append(Witness.parse(name, at_fault.key, at_fault.url or None))
            at_fault = self
            return WitnessQuorum(tuple(witnesses), self.quorum)
        except ValueError as error:
            raise at_fault.source.node.error(str(error)) from error


class PolicyFile(_Section):
    """The whole file, less its signatures."""

    subject = "an organisation's policy"

    organisation: _Line = Field(validation_alias=AliasChoices("organisation", "organization"), examples=["its name"])
    version: int = Field(ge=1, le=10**12, examples=["version: 1"])
    expires: _End = Field(examples=["a date, such as expires: 2027-12-31"])
    administrators: AdministratorsSection = Field(examples=["them, as `bernstein org init` does"])
    people: dict[str, MemberSection] = {}  # noqa: RUF012
    ci: dict[str, MemberSection] = {}  # noqa: RUF012
    require: RequireSection = Field(default_factory=RequireSection.defaults)
    evidence: EvidenceSection = Field(default_factory=EvidenceSection.defaults)
    witnesses: WitnessesSection | None = None


def _claim(owners: dict[object, str], what: object, owner: str, node: Node, noun: str) -> None:
    """Note who holds a key, a name or an address, and refuse a second holder, who could approve the first's work."""
    if what in owners:
        raise node.error(f"{owner} has the same {noun} as {owners[what]}. List each {noun} once.")
    owners[what] = owner


def _members(file: PolicyFile) -> Iterator[tuple[Member, MemberSection]]:
    owners: dict[object, str] = {}
    for is_ci, sections in ((False, file.people), (True, file.ci)):
        for name, section in sections.items():
            if not re.fullmatch(MEMBER_NAME, name):
                raise section.source.node.error(f'"{one_line(name)}" cannot be a name. {_NAME_ADVICE}')
            emails = tuple(dict.fromkeys(email.lower() for email in section.emails))
            for address in {name, *emails}:
                _claim(owners, address, name, section.source.node, "name or address")
            yield Member(name, section.team, emails, section.joined, section.until, is_ci), section


def _roster(file: PolicyFile) -> Roster:
    members, devices = [], []
    owners: dict[object, str] = {}
    for member, section in _members(file):
        members.append(member)
        for name, device in section.devices.items():
            public_keys = [*(key.text for key in device.ssh_keys), *(key.checkpoint.public for key in device.log_keys)]
            for key in dict.fromkeys(public_keys):
                _claim(owners, key, f"{member.name}'s {one_line(name)}", device.source.node, "key")
            devices.append(Device(one_line(name), member, device.ssh_keys, device.log_keys, device.revoked_from))
    return Roster(members, devices)


def _administrators(section: AdministratorsSection, roster: Roster) -> Administrators:
    owners: dict[object, str] = {}
    people: dict[object, str] = {}
    node = section.source.node
    for name, keys in section.keys.items():
        devices = [device for key in keys if (device := roster.by_ssh_key.get(key.fingerprint))]
        for key in dict.fromkeys(keys):
            _claim(owners, key, f"the administrator {one_line(name)}", node, "key")
        for person in {device.member.name for device in devices}:
            _claim(people, person, f"the administrator {one_line(name)}", node, "person's keys")
        for device in (device for device in devices if device.revoked_from):
            raise node.error(
                f"a key of {one_line(name)} was on the revoked {device.name}. Remove or replace it here too."
            )
    return Administrators({one_line(name): keys for name, keys in section.keys.items()}, section.threshold)


@lru_cache(8)
def parse_text(text: str, name: str) -> Organisation:
    """Return the policy in this text, which messages call `name`. Its signatures and expiry are not checked.

    Raises:
        UsageError: The policy is malformed.
    """
    signed = SignedFile.parse(text, name)
    file = read_model(PolicyFile, document.parse(signed.body, name), ReadContext())
    roster = _roster(file)
    policy = Organisation(
        signed,
        file.organisation,
        file.version,
        file.expires,
        _administrators(file.administrators, roster),
        roster,
        file.require.build(),
        file.evidence.build(),
        file.witnesses.build() if file.witnesses else None,
    )
    check_own_rules(policy)
    return policy


def parse_policy(data: bytes, name: str) -> Organisation:
    """Return the policy in these bytes, as `parse_text` does."""
    if len(data) > document.MAX_BYTES:
        raise UsageError(f"{name}: larger than the limit of {document.MAX_BYTES // 2**20} MiB.")
    return parse_text(decode(data, name, []), name)


def read_policy(path: Path) -> Organisation:
    """Return the policy in this file, as `parse_text` does."""
    return parse_text(read_text(path, str(path), document.MAX_BYTES, []), str(path))
