"""An allowed-signers file, in the format of ssh-keygen(1), and which of its names are one person."""

import base64
import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bernstein.errors import UsageError
from bernstein.evidence.records.text import one_line

MAX_LINES = 10_000

_LINE = re.compile(
    r'(?P<names>"[^"]+"|[^\s"]+)\s+(?:(?P<options>(?:[^\s"]|"[^"]*")++)\s+)?'
    r"(?P<type>(?:ssh|ecdsa|sk)-[\w@.-]+)\s+(?P<key>AAAA[A-Za-z0-9+/]+={0,2})(?:\s.*)?"
)
_OPTION = r'(?:cert-authority|namespaces="[^"]*"|valid-(?:after|before)="[0-9]{8}(?:[0-9]{4}|[0-9]{6})?(?:Z|UTC)?")'
_OPTIONS = re.compile(f"{_OPTION}(?:,{_OPTION})*", re.IGNORECASE)


def fingerprint(kind: str, key: str) -> str | None:
    """As ssh-keygen shows it. None unless the key is a whole row of sized fields, of which the first is its type."""
    try:
        data, fields, at = base64.b64decode(key, validate=True), list[bytes](), 0
    except ValueError:
        return None
    while at < len(data):
        start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4])
        fields.append(data[start:at])
    if at != len(data) or len(fields) < 2 or fields[0] != kind.encode():
        return None
    return "SHA256:" + base64.b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


@dataclass(frozen=True)
class People:
    text: str
    """As ssh-keygen gets it: with no comments, and with names in lower case unless a certificate must match them."""
    keys: dict[str, frozenset[str]]
    """The names of each key, by its fingerprint. A certificate authority's is not among them."""
    authorities: bool

    @classmethod
    def parse(cls, text: str, name: str) -> Self:
        lines, keys, authorities = list[str](), dict[str, frozenset[str]](), False
        for number, line in enumerate(map(str.strip, text.split("\n")), 1):
            if not line or line.startswith("#"):
                continue
            if len(lines) == MAX_LINES:
                raise UsageError(f"{name}:{number}: more than the limit of {MAX_LINES} signers. List fewer.")
            found = _LINE.fullmatch(line) if len(line) < 20_000 else None
            if not (found and (head := line[: found.end("key")]).replace("\t", " ").isprintable()):
                raise UsageError(f"{name}:{number}: this is not an allowed signer. Write: NAME ssh-ed25519 AAAA…")
            # ssh-keygen passes over such lines, and a run that keeps this list would wait for that person for ever.
            if found["options"] and not _OPTIONS.fullmatch(found["options"]):
                raise UsageError(
                    f'{name}:{number}: "{one_line(found["options"], 60)}" is no option. Join names with commas and no '
                    'space. The options are cert-authority, namespaces="…", valid-after="DATE" and valid-before="DATE".'
                )
            if not (key := fingerprint(found["type"], found["key"])):
                raise UsageError(f"{name}:{number}: this is not a whole key of that type. Copy it again, on one line.")
            if "cert-authority" in re.sub(r'"[^"]*"', "", found["options"] or "").lower():
                authorities = True
                lines.append(head)
                continue
            names = found["names"].strip('"').lower().split(",")
            if not all(names) or re.search(r"[*?!]", found["names"]):
                raise UsageError(f"{name}:{number}: a pattern does not say whose key this is. Write the person's name.")
            keys[key] = keys.get(key, frozenset()) | set(names)
            lines.append(found["names"].lower() + head[found.end("names") :])
        if not lines:
            raise UsageError(f"{name}: it lists nobody. Write a line for each person: NAME ssh-ed25519 AAAA…")
        return cls("".join(f"{line}\n" for line in lines), keys, authorities)

    def aliases(self, names: Collection[str]) -> set[str]:
        """Two names with a key in common are one person, and so are two keys with a name in common."""
        found, size = {name.lower() for name in names}, 0
        while size != len(found):
            size = len(found)
            found = found.union(*(others for others in self.keys.values() if others & found))
        return found

    def lists_others(self, names: Collection[str]) -> bool:
        return self.authorities or any(others.isdisjoint(names) for others in self.keys.values())


def read_people(path: Path) -> People:
    from bernstein.config.document import MAX_BYTES
    from bernstein.system.text import read_text

    return People.parse(read_text(path, str(path), MAX_BYTES, []), str(path))
