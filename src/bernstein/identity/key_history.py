"""Which keys a log has had, from its own records. Each rotation is signed by the old key and by the new.

So whoever trusts one generation can trust them all: the later ones by those signatures, and the earlier ones because
the latest checkpoint covers the records that name them.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from bernstein.crypto.canonical import jcs, sha256
from bernstein.crypto.note import Verifier, open_note
from bernstein.errors import EvidenceError
from bernstein.evidence.records.events import KeyRevoked, KeysRotated, LogCreated
from bernstein.evidence.records.record import Record
from bernstein.identity.keyring import Keyring, origin
from bernstein.identity.trust import Trust

MAX_KEY_RECORDS = 1000
KEY_EVENTS = (LogCreated.TYPE, KeysRotated.TYPE, KeyRevoked.TYPE)


def handover_text(log: str, seq: int, prev_leaf: str, trust: dict[str, Any]) -> str:
    """It names one place in one history, so it cannot be replayed in another."""
    return f"bernstein key rotation v1\n{log}\n{seq}\n{prev_leaf}\n{sha256(jcs(trust))}\n"


@dataclass(frozen=True)
class Generation:
    first_seq: int
    """The record that introduced it."""
    document: dict[str, Any]
    trust: Trust
    revoked_from: int | None = None

    @classmethod
    def of(cls, seq: int, document: dict[str, Any]) -> "Generation":
        trust = Trust.of([document])
        if not trust.checkpoint_keys:
            raise EvidenceError("the public keys are malformed")
        return cls(seq, document, trust)

    @property
    def key(self) -> Verifier:
        return self.trust.checkpoint_keys[0]


@dataclass(frozen=True)
class Signers:
    generations: tuple[Generation, ...] = ()
    lines: tuple[bytes, ...] = ()
    """The records that this was made from."""

    @property
    def current(self) -> Generation:
        return self.generations[-1]

    @property
    def keys(self) -> list[Verifier]:
        return [generation.key for generation in self.generations]

    def private_keys(self) -> Keyring:
        """The current generation's, from this machine."""
        return Keyring.named(self.current.key, len(self.generations) - 1)

    def at(self, seq: int) -> Generation:
        """The generation in force once that record is in the log."""
        return next(generation for generation in reversed(self.generations) if generation.first_seq <= max(seq, 0))

    def after(self, record: Record) -> "Signers":
        try:
            if len(self.lines) >= MAX_KEY_RECORDS:
                raise EvidenceError(f"a log has a limit of {MAX_KEY_RECORDS} of them")
            return Signers(self._after(record), (*self.lines, record.line))
        except (EvidenceError, ValueError, KeyError) as error:
            raise EvidenceError(f"{record.where}: this record of the log's keys does not hold: {error}.") from error

    def _after(self, record: Record) -> tuple[Generation, ...]:
        match event := record.event:
            case LogCreated() if record.seq == 0 and not self.generations:
                first = Generation.of(0, event.trust)
                if first.key.name == origin(event.log_id):
                    return (first,)
            case KeysRotated() if self.generations and record.seq > self.current.first_seq:
                new, prev_leaf = Generation.of(record.seq, event.trust), json.loads(record.line)["record"]["prev_leaf"]
                expected = handover_text(self.current.key.name, record.seq, prev_leaf, event.trust)
                signed = {open_note(event.handover.encode(), [key])[0] for key in (self.current.key, new.key)}
                if signed == {expected} and new.key.name == self.current.key.name and new.key not in self.keys:
                    return (*self.generations, new)
            case KeyRevoked() if event.key_id in [key.short for key in self.keys[:-1]]:
                return tuple(
                    _revoked(old, event.from_seq) if old.key.short == event.key_id else old for old in self.generations
                )
        raise EvidenceError("it does not follow from the earlier ones")

    def anchor(self, trusted: Sequence[Verifier], trust: Trust) -> Generation:
        """The latest generation that the reviewer trusts."""
        for generation in reversed(self.generations):
            # Whoever stole a key can rotate onward from it, so trust does not pass through a revoked one.
            if str(generation.key) in trust.revoked_keys:
                raise EvidenceError(f"it rests on the key {generation.key.short}, which has been revoked.")
            if generation.key in trusted:
                if any(trust.card_keys.get(kid) != key for kid, key in generation.trust.card_keys.items()):
                    raise EvidenceError("the trust file lacks this log's card key. Get it from the operator again.")
                return generation
        if set(self.keys) & set(trust.retired_keys):
            raise EvidenceError(
                "it ends before a rotation of its keys that the trust file knows of: it was rolled back."
            )
        raise EvidenceError("no trusted key signed it. It has another signer.")

    def knowing(self, trust: Trust) -> "Signers":
        """With the revocations that the trust file tells of, which may be newer than this evidence."""
        since = trust.revoked_keys
        known = (_revoked(one, since[str(one.key)]) if str(one.key) in since else one for one in self.generations)
        return Signers(tuple(known), self.lines)

    def doubted(self) -> list[range]:
        """The records that only a revoked key vouched for when they were written."""
        spans = [
            range(max(old.revoked_from, old.first_seq), new.first_seq + 1)
            for old, new in zip(self.generations, self.generations[1:], strict=False)
            if old.revoked_from is not None
        ]
        return [span for span in spans if span]

    def doubts(self, first_seq: int, last_seq: int) -> bool:
        return any(span.start <= last_seq and first_seq < span.stop for span in self.doubted())

    def export(self) -> dict[str, Any]:
        """The trust file."""
        retired = [generation for generation in self.generations[:-1] if generation.revoked_from is None]
        revoked = [generation for generation in self.generations if generation.revoked_from is not None]
        cards = [
            jwk for generation in retired for jwk in generation.document["jwks"]["keys"] if jwk["crv"] == "Ed25519"
        ]
        document = {
            "checkpoint_key": str(self.current.key),
            "jwks": {"keys": [*self.current.document["jwks"]["keys"], *cards]},
            "retired_keys": [str(generation.key) for generation in retired],
            "revoked_keys": [
                {"key": str(generation.key), "from_seq": generation.revoked_from} for generation in revoked
            ],
        }
        return {name: value for name, value in document.items() if value}


def _revoked(generation: Generation, from_seq: int) -> Generation:
    """A second revocation can widen the first, and never narrow it."""
    earlier = from_seq if generation.revoked_from is None else generation.revoked_from
    return replace(generation, revoked_from=min(earlier, from_seq))
