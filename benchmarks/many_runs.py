"""Makes a long log that verifies, by repeating the one real run in a project's log under new ids, with new cards.

Usage, in that project: python many_runs.py RECORDS
"""

import hmac
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from jwt.utils import base64url_encode

from bernstein.crypto.canonical import sha256
from bernstein.crypto.note import Checkpoint
from bernstein.evidence.records.events import Prepared
from bernstein.evidence.records.record import Record
from bernstein.identity.keyring import Keyring, kept_checkpoint
from bernstein.log import reader, tail
from bernstein.log.lines import ZEROS
from bernstein.log.store import Store

NOTE = b'{"actor":"operator","details":{"text":"The run was looked at"},"event_type":"operator.note"'
NAMES_A_RECORD = re.compile(rb'("(?:permit|same_as|within)":)([0-9]+)')


def signed_again(card: bytes, keys: Keyring) -> bytes:
    [old] = json.loads(card)["signatures"]
    payload = base64url_encode(re.sub(rb'"signatures":\[.*?\],', b"", card))
    new = keys.card.sign(b"%s.%s" % (old["protected"].encode(), payload))
    return card.replace(old["signature"].encode(), base64url_encode(new))


def again(store: Store, keys: Keyring, run: list[Record], run_id: str, seq: int) -> Iterator[tuple[bytes, str]]:
    """The start of each record, up to its links, and its time."""
    text = b"\n".join(record.line[84 : record.line.rindex(b',"prev_hmac"')] for record in run)
    text = NAMES_A_RECORD.sub(lambda found: b"%s%d" % (found[1], int(found[2]) + seq - run[0].seq), text)
    for old in (record.event.card for record in run if isinstance(record.event, Prepared)):
        card = signed_again(store.blobs.get(old).replace(str(run[0].run_id).encode(), run_id.encode()), keys)
        (store.blobs.directory / sha256(card)).write_bytes(card)
        text = text.replace(old.encode(), sha256(card).encode())
    starts = text.replace(str(run[0].run_id).encode(), run_id.encode()).split(b"\n")
    return zip(starts, (record.timestamp for record in run), strict=True)


def main(size: int) -> None:
    """It goes round the writer, which would take many times as long."""
    store, run = Store(Path.cwd()), list[Record]()
    keys, trust_root = store.writer().keys, store.own_trust_root()
    walk, _ = reader.verify_snapshot(
        reader.take_snapshot(store.audit, trust_root), trust_root, lambda seq, kind, name: bool(name), run.append
    )
    chain, line = walk.chain, b""
    with max(store.audit.glob("*.jsonl")).open("ab") as file:
        while (seq := chain.tree.size) < size:
            run_id, link = f"20300101-000000-{seq:06x}", ZEROS
            records = [*again(store, keys, run, run_id, seq)] if seq + len(run) < size else []
            for start, time in [*records, (NOTE, run[-1].timestamp)]:
                of_run = b"null" if start == NOTE else b'"%s","run_prev":"%s"' % (run_id.encode(), link)
                links = b'"prev_hmac":"%s","prev_leaf":"%s","run_id":%s' % (chain.last_hmac, chain.last_leaf, of_run)
                body = b'%s,%s,"seq":%d,"timestamp":"%s","v":1}' % (start, links, chain.tree.size, time.encode())
                line = b'{"hmac":"%s","record":%s}\n' % (hmac.digest(keys.chain, body, "sha256").hex().encode(), body)
                file.write(line)
                chain.add(line)
                link = chain.last_leaf
    for path in (store.audit / "checkpoint", kept_checkpoint(keys.log_id)):
        path.write_bytes(Checkpoint(keys.origin, size, chain.tree.root()).sign(keys.checkpoint))
    tail.save_cache(store.runtime / "log-tail", tail.Tail(chain, reader.day_sizes(store.audit)), len(line), keys)


if __name__ == "__main__":
    main(int(sys.argv[1]))
