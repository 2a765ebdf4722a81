"""The witnesses that a reviewer relies on, and how many of them must cosign a checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self
from urllib.parse import urlsplit

from bernstein.crypto.cosignature import CosignerKey
from bernstein.errors import EvidenceError
from bernstein.evidence.records.network import host_and_port

MAX_WITNESSES = 64


@dataclass(frozen=True)
class Witness:
    """A C2SP witness. `name` is the policy's word for it, and `url` is its submission prefix.

    A witness with no URL is verified like any other, and is reached only by file.
    """

    name: str
    key: CosignerKey
    url: str | None = None

    @classmethod
    def parse(cls, name: str, key_text: str, url: str | None = None) -> Self:
        """Return the witness that a policy describes.

        Raises:
            ValueError: The name, the key or the URL is malformed.
        """
        if not name or " " in name or not name.isprintable():
            raise ValueError(f"{name!r} cannot be a witness's name. Write one word")
        try:
            key = CosignerKey.parse(key_text)
        except EvidenceError as error:
            raise ValueError(f"the key of the witness {name} cannot be used: {error}") from None
        if url is not None and not _is_submission_prefix(url):
            raise ValueError(
                f"the URL of the witness {name} cannot be used. Write one like https://witness.example/prefix, "
                "with no password, no query and no /add-checkpoint"
            )
        return cls(name, key, url)


def _is_submission_prefix(url: str) -> bool:
    try:
        host_and_port(url)
    except ValueError:
        return False
    if not url.isprintable() or any(character in url for character in " ?#"):
        return False
    return urlsplit(url).username is None and not url.rstrip("/").endswith("/add-checkpoint")


@dataclass(frozen=True)
class WitnessQuorum:
    """A rule that is met when `threshold` of its members have cosigned.

    The members are `witnesses` and `groups`. A group is a quorum of its own, and counts as one member.

    Raises:
        ValueError: The rule could never be met, needs nobody, or lists one key twice.
    """

    witnesses: Sequence[Witness]
    threshold: int
    groups: Sequence["WitnessQuorum"] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "witnesses", tuple(self.witnesses))
        object.__setattr__(self, "groups", tuple(self.groups))
        members = len(self.witnesses) + len(self.groups)
        if not members:
            raise ValueError("a quorum needs at least one witness")
        if not 1 <= self.threshold <= members:
            raise ValueError(f"a quorum of {self.threshold} is impossible. Write a number from 1 to {members}")
        if len(self.all_witnesses) > MAX_WITNESSES:
            raise ValueError(f"there are more witnesses than the limit of {MAX_WITNESSES}")
        check_distinct_keys(self.all_witnesses)

    @property
    def all_witnesses(self) -> tuple[Witness, ...]:
        """Every witness that can count towards this quorum, including those in its groups."""
        return (*self.witnesses, *(witness for group in self.groups for witness in group.all_witnesses))

    def met_at(self, times: Mapping[CosignerKey, datetime]) -> datetime | None:
        """Return when the quorum was complete, given when each witness cosigned, or None if it never was."""
        members = [times.get(witness.key) for witness in self.witnesses]
        members += [group.met_at(times) for group in self.groups]
        in_order = sorted(time for time in members if time)
        return in_order[self.threshold - 1] if len(in_order) >= self.threshold else None


def check_distinct_keys(witnesses: Sequence[Witness]) -> None:
    """Check that no public key is listed twice. A cosignature does not cover its key's name, so it would count twice.

    Raises:
        ValueError: Two of the witnesses have one key.
    """
    names: dict[bytes, str] = {}
    for witness in witnesses:
        if witness.key.public in names:
            raise ValueError(
                f"the witnesses {names[witness.key.public]} and {witness.name} have the same key. List each key once"
            )
        names[witness.key.public] = witness.name
