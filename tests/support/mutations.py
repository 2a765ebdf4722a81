"""Changes to evidence: those that anyone can make, and those that only the holder of a log's key can sign."""

import json
from base64 import b64decode, b64encode
from hashlib import sha256

from bernstein.crypto import merkle
from bernstein.crypto.note import Checkpoint, sign_note


def mutate(data, random):
    """One byte or one line changed, dropped, added or moved, or the end cut off."""
    lines = data.splitlines(keepends=True)
    at, row, other = random.randrange(len(data)), random.randrange(len(lines)), random.randrange(len(lines))
    byte = bytes([random.choice([*b' \n"0a{\\', random.randrange(256)])])
    swapped = list(lines)
    swapped[row], swapped[other] = lines[other], lines[row]
    mutated = random.choice(
        [
            data[:at] + bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :],
            data[:at] + byte + data[at + 1 :],
            data[:at] + byte + data[at:],
            data[:at] + data[at + 1 :],
            data[:at],
            b"".join(lines[:row] + lines[row + 1 :]),
            b"".join([*lines[:other], lines[row], *lines[other:]]),
            b"".join(swapped),
        ]
    )
    return mutated if mutated != data else mutate(data, random)


def mutate_bundle(data, random):
    """Half of the changes are in the first or the last line, which are short and hold the signatures."""
    first, last = (0, data.index(b"\n") + 1), (data.rindex(b"\n", 0, -1) + 1, len(data))
    start, end = random.choice([(0, len(data)), (0, len(data)), first, last])
    return data[:start] + mutate(data[start:end], random) + data[end:]


def line_of(value):
    """Canonical JSON for ordinary values. Unlike a real writer, it also writes floats and large integers."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


class OpenBundle:
    """A bundle in parts that a test may change, and then link and sign again."""

    def __init__(self, data, key):
        self.header, *lines, _ = map(json.loads, data.splitlines())
        self.records = [line["record"] for line in lines if "record" in line]
        self.blobs = [b64decode(line["blob"]) for line in lines if "blob" in line]
        self.key = key
        self.respell = lambda line: line
        """Changes the bytes of the header and of each record, before they are linked and signed."""

    def record(self, event_type):
        return next(record for record in self.records if record["event_type"] == event_type)

    def decision(self, kind):
        """The details of the last decision on that kind of action."""
        return [one["details"] for one in self.records if one["details"].get("action", {}).get("kind") == kind][-1]

    def blob(self, digest):
        return next(blob for blob in self.blobs if sha256(blob).hexdigest() == digest)

    def change_blob(self, digest, change):
        """Change a blob of JSON, and have the records name the new one."""
        old = self.blob(digest)
        change(value := json.loads(old))
        self.blobs[self.blobs.index(old)] = new = line_of(value)[:-1]
        self.records = json.loads(json.dumps(self.records).replace(digest, sha256(new).hexdigest()))

    def signed(self):
        leaf, lines = bytes(32), []
        for record in self.records:
            lines.append(self.respell(line_of({"hmac": "0" * 64, "record": record | {"run_prev": leaf.hex()}})))
            leaf = merkle.leaf_hash(lines[-1][:-1])
        origin, size, _ = self.header["checkpoint"].split("\n", 2)
        root = merkle.root_ending_in(leaf, map(b64decode, self.header["proof"]))
        header = self.header | {"checkpoint": Checkpoint(origin, int(size), root).sign(self.key).decode()}
        blobs = [line_of({"blob": b64encode(blob).decode()}) for blob in self.blobs]
        body = b"".join([self.respell(line_of(header)), *lines, *blobs])
        note = sign_note(f"bernstein bundle v1\n{origin}\n{sha256(body).hexdigest()}\n", origin, self.key)
        return body + line_of({"signature": note.decode()})
