"""Parses an allowed-signers file, in the format of ssh-keygen(1), and works out which names belong to one person."""

import base64
import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from bernstein.errors import UsageError
from bernstein.identity.ssh_signature import wire_fields
from bernstein.system.text import read_text
from bernstein.text.display import one_line

MAX_FILE_BYTES = 4 * 2**20
MAX_LINES = 10_000

_LINE = re.compile(
    r'(?P<names>"[^"]+"|[^\s"]+)\s+(?:(?P<options>(?:[^\s"]|"[^"]*")++)\s+)?'
    r"(?P<type>(?:ssh|ecdsa|sk)-[\w@.-]+)\s+(?P<key>AAAA[A-Za-z0-9+/]+={0,2})(?:\s.*)?"
)
_OPTION = r'(?:cert-authority|namespaces="[^"]*"|valid-(?:after|before)="[0-9]{8}(?:[0-9]{4}|[0-9]{6})?(?:Z|UTC)?")'
_OPTIONS = re.compile(f"{_OPTION}(?:,{_OPTION})*", re.IGNORECASE)


def fingerprint(kind: str, key: str) -> str | None:
    """Return the SHA-256 fingerprint of a base64 SSH public key, as ssh-keygen shows it.

    Return None unless the key is a complete sequence of length-prefixed fields, the first of which is `kind`.
    """
    try:
        data = base64.b64decode(key, validate=True)
        fields = wire_fields(data)
    except ValueError:
        return None
    if len(fields) < 2 or fields[0] != kind.encode():
        return None
    return "SHA256:" + base64.b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


@dataclass(frozen=True)
class AllowedSigners:
    """The people who may sign a run's start and its approvals."""

    text: str
    """The file as ssh-keygen is given it: without comments, and with lower-case names except for certificates."""
    keys: dict[str, frozenset[str]]
    """The names of each key, by its fingerprint. The keys of certificate authorities are left out."""
    authorities: bool
    """Whether the file lists a certificate authority."""
    unconditional: dict[str, str]
    """The first name of each key whose lines have no option, such as a namespace or an expiry, by its fingerprint."""

    @classmethod
    @lru_cache(16)
    def parse(cls, text: str, name: str) -> Self:
        """Parse the text of the file called `name`.

        Raises:
            UsageError: A line is malformed, or the file lists nobody or too many.
        """
        lines: list[str] = []
        keys: dict[str, frozenset[str]] = {}
        first_names: dict[str, str] = {}
        with_options: set[str] = set()
        authorities = False
        for number, line in enumerate(map(str.strip, text.split("\n")), 1):
            if not line or line.startswith("#"):
                continue
            if len(lines) == MAX_LINES:
                raise UsageError(f"{name}:{number}: more than the limit of {MAX_LINES} signers. List fewer.")
            match = _LINE.fullmatch(line) if len(line) < 20_000 else None
            if not (match and (entry := line[: match.end("key")]).replace("\t", " ").isprintable()):
                raise UsageError(f"{name}:{number}: this is not an allowed signer. Write: NAME ssh-ed25519 AAAA…")
            # ssh-keygen skips a line with an unknown option, so a run would wait for that person's approval for ever.
            if match["options"] and not _OPTIONS.fullmatch(match["options"]):
                raise UsageError(
                    f'{name}:{number}: "{one_line(match["options"], 60)}" is not an option. '
                    "Join names with commas and no space. "
                    'The options are cert-authority, namespaces="…", valid-after="DATE" and valid-before="DATE".'
                )
            if not (key := fingerprint(match["type"], match["key"])):
                raise UsageError(f"{name}:{number}: this is not a whole key of that type. Copy it again, on one line.")
            if "cert-authority" in re.sub(r'"[^"]*"', "", match["options"] or "").lower():
                authorities = True
                lines.append(entry)
                continue
            names = match["names"].strip('"').lower().split(",")
            if not all(names) or re.search(r"[*?!]", match["names"]):
                raise UsageError(f"{name}:{number}: a pattern does not say whose key this is. Write the person's name.")
            keys[key] = keys.get(key, frozenset()) | set(names)
            first_names.setdefault(key, names[0])
            if match["options"]:
                with_options.add(key)
            lines.append(match["names"].lower() + entry[match.end("names") :])
        if not lines:
            raise UsageError(f"{name}: it lists nobody. Write a line for each person: NAME ssh-ed25519 AAAA…")
        unconditional = {key: name for key, name in first_names.items() if key not in with_options}
        return cls("".join(f"{line}\n" for line in lines), keys, authorities, unconditional)

    def aliases(self, names: Collection[str]) -> set[str]:
        """Return every name of the people who have these names, in lower case.

        Two names with a key in common are one person, and so are two keys with a name in common.
        """
        aliases = {name.lower() for name in names}
        previous_size = 0
        while previous_size != len(aliases):
            previous_size = len(aliases)
            aliases = aliases.union(*(key_names for key_names in self.keys.values() if key_names & aliases))
        return aliases

    def lists_others(self, names: Collection[str]) -> bool:
        """Return whether anyone other than the person with these names could sign."""
        return self.authorities or any(key_names.isdisjoint(names) for key_names in self.keys.values())


def read_allowed_signers(path: Path) -> AllowedSigners:
    """Read and parse an allowed-signers file."""
    return AllowedSigners.parse(read_text(path, str(path), MAX_FILE_BYTES, []), str(path))
