"""Reads a C2SP tlog-policy file, which lists witnesses and says which of them make a quorum."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from bernstein.crypto.note import Verifier
from bernstein.errors import EvidenceError, UsageError
from bernstein.identity.witnesses import MAX_WITNESSES, Witness, WitnessQuorum, check_distinct_keys
from bernstein.system.text import read_text
from bernstein.text.display import one_line

MAX_POLICY_BYTES = 2**20
MAX_GROUPS = 64
_FORMS = {
    "log": "log KEY [URL]",
    "witness": "witness NAME KEY [URL]",
    "group": "group NAME all|any|NUMBER MEMBER...",
    "quorum": "quorum NAME",
}


@dataclass(frozen=True)
class WitnessPolicy:
    """The witnesses to ask, and the quorums that must each be met. With no quorum, it requires nothing."""

    witnesses: tuple[Witness, ...] = ()
    quorums: tuple[WitnessQuorum, ...] = ()
    logs: tuple[Verifier, ...] = ()
    """The only logs that are accepted. If there are none, the trust file alone decides."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a tlog-policy file.

        Raises:
            UsageError: The file cannot be read, is malformed, or requires no witness.
        """
        parser = _Parser()
        for number, line in enumerate(read_text(path, str(path), MAX_POLICY_BYTES, []).split("\n"), 1):
            try:
                parser.add(re.findall(r"[^ \t]+", line.removesuffix("\r")))
            except ValueError as error:
                raise UsageError(f"{path}:{number}: {one_line(str(error), 300)}.") from error
        if parser.quorum is None:
            raise UsageError(f"{path}: it has no quorum. End it with a line such as: quorum NAME")
        return cls(tuple(parser.witnesses), (parser.quorum,), tuple(parser.logs))

    def requiring(self, quorum: WitnessQuorum) -> "WitnessPolicy":
        """Return this policy with one more quorum. A witness that both name is asked once, at the first URL given."""
        by_key = {witness.key: witness for witness in self.witnesses}
        for witness in quorum.all_witnesses:
            if witness.key not in by_key or not by_key[witness.key].url:
                by_key[witness.key] = witness
        return WitnessPolicy(tuple(by_key.values()), (*self.quorums, quorum), self.logs)

    def check_log(self, keys: Sequence[Verifier]) -> None:
        """Check that the policy accepts the log that has had these keys.

        Raises:
            EvidenceError: The policy lists logs, and this is not one of them.
        """
        if self.logs and set(self.logs).isdisjoint(keys):
            raise EvidenceError(f"the `log` lines of the witness policy name no key of the log {keys[0].name}.")


@dataclass
class _Parser:
    """Collects a policy's lines. Each method raises ValueError, with the cause, for a line that is wrong."""

    witnesses: list[Witness] = field(default_factory=list)
    logs: list[Verifier] = field(default_factory=list)
    quorum: WitnessQuorum | None = None
    defined: dict[str, Witness | WitnessQuorum] = field(default_factory=dict)
    grouped: set[str] = field(default_factory=set)

    def add(self, words: list[str]) -> None:
        if not words or words[0].startswith("#"):
            return
        match words:
            case ["log", key] | ["log", key, _]:
                self._add_log(key)
            case ["witness", name, key]:
                self._add_witness(Witness.parse(name, key))
            case ["witness", name, key, url]:
                self._add_witness(Witness.parse(name, key, url))
            case ["group", name, threshold, *members] if members:
                self._add_group(name, threshold, members)
            case ["quorum", name]:
                self._set_quorum(name)
            case _ if words[0] in _FORMS:
                raise ValueError(f"write this line as: {_FORMS[words[0]]}")
            case _:
                raise ValueError(f"a line of a C2SP tlog-policy begins with one of: {', '.join(_FORMS)}")

    def _add_log(self, key: str) -> None:
        try:
            self.logs.append(Verifier.parse(key))
        except EvidenceError as error:
            raise ValueError(f"the log's key cannot be used: {error}") from None

    def _add_witness(self, witness: Witness) -> None:
        self._define(witness.name, witness)
        self.witnesses.append(witness)
        check_distinct_keys(self.witnesses)
        if len(self.witnesses) > MAX_WITNESSES:
            raise ValueError(f"there are more witnesses than the limit of {MAX_WITNESSES}")

    def _add_group(self, name: str, threshold: str, names: list[str]) -> None:
        if len(self.defined) - len(self.witnesses) >= MAX_GROUPS:
            raise ValueError(f"there are more groups than the limit of {MAX_GROUPS}")
        if not re.fullmatch(r"all|any|[0-9]{1,9}", threshold):
            raise ValueError(f"write this line as: {_FORMS['group']}")
        for member in names:
            if member in self.grouped:
                raise ValueError(f"{member} is already a member of a group, and must not count twice")
            self.grouped.add(member)
        number = {"all": len(names), "any": 1}.get(threshold) or int(threshold)
        self._define(name, self._quorum_of(names, number))

    def _set_quorum(self, name: str) -> None:
        if self.quorum:
            raise ValueError("a policy has only one quorum line. Combine the two in a group")
        if name == "none":
            raise ValueError("`quorum none` requires no witness. Name a witness or a group, or leave out --witnesses")
        self.quorum = self._quorum_of([name], 1)

    def _quorum_of(self, names: list[str], threshold: int) -> WitnessQuorum:
        for name in names:
            if name not in self.defined:
                raise ValueError(f"no earlier line defines a witness or a group called {name}")
        members = [self.defined[name] for name in names]
        groups = [member for member in members if isinstance(member, WitnessQuorum)]
        return WitnessQuorum([member for member in members if isinstance(member, Witness)], threshold, groups)

    def _define(self, name: str, member: Witness | WitnessQuorum) -> None:
        if name == "none" or name in self.defined:
            raise ValueError(f"the name {name} is taken. Choose another")
        self.defined[name] = member
