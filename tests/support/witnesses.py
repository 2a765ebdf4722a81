"""Witnesses for tests, written from the C2SP texts and with none of Bernstein's code for cosignatures."""

import json
import re
import signal
import subprocess
import threading
import time
from base64 import b64decode, b64encode
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

AICS_WITNESS = Path(__file__).parents[2] / ".peers/witness/python/bin/aics-witness"


class Cosigner:
    """A witness's key. It cosigns whatever it is given, at any time that the test names."""

    def __init__(self, name: str, seed: str = "") -> None:
        """The key follows from the name and the seed, so every pytest worker collects the same parameters."""
        self.name = name
        self.private = Ed25519PrivateKey.from_private_bytes(sha256(f"{name} {seed}".encode()).digest())
        typed_key = b"\x04" + self.private.public_key().public_bytes_raw()
        self.key_id = sha256(f"{name}\n".encode() + typed_key).digest()[:4]
        self.vkey = f"{name}+{self.key_id.hex()}+{b64encode(typed_key).decode()}"

    def cosign(self, note: bytes, seconds: int | None = None) -> bytes:
        """Return the signature line for a signed checkpoint."""
        seconds = int(time.time()) if seconds is None else seconds
        text = note.rpartition(b"\n\n")[0] + b"\n"
        signature = self.private.sign(b"cosignature/v1\ntime %d\n%s" % (seconds, text))
        return f"— {self.name} {b64encode(self.key_id + seconds.to_bytes(8) + signature).decode()}\n".encode()


def cosignatures_at_seal(bundle: bytes, times: dict[Cosigner, int]) -> bytes:
    """Return a `cosignatures` file in which each witness cosigned the bundle's own checkpoint, at its POSIX time."""
    header = json.loads(bundle.partition(b"\n")[0])
    note = header["checkpoint"].encode()
    path = "".join(f"{step}\n" for step in header["proof"])
    start = f"c2sp.org/tlog-proof@v1\nindex {int(note.split()[1]) - 1}\n{path}\n".encode()
    return start + note + b"".join(cosigner.cosign(note, seconds) for cosigner, seconds in times.items())


def is_consistent(old_size, old_root, size, root, proof):
    """Verify a consistency proof as RFC 9162, section 2.1.4.2, says."""
    if old_size in (0, size):
        return not proof and (old_size == 0 or old_root == root)
    path = [old_root, *proof] if old_size.bit_count() == 1 else list(proof)
    if not proof:
        return False
    first, second = old_size - 1, size - 1
    while first & 1:
        first, second = first >> 1, second >> 1
    first_root = second_root = path[0]
    for step in path[1:]:
        if not second:
            return False
        if first & 1 or first == second:
            first_root = sha256(b"\x01" + step + first_root).digest()
            second_root = sha256(b"\x01" + step + second_root).digest()
            while first and not first & 1:
                first, second = first >> 1, second >> 1
        else:
            second_root = sha256(b"\x01" + second_root + step).digest()
        first, second = first >> 1, second >> 1
    return (first_root, second_root, second) == (old_root, root, 0)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _reply(self, status, body):
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append(body)
        self._reply(*(self.server.answer(body) if self.path == "/prefix/add-checkpoint" else (404, b"")))

    def do_GET(self):
        notes = {f"/prefix/{sha256(log).hexdigest()}/checkpoint": held[2] for log, held in self.server.held.items()}
        self._reply(200, notes[self.path])


class StandInWitness(ThreadingHTTPServer):
    """A C2SP witness on loopback. A test can replace `answer` to make it misbehave."""

    def __init__(self, name, _folder=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.cosigner = Cosigner(name)
        self.name, self.vkey = name, self.cosigner.vkey
        self.url = f"http://127.0.0.1:{self.server_port}/prefix"
        self.keys, self.held, self.requests = {}, {}, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add_log(self, origin, vkey):
        public = Ed25519PublicKey.from_public_bytes(b64decode(vkey.split("+", 2)[2])[1:])
        self.keys.setdefault(origin.encode(), []).append(public)

    def answer(self, body):
        head, _, note = body.partition(b"\n\n")
        old, *proof = head.split(b"\n")
        text, _, signatures = note.partition(b"\n\n")
        origin, size, root = text.split(b"\n")
        if origin not in self.keys:
            return 404, b"unknown log"
        if not any(_signed(key, line, text) for key in self.keys[origin] for line in signatures.splitlines()):
            return 403, b"invalid signature"
        held_size, held_root, _ = self.held.get(origin, (0, b"", b""))
        if old != b"old %d" % held_size:
            return 409, b"%d\n" % held_size
        if not is_consistent(held_size, held_root, int(size), b64decode(root), list(map(b64decode, proof))):
            return 422, b"bad proof"
        line = self.cosigner.cosign(note)
        self.held[origin] = int(size), b64decode(root), note + line
        return 200, line

    def close(self):
        self.shutdown()
        self.server_close()


def _signed(key, line, text):
    try:
        key.verify(b64decode(line.split()[2])[4:], text + b"\n")
    except InvalidSignature:
        return False
    return True


class RealWitness:
    """aics-witness, which `make test-witnesses` installs. It has a folder of its own and an empty environment."""

    def __init__(self, name, folder):
        folder.mkdir(parents=True)
        self.name = name
        self._options = {"cwd": folder, "env": {"HOME": str(folder)}, "text": True}
        self.vkey = self.run("init", "--name", name, "--prefix", "/prefix").strip()
        command = [AICS_WITNESS, "serve", "--listen", "127.0.0.1:0"]
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, **self._options)
        self.url = self._await_log(r"127\.0\.0\.1:[0-9]+").expand(r"http://\g<0>/prefix")

    def run(self, *args):
        return subprocess.run([AICS_WITNESS, *args], capture_output=True, check=True, **self._options).stdout

    def _await_log(self, pattern):
        return next(filter(None, (re.search(pattern, line) for line in self._process.stderr)))

    def add_log(self, origin, vkey):
        self.run("add-log", "--origin", origin, "--vkey", vkey)
        self._process.send_signal(signal.SIGHUP)
        self._await_log("reloaded")

    def close(self):
        with self._process:
            self._process.kill()


def enrol(project, *witnesses):
    """Tell the witnesses the log's origin and its present key."""
    log = project.json("audit", "witness", "enrol")
    for witness in witnesses:
        witness.add_log(log["origin"], log["vkey"])


def write_policy(path, threshold, *witnesses):
    """Write a tlog-policy, and return the flags that name it."""
    lines = [f"witness {witness.name} {witness.vkey} {witness.url}" for witness in witnesses]
    group = f"group all-of-them {threshold} {' '.join(witness.name for witness in witnesses)}"
    path.write_text("\n".join([*lines, group, "quorum all-of-them\n"]))
    return "--witnesses", path
