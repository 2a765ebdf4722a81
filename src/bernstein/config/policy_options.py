"""What the command line and the settings add to a run's policy. All of it only restricts, and so needs no trust."""

import re
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import get_args

from bernstein.config import document
from bernstein.config.document import Node
from bernstein.config.fields import Fields, is_off, option, text
from bernstein.evidence.records.manifest import Provider
from bernstein.evidence.records.paths import pattern_parts
from bernstein.evidence.records.spec import SHELL
from bernstein.evidence.records.text import one_line

PRESETS = {"development": "standard", "none": "standard", "standard": "standard", "regulated": "regulated"}
"""The original's `--compliance`. The log, its signatures and the lineage are always on here."""
PERMISSIONS = ("read-only", "reviewer", "builder", "custom")
_PROFILES = ("standard", "airgap", "regulated")


@dataclass(frozen=True)
class Guards:
    profiles: tuple[str, ...] = ()
    policies: tuple[Path, ...] = ()
    protected_paths: tuple[str, ...] = ()
    allowed_providers: tuple[tuple[str, ...], ...] = ()
    """Each list must name the provider or the agent."""
    denied_providers: tuple[str, ...] = ()
    preferred_providers: tuple[str, ...] = ()
    blast_radii: tuple[int, ...] = ()
    permissions: tuple[str, ...] = ()
    allowed_signers: tuple[Path, ...] = ()
    """The first counts."""
    sources: tuple[Path, ...] = ()
    """The YAML files that these were read from."""

    def __add__(self, other: "Guards") -> "Guards":
        names = (field.name for field in fields(self))
        return Guards(**{name: tuple(dict.fromkeys(getattr(self, name) + getattr(other, name))) for name in names})

    def admits(self, agent: str, provider: str | None) -> bool:
        names = {agent, provider}
        return names.isdisjoint(self.denied_providers) and all(names & set(one) for one in self.allowed_providers)


def blast_radius(written: str) -> int:
    """The original's 0 to 1, as a policy's 0 to 100."""
    if not re.fullmatch(r"0(\.[0-9]{0,9})?|\.[0-9]{1,9}|1(\.0{0,9})?", written.strip()):
        raise ValueError(f'"{one_line(written)}" is not a blast radius. Write a number from 0 to 1, such as 0.5.')
    return int(Decimal(written) * 100)


def _file(node: Node, folder: Path, what: str) -> Path:
    written = text(node, what).strip().replace("\\", "/")
    path = folder / (Path.home() / written[2:] if written.startswith("~/") else written)
    if len(written) > 1000 or not path.is_file():
        raise node.error(f'{what}: there is no file "{one_line(written)}". Write its path from {folder}.')
    return path


def _providers(settings: Fields, key: str) -> tuple[str, ...]:
    names = (one_line(name, 64) for entry in settings.texts(key) for name in entry.split(",") if name.strip())
    return tuple(spelled for name in names for spelled in {name, name.lower().replace("google", "gemini")})


def _listed(settings: Fields, key: str, agents: Collection[str]) -> tuple[str, ...]:
    """A misspelt name would deny nobody. One that is like none here may be an agent of another project's."""
    node, names = settings.peek(key), tuple(sorted(_providers(settings, key)))
    known = {name.lower() for name in (*get_args(Provider), "google", SHELL, *agents)} if names else set()
    for name in (name for name in names if name.lower() not in known):
        if node and (close := get_close_matches(name.lower(), known, n=1, cutoff=0.85)):
            raise node.error(f'{key}: "{name}" is no provider or agent. Did you mean "{close[0]}"?')
    return names


def _model_policy(settings: Fields, agents: Collection[str]) -> Guards:
    section = settings.section("model_policy")
    if (region := section.take("required_region")) and not is_off(region):
        raise region.error(
            "Bernstein cannot tell where a provider runs a model. Point its base URL at that region's endpoint, "
            "pin the host with a rule on call_model, and remove required_region."
        )
    allowed = _listed(section, "allowed_providers", agents)
    guards = Guards(
        allowed_providers=(allowed,) if allowed else (),
        denied_providers=_listed(section, "denied_providers", agents),
        preferred_providers=_providers(section, "prefer"),
    )
    if fallback := section.take("allow_cross_region_fallback"):
        section.remarks.ignore("allow_cross_region_fallback", fallback)
    section.refuse_rest()
    return guards


def _preset(settings: Fields) -> tuple[str, ...]:
    node = settings.take("compliance")
    if node and isinstance(node.value, dict):
        inner = Fields(node, "compliance", settings.remarks)
        node = inner.take("preset")
        inner.finish()
    return (PRESETS[option(node, "compliance", PRESETS)],) if node and not is_off(node) else ()


def _organisation(node: Node, settings: Fields, folder: Path, agents: Collection[str]) -> Guards:
    """A profile's name, a Cedar file, or a YAML file of the keys that `read_guards` reads."""
    if (name := text(node, "each of org_policies").strip().lower()) in _PROFILES:
        return Guards(profiles=(name,))
    if (path := _file(node, folder, "org_policies")).suffix.lower() not in (".yaml", ".yml", ".json"):
        return Guards(policies=(path,))
    whole = Fields(document.load(path, one_line(str(node.value)), settings.remarks.notes), "it", settings.remarks)
    for key in ("name", "description", "version"):
        whole.take(key)
    guards = Guards()
    for part in (whole.section("overrides"), whole):
        part.what = "an organisation's policy"
        guards += _plain_guards(part, path.parent, agents)
        part.refuse_rest()
    if guards == Guards():
        raise node.error(f"{one_line(path.name)} restricts nothing. Write a rule in it, or leave it out.")
    return guards + Guards(sources=(path,))


def _plain_guards(settings: Fields, folder: Path, agents: Collection[str]) -> Guards:
    radius, protected = settings.take("max_blast_radius"), settings.items("protected_paths")
    signers, node = settings.take("allowed_signers"), settings.node
    try:
        for node in protected:
            pattern_parts(written := text(node, "each of protected_paths"))
            if re.search(r",\s|/,", written):
                raise ValueError(f'"{one_line(written)}" would be one path. List each by itself, or put | between.')
        radii = (blast_radius(text(node := radius, "max_blast_radius")),) if radius else ()
    except ValueError as error:
        raise node.error(str(error)) from error
    profiles = tuple(option(item, "profile", _PROFILES) for item in settings.items("profiles", "profile"))
    return replace(
        _model_policy(settings, agents),
        profiles=profiles + _preset(settings),
        policies=tuple(_file(item, folder, "policies") for item in settings.items("policies")),
        protected_paths=tuple(text(item, "a path").strip() for item in protected),
        blast_radii=radii,
        permissions=tuple(filter(None, [settings.option("permission_profile", PERMISSIONS)])),
        allowed_signers=(_file(signers, folder, "allowed_signers"),) if signers else (),
    )


def read_guards(settings: Fields, root: Path, agents: Collection[str]) -> Guards:
    """An organisation's allowed signers outrank the project's."""
    found = [_organisation(item, settings, root, agents) for item in settings.items("org_policies")]
    return sum(found, Guards()) + _plain_guards(settings, root, agents)
