"""Names the copies of checkpoints, bundles and text in a sink, sends them, and fetches them for a reviewer.

Each name ends in the SHA-256 of its bytes. The copies of a rewritten history therefore land beside the true ones, and
cannot replace them.
"""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from bernstein.admin.sinks.address import SinkAddress
from bernstein.admin.sinks.folder import FolderStore
from bernstein.admin.sinks.protocol import ObjectStore, SinkError, StoredObject, put_once
from bernstein.crypto.canonical import sha256
from bernstein.crypto.note import MAX_NOTE_BYTES
from bernstein.errors import UsageError
from bernstein.evidence.records.events import Stored
from bernstein.evidence.records.operator_actions import Upload
from bernstein.log.bundle import MAX_BUNDLE_BYTES, read_header
from bernstein.log.reader import LOG_ID
from bernstein.policy.gate import Permit, PermitError
from bernstein.verify.sink_copies import SinkContents

MAX_OBJECTS = 1_000_000
_NAME = re.compile(
    r"(?:(?P<checkpoint>checkpoints)/[0-9]{16}-|(?P<bundle>bundles)/[\w-]{1,64}-|artifacts/)"
    r"(?P<digest>[0-9a-f]{64})",
    re.ASCII,
)


class SinkConnection:
    """One log's folder in one sink."""

    def __init__(self, address: SinkAddress, log_id: str) -> None:
        """Prepare the client without connecting.

        Raises:
            UsageError: The extra that the service needs is not installed, or its credentials are missing.
        """
        self.address = address
        self.log_id = log_id
        self.objects: ObjectStore
        if address.service == "folder":
            self.objects = FolderStore(Path(address.path))
        elif find_spec("obstore") is None:
            raise UsageError(
                f"a sink on {address.service} needs the extra `{address.service}`. "
                f"In Bernstein's checkout, run: pip install '.[{address.service}]'"
            )
        else:
            from bernstein.admin.sinks.bucket import BucketStore

            self.objects = BucketStore(address)

    def send(self, permit: Permit[Upload], bundle: bytes = b"", artifacts: Iterable[bytes] = ()) -> Stored:
        """Send the permit's checkpoint, or its run's bundle and text, and return the event to record.

        A bundle goes last, so a bundle that is in the sink has its artifacts beside it.
        """
        action = permit.redeem()
        if action != self.address.upload_action(action.run, with_text=action.with_text):
            raise PermitError("the permit is for another sink")
        sent = 0
        if action.with_text:
            for artifact in artifacts:
                put_once(self.objects, f"{self.log_id}/artifacts/{sha256(artifact)}", artifact)
                sent += 1
        data = bundle if action.run else permit.checkpoint
        prefix = f"bundles/{action.run}-" if action.run else f"checkpoints/{permit.seq + 1:016}-"
        name = prefix + sha256(data)
        entry = put_once(self.objects, f"{self.log_id}/{name}", data)
        return Stored(permit=permit.seq, name=name, version=entry.version, artifacts=sent)

    def listing(self) -> list[StoredObject]:
        """Return every object of this log, and on S3 every version of each."""
        listed = list(islice(self.objects.entries(self.log_id), MAX_OBJECTS + 1))
        if len(listed) > MAX_OBJECTS:
            raise SinkError(f"it holds more than the limit of {MAX_OBJECTS} objects of this log")
        return listed

    def fetch(self, *, with_artifacts: bool = True) -> SinkContents:
        """Read every copy and check it against its name.

        Objects with other names, such as a file manager's, are ignored.
        """
        entries = [entry for entry in self.listing() if _NAME.fullmatch(self.inner_name(entry))]
        if not with_artifacts:
            entries = [entry for entry in entries if not self.inner_name(entry).startswith("artifacts/")]
        pool = ThreadPoolExecutor(4)
        try:
            checkpoints = dict(zip(map(self.inner_name, entries), pool.map(self._checkpoint_in, entries), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        hidden = checkpoints.keys() - {self.inner_name(entry) for entry in entries if not entry.hidden}
        other_logs = set(filter(LOG_ID.fullmatch, self.objects.folders())) - {self.log_id}
        return SinkContents(self.address.url, checkpoints, len(hidden), tuple(sorted(other_logs)))

    def inner_name(self, entry: StoredObject) -> str:
        """Return the object's name within this log's folder."""
        return entry.name.removeprefix(f"{self.log_id}/")

    def _checkpoint_in(self, entry: StoredObject) -> bytes | None:
        """Read and check one copy, and return the checkpoint that it holds. An artifact holds none."""
        name = self.inner_name(entry)
        match = _NAME.fullmatch(name)
        assert match
        data = self.objects.get(entry, MAX_NOTE_BYTES if match["checkpoint"] else MAX_BUNDLE_BYTES)
        if sha256(data) != match["digest"]:
            raise SinkError(f"{name} was altered: its bytes have another digest")
        if match["checkpoint"]:
            return data
        return read_header(data, name).checkpoint.encode() if match["bundle"] else None
