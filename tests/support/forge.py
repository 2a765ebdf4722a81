"""What an operator who holds every key can do: write the log again with other records, and sign it."""

import hashlib
import hmac
import json

import rfc8785
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from bernstein.crypto import merkle
from bernstein.crypto.note import Checkpoint


def rewrite(project, edit, *, hide_commits=True):
    """`edit` changes the list of records in place. Sequence numbers, links and counts are then made to fit."""
    if hide_commits:
        # Their trailers would give the forgery away before its meaning is looked at.
        (project.root / ".git").rename(project.base / "hidden.git")
    records = project.records()
    edit(records)
    renumbered = {record["seq"]: seq for seq, record in enumerate(records)}
    key, mac, leaves, links, lines = bytes.fromhex((project.key_dir / "chain.key").read_text()), "0" * 64, [], {}, []
    for seq, record in enumerate(records):
        record |= {"seq": seq, "prev_hmac": mac, "prev_leaf": leaves[-1].hex() if leaves else "0" * 64}
        earlier = links.setdefault(record["run_id"], [])
        if record["run_id"]:
            record["run_prev"] = earlier[-1] if earlier else "0" * 64
        if "permit" in record["details"]:
            record["details"]["permit"] = renumbered.get(record["details"]["permit"], 0)
        if record["event_type"] == "run.sealed":
            record["details"]["records"] = len(earlier)
        mac = hmac.new(key, rfc8785.dumps(record), hashlib.sha256).hexdigest()
        lines.append(rfc8785.dumps({"hmac": mac, "record": json.loads(json.dumps(record))}))
        leaves.append(merkle.leaf_hash(lines[-1]))
        earlier.append(leaves[-1].hex())
    *older, last = sorted(project.audit.glob("*.jsonl"))
    for day in older:
        day.unlink()
    last.write_bytes(b"\n".join(lines) + b"\n")
    signer = load_pem_private_key((project.key_dir / "checkpoint.key").read_bytes(), None)
    note = Checkpoint(f"bernstein/{project.key_dir.name}", len(lines), merkle.root(leaves)).sign(signer)
    for path in (project.audit / "checkpoint", *project.key_dir.glob("*.checkpoint")):
        path.write_bytes(note)


def first(records, event_type, **details):
    return next(r for r in records if r["event_type"] == event_type and details.items() <= r["details"].items())
