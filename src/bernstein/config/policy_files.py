"""Gathers a run's policy: the profiles, the operator's files, and the rules that settings and flags stand for."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from bernstein.config.policy_options import Guards
from bernstein.errors import UsageError
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.exposure import OPEN_NETWORK
from bernstein.evidence.records.events import UsageSource
from bernstein.evidence.records.hooks import FIRING
from bernstein.evidence.records.manifest import Provider
from bernstein.evidence.records.spec import SHELL, Origin
from bernstein.evidence.records.text import escape_path, one_line, suggestion
from bernstein.policy.rules import SHIPPED, SIGNERS, Rules
from bernstein.system.text import read_text

MAX_BYTES = 2**20
FROM_SETTINGS = "the settings and flags"

_WORDS = {
    "Actor": ("operator", "scheduler", "set-up", "agent:TASK/ATTEMPT"),
    "confines": ("files", "network", "processes"),
    "event": tuple(FIRING),
    "provider": get_args(Provider),
    "untrusted_input": (*get_args(Origin), OPEN_NETWORK),
    "usage_source": get_args(UsageSource),
}
_PEOPLE = ("approver", "approvers", "started_by")


def _set(words: Iterable[str]) -> str:
    return "[" + ", ".join('"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"' for word in words) + "]"


def _forbid(name: str, reason: str, actions: str, condition: str) -> str:
    scope = ", ".join(f'Action::"{action}"' for action in actions.split())
    head = f'@id("{name}")\n@reason("{reason}")\nforbid (principal, action in [{scope}], resource)'
    return f"{head}\n{condition};\n" if condition else f"{head};\n"


def _generated(guards: Guards, own_files: list[str]) -> Iterable[str]:
    protected = {
        "protected-paths": ("a protected path", guards.protected_paths),
        "policy-is-protected": ("the policy itself", own_files),
    }
    for name, (what, paths) in protected.items():
        if paths:
            condition = f"when {{ context.touches.containsAny({_set(paths)}) }}\nunless {{ context.approved }}"
            yield _forbid(name, f"a change to {what} needs a person's approval", "land", condition)
    named = "{0}.contains(context.provider) || {0}.contains(context.agent)"
    if guards.allowed_providers:
        listed = " && ".join(f"({named.format(_set(names))})" for names in guards.allowed_providers)
        yield _forbid(
            "allowed-providers",
            "model_policy does not allow this provider",
            "route",
            f'unless {{ context.agent == "{SHELL}" || {listed} }}',
        )
    if guards.denied_providers:
        listed = named.format(_set(guards.denied_providers))
        yield _forbid("denied-providers", "model_policy denies this provider", "route", f"when {{ {listed} }}")
    if guards.blast_radii:
        reason = f"the change's blast radius is above {min(guards.blast_radii) / 100}; make a smaller or a safer one"
        yield _forbid(
            "max-blast-radius", reason, "land", f"when {{ context.blast_radius > {min(guards.blast_radii)} }}"
        )
    if guards.permissions and guards.permissions != ("custom",):
        reason = "a permission profile holds only in a sandbox that confines"
        yield _forbid("permissions-confined", reason, "start_run resume_run hook", "unless { context.confined }")
    if {"read-only", "reviewer"} & set(guards.permissions):
        yield _forbid("permissions-no-changes", "the permission profile lets nothing land", "land", "")
    if "read-only" in guards.permissions:
        reason = "the read-only permission profile gives agents no network"
        yield _forbid("permissions-no-network", reason, "resolve connect", "unless { context.set_up }")


def _links(path: Path) -> Iterable[Path]:
    """Each on the way to it. Whoever can point one elsewhere can replace the file."""
    for link in filter(os.path.islink, (path, *path.parents)):
        yield (place := link.parent.resolve() / link.name)
        yield from _links(place.parent / link.readlink())


def _inner(path: Path, root: Path) -> set[str]:
    """What of it lies in the repository."""
    places = (path.resolve(), *_links(path.absolute())) if path.exists() else ()
    return {escape_path(os.fsencode(place.relative_to(root))) for place in places if place.is_relative_to(root)}


def shown(path: Path, root: Path) -> str:
    whole = Path(os.path.abspath(path))
    name = one_line(escape_path(os.fsencode(whole.relative_to(root) if whole.is_relative_to(root) else whole)), 1000)
    return f"./{name}" if name in (*SHIPPED, SIGNERS, FROM_SETTINGS) else name


def read_file(path: Path, root: Path) -> str:
    if not os.path.isfile(path):
        raise UsageError(f"{shown(path, root)}: there is no such file. Check the path.")
    return read_text(path, shown(path, root), MAX_BYTES, [])


def read_files(paths: Iterable[Path], root: Path) -> dict[str, str]:
    """By name. A file that is named twice counts once."""
    found, places = dict[str, str](), set[str]()
    for path in paths:
        text, name, place = read_file(path, root), shown(path, root), os.path.realpath(path)
        if place not in places and found.setdefault(name, text) != text:
            raise UsageError(f"two policy files would both be logged as {name}. Rename one.")
        places.add(place)
    return found


def own_sources(guards: Guards, root: Path, signers: str | None = None) -> dict[str, str]:
    """What the operator adds to the profiles, by name."""
    sources = read_files(guards.policies, root)
    files = (*guards.policies, *guards.allowed_signers, *guards.sources)
    # A pattern has no way to escape, so a character that would mean something in it stands for any.
    inner = sorted({"/" + re.sub(r"[|\\\[{]", "?", name) for path in files for name in _inner(path, root)})
    if made := "\n".join(_generated(guards, inner)):
        sources[FROM_SETTINGS] = made
    return sources | ({SIGNERS: signers} if signers else {})


def gather(guards: Guards, root: Path, signers: str | None = None) -> Rules:
    if "custom" in guards.permissions and not guards.policies:
        raise UsageError("the permission profile `custom` stands for rules of your own. Name them with --policy FILE.")
    rules = Rules.shipped(guards.profiles, own_sources(guards, root, signers))
    refuse_idle(rules)
    return rules


def refuse_idle(rules: Rules) -> None:
    """A rule that is never asked, or that waits for a word that never comes, would seem to hold and would not."""
    unasked = {kind for kind, row in ACTIONS.items() if not row.own_rules}
    for rule in (rule for rule in rules.by_id.values() if rule.file not in (*SHIPPED, FROM_SETTINGS)):
        if outside := [action for action in rule.actions if action in unasked]:
            raise rule.error(f"{outside[0]} happens outside any run, where this rule would not be asked. Take it out.")
        for fact, word in sorted(rule.compared):
            attempt = fact == "Actor" and re.fullmatch(r"agent:.+/[0-9]+", word)
            if fact in _WORDS and word not in ("", *_WORDS[fact]) and not attempt:
                raise rule.error(f'{fact} is never "{one_line(word)}". {suggestion(word, _WORDS[fact])}')
            if fact in _PEOPLE and word != word.lower():
                raise rule.error(f'people\'s names are in lower case here. Write "{one_line(word.lower())}".')
