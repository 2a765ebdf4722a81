#!/usr/bin/env python3
"""A second verifier for Bernstein's evidence, written from FORMAT.md. It needs only `cryptography`.

    python3 verify.py TRUST.json .sdd/audit      a log
    python3 verify.py TRUST.json FILE            a bundle

It checks signatures, links, key rotations, permits, cards and blobs. Moves, verdicts, SSH signatures, timestamps and
git are left to Bernstein. Exit codes: 0 verified, 1 failed, 2 wrong usage, 3 in part unproved, or of a later format.
"""

import gzip
import json
import re
import sys
import zlib
from base64 import b64decode, b64encode, urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

ZEROS, MAX_LINE, MAX_BUNDLE, MAX_EXPANSION = "0" * 64, 2**20, 512 * 2**20, 100
ESSENTIAL = ("policy", "spec", "card", "checkpoint", "token")
UNREADABLE = (OSError, EOFError, zlib.error)
TEXT = ("prompt", "output", "answer", "detail", "torn")
VERIFIED = """VERIFIED: signatures, links, key rotations, permits, cards and blobs.
Not proved: that moves were legal, that verdicts are their policies', that checks passed, or who approved.
Not proved: times, that git holds this work, or that the key's holder recorded truly and has rewritten nothing.
`bernstein verify`, `audit verify` and `lineage gate` check more, and say what then remains."""


def need(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def canonical(value: object) -> bytes:
    """RFC 8785, for JSON whose keys are ASCII and whose numbers are integers."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def signed_text(note: str, key: str) -> list[str]:
    """The lines of a signed note's text, if that verifier key signed it."""
    name, key_id, public = key.split("+", 2)
    text, _, signatures = note.rpartition("\n\n")
    need(signatures.endswith("\n"), "a note is cut short")
    lines = [re.fullmatch(r"— (\S+) (\S+)", line) for line in signatures[:-1].split("\n")]
    need(all(lines), "a signature line is malformed")
    need(len(lines) == len(set(signatures[:-1].split("\n"))), "a signature line is repeated")
    for line in filter(None, lines):
        raw = b64decode(line[2], validate=True)
        if (line[1], raw[:4].hex(), line[2]) == (name, key_id, b64encode(raw).decode()):
            Ed25519PublicKey.from_public_bytes(b64decode(public)[1:]).verify(raw[4:], f"{text}\n".encode())
            return text.split("\n")
    raise ValueError("the log's key did not sign this")


def fold(leaf: bytes, siblings: list[bytes]) -> bytes:
    """The root of a tree from its last leaf and that leaf's siblings."""
    for sibling in siblings:
        leaf = sha256(b"\1" + sibling + leaf).digest()
    return leaf


class Checker:
    def __init__(self) -> None:
        self.where = "the start"
        self.read_blob: Callable[[str], bytes | None] = lambda digest: None
        self.keys: list[tuple[int, dict]] = []  # each generation's first record, and its public keys
        self.revoked: dict[str, int] = {}  # by key id, the first record that it no longer vouches for
        self.distrusted: list[str] = []  # the keys that the trust file revokes
        self.runs: dict[str, str | None] = {}  # each run's last leaf hash, or None once it is sealed
        self.permits: dict[int, str | None] = {}
        self.spawns: dict[int, dict] = {}
        self.absent: set[str] = set()
        self.newer = False  # a later format was met, of which only the links and signatures can be checked
        self.withheld: set[str] = set()  # the text that a restored log says its backup lacked
        self.excused: set[str] = set()  # those of them that are really missing
        self.backups: set[int] = set()  # the permits of backups without text

    @property
    def key(self) -> str:
        return self.keys[-1][1]["checkpoint_key"]

    def follow_keys(self, record: dict) -> None:
        kind, details = record["event_type"], record["details"]
        need((kind == "log.created") == (not self.keys), "a log's first record, and no other, creates it")
        if kind == "keys.rotated":
            digest = sha256(canonical(details["trust"])).hexdigest()
            text = [
                "bernstein key rotation v1",
                self.key.split("+")[0],
                str(record["seq"]),
                record["prev_leaf"],
                digest,
            ]
            for key in (self.key, details["trust"]["checkpoint_key"]):
                need(signed_text(details["handover"], key) == text, "the handover is of another rotation")
        if kind in ("log.created", "keys.rotated"):
            self.keys.append((record["seq"], details["trust"]))
        if kind == "keys.revoked":
            self.revoked[details["key_id"]] = min(details["from_seq"], self.revoked.get(details["key_id"], 2**53))

    def check(self, record: dict, leaf: bytes) -> None:
        kind, details, run = record["event_type"], record["details"], record["run_id"]
        action = details.get("action", {})
        self.newer |= record["v"] != 1 or action.get("rules_version", 1) != 1
        if run is not None:
            need(record["run_prev"] == self.runs.get(run, ZEROS), "the record does not follow its run's previous one")
            self.runs[run] = None if kind == "run.sealed" else leaf.hex()
        if self.newer:
            return
        if "permit" in details:
            need(self.permits.get(details["permit"], 0) == run, "the effect has no earlier permit")
            if kind not in ("lineage.file", "sandbox.placed"):
                del self.permits[details["permit"]]
        named = {name: digest for name, digest in (details | action).items() if name in ESSENTIAL + TEXT and digest}
        graph = json.loads(self.blob(action["spec"], True)) if "spec" in action else {}
        tasks = graph.get("tasks") or action.get("tasks") or [post["task"] for post in action.get("posts", ())]
        texts = [task["description"] for task in tasks] + [post["details"] for post in action.get("posts", ())]
        texts += [action.get("text"), graph.get("mcp_settings")]
        texts += [file["sha256"] for owner in (graph, *tasks) for file in owner.get("context_files", ())]
        texts += [graph.get(name) for name in ("constraints", "agent_settings", "setup_command", "role_prompts")]
        for digest in filter(None, texts):
            self.blob(digest, False)
        for name, digest in named.items():
            self.blob(digest, name in ESSENTIAL)
        if details.get("allowed"):
            self.permits[record["seq"]] = run
            self.absent.discard(action.get("blob"))
            if action["kind"] == "spawn":
                self.check_card(record, self.spawns.setdefault(record["seq"], action))
            if action.get("backup") and not action.get("with_text"):
                self.backups.add(record["seq"])
        if details.get("permit", record["seq"]) in self.backups:
            self.excused |= self.absent & self.withheld
            self.absent -= self.withheld
        if kind == "sandbox.placed" and details.get("card"):
            self.check_card(record, self.spawns[details["permit"]] | details)

    def blob(self, digest: str, essential: bool) -> bytes | None:
        data = self.read_blob(digest) if re.fullmatch("[0-9a-f]{64}", digest) else None
        need(data is not None or not essential, f"the blob {digest} is missing")
        need(data is None or sha256(data).hexdigest() == digest, f"the blob {digest} was altered")
        self.absent |= {digest} if data is None else set()
        return data

    def check_card(self, record: dict, spawn: dict) -> None:
        card = json.loads(self.blob(spawn["card"], True))
        [signature] = card.pop("signatures")
        trust = [trust for seq, trust in self.keys if seq <= record["seq"]][-1]
        [public] = [key["x"] for key in trust["jwks"]["keys"] if key["crv"] == "Ed25519"]
        signed = signature["protected"].encode() + b"." + urlsafe_b64encode(canonical(card)).rstrip(b"=")
        key = Ed25519PublicKey.from_public_bytes(urlsafe_b64decode(public + "=="))
        key.verify(urlsafe_b64decode(signature["signature"] + "=="), signed)
        grant = card["capabilities"]["extensions"][0]["params"]
        granted = [grant["run"], grant["task"], grant["attempt"], grant["prompt_sha256"]]
        need(granted == [record["run_id"], spawn["task"], spawn["attempt"], spawn["prompt"]], "the card is another's")
        need(all(grant.get(name) == spawn[name] for name in spawn.keys() & {"image", "node"}), "it ran elsewhere")

    def conclude(self, note: str, size: int, root: bytes, trusted: list[str], first_seq: int) -> bool:
        """Whether every record from `first_seq` on was written under a key that still vouches for it."""
        keys = [trust["checkpoint_key"] for _, trust in self.keys]
        shared = [
            key.split("+", 2)[2] for key in trusted if key.startswith("bernstein/*+") and key not in self.distrusted
        ]
        known = [key for key in keys if key in trusted or key in self.distrusted or key.split("+", 2)[2] in shared]
        need(known and known[-1] not in self.distrusted, "no trusted key signed this, or it rests on a revoked one")
        expected = [self.key.split("+")[0], str(size), b64encode(root).decode()]
        need(signed_text(note, self.key) == expected, "the records are not what the checkpoint signed")
        for (start, trust), (end, _) in zip(self.keys, self.keys[1:], strict=False):
            if max(self.revoked.get(trust["checkpoint_key"].split("+")[1], size), start, first_seq) <= min(
                end, size - 1
            ):
                return False
        return True


def parse(line: bytes) -> tuple[dict, str, bytes]:
    need(
        len(line) <= MAX_LINE and line.endswith(b"\n"), f"the line is cut short, or over the limit of {MAX_LINE} bytes"
    )
    entry = json.loads(line)
    return entry["record"], entry["hmac"], sha256(b"\0" + line[:-1]).digest()


def verify_log(folder: Path, trusted: list[str], checker: Checker) -> bool:
    checker.read_blob = lambda name: (
        (folder / "blobs" / name).read_bytes() if (folder / "blobs" / name).is_file() else None
    )
    if (listed := folder / "blobs/withheld").is_file():
        checker.withheld = set(listed.read_text().split())
    note = (folder / "checkpoint").read_bytes().decode()
    covered, size, peaks, previous, proved = int(note.split("\n")[1]), 0, [], (ZEROS, ZEROS), None
    days = {
        day.name[:10]: day for name in ("archive/????-??-??.jsonl.gz", "????-??-??.jsonl") for day in folder.glob(name)
    }
    for _, day in sorted(days.items()):  # a plain day outranks its archive
        with gzip.open(day) if day.suffix == ".gz" else day.open("rb") as file:
            room = MAX_EXPANSION * day.stat().st_size + 2**20
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), b""), 1):
                checker.where = f"{day.name}:{number}"
                need((room := room - len(line)) >= 0, f"it unpacks to over the limit of {MAX_EXPANSION} times its size")
                if proved is not None and not line.endswith(b"\n"):
                    return False
                record, mac, leaf = parse(line)
                need((record["seq"], record["prev_hmac"], record["prev_leaf"]) == (size, *previous), "the chain breaks")
                need(record["timestamp"][:10] <= day.name[:10], "the record is younger than its day file")
                previous, size = (mac, leaf.hex()), size + 1
                if size <= covered:
                    checker.follow_keys(record)
                    checker.check(record, leaf)
                    for part in ("original", "earlier") if size == 1 else ():
                        for name, digest in record["details"][part].items():
                            need(
                                sha256((folder / part / name).read_bytes()).hexdigest() == digest, f"{name} was altered"
                            )
                    kept = len(peaks) - (
                        (size & -size).bit_length() - 1
                    )  # the subtrees that this leaf does not complete
                    peaks = [*peaks[:kept], fold(leaf, peaks[kept:][::-1])]
                if size == covered:
                    proved = checker.conclude(note, size, fold(peaks[-1], peaks[-2::-1]), trusted, 0)
    need(proved is not None, f"the log ends after {size} records, and the checkpoint covers {covered}")
    need(
        checker.newer or not checker.absent,
        f"blobs are missing, and their erasure is not logged: {sorted(checker.absent)}",
    )
    return bool(proved) and size == covered


def verify_bundle(path: Path, trusted: list[str], checker: Checker) -> bool:
    need(path.stat().st_size <= MAX_BUNDLE, f"the file is over the limit of {MAX_BUNDLE} bytes")
    first, *middle, last = [line + b"\n" for line in path.read_bytes().split(b"\n")[:-1]]
    need(sum(map(len, [first, *middle, last])) == path.stat().st_size, "the last line is cut short")
    header, note = json.loads(first), json.loads(last)["signature"]
    need(last == canonical({"signature": note}) + b"\n", "this is not a bundle")
    checker.newer = header["bundle"] != 1
    for line in header["keys"]:
        checker.follow_keys(json.loads(line)["record"])
    text = ["bernstein bundle v1", checker.key.split("+")[0], sha256(b"".join([first, *middle])).hexdigest()]
    need(signed_text(note, checker.key) == text and note.count("\n") == 5, "the file is not what its last line signed")
    blobs = [b64decode(json.loads(line)["blob"]) for line in middle if line.startswith(b'{"blob"')]
    checker.read_blob = {sha256(blob).hexdigest(): blob for blob in blobs}.get
    records = [parse(line) for line in middle[: len(middle) - len(blobs)]]
    for number, (record, _, leaf) in enumerate(records, 2):
        checker.where = f"{path.name}:{number}"
        checker.check(record, leaf)
    need(checker.runs == {header["run_id"]: None}, "the records are not one run up to its seal")
    need(not header["text"] or checker.absent <= set(header["erased"]), "a blob is missing")
    root = fold(leaf, [b64decode(step) for step in header["proof"]])
    return checker.conclude(header["checkpoint"], record["seq"] + 1, root, trusted, records[0][0]["seq"])


def verify(trust_file: Path, evidence: Path) -> tuple[int, str]:
    checker = Checker()
    if not trust_file.is_file():
        return 2, f"{trust_file}: there is no such trust file"
    try:
        trust = json.loads(trust_file.read_bytes())
        for entry in trust.get("revoked_keys", ()):
            checker.distrusted.append(entry["key"])
            checker.revoked[entry["key"].split("+")[1]] = entry["from_seq"]
        if evidence.is_dir():
            whole = verify_log(evidence, [trust["checkpoint_key"]], checker)
        else:
            whole = verify_bundle(evidence, [trust["checkpoint_key"], *trust.get("retired_keys", ())], checker)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, InvalidSignature, *UNREADABLE) as error:
        return 1, f"FAILED at {checker.where}: {ascii(str(error) or 'a signature does not match')[1:-1]}"
    if checker.newer:
        return 3, "UNDECIDED: this is well signed, and of a later format. Get a newer verifier"
    if checker.excused:
        return (
            3,
            f"UNDECIDED: {len(checker.excused)} texts are missing, and nobody signed blobs/withheld, which says why",
        )
    return (0, VERIFIED) if whole else (3, "UNDECIDED: records lie past the checkpoint, or under a revoked key")


if __name__ == "__main__":
    code, message = verify(Path(sys.argv[1]), Path(sys.argv[2])) if len(sys.argv) == 3 else (2, __doc__)
    print(message)
    sys.exit(code)
