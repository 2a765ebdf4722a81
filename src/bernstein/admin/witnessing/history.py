"""What witnessing needs to know of a log: its whole Merkle tree, its seals, and the cosignatures that it holds."""

from bisect import bisect_right, insort
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

from bernstein.crypto.cosignature import CosignerKey, LogProof
from bernstein.crypto.merkle import Tree, leaf_hash
from bernstein.crypto.note import Checkpoint, split_note
from bernstein.errors import EvidenceError
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.operator_actions import RequestCosignatures
from bernstein.log import days, reader
from bernstein.log.lines import decode
from bernstein.log.store import Store
from bernstein.net.witness import request_body

_SEALED = b'"event_type":"%s"' % ev.Sealed.TYPE.encode()
_COSIGNED = b'"event_type":"%s"' % ev.Cosigned.TYPE.encode()
_REQUESTED_BY_FILE = b'"by_file":true'


@dataclass
class WitnessHistory:
    """A log up to one checkpoint, as far as witnesses are concerned."""

    tree: Tree
    seals: dict[str, int] = field(default_factory=dict)
    """The seq of each sealed run's seal."""
    requested_by_file: list[int] = field(default_factory=list)
    """The size of each checkpoint that was written to a folder for witnesses, oldest first."""
    _cosigned: dict[tuple[str, bytes], list[tuple[int, bytes]]] = field(default_factory=dict)
    """By a witness's name and key id, the size and the note of each checkpoint that it cosigned, smallest first."""

    @classmethod
    def read(cls, store: Store, checkpoint: Checkpoint) -> Self:
        """Read the records that a verified checkpoint covers. Only the few that matter here are parsed.

        Raises:
            EvidenceError: The log's lines do not hash to the checkpoint's root.
        """
        sizes = reader.day_sizes(store.audit)
        lines = (line for name, size in sizes.items() for line in days.lines(store.audit, name, size))
        history = cls(Tree())
        wanted = []
        for line in islice(lines, checkpoint.size):
            history.tree.add(leaf_hash(line[:-1]))
            if _SEALED in line or _COSIGNED in line or _REQUESTED_BY_FILE in line:
                wanted.append(line)
        if not history.holds(checkpoint):
            raise EvidenceError("the log is not what its checkpoint signed. Run `bernstein audit verify` to see where.")
        for line in wanted:
            record = decode(line, str(store.audit))
            match event := record.event:
                case ev.Sealed() if record.run_id:
                    history.seals[record.run_id] = record.seq
                case ev.Cosigned():
                    history.add(store.blobs.get(event.checkpoint))
                case ev.Decided(allowed=True, action=RequestCosignatures(by_file=True)):
                    history.requested_by_file.append(record.seq + 1)
        return history

    def holds(self, checkpoint: Checkpoint) -> bool:
        """Return whether the log had this root at that size."""
        return 0 < checkpoint.size <= self.tree.size and self.tree.root(checkpoint.size) == checkpoint.root

    def add(self, note: bytes) -> None:
        """Take account of a stored note, whose cosignatures were verified before they were stored."""
        checkpoint = Checkpoint.from_unverified_note(note)
        for name, signature in split_note(note)[1]:
            if name != checkpoint.origin:
                insort(self._cosigned.setdefault((name, signature[:4]), []), (checkpoint.size, note))

    def sizes_cosigned_by(self, key: CosignerKey) -> list[int]:
        """Return the sizes at which the log holds a cosignature by this key, smallest first."""
        return [size for size, _ in self._cosigned.get((key.name, key.key_id), ())]

    def request(self, note: bytes, old_size: int) -> bytes:
        """Return the request for the note of the whole tree, to a witness that holds `old_size` records."""
        return request_body(old_size, self.tree.consistency_proof(old_size, self.tree.size), note)

    def cosignatures_of(self, run_id: str) -> bytes:
        """Return a run's `cosignatures` file, which proves each witness's first cosignature after the seal.

        It is empty if there is none.
        """
        seal = self.seals[run_id]
        firsts = {
            cosigned[bisect_right(cosigned, seal, key=lambda sized: sized[0])]
            for cosigned in self._cosigned.values()
            if cosigned[-1][0] > seal
        }
        proofs = (LogProof(seal, self.tree.inclusion_proof(seal, size), note) for size, note in sorted(firsts))
        return b"".join(map(bytes, proofs))
