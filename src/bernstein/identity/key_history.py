"""The keys that a log has had, derived from its own records.

Each rotation is signed by both the old key and the new one. Whoever trusts one generation of keys can therefore trust
them all: later generations through those signatures, and earlier ones because the latest checkpoint covers the records
that name them.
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
from bernstein.identity.trust import TrustedKeys

MAX_KEY_RECORDS = 1000
KEY_EVENTS = (LogCreated.TYPE, KeysRotated.TYPE, KeyRevoked.TYPE)


def handover_text(log: str, seq: int, prev_leaf: str, trust: dict[str, Any]) -> str:
    """Return the text that both keys sign in a rotation.

    The text names one position in one history, so the signatures cannot be replayed in another.
    """
    return f"bernstein key rotation v1\n{log}\n{seq}\n{prev_leaf}\n{sha256(jcs(trust))}\n"


@dataclass(frozen=True)
class KeyGeneration:
    """The public keys that a log used between two rotations."""

    first_seq: int
    """The record that introduced these keys."""
    document: dict[str, Any]
    """The keys as that record holds them, in the format of a trust file."""
    trust: TrustedKeys
    revoked_from: int | None = None
    """If the keys were revoked, the first record that they no longer vouch for."""

    @classmethod
    def of(cls, seq: int, document: dict[str, Any]) -> "KeyGeneration":
        """Parse the public keys that record `seq` introduces."""
        trust = TrustedKeys.of([document])
        if not trust.checkpoint_keys:
            raise EvidenceError("the public keys are malformed")
        return cls(seq, document, trust)

    @property
    def key(self) -> Verifier:
        """The key that verifies this generation's checkpoints."""
        return self.trust.checkpoint_keys[0]


@dataclass(frozen=True)
class KeyHistory:
    """Every generation of a log's keys, oldest first."""

    generations: tuple[KeyGeneration, ...] = ()
    lines: tuple[bytes, ...] = ()
    """The log lines from which the history was derived."""

    @property
    def current(self) -> KeyGeneration:
        return self.generations[-1]

    @property
    def keys(self) -> list[Verifier]:
        return [generation.key for generation in self.generations]

    def private_keys(self) -> Keyring:
        """Load the current generation's private keys from this machine."""
        return Keyring.load_matching(self.current.key, len(self.generations) - 1)

    def at(self, seq: int) -> KeyGeneration:
        """Return the generation that is in force once record `seq` is in the log."""
        return next(generation for generation in reversed(self.generations) if generation.first_seq <= max(seq, 0))

    def after(self, record: Record) -> "KeyHistory":
        """Return the history with one more key record: the log's creation, a rotation or a revocation.

        Raises:
            EvidenceError: The record does not follow from the earlier ones.
        """
        try:
            if len(self.lines) >= MAX_KEY_RECORDS:
                raise EvidenceError(f"a log has a limit of {MAX_KEY_RECORDS} of them")
            return KeyHistory(self._generations_after(record), (*self.lines, record.line))
        except (EvidenceError, ValueError, KeyError) as error:
            raise EvidenceError(f"{record.where}: this record of the log's keys is not valid: {error}.") from error

    def _generations_after(self, record: Record) -> tuple[KeyGeneration, ...]:
        match event := record.event:
            case LogCreated() if record.seq == 0 and not self.generations:
                first = KeyGeneration.of(0, event.trust)
                if first.key.name == origin(event.log_id):
                    return (first,)
            case KeysRotated() if self.generations and record.seq > self.current.first_seq:
                new = KeyGeneration.of(record.seq, event.trust)
                prev_leaf = json.loads(record.line)["record"]["prev_leaf"]
                expected = handover_text(self.current.key.name, record.seq, prev_leaf, event.trust)
                signed = {open_note(event.handover.encode(), [key])[0] for key in (self.current.key, new.key)}
                if signed == {expected} and new.key.name == self.current.key.name and new.key not in self.keys:
                    return (*self.generations, new)
            case KeyRevoked() if event.key_id in [key.key_id_hex for key in self.keys[:-1]]:
                return tuple(
                    _with_revocation(old, event.from_seq) if old.key.key_id_hex == event.key_id else old
                    for old in self.generations
                )
        raise EvidenceError("it does not follow from the earlier ones")

    def latest_trusted(self, trusted: Sequence[Verifier], trust: TrustedKeys) -> KeyGeneration:
        """Return the latest generation that the reviewer trusts.

        Raises:
            EvidenceError: No generation is trusted, a later one was revoked, or the log was rolled back.
        """
        for generation in reversed(self.generations):
            # Whoever stole a key can rotate onward from it, so trust does not pass through a revoked one.
            if str(generation.key) in trust.revoked_keys:
                raise EvidenceError(f"it rests on the key {generation.key.key_id_hex}, which has been revoked.")
            if generation.key in trusted:
                if any(trust.card_keys.get(kid) != key for kid, key in generation.trust.card_keys.items()):
                    raise EvidenceError("the trust file lacks this log's card key. Get it from the operator again.")
                return generation
        if set(self.keys) & set(trust.retired_keys):
            raise EvidenceError(
                "it ends before a rotation of its keys that the trust file knows of: it was rolled back."
            )
        raise EvidenceError("no trusted key signed it. Another key did.")

    def with_revocations(self, trust: TrustedKeys) -> "KeyHistory":
        """Return the history with the trust file's revocations applied, which may be newer than the evidence."""
        generations = []
        for generation in self.generations:
            from_seq = trust.revoked_keys.get(str(generation.key))
            generations.append(generation if from_seq is None else _with_revocation(generation, from_seq))
        return KeyHistory(tuple(generations), self.lines)

    def revoked_ranges(self) -> list[range]:
        """Return the ranges of records that only a revoked key vouched for when they were written."""
        spans = [
            range(max(old.revoked_from, old.first_seq), new.first_seq + 1)
            for old, new in zip(self.generations, self.generations[1:], strict=False)
            if old.revoked_from is not None
        ]
        return [span for span in spans if span]

    def is_revoked_between(self, first_seq: int, last_seq: int) -> bool:
        """Return whether any record from `first_seq` to `last_seq`, inclusive, lies in a revoked range."""
        return any(span.start <= last_seq and first_seq < span.stop for span in self.revoked_ranges())

    def export(self) -> dict[str, Any]:
        """Return the contents of the log's trust file."""
        retired = [generation for generation in self.generations[:-1] if generation.revoked_from is None]
        revoked = [generation for generation in self.generations if generation.revoked_from is not None]
        retired_card_keys = [
            jwk for generation in retired for jwk in generation.document["jwks"]["keys"] if jwk["crv"] == "Ed25519"
        ]
        document = {
            "checkpoint_key": str(self.current.key),
            "jwks": {"keys": [*self.current.document["jwks"]["keys"], *retired_card_keys]},
            "retired_keys": [str(generation.key) for generation in retired],
            "revoked_keys": [
                {"key": str(generation.key), "from_seq": generation.revoked_from} for generation in revoked
            ],
        }
        return {name: value for name, value in document.items() if value}


def _with_revocation(generation: KeyGeneration, from_seq: int) -> KeyGeneration:
    """Return the generation as revoked from `from_seq`.

    A second revocation can widen the first, but never narrow it.
    """
    earlier = from_seq if generation.revoked_from is None else generation.revoked_from
    return replace(generation, revoked_from=min(earlier, from_seq))
