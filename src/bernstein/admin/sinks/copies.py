"""The copies in a sink: what they are called, sending them, and fetching them for a reviewer.

Each name ends in the SHA-256 of its bytes. So a rewritten history's copies can only come to lie beside the true ones.
"""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from bernstein.admin.sinks.address import Address
from bernstein.admin.sinks.folder import Folder
from bernstein.admin.sinks.protocol import Entry, Shelf, SinkError, put_once
from bernstein.crypto.canonical import sha256
from bernstein.crypto.note import MAX_NOTE_BYTES
from bernstein.errors import UsageError
from bernstein.evidence.records.events import Stored
from bernstein.evidence.records.operator_actions import Upload
from bernstein.log.bundle import MAX_BUNDLE_BYTES, header_of
from bernstein.log.reader import LOG_ID
from bernstein.policy.gate import Permit, PermitError
from bernstein.verify.sink_copies import Copies

MAX_OBJECTS = 1_000_000
_NAME = re.compile(r"(?:(checkpoints)/[0-9]{16}-|(bundles)/[\w-]{1,64}-|artifacts/)([0-9a-f]{64})", re.ASCII)


class Connection:
    def __init__(self, address: Address, log_id: str) -> None:
        """Nothing is dialled yet. Raises if the extra or the credentials are missing."""
        self.address, self.log_id = address, log_id
        self.shelf: Shelf
        if address.service == "folder":
            self.shelf = Folder(Path(address.path))
        elif find_spec("obstore") is None:
            raise UsageError(
                f"a sink on {address.service} needs the extra `{address.service}`. "
                f"In Bernstein's checkout, run: pip install '.[{address.service}]'"
            )
        else:
            from bernstein.admin.sinks.bucket import Bucket

            self.shelf = Bucket(address)

    def send(self, permit: Permit[Upload], bundle: bytes = b"", artifacts: Iterable[bytes] = ()) -> Stored:
        """A run's bundle goes last, so one that is there has its artifacts beside it."""
        action, sent = permit.redeem(), 0
        if action != self.address.upload(action.run, with_text=action.with_text):
            raise PermitError("the permit is for another sink")
        for artifact in artifacts if action.with_text else ():
            put_once(self.shelf, f"{self.log_id}/artifacts/{sha256(artifact)}", artifact)
            sent += 1
        data = bundle if action.run else permit.checkpoint
        name = (f"bundles/{action.run}-" if action.run else f"checkpoints/{permit.seq + 1:016}-") + sha256(data)
        entry = put_once(self.shelf, f"{self.log_id}/{name}", data)
        return Stored(permit=permit.seq, name=name, version=entry.version, artifacts=sent)

    def listing(self) -> list[Entry]:
        """Every object of this log, and on S3 every version of each."""
        listed = list(islice(self.shelf.entries(self.log_id), MAX_OBJECTS + 1))
        if len(listed) > MAX_OBJECTS:
            raise SinkError(f"it holds more than the limit of {MAX_OBJECTS} objects of this log")
        return listed

    def fetch(self, *, with_artifacts: bool = True) -> Copies:
        """Every copy is read and checked against its name. Other names, such as a file manager's, are passed over."""
        ours = [entry for entry in self.listing() if _NAME.fullmatch(self.inner_name(entry))]
        if not with_artifacts:
            ours = [entry for entry in ours if not self.inner_name(entry).startswith("artifacts/")]
        pool = ThreadPoolExecutor(4)
        try:
            notes = dict(zip(map(self.inner_name, ours), pool.map(self._checkpoint_in, ours), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        hidden = notes.keys() - {self.inner_name(entry) for entry in ours if not entry.hidden}
        others = set(filter(LOG_ID.fullmatch, self.shelf.folders())) - {self.log_id}
        return Copies(self.address.url, notes, len(hidden), tuple(sorted(others)))

    def inner_name(self, entry: Entry) -> str:
        return entry.name.removeprefix(f"{self.log_id}/")

    def _checkpoint_in(self, entry: Entry) -> bytes | None:
        match = _NAME.fullmatch(name := self.inner_name(entry))
        assert match
        data = self.shelf.get(entry, MAX_NOTE_BYTES if match[1] else MAX_BUNDLE_BYTES)
        if sha256(data) != match[3]:
            raise SinkError(f"{name} was altered: its bytes have another digest")
        return data if match[1] else header_of(data, name).checkpoint.encode() if match[2] else None
