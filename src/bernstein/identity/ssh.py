"""Signs and verifies with `ssh-keygen -Y`, so that agents, hardware keys and certificates work as they do for git."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.evidence.records.actions import Signature
from bernstein.evidence.records.statements import NAMESPACE
from bernstein.evidence.records.text import output_end
from bernstein.identity.allowed_signers import People, fingerprint
from bernstein.system.programs import find_program

MAX_SIGNATURE_BYTES = 16_000
_ARMOUR = re.compile(r"-----BEGIN SSH SIGNATURE-----([A-Za-z0-9+/=\s]+)-----END SSH SIGNATURE-----")


def _run(
    program: str, *args: str | Path, env: Mapping[str, str], stdin: bytes = b"", prompts: bool = False
) -> subprocess.CompletedProcess[bytes]:
    if not (found := find_program(program)):
        raise UndecidedError(f"signatures need {program}, which was not found. Install OpenSSH's client, 8.9 or later.")
    try:
        return subprocess.run(
            [found, *args],
            input=None if prompts else stdin,
            stdout=subprocess.PIPE,
            stderr=None if prompts else subprocess.PIPE,
            env=env,
            # With no controlling terminal it cannot ask for a passphrase.
            start_new_session=not prompts,
            timeout=None if prompts else 120,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise UndecidedError(f"{program} did not answer in two minutes. Check your SSH agent.") from error


def _own_env() -> dict[str, str]:
    kept = ("PATH", "HOME", "SSH_AUTH_SOCK", "SSH_SK_PROVIDER", "TERM", "LANG")
    return {name: os.environ[name] for name in kept if name in os.environ} | {"SSH_ASKPASS_REQUIRE": "never"}


def _listed_key(people: People, folder: Path) -> Path:
    """One of the user's that the list could know. Only public keys are read."""
    public = sorted(path for path in (Path.home() / ".ssh").glob("*.pub") if path.is_file())
    places: dict[str, Path | None] = {path.read_text(errors="replace"): path for path in public}
    if os.environ.get("SSH_AUTH_SOCK") and find_program("ssh-add"):
        held = _run("ssh-add", "-L", env=_own_env()).stdout.decode(errors="replace")
        places = dict.fromkeys(held.splitlines()) | places
    for line, path in places.items():
        kind, key, *_ = *line.split(), "", ""
        if fingerprint(kind, key) in people.keys or (people.authorities and "-cert-" in kind):
            (folder / "key.pub").write_text(line)
            return path or folder / "key.pub"
    raise UsageError(
        "no key in your SSH agent or in ~/.ssh is among the allowed signers. Name yours with --key, or have it listed."
    )


def sign(message: bytes, people: People, key: Path | None) -> str:
    with tempfile.TemporaryDirectory(prefix="bernstein-") as name:
        folder, terminal = Path(name), all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
        named = key or os.environ.get("BERNSTEIN_SSH_KEY")
        chosen = Path(os.path.abspath(os.path.expanduser(named))) if named else _listed_key(people, folder)
        (text := folder / "statement").write_bytes(message)
        options = ("-q", "-Y", "sign", "-n", NAMESPACE, "-f", chosen, text)
        done = _run("ssh-keygen", *options, env=_own_env(), prompts=terminal)
        if done.returncode:
            said = output_end((done.stderr or b"see above").decode(errors="replace"))
            raise UsageError(f"{chosen} could not sign ({said}). A key with a passphrase needs a terminal or ssh-add.")
        return (folder / "statement.sig").read_text()


def verify(message: bytes, armoured: str, people: People, at: int) -> Signature:
    """Whose signature it is. Raises unless the list allowed that key at that time."""
    if len(armoured) > MAX_SIGNATURE_BYTES or not (body := _ARMOUR.fullmatch(armoured.strip())):
        raise EvidenceError("it is not an SSH signature")
    if not 0 < at < 2**37:
        raise EvidenceError("its time is impossible")
    armoured = "\n".join(["-----BEGIN SSH SIGNATURE-----", *body[1].split(), "-----END SSH SIGNATURE-----\n"])
    with tempfile.TemporaryDirectory(prefix="bernstein-") as name:
        (listed := Path(name, "allowed_signers")).write_text(people.text, encoding="utf-8", newline="\n")
        (signature := Path(name, "signature")).write_text(armoured, newline="\n")
        moment = time.strftime("%Y%m%d%H%M%S", time.gmtime(at))
        common, env = ("-f", listed, "-s", signature, f"-Overify-time={moment}"), {"TZ": "UTC", "LC_ALL": "C"}
        # Windows' own ssh-keygen does not start without these.
        env |= {name: os.environ[name] for name in ("SYSTEMROOT", "PROGRAMDATA") if name in os.environ}
        found = _run("ssh-keygen", "-Y", "find-principals", *common, env=env)
        if b"usage:" in found.stderr or b"Invalid option" in found.stderr:
            raise UndecidedError("this ssh-keygen is too old to check signatures. Install OpenSSH 8.9 or later.")
        names = (
            [] if found.returncode else list(filter(None, re.split(r"[,\n]", found.stdout.decode(errors="replace"))))
        )
        aliases, problem = people.aliases(names), "its key is not among the allowed signers, or has expired"
        for person in list(dict.fromkeys([*names, *sorted(aliases)]))[:50]:
            done = _run("ssh-keygen", "-Y", "verify", "-I", person, "-n", NAMESPACE, *common, env=env, stdin=message)
            if not done.returncode and (key := re.search(rb" key (SHA256:\S+)\s*$", done.stdout)):
                # A certificate's own key may be listed too, under another name.
                aliases |= people.aliases(people.keys.get(key[1].decode(), ()))
                ordered = (person.lower(), *sorted(aliases - {person.lower()}))
                return Signature(names=ordered, key=key[1].decode(), at=at, armoured=armoured)
            problem = f'it is over another text, or its key is not allowed for the namespace "{NAMESPACE}"'
    raise EvidenceError(problem)
