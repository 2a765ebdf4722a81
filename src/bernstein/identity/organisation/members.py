"""The people and CI identities that an organisation's policy names, and the keys on their devices."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, Self

from bernstein.crypto.jws import base64url_decode, thumbprint
from bernstein.crypto.note import Verifier
from bernstein.errors import EvidenceError
from bernstein.identity.allowed_signers import fingerprint
from bernstein.identity.key_history import KeyHistory
from bernstein.identity.trust import ANY_LOG


class SshKey(NamedTuple):
    """An SSH public key. `text` is its type and its base64, without a comment."""

    text: str
    fingerprint: str

    @classmethod
    def parse(cls, line: str) -> Self:
        """Parse a line of a `.pub` file, or raise `ValueError`."""
        kind, key, *_ = *line.split(), "", ""
        if "PRIVATE KEY" in line:
            raise ValueError("this is a private key. Give the public one, whose file ends in .pub.")
        if "-cert-" in kind:
            raise ValueError("this is an SSH certificate. List the key itself.")
        if not (found := fingerprint(kind, key)):
            raise ValueError("this is not a whole SSH public key. Copy the line of the .pub file: ssh-ed25519 AAAA…")
        return cls(f"{kind} {key}", found)


class LogKey(NamedTuple):
    """The public keys with which a log signs its checkpoints and its cards. They are written as two words."""

    checkpoint: Verifier
    card: str
    """In base64url, as a JWK holds it."""

    @classmethod
    def parse(cls, line: str) -> Self:
        """Parse what `str` gives, or raise `ValueError`."""
        try:
            checkpoint, card = line.split()
            if len(base64url_decode(card)) != 32:
                raise ValueError("the card key has the wrong length")
            return cls(Verifier.parse(checkpoint), card)
        except (ValueError, EvidenceError) as error:
            raise ValueError("this is not a whole log key. Copy its line from `bernstein org enrol`.") from error

    @classmethod
    def of(cls, trust_document: Mapping[str, Any]) -> Self:
        """Return the current keys of a trust file."""
        card = next(key["x"] for key in trust_document["jwks"]["keys"] if key["crv"] == "Ed25519")
        return cls(Verifier.parse(trust_document["checkpoint_key"]), card)

    def __str__(self) -> str:
        return f"{self.checkpoint} {self.card}"

    def trust_document(self) -> dict[str, Any]:
        """Return these keys as the contents of a trust file."""
        jwk = {"crv": "Ed25519", "kty": "OKP", "x": self.card}
        card = jwk | {"alg": "EdDSA", "use": "sig", "kid": thumbprint(jwk)}
        return {"checkpoint_key": str(self.checkpoint), "jwks": {"keys": [card]}}


@dataclass(frozen=True)
class Member:
    """A person, or a CI identity. The policy accepts their work from `joined` until just before `left`."""

    name: str
    team: str = ""
    emails: tuple[str, ...] = ()
    joined: datetime | None = None
    left: datetime | None = None
    is_ci: bool = False


@dataclass(frozen=True)
class Device:
    """One of a member's machines or hardware keys. Losing it revokes all its keys together."""

    name: str
    member: Member
    ssh_keys: tuple[SshKey, ...] = ()
    log_keys: tuple[LogKey, ...] = ()
    revoked_from: datetime | None = None

    def why_invalid(self, moment: datetime) -> str | None:
        """Return why the device's keys did not count at that moment, or None if they did."""
        member = self.member
        if self.revoked_from and moment >= self.revoked_from:
            return f"the keys of {member.name}'s {self.name} are revoked from {_day(self.revoked_from)}"
        if member.left and moment >= member.left:
            return f"{member.name} is not a member from {_day(member.left)} on"
        if member.joined and moment < member.joined:
            return f"{member.name} is not a member before {_day(member.joined)}"
        return None


def _day(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC".removesuffix(" 00:00 UTC")


@dataclass(frozen=True)
class Roster:
    """All of an organisation's members, and the ways to find one."""

    members: Sequence[Member]
    devices: Sequence[Device]

    @cached_property
    def by_ssh_key(self) -> dict[str, Device]:
        """Each device, by the fingerprints of its SSH keys."""
        return {key.fingerprint: device for device in self.devices for key in device.ssh_keys}

    @cached_property
    def by_email(self) -> dict[str, Member]:
        """Each member, by their addresses in lower case. A name that is an address counts as one."""
        return {email: member for member in self.members for email in (member.name, *member.emails)}

    @cached_property
    def _by_log_key(self) -> dict[Verifier, tuple[LogKey, Device]]:
        return {key.checkpoint: (key, device) for device in self.devices for key in device.log_keys}

    def owner_of(self, key_history: KeyHistory) -> tuple[LogKey, Device] | None:
        """Return the latest of a log's keys that is listed, and its device. The log's later keys follow from it."""
        listed = (self.find_log_key(key) for key in reversed(key_history.keys))
        return next(filter(None, listed), None)

    def find_log_key(self, key: Verifier) -> tuple[LogKey, Device] | None:
        """Return the entry for this checkpoint key, which may be listed for its own log or for every log."""
        return self._by_log_key.get(key) or self._by_log_key.get(Verifier(ANY_LOG, key.public))

    def allowed_signers(self, moment: datetime) -> Iterator[str]:
        """Yield a line of an allowed-signers file for each SSH key that counts at that moment."""
        for device in self.devices:
            if device.why_invalid(moment) is None:
                yield from (f"{device.member.name} {key.text}\n" for key in device.ssh_keys)
