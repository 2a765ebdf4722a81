"""Assembles a run's policy from the profiles, the operator's Cedar files, and rules generated from policy options."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import get_args

from bernstein.config.regions import regions_in
from bernstein.config.sections.policy_options import PolicyOptions
from bernstein.errors import UsageError
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.exposure import OPEN_NETWORK
from bernstein.evidence.records.environment import Cloud
from bernstein.evidence.records.events import UsageSource
from bernstein.evidence.records.hooks import SUPPORTED_EVENTS
from bernstein.evidence.records.manifest import Provider
from bernstein.evidence.records.spec import SHELL_AGENT, Origin
from bernstein.policy.rules import ORGANISATION, SHIPPED, SIGNERS, Rules
from bernstein.system.text import read_text
from bernstein.text.display import escape_path, one_line, suggestion

MAX_BYTES = 2**20
FROM_SETTINGS = "the settings and flags"
"""The name under which the generated rules are recorded."""

_KNOWN_VALUES = {
    "Actor": ("operator", "scheduler", "set-up", "agent:TASK/ATTEMPT"),
    "cloud": get_args(Cloud),
    "clouds": get_args(Cloud),
    "confines": ("files", "network", "processes"),
    "event": tuple(SUPPORTED_EVENTS),
    "provider": get_args(Provider),
    "untrusted_input": (*get_args(Origin), OPEN_NETWORK),
    "usage_source": get_args(UsageSource),
}
"""The values that some facts can have. A rule that compares one of those facts with another value is a mistake."""
_NAME_FACTS = ("approver", "approvers", "started_by")


def cedar_string(value: str) -> str:
    """Return a Cedar literal for this text."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def cedar_set(values: Iterable[str]) -> str:
    """Return a Cedar literal for this set of strings."""
    return "[" + ", ".join(map(cedar_string, values)) + "]"


def forbid_rule(name: str, reason: str, actions: str, condition: str) -> str:
    """Return a Cedar `forbid` rule. `actions` are separated by spaces."""
    scope = ", ".join(f'Action::"{action}"' for action in actions.split())
    head = f'@id("{name}")\n@reason({cedar_string(reason)})\nforbid (principal, action in [{scope}], resource)'
    return f"{head}\n{condition};\n" if condition else f"{head};\n"


def _generate_rules(policy_options: PolicyOptions, own_files: list[str]) -> Iterable[str]:
    """Yield the Cedar rules that the policy options stand for. Their text is hashed into the log."""
    protected = {
        "protected-paths": ("a protected path", policy_options.protected_paths),
        "policy-is-protected": ("the policy itself", own_files),
    }
    for name, (description, paths) in protected.items():
        if paths:
            condition = f"when {{ context.touches.containsAny({cedar_set(paths)}) }}\nunless {{ context.approved }}"
            yield forbid_rule(name, f"a change to {description} needs a person's approval", "land", condition)
    named = "{0}.contains(context.provider) || {0}.contains(context.agent)"
    if policy_options.allowed_providers:
        listed = " && ".join(f"({named.format(cedar_set(names))})" for names in policy_options.allowed_providers)
        yield forbid_rule(
            "allowed-providers",
            "model_policy does not allow this provider",
            "route",
            f'unless {{ context.agent == "{SHELL_AGENT}" || {listed} }}',
        )
    if policy_options.denied_providers:
        listed = named.format(cedar_set(policy_options.denied_providers))
        yield forbid_rule("denied-providers", "model_policy denies this provider", "route", f"when {{ {listed} }}")
    if policy_options.required_regions:
        lists = policy_options.required_regions
        covered = " && ".join(f"{cedar_set(regions_in(names))}.containsAll(context.regions)" for names in lists)
        required = " and in ".join(" or ".join(names) for names in lists)
        reason = f"model_policy requires models to run in {required}"
        yield forbid_rule("required-region", reason, "start_run resume_run call_model", f"unless {{ {covered} }}")
    if policy_options.blast_radii:
        limit = min(policy_options.blast_radii)
        reason = f"the change's blast radius is above {limit / 100}; make a smaller or a safer one"
        yield forbid_rule("max-blast-radius", reason, "land", f"when {{ context.blast_radius > {limit} }}")
    if policy_options.permissions and policy_options.permissions != ("custom",):
        reason = "a permission profile holds only in a sandbox that confines"
        yield forbid_rule("permissions-confined", reason, "start_run resume_run hook", "unless { context.confined }")
    if {"read-only", "reviewer"} & set(policy_options.permissions):
        yield forbid_rule("permissions-no-changes", "the permission profile lets nothing land", "land", "")
    if "read-only" in policy_options.permissions:
        reason = "the read-only permission profile gives agents no network"
        yield forbid_rule("permissions-no-network", reason, "resolve connect", "unless { context.set_up }")


def _links_to(path: Path) -> Iterable[Path]:
    """Yield each symbolic link on the way to a file. Whoever can point one of them elsewhere can replace the file."""
    for link in filter(os.path.islink, (path, *path.parents)):
        place = link.parent.resolve() / link.name
        yield place
        yield from _links_to(place.parent / link.readlink())


def _paths_in_repository(path: Path, root: Path) -> set[str]:
    """Return the relative paths of a file and of each link that leads to it. Any outside the repository is left out."""
    places = (path.resolve(), *_links_to(path.absolute())) if path.exists() else ()
    return {escape_path(os.fsencode(place.relative_to(root))) for place in places if place.is_relative_to(root)}


def display_name(path: Path, root: Path) -> str:
    """Return a policy file's name for messages and the log. It never equals the name of a built-in source."""
    absolute = Path(os.path.abspath(path))
    shortest = absolute.relative_to(root) if absolute.is_relative_to(root) else absolute
    name = one_line(escape_path(os.fsencode(shortest)), 1000)
    return f"./{name}" if name in (*SHIPPED, SIGNERS, FROM_SETTINGS) or name.startswith(ORGANISATION) else name


def read_file(path: Path, root: Path) -> str:
    """Return a policy file's text."""
    if not os.path.isfile(path):
        raise UsageError(f"{display_name(path, root)}: there is no such file. Check the path.")
    return read_text(path, display_name(path, root), MAX_BYTES, [])


def read_files(paths: Iterable[Path], root: Path) -> dict[str, str]:
    """Return each policy file's text by its display name. A file that is named twice counts once."""
    texts: dict[str, str] = {}
    seen: set[str] = set()
    for path in paths:
        text = read_file(path, root)
        name = display_name(path, root)
        real_path = os.path.realpath(path)
        if real_path not in seen and texts.setdefault(name, text) != text:
            raise UsageError(f"two policy files would both be logged as {name}. Rename one.")
        seen.add(real_path)
    return texts


def own_sources(policy_options: PolicyOptions, root: Path, signers: str | None = None) -> dict[str, str]:
    """Return what the operator adds to the profiles, by name: Cedar files, generated rules and the allowed signers."""
    sources = read_files(policy_options.policies, root)
    files = (*policy_options.policies, *policy_options.allowed_signers, *policy_options.sources)
    # A pattern has no way to escape, so a character that is special in patterns is replaced by the wildcard "?".
    own_files = sorted(
        {"/" + re.sub(r"[|\\\[{]", "?", name) for path in files for name in _paths_in_repository(path, root)}
    )
    if generated := "\n".join(_generate_rules(policy_options, own_files)):
        sources[FROM_SETTINGS] = generated
    return sources | ({SIGNERS: signers} if signers else {})


def assemble_rules(
    policy_options: PolicyOptions, root: Path, signers: str | None = None, required: Mapping[str, str] | None = None
) -> Rules:
    """Return the whole policy. `signers` is the text of the allowed signers, and `required` the organisations' rules.

    Raises:
        UsageError: A file cannot be read, or has a rule that is invalid or could never apply.
    """
    if "custom" in policy_options.permissions and not policy_options.policies:
        raise UsageError("the permission profile `custom` stands for rules of your own. Name them with --policy FILE.")
    rules = Rules.shipped(policy_options.profiles, own_sources(policy_options, root, signers) | dict(required or {}))
    refuse_inapplicable_rules(rules)
    return rules


def refuse_inapplicable_rules(rules: Rules, also_judged: Collection[str] = ()) -> None:
    """Refuse an operator's rule that could never apply, because it would look like protection and give none.

    That is a rule on an action that the operator's rules do not judge, or one that expects a value no fact can have.
    """
    unjudged = {kind for kind, row in ACTIONS.items() if not row.own_rules} - set(also_judged)
    for rule in rules.by_id.values():
        if rule.file in (*SHIPPED, FROM_SETTINGS) or rule.file.startswith(ORGANISATION):
            continue
        if outside := [action for action in rule.actions if action in unjudged]:
            raise rule.error(f"{outside[0]} happens outside any run, where this rule would not be asked. Take it out.")
        for fact, value in sorted(rule.compared):
            is_attempt = fact == "Actor" and re.fullmatch(r"agent:.+/[0-9]+", value)
            if fact in _KNOWN_VALUES and value not in ("", *_KNOWN_VALUES[fact]) and not is_attempt:
                raise rule.error(f'{fact} is never "{one_line(value)}". {suggestion(value, _KNOWN_VALUES[fact])}')
            if fact in _NAME_FACTS and value != value.lower():
                raise rule.error(f'people\'s names are in lower case here. Write "{one_line(value.lower())}".')
