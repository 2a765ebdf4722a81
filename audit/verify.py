#!/usr/bin/env python3
"""A second verifier for Bernstein's evidence, written from FORMAT.md. It needs only `cryptography`.

    python3 verify.py TRUST.json... .sdd/audit     a log
    python3 verify.py TRUST.json... FILE           a bundle
    python3 verify.py [TRUST.json...] FOLDER       an exported period; your trust files replace the keys inside it

It checks signatures, links, key rotations, permits, cards and blobs. Moves, verdicts, SSH signatures, timestamps and
git are left to Bernstein. Exit codes: 0 verified, 1 failed, 2 wrong usage, 3 in part unproved, or of a later format.
"""

import gzip
import hashlib
import json
import math
import re
import sys
import zlib
from base64 import b64decode, b64encode, urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from datetime import datetime, timezone
from functools import cache
from hashlib import sha256
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

MIB = 2**20
MAX_BUNDLE, MAX_PERIOD, MAX_HEADER, MAX_LINE, MAX_TRUST = 512 * MIB, 256 * MIB, 16 * MIB, MIB, MIB
MAX_NOTE, MAX_DEPTH, MAX_KEY_RECORDS, MAX_EXPANSION = 64 * 1024, 200, 1000, 100
ZEROS = "0" * 64
CARD_EXTENSION = "urn:bernstein:attempt:1"
ESSENTIAL = ("policy", "spec", "card", "checkpoint", "token")
TEXT = ("prompt", "output", "answer", "detail", "torn")
SPEC_TEXT = ("constraints", "agent_settings", "setup_command", "role_prompts", "mcp_settings", "environment_settings")
SPEC_TEXT += ("hook_files",)
HEADER = {"bundle": int, "checkpoint": str, "erased": list, "keys": list, "proof": list, "run_id": str, "text": bool}
RECORD = {"actor", "details", "event_type", "prev_hmac", "prev_leaf", "run_id", "run_prev", "seq", "timestamp", "v"}
REQUIRED = {
    "gate.decision": {"action": dict, "allowed": bool, "facts": dict},
    "check.finished": {"name": str, "status": str},
    "task.landed": {"commit": str},
    "promote": {"commit": str},
}
OPTIONAL = {"permit": int, "attempt": int, **dict.fromkeys(ESSENTIAL + TEXT, str)}
RECORD_START = re.compile(rb'\{"hmac":"[^"]{64}","record":\{')
RECORD_END = re.compile(
    rb',"event_type":"[a-z_.]{1,64}","prev_hmac":"[^"]{64}","prev_leaf":"[^"]{64}",'
    rb'"run_id":(null|"[\w-]{1,64}","run_prev":"[^"]{64}"),"seq":(0|[1-9]\d{0,15}),'
    rb'"timestamp":"\d{4}-\d\d-\d\dT[\d:.]{15}Z","v":[1-9]\d{0,3}\}\}\n'
)
# A squash indents or lists the messages that it joins. Lines that are indented further continue the value.
TRAILER = re.compile(r"(?im)^([ \t*>-]*)Bernstein-(Run|Task)[ \t]*:(.*(?:\n\1[ \t]+(?![*>-]|Bernstein-)\S.*)*)")
DAY = 86400
REFUSALS = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, InvalidSignature)
REFUSALS += (OSError, EOFError, zlib.error)

VERIFIED, FAILED, USAGE, UNDECIDED = 0, 1, 2, 3
LABELS = {VERIFIED: "VERIFIED", FAILED: "FAILED", UNDECIDED: "UNDECIDED"}
NOT_PROVED = """\
Not proved: that records are well formed, that moves were legal, or that verdicts are their policies'.
Not proved: that checks passed, or who approved.
Not proved: times, witnesses, that git holds this work, or that the key's holder recorded truly and rewrote nothing.
`bernstein verify`, `audit verify` and `lineage gate` check more, and say what then remains."""
NOT_PROVED_OF_A_PERIOD = """\
Not proved: that the tip is your branch's. Nobody signs the export, so compare the tip and the period's dates yourself.
Not proved: that a squashed, rebased, merged or cherry-picked commit holds its run's work, or whether it is mixed.
Not proved: that a person wrote the commits which claim no run. Anyone can also choose a commit's author and date.
Not proved: the report's word on origins and exceptions, or that it was given the bundles of runs that no commit uses.
Not read: the rows' names for authors and approvers, organisation.yaml, report.html and population.csv."""
BASES = {
    "exact": "Commits that a run made",
    "content": "Commits that name a run, whose content is not compared",
    "reported": "Commits with work that only the export ties to them",
    "disputed": "Commits that claim a run whose work, the export says, they do not hold",
    "none": "Commits that claim no run, and so have no evidence",
}
KEYS_FROM_EXPORT = """\
These keys are not your own. They came inside the export, so whoever made it could have made them and all the evidence.
Compare each whole key with its owner's `bernstein keys export`, or name your own trust files before the folder."""
SHALLOW = "Earlier commits were not checked, and could be of the period. Ask for an export from a full clone."
POLICY_AS_TRUST = (
    "it is an organisation's policy. Get trust files from it with `bernstein org show FILE --trust-files FOLDER`"
)


class UnknownKeyError(ValueError):
    """No trusted key signed the evidence."""


def need(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def printable(text: object) -> str:
    return ascii(str(text))[1:-1]


def reason(error: Exception) -> str:
    if isinstance(error, InvalidSignature):
        return "a signature does not match"
    is_plain = type(error) in (ValueError, UnknownKeyError) or isinstance(error, OSError)
    return printable(error if is_plain else f"it is malformed ({error})")


def read(path: Path, limit: int) -> bytes:
    need(path.is_file(), "there is no such file")
    need(path.stat().st_size <= limit, f"the file is over the limit of {limit} bytes")
    return path.read_bytes()


def from_base64(text: str) -> bytes:
    data = b64decode(text, validate=True)
    need(b64encode(data).decode() == text, "it holds base64 that is not canonical")
    return data


def load(data: bytes) -> dict:
    """Parse JSON as Bernstein does: only UTF-8, with no NaN, no half of a surrogate pair and no deep nesting."""
    parsed = json.loads(data.decode(), parse_constant=lambda name: need(False, f"it holds {name}"))
    json.dumps(parsed, ensure_ascii=False).encode()
    level = [parsed]
    for _ in range(MAX_DEPTH + 1):
        lists = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not (level := [item for items in lists for item in items]):
            return parsed
    raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")


def canonical(value: object) -> bytes:
    """RFC 8785, for JSON whose numbers are integers."""
    if isinstance(value, list):
        return b"[%s]" % b",".join(map(canonical, value))
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: name.encode("utf-16-be"))
        return b"{%s}" % b",".join(canonical(name) + b":" + canonical(value[name]) for name in names)
    is_inexact = isinstance(value, float) or (isinstance(value, int) and abs(value) >= 2**53)
    need(not is_inexact, "it holds a number that is no integer below 2^53")
    return json.dumps(value, ensure_ascii=False).encode()


# Keys


def renamed(key: str, name: str) -> str:
    """The verifier key `name+id+key` of the same Ed25519 public key under this name."""
    typed = from_base64(key.split("+", 2)[2])
    need(len(typed) == 33 and typed[0] == 1, "a key is not an Ed25519 key")
    key_id = sha256(name.encode() + b"\n" + typed).hexdigest()[:8]
    return f"{name}+{key_id}+{b64encode(typed).decode()}"


class Trust:
    """The merged contents of trust files. A key that any one of them revokes is not trusted."""

    def __init__(self, documents: list[dict]) -> None:
        self.revoked: dict[str, int] = {}  # by key, the first record that it no longer vouches for
        for entry in (entry for document in documents for entry in document.get("revoked_keys", ())):
            need(isinstance(entry["key"], str) and isinstance(entry["from_seq"], int), "a revocation is malformed")
            self.revoked[entry["key"]] = min(entry["from_seq"], self.revoked.get(entry["key"], math.inf))
        self.retired = {key for document in documents for key in document.get("retired_keys", ())} - set(self.revoked)
        self.current = {document["checkpoint_key"] for document in documents} - self.retired - set(self.revoked)
        for key in self.current | self.retired:
            need(renamed(key, key.split("+")[0]) == key, "a key is not of the form name+id+key")
        jwks = [jwk for document in documents for jwk in document["jwks"]["keys"] if jwk["crv"] == "Ed25519"]
        self.cards = {jwk["kid"]: urlsafe_b64decode(jwk["x"] + "==") for jwk in jwks}
        need(all(len(key) == 32 for key in self.cards.values()), "a card key is malformed")

    @classmethod
    def read(cls, paths: list[Path]) -> "Trust":
        documents = []
        for path in paths:
            try:
                data = read(path, MAX_TRUST)
                need(not re.search(rb"""(?m)^[ \t"'{]*organisation["' ]*:""", data), POLICY_AS_TRUST)
                documents.append(json.loads(data))  # this detects UTF-16 and a BOM
                cls(documents[-1:])
            except REFUSALS as error:
                raise ValueError(f"{path} is not a trust file: {reason(error)}") from error
        return cls(documents)


class Generation(NamedTuple):
    """The keys that a log had from the record `first_seq` on."""

    first_seq: int
    key: str
    cards: dict[str, bytes]


def signed_text(note: str, key: str) -> list[str]:
    """The lines of a signed note's text, if that verifier key signed it. Other keys' signatures are ignored."""
    name, key_id, public = key.split("+", 2)
    text, blank, signatures = note.rpartition("\n\n")
    need(len(note.encode()) <= MAX_NOTE, f"a note is over the limit of {MAX_NOTE} bytes")
    need(blank and signatures.endswith("\n") and not re.search("[\0-\t\v-\x1f]", note), "a note is malformed")
    lines = [re.fullmatch(r"— ([^\s+]+) (\S+)", line) for line in signatures[:-1].split("\n")]
    need(all(lines), "a signature line is malformed")
    need(len(lines) == len(set(signatures[:-1].split("\n"))), "a signature line is repeated")
    signers = [(line[1], from_base64(line[2])) for line in lines]
    own = [raw[4:] for signer, raw in signers if (signer, raw[:4].hex()) == (name, key_id)]
    need(own, "the log's key did not sign this")
    for signature in own:
        Ed25519PublicKey.from_public_bytes(b64decode(public)[1:]).verify(signature, f"{text}\n".encode())
    return text.split("\n")


# Records, logs and bundles


def fold(leaf: bytes, siblings: list[bytes]) -> bytes:
    """The root of a tree from its last leaf and that leaf's siblings."""
    for sibling in siblings:
        leaf = sha256(b"\1" + sibling + leaf).digest()
    return leaf


def root_from_proof(leaf: bytes, index: int, size: int, proof: list[bytes]) -> bytes:
    """The root of the RFC 6962 tree of `size` leaves in which the proof puts the leaf at `index`."""
    need((size == 1) == (not proof) and all(len(step) == 32 for step in proof), "the seal's proof is malformed")
    if size == 1:
        return leaf
    left = 1 << ((size - 1).bit_length() - 1)
    if index < left:
        return fold(proof[-1], [root_from_proof(leaf, index, left, proof[:-1])])
    return fold(root_from_proof(leaf, index - left, size - left, proof[:-1]), [proof[-1]])


@cache
def shapes() -> dict[str, dict[str, tuple[str, ...]]]:
    """Each shape's fields by name, from the table at the end of this file."""
    rows = [row.split() for row in re.split(r"\n(?! )", re.sub(r"\|\n +", "|", KNOWN_FIELDS.strip()))]
    fields = {row[0]: [re.fullmatch(r"(\w+)(\*?)([:=]?)(.*)", field).groups() for field in row[1:]] for row in rows}
    return {shape: {field[0]: field[1:] for field in fields[shape]} for shape in fields}


def is_known(shape_name: str, value: dict) -> bool:
    """Whether this release knows the shape, and every field and value of the object."""
    family, _, tag = shape_name.partition("@")
    shape = shapes().get(f"{family}.{value[tag]}" if tag else family)
    if shape is None or not value.keys() <= shape.keys():
        return False
    for name, content in value.items():
        is_map, sign, rest = shape[name]
        entries = (content or {}).values() if is_map else [content]
        items = [item for entry in entries for item in (entry if isinstance(entry, list) else [entry])]
        for item in (item for item in items if sign and item is not None):
            if not (item in rest.split("|") if sign == "=" else is_known(rest, item)):
                return False
    return True


def is_later_format(record: dict) -> bool:
    return record["v"] != 1 or record["details"].get("action", {}).get("rules_version", 1) != 1


def is_known_record(record: dict) -> bool:
    return not is_later_format(record) and record.keys() <= RECORD and is_known(record["event_type"], record["details"])


def check_types(record: dict) -> None:
    """Check the types of the fields that this verifier relies on."""
    fields = record["details"] | record["details"].get("action", {})
    types = {name: kind for name, kind in OPTIONAL.items() if fields.get(name) is not None}
    types |= REQUIRED.get(record["event_type"], {}) | REQUIRED.get(fields.get("kind"), {})
    need(all(type(fields.get(name)) is kind for name, kind in types.items()), "a field has the wrong type")


class Landing(NamedTuple):
    """One task's change, as its run's records have it."""

    run: str
    task: str
    commit: str
    checks: list[str]
    approvals: list[dict]


class Checker:
    def __init__(self, trust: Trust) -> None:
        self.trust = trust
        self.where = "the start"
        self.read_blob: Callable[[str], bytes | None] = lambda digest: None
        self.keys: list[Generation] = []
        self.revoked: dict[str, int] = {}  # by key id, the first record that the log says it no longer vouches for
        self.runs: dict[str, str | None] = {}  # each run's last leaf hash, or None once it is sealed
        self.permits: dict[int, tuple[str | None, dict]] = {}  # each open permit's run and decision
        self.absent: set[str] = set()
        self.newer = False  # a later format was met, of which only the links and signatures can be checked
        self.withheld: set[str] = set()  # the text that a restored log says its backup lacked
        self.excused: set[str] = set()  # those of them that are really missing
        self.backups: set[int] = set()  # the permits of backups without text
        self.landed: dict[str, Landing] = {}  # by commit
        self.promoted: set[str] = set()
        self.approvals: list[dict] = []
        self.has_unknown_key = False

    @property
    def key(self) -> str:
        return self.keys[-1].key

    @property
    def origin(self) -> str:
        return self.key.split("+")[0]

    def follow_keys(self, record: dict) -> None:
        kind, details, seq = record["event_type"], record["details"], record["seq"]
        need((kind == "log.created") == (not self.keys), "a log's first record, and no other, creates it")
        if kind == "keys.revoked":
            need(any(old.key.split("+")[1] == details["key_id"] for old in self.keys[:-1]), "it revokes no earlier key")
            self.revoked[details["key_id"]] = min(details["from_seq"], self.revoked.get(details["key_id"], math.inf))
        if kind not in ("log.created", "keys.rotated"):
            return
        new = Trust([details["trust"]])
        [key] = new.current
        if kind == "log.created":
            need((seq, key.split("+")[0]) == (0, f"bernstein/{details['log_id']}"), "the first key is another log's")
        else:
            is_new = seq > self.keys[-1].first_seq and all(key != old.key for old in self.keys)
            need(is_new and key.split("+")[0] == self.origin, "the rotation does not follow from the earlier ones")
            digest = sha256(canonical(details["trust"])).hexdigest()
            text = ["bernstein key rotation v1", self.origin, str(seq), record["prev_leaf"], digest]
            for signer in (self.key, key):
                need(signed_text(details["handover"], signer) == text, "the handover is of another rotation")
        self.keys.append(Generation(seq, key, new.cards))

    def check(self, record: dict, leaf: bytes) -> None:
        kind, details, run = record["event_type"], record["details"], record["run_id"]
        self.newer |= is_later_format(record)
        if run is not None:
            need(record["run_prev"] == self.runs.get(run, ZEROS), "the record does not follow its run's previous one")
            self.runs[run] = None if kind == "run.sealed" else leaf.hex()
        if self.newer:
            return
        check_types(record)
        permit_run, permit = self.permits.get(details.get("permit"), (0, {}))
        need("permit" not in details or permit_run == run, "the effect has no earlier permit")
        if kind not in ("lineage.file", "sandbox.placed"):
            self.permits.pop(details.get("permit"), None)
        self.check_blobs(details)
        if details.get("allowed"):
            self.note_permit(record, details["action"])
        if details.get("permit", record["seq"]) in self.backups:
            self.excused |= self.absent & self.withheld
            self.absent -= self.withheld
        if kind == "sandbox.placed" and details.get("card"):
            self.check_card(record, permit["action"] | details)
        if kind == "task.landed":
            need(permit["action"]["kind"] == "land", "the landing has the permit of another action")
            task, attempt = map(permit["action"].get, ("task", "attempt"))
            approvals = [one for one in self.approvals if (one.get("task"), one.get("attempt")) == (task, attempt)]
            checks = permit["facts"].get("checks")
            self.landed[details["commit"]] = Landing(run, task, details["commit"], checks, approvals)

    def note_permit(self, record: dict, action: dict) -> None:
        self.permits[record["seq"]] = (record["run_id"], record["details"])
        self.absent.discard(action.get("blob"))
        if action["kind"] == "approve":
            self.approvals.append(action)
        if action["kind"] == "spawn":
            self.check_card(record, action)
        if action["kind"] == "promote":
            self.promoted.add(action["commit"])
        if action.get("backup") and not action.get("with_text"):
            self.backups.add(record["seq"])

    def check_blobs(self, details: dict) -> None:
        action = details.get("action", {})
        fields, posts = details | action, action.get("posts", ())
        graph = json.loads(self.blob(action["spec"], True)) if "spec" in action else {}
        tasks = graph.get("tasks") or action.get("tasks") or [post["task"] for post in posts]
        texts = [task["description"] for task in tasks] + [post["details"] for post in posts]
        texts += [action.get("text")]
        texts += [file["sha256"] for owner in (graph, *tasks) for file in owner.get("context_files", ())]
        for digest in filter(None, [*texts, *map(fields.get, TEXT), *map(graph.get, SPEC_TEXT)]):
            self.blob(digest, False)
        for digest in filter(None, map(fields.get, ESSENTIAL)):
            self.blob(digest, True)

    def blob(self, digest: str, essential: bool) -> bytes | None:
        data = self.read_blob(digest) if re.fullmatch("[0-9a-f]{64}", digest) else None
        need(data is not None or not essential, f"the blob {digest} is missing")
        need(data is None or sha256(data).hexdigest() == digest, f"the blob {digest} was altered")
        self.absent |= {digest} if data is None else set()
        return data

    def check_card(self, record: dict, spawn: dict) -> None:
        """An agent's card must be signed by the key of its time, and be for exactly this attempt."""
        card = load(self.blob(spawn["card"], True))
        [signature] = card.pop("signatures")
        header = load(urlsafe_b64decode(signature["protected"] + "=="))
        keys = [generation.cards for generation in self.keys if generation.first_seq <= record["seq"]][-1]
        need(header["alg"] == "EdDSA" and header["kid"] in keys, "the log's key did not sign the agent's card")
        signed = signature["protected"].encode() + b"." + urlsafe_b64encode(canonical(card)).rstrip(b"=")
        key = Ed25519PublicKey.from_public_bytes(keys[header["kid"]])
        key.verify(urlsafe_b64decode(signature["signature"] + "=="), signed)
        [grant] = [one["params"] for one in card["capabilities"]["extensions"] if one["uri"] == CARD_EXTENSION]
        is_placed = record["event_type"] == "sandbox.placed"
        names = ["task", "attempt", "agent", "model", "base", "token_id", *(["image", "node"] if is_placed else [])]
        granted = [grant["run"], grant["prompt_sha256"], *map(grant.get, names)]
        need(granted == [record["run_id"], spawn["prompt"], *map(spawn.get, names)], "the card is another attempt's")
        need(is_placed or seconds(record["timestamp"]) < grant["expires_at"], "the card had expired")

    def check_trust(self, trusted: set[str]) -> None:
        """One generation must be trusted, and no later one revoked: trust does not pass through a revoked key."""
        for _, key, cards in reversed(self.keys):
            need(key not in self.trust.revoked, f"it rests on the key {key.split('+')[1]}, which has been revoked")
            is_shared = renamed(key, "bernstein/*") in self.trust.current and key not in self.trust.retired
            if key in trusted or is_shared:
                need(cards.items() <= self.trust.cards.items(), "the trust file lacks this log's card key")
                return
        raise UnknownKeyError(f"no trusted key signed it. It names the key {self.key}")

    def checkpoint(self, note: str) -> tuple[int, bytes]:
        """The size and the root that the log's latest key signed."""
        origin, size, root, *extensions = signed_text(note, self.key)
        is_size = re.fullmatch("0|[1-9][0-9]*", size) and int(size) < 2**53
        need(origin == self.origin and is_size and all(extensions), "the checkpoint is malformed")
        return int(size), from_base64(root)

    def is_vouched_for(self, first_seq: int, last_seq: int) -> bool:
        """Whether all these records were written under a key that still vouches for them."""
        for old, new in pairwise(self.keys):
            start = min(self.revoked.get(old.key.split("+")[1], math.inf), self.trust.revoked.get(old.key, math.inf))
            if max(start, old.first_seq, first_seq) <= min(new.first_seq, last_seq):
                return False
        return True


def seconds(time: str) -> float:
    is_time = re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", time)
    need(is_time, f"{time} is not a time with a zone")
    return datetime.fromisoformat(time.replace("Z", "+00:00")).timestamp()


def parse(line: bytes) -> tuple[dict, str, bytes]:
    """A line's record, HMAC and leaf hash."""
    need(len(line) <= MAX_LINE, f"the line is over the limit of {MAX_LINE} bytes")
    is_record = RECORD_START.match(line) and RECORD_END.fullmatch(line, line.rfind(b',"event_type":"'))
    need(is_record, "the line is not a record. It was altered or cut short")
    record = load(line[line.index(b"{", 1) : -2])
    need(isinstance(record["actor"], str) and isinstance(record["details"], dict), "the record is malformed")
    return record, line[9:73].decode(), sha256(b"\0" + line[:-1]).digest()


def verify_log(folder: Path, checker: Checker) -> bool:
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
                    checker.check_trust(checker.trust.current)
                    root = fold(peaks[-1], peaks[-2::-1])
                    need(checker.checkpoint(note) == (size, root), "the records are not what the checkpoint signed")
                    proved = checker.is_vouched_for(0, size - 1)
    need(proved is not None, f"the log ends after {size} records, and the checkpoint covers {covered}")
    need(
        checker.newer or not checker.absent,
        f"blobs are missing, and their erasure is not logged: {sorted(checker.absent)}",
    )
    return bool(proved) and size == covered


def parse_canonical(line: bytes) -> dict:
    need(len(line) <= MAX_HEADER, f"the line is over the limit of {MAX_HEADER} bytes")
    value = load(line)
    need(canonical(value) + b"\n" == line, "this is not a bundle, or it was altered")
    return value


def verify_bundle(path: Path, checker: Checker) -> bool:
    checker.where = printable(path.name)
    data = read(path, MAX_BUNDLE)
    need(data.endswith(b"\n") and b"\n\n" not in data, "a line is cut short or empty")
    first, *middle, last = [line + b"\n" for line in data.split(b"\n")[:-1]]
    header, note = parse_canonical(first), parse_canonical(last)["signature"]
    is_header = all(type(header.get(name)) is kind for name, kind in HEADER.items()) and header["bundle"] >= 1
    need(is_header and last == canonical({"signature": note}) + b"\n", "this is not a bundle")
    key_records = [parse(line.encode())[0] for line in header["keys"]]
    need(len(key_records) <= MAX_KEY_RECORDS, f"it has more records of keys than the limit of {MAX_KEY_RECORDS}")
    for record in key_records:
        need(record["event_type"] in ("log.created", "keys.rotated", "keys.revoked"), "a record of keys is malformed")
        checker.follow_keys(record)
    checker.check_trust(checker.trust.current | checker.trust.retired)
    text = ["bernstein bundle v1", checker.origin, sha256(data[: -len(last)]).hexdigest()]
    need(signed_text(note, checker.key) == text and note.count("\n") == 5, "the file is not what its last line signed")

    # Only now that the signature holds may something unknown be taken for a later release's work.
    entries = [parse(line) for line in takewhile(lambda line: line.startswith(b'{"hmac":'), middle)]
    records = [record for record, _, _ in entries]
    checker.newer = header["bundle"] != 1 or header.keys() != HEADER.keys()
    checker.newer = checker.newer or not all(map(is_known_record, key_records + records))
    if not checker.newer:
        read_blobs(middle[len(records) :], records, checker)
    for number, (record, _, leaf) in enumerate(entries, 2):
        checker.where = f"{printable(path.name)}:{number}"
        need(record["run_id"] == header["run_id"], "the record is of another run")
        checker.check(record, leaf)
    need(checker.runs == {header["run_id"]: None}, "the records are not one run up to its seal")
    need(not header["text"] or checker.absent <= set(header["erased"]), "a blob is missing")
    size, root = checker.checkpoint(header["checkpoint"])
    proof = [from_base64(step) for step in header["proof"]]
    is_included = record["seq"] < size and root_from_proof(leaf, record["seq"], size, proof) == root
    need(is_included, "the seal is not in the signed checkpoint")
    return checker.is_vouched_for(records[0]["seq"], record["seq"])


def read_blobs(lines: list[bytes], records: list[dict], checker: Checker) -> None:
    """Give the checker a bundle's blobs, each of which a record or the run's task graph must name."""
    blobs = {}
    for entry in (json.loads(line.decode()) for line in lines):
        need(entry.keys() == {"blob"}, "a line is not a blob")
        blob = from_base64(entry["blob"])
        blobs[sha256(blob).hexdigest()] = blob
    checker.read_blob = blobs.get
    start = records[0]["details"].get("action", {})
    need(start.get("kind") == "start_run", "the run does not begin with its start")
    spec = load(checker.blob(start["spec"], True))
    checker.newer = not is_known("spec", spec)
    named = set(re.findall("[0-9a-f]{64}", json.dumps([spec, records], ensure_ascii=False)))
    need(checker.newer or blobs.keys() <= named, "it holds a blob that no record names")


def judge(evidence: Path, checker: Checker, verify_it: Callable[[Path, Checker], bool]) -> tuple[int, str]:
    """The exit code for a log or a bundle, with one line that explains it."""
    try:
        whole = verify_it(evidence, checker)
    except REFUSALS as error:
        checker.has_unknown_key = isinstance(error, UnknownKeyError)
        return FAILED, f"FAILED at {checker.where}: {reason(error)}"
    if checker.newer:
        return UNDECIDED, "UNDECIDED: this is well signed, and of a later format. Get a newer verifier"
    if checker.excused:
        missing = len(checker.excused)
        return UNDECIDED, f"UNDECIDED: {missing} texts are missing, and nobody signed blobs/withheld, which says why"
    if not whole:
        return UNDECIDED, "UNDECIDED: records lie past the checkpoint, or under a revoked key"
    return VERIFIED, "VERIFIED: signatures, links, key rotations, permits, cards and blobs."


# Exported periods


class Commit(NamedTuple):
    id: str
    parent: str | None
    is_merge: bool
    time: int
    claims: dict[str, set[str]]
    """The runs that its message names, each with the tasks that it names."""

    def __str__(self) -> str:
        date = datetime.fromtimestamp(min(self.time, 2**37), timezone.utc)  # noqa: UP017 (it runs on Python 3.10)
        return f"{self.id[:12]} of {date:%Y-%m-%d %H:%M:%S} UTC"


def parse_commit(raw: bytes, algorithm: str) -> Commit:
    """Read a raw git commit. Its `encoding` is ignored, so that it cannot hide a parent or a date."""
    head, _, message = raw.decode(errors="replace").partition("\n\n")
    parent = re.match(r"tree \w+\nparent (\w+)\n", f"{head}\n")
    time = re.search(r"\ncommitter .*>[ \t]*([0-9]{1,20})", head)
    claims: dict[str, set[str]] = {}
    tasks: set[str] = set()
    for _, name, value in TRAILER.findall(message.partition("\0")[0]):
        if name.lower() == "run":
            tasks = claims.setdefault(" ".join(value.split()), set())
        else:
            tasks.add(" ".join(value.split()))
    return Commit(
        hashlib.new(algorithm, b"commit %d\0" % len(raw) + raw).hexdigest(),
        parent and parent[1].lower(),
        bool(parent) and head.startswith("parent ", parent.end()),
        int(time[1]) if time else 0,
        claims,
    )


def follow_chain(repository: dict) -> list[Commit]:
    """A repository's commits, oldest first, if each is the first parent of the next and the last is the tip."""
    expected = repository["tip"]
    need(re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", expected) and repository["chain"], "its tip or chain is malformed")
    algorithm = "sha1" if len(expected) == 40 else "sha256"
    commits = [parse_commit(from_base64(raw), algorithm) for raw in repository["chain"]]
    for commit in commits:
        problem = f"the commits do not lead to the tip: {expected or 'the root'} was altered or left out"
        need(commit.id == expected, problem)
        expected = commit.parent
    return commits[::-1]


def cut_period(commits: list[Commit], repository: dict, period: dict) -> tuple[list[Commit], list[str]]:
    """The period's commits, if no other commit of the chain is dated in the period, and notes on those others."""
    since = -math.inf if period["since"] is None else seconds(period["since"])
    until = seconds(period["made"]) + DAY if period["until"] is None else seconds(period["until"])
    ids, before, last = [commit.id for commit in commits], repository["before"], repository["last"]
    need(commits[0].parent is None if before is None else before in ids, "the chain ends before the period's start")
    start = 0 if before is None else ids.index(before) + 1
    need(last is None or last in ids[start:], "the period's last commit is not in the chain")
    end = start if last is None else ids.index(last) + 1
    earlier, later = commits[:start], commits[end:]
    for others, bound, side in ((earlier, period["since"], "before"), (later, period["until"], "after")):
        for commit in others:
            is_outside = bound is not None and not since <= commit.time < until
            need(is_outside, f"the commit {commit.id} is left out, and is not from {side} the period")
    notes = [f"  The commit before the period is {commit}." for commit in earlier[-1:]]
    notes += [f"  The commit after the period is {commit}." for commit in later[:1]]
    misdated = [one for one in earlier if one.time >= until] + [one for one in later if one.time < since]
    notes += [f"  Left out, with a place on one side of the period and a date on the other: {one}." for one in misdated]
    return commits[start:end], notes


def check_work(row: dict, landings: list[Landing]) -> list[Landing]:
    """The landings of the tasks that a row names, if the row's checks and approval are theirs."""
    tasks = {(one["run"], one["task"]) for one in row["tasks"]}
    listed = [one for one in landings if (one.run, one.task) in tasks]
    need(tasks == {(one.run, one.task) for one in listed}, "the row names a task that no run of the row landed")
    # The report takes nothing from a run whose signers the reviewer does not list.
    is_each_used = {one.run for one in listed} == set(row["runs"]) or "unlisted-signer" in row["exceptions"]
    need(is_each_used, "the row names a run, and none of its tasks")
    checks = {name for one in listed for name in one.checks}
    need(set(row["checks"]) == checks, "the row's checks are not those that passed on its tasks")
    is_approved = any(one.approvals for one in listed)
    need(bool(row["approvers"]) == is_approved, "the row and the bundles disagree on whether it was approved")
    return listed


def tie(landing: Landing, commit: Commit, run: Checker) -> str:
    """What ties a task to a commit: its run made the commit, the commit's message names it, or only the export does."""
    tasks = commit.claims.get(landing.run)
    if tasks is None or (tasks and landing.task not in tasks):
        return "reported"
    is_runs_merge = commit.id in run.promoted and commit.id not in run.landed
    return "exact" if landing.commit == commit.id or is_runs_merge else "content"


def describe_approval(landing: Landing, approval: dict) -> str:
    key = approval["signature"]["key"] if approval.get("signature") else "not signed"
    return f"the bundle of run {landing.run} says that {approval['by']} ({key}) approved task {landing.task}"


def judge_row(row: dict, commit: Commit, bundles: dict[str, tuple[int, Checker]]) -> tuple[int, str, list[str]]:
    """A row's exit code, the reason or what a verified row rests on, and the approvals that its bundles hold."""
    for names in (row["runs"], row["approvers"], row["checks"], row["exceptions"]):
        need(isinstance(names, list) and all(isinstance(name, str) for name in names), "the row is malformed")
    need(isinstance(row["tasks"], list), "the row is malformed")
    need(row["evidence"] != "failed", "the export itself says that this commit's evidence failed")
    codes = [bundles[run][0] for run in row["runs"] if run in bundles]
    need(FAILED not in codes, "the bundle of its run failed")
    if row["evidence"] == "undecided":
        return UNDECIDED, "the export itself says undecided", []
    omitted = [run for run in commit.claims if run not in row["runs"]]
    for run in omitted:
        # Anyone can write a trailer, and a run's own merge holds none of its work. Only git's files could show either.
        is_explained = commit.is_merge or "false-claim" in row["exceptions"]
        is_landed = run in bundles and commit.id in bundles[run][1].landed
        need(is_explained and not is_landed, f"the commit claims run {run}, and the row omits it")
    need(row["evidence"] == ("verified" if row["runs"] else "none"), "the row's evidence does not fit its runs")
    need(len(codes) == len(row["runs"]), "the bundle of its run is missing")
    if UNDECIDED in codes:
        return UNDECIDED, "the bundle of its run is undecided", []
    need(row["origin"] in (("agent", "mixed") if row["runs"] else ("other",)), "the row's origin does not fit its runs")
    runs = {name: bundles[name][1] for name in row["runs"]}
    is_own = any(commit.id in run.landed or commit.id in run.promoted for run in runs.values())
    need(is_own or row.get("matched") != "exact", "the row says that a run made this very commit, and none did")
    landings = [one for run in runs.values() for one in run.landed.values()]
    listed = check_work(row, landings)
    # A task that the commit names counts even if the row leaves it out.
    tied = [(one, tie(one, commit, runs[one.run])) for one in landings]
    work = [(one, how) for one, how in tied if how != "reported" or one in listed]
    approvals = [
        describe_approval(one, approval) + (", which only the export ties to this commit" if how == "reported" else "")
        for one, how in work
        for approval in one.approvals
    ]
    if omitted or not runs:
        return VERIFIED, "disputed" if omitted else "none", approvals
    return VERIFIED, max((how for _, how in work), key=list(BASES).index, default="reported"), approvals


def judge_repository(repository: dict, period: dict, bundles: dict[str, tuple[int, Checker]]) -> tuple[int, list[str]]:
    lines = [printable(f"Repository {repository['name']}, branch {repository['branch']}, tip {repository.get('tip')}")]
    try:
        chain = follow_chain(repository)
        commits, notes = cut_period(chain, repository, period)
        rows = [row for row in period["population"] if row["repository"] == repository["name"]]
        for index, commit in enumerate(commits):
            has_row = index < len(rows) and rows[index]["commit"] == commit.id
            need(has_row, f"the commit {commit.id} has no row, or its row is out of order")
        need(len(rows) == len(commits), "it has a row that is not one of the period's commits")
    except REFUSALS as error:
        return FAILED, [*lines, f"  FAILED: {reason(error)}"]
    judged = []
    if chain[0].parent:
        judged.append((UNDECIDED, "shallow"))
        lines.append(f"  UNDECIDED: the commits end at {chain[0]}, which is not the branch's first. {SHALLOW}")
    for row, commit in zip(rows, commits, strict=True):
        try:
            code, why, remarks = judge_row(row, commit, bundles)
            remarks += [f"the report notes the exception {kind}" for kind in row["exceptions"]]
        except REFUSALS as error:
            code, why, remarks = FAILED, reason(error), []
        judged.append((code, why))
        if code != VERIFIED:
            notes.append(f"  {LABELS[code]} commit {commit.id[:12]}: {why}")
        notes += [printable(f"  Commit {commit.id[:12]}: {remark}.") for remark in remarks]
    lines += [
        f"  Rows: {len(rows)}",
        *(f"  {text}: {judged.count((VERIFIED, basis))}" for basis, text in BASES.items()),
    ]
    return worst([code for code, _ in judged]), lines + notes


def worst(codes: list[int]) -> int:
    return FAILED if FAILED in codes else max(codes, default=VERIFIED)


def verify_period(folder: Path, own_trust: Trust | None) -> tuple[int, str]:
    try:
        period = json.loads(read(folder / "period.json", MAX_PERIOD).decode())
        need(type(period["period"]) is int and period["period"] >= 1, "it does not say which format it has")
        if period["period"] > 1:
            return UNDECIDED, "UNDECIDED: a later release exported this period. Get a newer verifier"
        names = [repository["name"] for repository in period["repositories"]]
        need(0 < len(names) == len(set(names)), "it names no repository, or one twice")
        labels = names + [repository["branch"] for repository in period["repositories"]]
        need(all(isinstance(label, str) for label in labels), "a repository is malformed")
        need(all(row["repository"] in names for row in period["population"]), "a row is of an unnamed repository")
        undecided_rows = [row for row in period["population"] if row.get("evidence") == "undecided"]
        undecided_runs = [run for row in undecided_rows for run in row["runs"]]
        span = printable(f"from {period['since'] or 'the first commit'} to {period['until'] or period['made']}")
        reported = {label.lower(): code for code, label in LABELS.items()}[period["status"]]
        need(isinstance(period["problems"], list), "its problems are malformed")
    except REFUSALS as error:
        return FAILED, f"FAILED at period.json: {reason(error)}"
    try:
        trust = own_trust or Trust.read(sorted(folder.glob("keys/[!.]*.json")))
    except ValueError as error:
        return FAILED, f"FAILED: {reason(error)}"
    bundles, lines = {}, []
    for path in sorted(folder.glob("bundles/[!.]*.jsonl")):
        checker = Checker(trust)
        code, message = judge(path, checker, verify_bundle)
        if code != FAILED and path.stem not in checker.runs:
            code, message = FAILED, "FAILED: it is the bundle of another run"
        if checker.has_unknown_key and path.stem in undecided_runs:  # the report, too, had no key for it
            code, message = UNDECIDED, "UNDECIDED: no trusted key signed it"
        checker.read_blob = {}.get  # so that only one bundle at a time is in memory
        bundles[path.stem] = (code, checker)
        if code != VERIFIED:
            lines.append(f"Bundle {printable(path.name)}: {message}")
    if reported != VERIFIED:
        lines.append(f"The report itself says {period['status']}.")
        lines += [f"  {printable(problem)}" for problem in period["problems"]]
    codes = [reported, *(code for code, _ in bundles.values())]
    for repository in period["repositories"]:
        code, found = judge_repository(repository, period, bundles)
        codes.append(code)
        lines += found
    code, whose = worst(codes), "your keys" if own_trust else "the export's own keys"
    headline = f"{LABELS[code]} with {whose}: the period {span}. Bundles: {len(bundles)}."
    if not own_trust:
        lines += [KEYS_FROM_EXPORT, *(f"  {printable(key)}" for key in sorted(trust.current | trust.retired))]
    return code, "\n".join([headline, *lines, NOT_PROVED_OF_A_PERIOD, NOT_PROVED])


def verify(*paths: Path) -> tuple[int, str]:
    """The exit code and the message for the command's arguments: any trust files, and then the evidence."""
    *trust_files, evidence = paths
    try:
        trust = Trust.read(trust_files) if trust_files else None
    except ValueError as error:
        return USAGE, reason(error)
    if (evidence / "period.json").exists():
        return verify_period(evidence, trust)
    if trust is None:
        return USAGE, __doc__
    code, message = judge(evidence, Checker(trust), verify_log if evidence.is_dir() else verify_bundle)
    return code, f"{message}\n{NOT_PROVED}" if code == VERIFIED else message


# The fields that this release knows, as FORMAT.md describes them. scripts/write_verifiers.py writes this table.
KNOWN_FIELDS = """
ActiveChange change:change@target id lot
AgentFile kind=instructions|program|personal|managed path sha256
Check kind=command|tests|path_exists|glob_exists|file_contains|review|until name target text
Choice cli model
CommitRules author=agent|user max_line_length scope sign sign_off subject ticket type
Confinement as_root backend files image image_name network processes seccomp why_root
ContextFile path sha256
ContextOptions exclude plan_cache retrieval_bytes skills
EarlierTests commit tree
Endpoint account cloud=bedrock|vertex|azure host pays=api_key|subscription|nothing port provider=anthropic|openai|
    gemini proxy:HostPort region
Fallback chain:Choice on_rate_limit on_timeout strike_limit
FileRead kind=settings|role|context_file name path sha256
Findings changed_checks check_files edited_tests state_files unowned_files
Fix head pull:Pull
Hook event host script timeout_s
HostPort host port
Impact binary_files blast_radius deleted_files lines touches touches_only
Limits cpus file_bytes memory_bytes output_bytes process_memory_bytes processes temporary_bytes
Login args at_gateway file folder_variable home_files hosts refresh_host refresh_token refreshed shown variables
Manifest about base check command default_model driver env home_files install instructions library litter login:Login
    mcp:Mcp model_args models needs_model note own_key:OwnKey personal prompt_args provider=anthropic|openai|gemini
    reader=none|claude|codex|gemini|aider|openhands requires server:Server set_aside settings_format=claude|codex|
    gemini|kilo|opencode|qwen side_models successor tools*:Tool unavailable version_args when_trusted:WhenTrusted
    without_scripts
Mcp args env file style=claude|codex|gemini|opencode
McpServer host variables
OwnKey at_proxy hosts json_field settings variables
PlanSource cached_from path sha256
PostedTask deadline details earlier fingerprint max_retries parent task:Task
Price cache_read cache_write input output
Pull api branch number remote repository
Quota cpus file_mb memory_mb processes
RecordedEnvironment accepted_fields agents_read_indexes allow_index allow_network attended budget endpoints:Endpoint
    keys_at_proxy limits:Limits logins main_endpoints mounts private profiles sandbox:Confinement token_budget
    trifecta_exception trusted trusted_agent_files
ReviewSubject attempt check task
Server authority_variable certificate_key_variable certificate_variable key_variable model_variable url url_variables
Session args from_edits
Signature armoured at key names
Source file_sha256 kind=chunk|skill|shipped_skill lines path sha256
Task after changes=required|optional|forbidden choice:Choice commit_ticket commit_type complexity
    context_files:ContextFile depends_on description files id job=work|plan|review needs_approval node:WorkflowNode
    origins=ticket|ci_log|chat|web priority role scope signals:Check stage subject:ReviewSubject ticket:Ticket title
    vouched
Ticket file sha256
Tool command folder kind=shell|read|write|fetch|mcp|other patch paths script
Usage cache_read cache_write cache_write_1h input output
WhenTrusted add env paths remove
WorkflowNode command fresh_context max_iterations timeout_s
action.abandon kind=abandon
action.accept attempt kind=accept task
action.add_tasks kind=add_tasks last skipped tasks:Task
action.amend_task by kind=amend_task model priority role task worker
action.approve attempt by kind=approve|reject of_call patch_sha256 reason signature:Signature task via
action.block by kind=block task
action.block_task by kind=cancel_task|fail_task|block_task task text worker
action.call_model attempt endpoint:Endpoint kind=call_model model provider_tools request_sha256 reserved_micro_usd
    reserved_tokens route routed_to task unknown_fields
action.cancel_task by kind=cancel_task|fail_task|block_task task text worker
action.catch_up change kind=catch_up onto
action.check attempt commit kind=check name purpose=base|task|promotion|tip|early|base_again|earlier_tests task
    tree
action.claim_task by kind=claim_task task worker
action.collect attempt base kind=collect ref task
action.complete_task attempt by kind=complete_task task text worker
action.connect address attempt host kind=connect password port proxy:HostPort route set_up task upstream via=tunnel|
    proxy|gateway|index|vendor
action.drop kind=drop task
action.fail attempt cause=agent_exit|timeout|provider_error|provider_auth|rate_limited|outage|no_changes|
    conflict|check|hook|until|denied|credential|conflict_markers|rejected|bad_answer|interrupted|sandbox|
    run_budget|task_budget|error kind=fail task
action.fail_task by kind=cancel_task|fail_task|block_task task text worker
action.fetch_credential attempt host kind=fetch_credential port task
action.file_tickets kind=file_tickets
action.foresee attempt change kind=foresee onto task
action.hook attempt commit hook:Hook kind=hook task tree
action.keep_login agent attempt kind=keep_login task
action.land attempt kind=land old_tip ref task tree
action.merge attempt change kind=merge onto task
action.pause kind=pause reason=signal|budget|error|denied|drained|streak|regression|approval
action.post_tasks by kind=post_tasks posts:PostedTask worker
action.promote commit expected kind=promote ref
action.read attempt kind=read task
action.reject attempt by kind=approve|reject of_call patch_sha256 reason signature:Signature task via
action.reopen attempt kind=reopen task
action.report_progress by kind=report_progress percent task text worker
action.resolve attempt host kind=resolve port set_up task
action.resume_run branch conditions:RecordedEnvironment kind=resume_run signature:Signature tip version
action.retry attempt base cause=agent_exit|timeout|provider_error|provider_auth|rate_limited|outage|no_changes|
    conflict|check|hook|until|denied|credential|conflict_markers|rejected|bad_answer|interrupted|sandbox|
    run_budget|task_budget|error kind=retry task
action.route agent attempt base chosen_by=step|role|run|fallback continues kind=route model reason task
action.seal kind=seal status=done|failed|unpromoted
action.set_up asked attempt commit kind=set_up lock_sha256 task within
action.spawn agent attempt base card kind=spawn model prompt task timeout_s token_id
action.start_run base branch conditions:RecordedEnvironment graph_sha256 kind=start_run rules_version
    signature:Signature skip_reason skipped_gates spec started_by target version
action.use_tool arguments attempt call_id fault=|malformed|too_large|script kind=use_tool mcp_server mcp_tool
    model_call outline paths position script task tool tool_kind=shell|read|write|fetch|mcp|other touches
    touches_only
action.wait kind=wait provider=anthropic|openai|gemini until
attempt.answered detail permit plan_file plan_sha256 result=planned|by_rules|declined|approves|refuses|unusable
attempt.collected commit conflict_markers credentials detail files ignored patch_sha256 paths permit
attempt.exited answer cause=agent_exit|timeout|provider_error|provider_auth|rate_limited|outage|no_changes|
    conflict|check|hook|until|denied|credential|conflict_markers|rejected|bad_answer|interrupted|sandbox|
    run_budget|task_budget|error detail exit_code output output_cut permit refusal=provider_auth|rate_limited|outage
    reported_micro_usd reported_model retry_at
attempt.prepared agent_files:AgentFile card permit prompt sources:Source token_id
candidate.built commit earlier_tests:EarlierTests files findings:Findings impact:Impact permit tree
candidate.conflicted paths permit
candidate.foreseen commit permit tree
change.prompt against=check|no_changes|timeout|credential agent role target=prompt
change.routing agent complexity new old role scope sized target=routing
check.finished broken_tests exit_code failures lock_sha256 name needs output permit same_as skipped stale_locks
    status=passed|failed|missing|no_tests|timeout|error|set_up weakened_tests
connection.closed permit reached received sent
effect.finished permit worked
gate.decision action:action@kind allowed approvable errors facts policy rules
hook.finished exit_code output permit reason status=allowed|denied|failed|timeout|flooded|nonsense|error
keys.revoked from_seq key_id permit
keys.rotated handover permit trust
lineage.file agent attempt base change=added|modified|deleted commit cost_micro_usd landed mode model path permit
    previous_sha256 prompt_sha256 sha256 task usage_source=observed|reported|unknown
log.created earlier log_id original trust
log.recovered adopted file torn
model.called complete cost_micro_usd estimate_micro_usd estimate_tokens model permit retry_at status usage:Usage
operator.note text
permit.voided detail permit
provider.resumed permit
run.draining by
run.not_promoted cause=checkout|rewritten|conflict|check|restless|denied detail permit
run.promoted permit
run.resumed permit
run.sealed permit records status=done|failed|unpromoted tip
run.started permit
run.stopping by detail reason=signal|budget|error|denied|drained|streak|regression|approval
run.target_moved head permit
sandbox.placed card image node permit
session.prompted permit prompt
set_up.finished exit_code output permit status=passed|failed|missing|no_tests|timeout|error|set_up
spec adviser:Choice agent_settings agents*:Manifest api=|port|served approval backlog base_installs breaker budget
    check_timeout_s choice:Choice commit:CommitRules constraints context:ContextOptions context_files:ContextFile
    copy_files env_variables environment_settings fallback:Fallback files_read:FileRead fixes:Fix gates:Check hide
    hook_files hooks:Hook land=plan|ready max_agents max_checks max_outage_s max_retries mcp_servers*:McpServer
    mcp_settings name notifies only_ticket origins=ticket|ci_log|chat|web pause_on_rate_limit plan:PlanSource
    plan_only prices*:Price project_folder promote pull_request quota:Quota read_only role_choices*:Choice role_prompts
    services session:Session setup_command setup_timeout_s shared_dirs side_models task_budget task_timeout_s tasks:Task
    team token_budget tuning:ActiveChange unstartable_checks
task.landed commit permit
tool.returned attempt call failed result task
"""

if __name__ == "__main__":
    code, message = verify(*map(Path, sys.argv[1:])) if sys.argv[1:] else (USAGE, __doc__)
    print(message)
    sys.exit(code)
