"""A validated set of Cedar policies, and its verdict on one action."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cedarpy

from bernstein.crypto.canonical import jcs, sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.text import one_line, suggestion
from bernstein.policy.parsing import Rule, parse
from bernstein.policy.schema import declared_facts

PROFILES = ("standard", "airgap", "regulated")
SCHEMA = "schema.cedarschema"
SIGNERS = "allowed_signers"
"""Who may approve is part of a run's policy, and is stored with it."""
SHIPPED = (SCHEMA, *(f"{profile}.cedar" for profile in PROFILES))
SIGNED_FACTS = frozenset({"approvals", "approver", "approvers", "by_starter", "started_by"})
"""Without signatures these are empty, or a user name that anyone can set."""


def shipped_dir() -> Path:
    """`policies/`, which a wheel carries inside this package."""
    packaged = Path(__file__).parent / "shipped"
    return packaged if packaged.is_dir() else Path(__file__).parents[3] / "policies"


@dataclass(frozen=True)
class Ruling:
    allowed: bool
    rules: tuple[str, ...]
    """The `@id` of each policy that decided. A denial with none means that nothing permits the action."""
    errors: tuple[str, ...] = ()
    approvable: bool = False

    @property
    def word(self) -> str:
        return "allow" if self.allowed else "approval" if self.approvable else "deny"


class Rules:
    def __init__(self, sources: Mapping[str, str]) -> None:
        """`sources` maps names to their text: the schema, the policy files, and the allowed signers."""
        self.sources, self.document = sources, jcs(dict(sources))
        self.digest = sha256(self.document)
        self.declared = declared_facts(sources[SCHEMA])
        try:
            self._schema = cedarpy.Schema.from_str(sources[SCHEMA])
        except ValueError as error:
            raise UsageError(f"{SCHEMA} is not a Cedar schema: {one_line(str(error))}. Restore it.") from error
        self.by_id: dict[str, Rule] = {}
        for name in sorted(sources.keys() - {SCHEMA, SIGNERS}, key=lambda name: (name not in SHIPPED, name)):
            for rule in parse(name, sources[name], self._schema, self.declared):
                if (twin := self.by_id.setdefault(rule.id, rule)) is not rule:
                    raise rule.error(
                        f'the id "{rule.id}" is in use at {twin.file}:{twin.line}. Give this rule another.'
                    )
                if rule.effect == "permit" and name != "standard.cedar":
                    raise rule.error("an added policy can only forbid. For an allow-list, write forbid … unless { … }.")
        self.patterns = frozenset(pattern for rule in self.by_id.values() for pattern in rule.patterns)
        self._policies = cedarpy.PolicySet.from_str("\n".join(rule.text for rule in self.by_id.values()))
        # Cedar's answer depends on the request alone, and most requests of a run repeat an earlier one.
        self._answer = lru_cache(256)(self._evaluate)

    @staticmethod
    def check_profiles(profiles: Sequence[str]) -> None:
        for profile in profiles:
            if profile not in PROFILES:
                raise UsageError(f'--profile: there is no profile "{profile}". {suggestion(profile, PROFILES)}')

    @classmethod
    def shipped(cls, profiles: Sequence[str], own: Mapping[str, str] | None = None) -> "Rules":
        """`standard` is always in force. Any other profile, and the operator's `own`, only add prohibitions to it."""
        cls.check_profiles(profiles)
        names = {SCHEMA, "standard.cedar", *(f"{profile}.cedar" for profile in profiles)}
        shipped = {name: (shipped_dir() / name).read_text(encoding="utf-8") for name in names}
        return cls.recorded(jcs({**(own or {}), **shipped}))

    @classmethod
    @lru_cache(16)
    def recorded(cls, document: bytes) -> "Rules":
        """Load a set of policies. Parsing takes tens of milliseconds, and one command asks for the same set often."""
        return cls(json.loads(document))

    def told(self, kind: str, facts: Facts) -> Facts:
        """A run keeps its schema, so one that an earlier release began is told only the facts that it knows."""
        return {name: value for name, value in facts.items() if name in self.declared.get(kind, facts)}

    def judge(self, actor: str, kind: str, run_id: str | None, facts: Facts) -> Ruling:
        ruling = self._ask(actor, kind, run_id, facts)
        if ruling.allowed or not ruling.rules or "approved" not in facts:
            return ruling
        # It waits for people if each rule that denies it would be met by enough approvals, from anyone that it names.
        named = sorted({word for rule in ruling.rules for word in self.by_id[rule].strings})
        best = self.told(kind, {"approved": True, "approvals": 1000, "approvers": named})
        hoped = self._ask(actor, kind, run_id, facts | best)
        return Ruling(False, ruling.rules, approvable=not hoped.errors and set(hoped.rules).isdisjoint(ruling.rules))

    def _ask(self, actor: str, kind: str, run_id: str | None, facts: Facts) -> Ruling:
        request = {
            "principal": {"type": "Actor", "id": actor},
            "action": {"type": "Action", "id": kind},
            "resource": {"type": "Run", "id": run_id or ""},
            "context": facts,
        }
        return self._answer(json.dumps(request))

    def _evaluate(self, request: str) -> Ruling:
        answer = cedarpy.is_authorized(json.loads(request), self._policies, [], self._schema)
        # Cedar skips a policy that errors, so a broken `forbid` would otherwise allow.
        if errors := tuple(self._named(str(error))[:300] for error in answer.diagnostics.errors):
            return Ruling(False, (), errors)
        names = answer.diagnostics.id_annotations_by_reason
        return Ruling(answer.allowed, tuple(sorted(names[reason] for reason in answer.diagnostics.reasons)))

    def _named(self, error: str) -> str:
        rules = list(self.by_id.values())
        return re.sub(
            r"`policy([0-9]+)`", lambda at: f"{rules[int(at[1])].id} in {rules[int(at[1])].file}", error, count=1
        )

    def explain(self, rules: Sequence[str], touches: Mapping[str, str] | None = None) -> str:
        """Why a denial happened, in the words of the rules themselves. `touches` gives a path for each pattern."""
        said = []
        for name in rules:
            if rule := self.by_id.get(name):
                paths = ", ".join(sorted({path for one, path in (touches or {}).items() if one in rule.patterns}))
                name = f"{rule.reason} (rule {rule.id} in {rule.file}){paths and ': '}{paths}"
            said.append(name)
        return "; ".join(said) or "no rule allows it"
