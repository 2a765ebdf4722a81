"""A validated set of Cedar policies, and its verdict on one action."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import cedarpy

from bernstein.crypto.canonical import jcs, sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.actions import Facts
from bernstein.policy.parsing import Rule, parse
from bernstein.policy.schema import declared_facts
from bernstein.text.display import one_line, suggestion

PROFILES = ("standard", "airgap", "regulated")
SCHEMA = "schema.cedarschema"
SIGNERS = "allowed_signers"
"""The name of the allowed signers among a policy's sources. Who may approve is stored as part of a run's policy."""
ORGANISATION = "the policy of "
"""How the names of the sources begin that come from an organisation's policy. Its name follows."""
SHIPPED = (SCHEMA, *(f"{profile}.cedar" for profile in PROFILES))
SIGNED_FACTS = frozenset({"approvals", "approver", "approvers", "by_starter", "started_by"})
"""The facts that rest on signatures. In an unsigned run they are empty, or hold a user name that anyone can set."""


def shipped_dir() -> Path:
    """Return the folder of the shipped policies: inside this package in a wheel, and `policies/` in a checkout."""
    packaged = Path(__file__).parent / "shipped"
    return packaged if packaged.is_dir() else Path(__file__).parents[3] / "policies"


class Ruling(NamedTuple):
    """The policies' verdict on one action."""

    allowed: bool
    rules: tuple[str, ...]
    """The `@id` of each policy that decided. A denial with none means that nothing permits the action."""
    errors: tuple[str, ...] = ()
    approvable: bool = False
    """The action was denied, but would be allowed with people's approval."""

    @property
    def word(self) -> str:
        """The verdict as policy test cases spell it."""
        if self.allowed:
            return "allow"
        return "approval" if self.approvable else "deny"


class Rules:
    """A validated set of Cedar policies. `document` is its stored form, and decisions name it by `digest`."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        """Parse and validate the sources: the text of the schema, each policy file and the allowed signers, by name.

        Raises:
            UsageError: A source is wrong, two rules share an id, or a file other than `standard.cedar` permits
                something.
        """
        self.sources = sources
        self.document = jcs(dict(sources))
        self.digest = sha256(self.document)
        self.declared = declared_facts(sources[SCHEMA])
        try:
            self._schema = cedarpy.Schema.from_str(sources[SCHEMA])
        except ValueError as error:
            raise UsageError(f"{SCHEMA} is not a Cedar schema: {one_line(str(error))}. Restore it.") from error
        self.by_id: dict[str, Rule] = {}
        for name in sorted(sources.keys() - {SCHEMA, SIGNERS}, key=lambda name: (name not in SHIPPED, name)):
            for rule in parse(name, sources[name], self._schema, self.declared):
                if (first := self.by_id.setdefault(rule.id, rule)) is not rule:
                    raise rule.error(
                        f'the id "{rule.id}" is in use at {first.file}:{first.line}. Give this rule another.'
                    )
                if rule.effect == "permit" and name != "standard.cedar":
                    raise rule.error("an added policy can only forbid. For an allow-list, write forbid … unless { … }.")
        self.patterns = frozenset(pattern for rule in self.by_id.values() for pattern in rule.patterns)
        self.command_patterns = frozenset(pattern for rule in self.by_id.values() for pattern in rule.command_patterns)
        self._policies = cedarpy.PolicySet.from_str("\n".join(rule.text for rule in self.by_id.values()))
        # Cedar's answer depends on the request alone, and most requests of a run repeat an earlier one.
        self._evaluate_cached = lru_cache(256)(self._evaluate)

    @cached_property
    def governs_tools(self) -> bool:
        """Whether an added rule can tell one tool call from another."""
        own_facts = self.declared.get("use_tool", {}).keys() - self.declared.get("route", {}).keys()
        added = (rule for rule in self.by_id.values() if rule.file != "standard.cedar")
        return any("use_tool" in rule.actions or (not rule.actions and rule.reads & own_facts) for rule in added)

    @staticmethod
    def check_profiles(profiles: Sequence[str]) -> None:
        """Check that each name is that of a shipped profile."""
        for profile in profiles:
            if profile not in PROFILES:
                raise UsageError(f'--profile: there is no profile "{profile}". {suggestion(profile, PROFILES)}')

    @classmethod
    def shipped(cls, profiles: Sequence[str], own: Mapping[str, str] | None = None) -> "Rules":
        """Load the shipped profiles together with `own`, the operator's policy files.

        `standard` is always in force. Other profiles and the operator's files can only add prohibitions to it.
        """
        cls.check_profiles(profiles)
        names = {SCHEMA, "standard.cedar", *(f"{profile}.cedar" for profile in profiles)}
        shipped = {name: (shipped_dir() / name).read_text(encoding="utf-8") for name in names}
        return cls.recorded(jcs({**(own or {}), **shipped}))

    @classmethod
    @lru_cache(16)
    def recorded(cls, document: bytes) -> "Rules":
        """Load policies from their stored form.

        The result is cached, because parsing takes tens of milliseconds and one command often needs the same set.
        """
        return cls(json.loads(document))

    def declared_only(self, kind: str, facts: Facts) -> Facts:
        """Return only the facts that the schema declares for this kind of action.

        A run keeps the schema with which it began, so a run from an earlier release must not be given newer facts.
        """
        return {name: value for name, value in facts.items() if name in self.declared.get(kind, facts)}

    def judge(self, actor: str, kind: str, run_id: str | None, facts: Facts) -> Ruling:
        """Return the verdict on an action, and for a denial, whether approvals could overturn it."""
        verdict = self._ask_cedar(actor, kind, run_id, facts)
        if verdict.allowed or not verdict.rules or "approved" not in facts:
            return verdict
        # The action is approvable if every denying rule would be satisfied by enough approvals from anyone it names.
        possible_approvers = sorted({name for rule in verdict.rules for name in self.by_id[rule].strings})
        full_approval = self.declared_only(kind, {"approved": True, "approvals": 1000, "approvers": possible_approvers})
        if_approved = self._ask_cedar(actor, kind, run_id, facts | full_approval)
        return Ruling(
            False, verdict.rules, approvable=not if_approved.errors and set(if_approved.rules).isdisjoint(verdict.rules)
        )

    def _ask_cedar(self, actor: str, kind: str, run_id: str | None, facts: Facts) -> Ruling:
        request = {
            "principal": {"type": "Actor", "id": actor},
            "action": {"type": "Action", "id": kind},
            "resource": {"type": "Run", "id": run_id or ""},
            "context": facts,
        }
        return self._evaluate_cached(json.dumps(request))

    def _evaluate(self, request: str) -> Ruling:
        answer = cedarpy.is_authorized(json.loads(request), self._policies, [], self._schema)
        # Cedar skips a policy that errors, so a broken `forbid` would otherwise allow.
        if errors := tuple(self._name_rule_in(str(error))[:300] for error in answer.diagnostics.errors):
            return Ruling(False, (), errors)
        names = answer.diagnostics.id_annotations_by_reason
        return Ruling(answer.allowed, tuple(sorted(names[reason] for reason in answer.diagnostics.reasons)))

    def _name_rule_in(self, error: str) -> str:
        """Replace Cedar's number for a policy, in an error message, with the rule's id and file."""
        rules = list(self.by_id.values())
        return re.sub(
            r"`policy([0-9]+)`",
            lambda match: f"{rules[int(match[1])].id} in {rules[int(match[1])].file}",
            error,
            count=1,
        )

    def explain(self, rules: Sequence[str], touches: Mapping[str, str] | None = None) -> str:
        """Explain a denial with the rules' own `@reason` texts.

        `rules` holds rule ids, and may also hold error messages, which are shown as they are. `touches` gives a changed
        path for each pattern that matched.
        """
        reasons = []
        for name in rules:
            rule = self.by_id.get(name)
            if rule is None:
                reasons.append(name)
                continue
            reason = f"{rule.reason} (rule {rule.id} in {rule.file})"
            paths = ", ".join(sorted({path for pattern, path in (touches or {}).items() if pattern in rule.patterns}))
            reasons.append(f"{reason}: {paths}" if paths else reason)
        return "; ".join(reasons) or "no rule allows it"
