"""Signs and verifies with `ssh-keygen -Y`, so that SSH agents, hardware keys and certificates work as in git."""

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
from bernstein.identity.allowed_signers import AllowedSigners, fingerprint
from bernstein.identity.ssh_signature import SshSignature
from bernstein.system.programs import find_program
from bernstein.text.display import output_end

_OTHER_TEXT = f'it signs a different text, or its key is not allowed for the namespace "{NAMESPACE}"'


def _run_openssh(
    program: str, *args: str | Path, env: Mapping[str, str], stdin: bytes = b"", prompts: bool = False
) -> subprocess.CompletedProcess[bytes]:
    """Run an OpenSSH program. With `prompts`, it may ask for a passphrase on the terminal, and has no timeout."""
    if not (executable := find_program(program)):
        raise UndecidedError(f"signatures need {program}, which was not found. Install OpenSSH's client, 8.9 or later.")
    try:
        return subprocess.run(
            [executable, *args],
            input=None if prompts else stdin,
            stdout=subprocess.PIPE,
            stderr=None if prompts else subprocess.PIPE,
            env=env,
            # With no controlling terminal, the program cannot ask for a passphrase.
            start_new_session=not prompts,
            timeout=None if prompts else 120,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise UndecidedError(f"{program} did not answer in two minutes. Check your SSH agent.") from error


def _ssh_env() -> dict[str, str]:
    """Return the few variables that an OpenSSH program needs to reach the user's keys and SSH agent."""
    names = ("PATH", "HOME", "SSH_AUTH_SOCK", "SSH_SK_PROVIDER", "TERM", "LANG")
    return {name: os.environ[name] for name in names if name in os.environ} | {"SSH_ASKPASS_REQUIRE": "never"}


def _find_allowed_key(signers: AllowedSigners, folder: Path) -> Path:
    """Find a key of the user's that the allowed signers could accept, and return the path of its public half.

    Only public keys are read. A key that only the SSH agent has is written to a file in `folder`.
    """
    public_files = sorted(path for path in (Path.home() / ".ssh").glob("*.pub") if path.is_file())
    path_by_key: dict[str, Path | None] = {path.read_text(errors="replace"): path for path in public_files}
    if os.environ.get("SSH_AUTH_SOCK") and find_program("ssh-add"):
        agent_keys = _run_openssh("ssh-add", "-L", env=_ssh_env()).stdout.decode(errors="replace")
        path_by_key = dict.fromkeys(agent_keys.splitlines()) | path_by_key
    for line, path in path_by_key.items():
        key_type, key, *_ = *line.split(), "", ""
        if fingerprint(key_type, key) in signers.keys or (signers.authorities and "-cert-" in key_type):
            (folder / "key.pub").write_text(line)
            return path or folder / "key.pub"
    raise UsageError(
        "no key in your SSH agent or in ~/.ssh is among the allowed signers. Name yours with --key, or have it listed."
    )


def sign(message: bytes, signers: AllowedSigners, key: Path | None) -> str:
    """Return an armoured SSH signature of the message.

    The key is `key`, or else the one in `BERNSTEIN_SSH_KEY`, or else a key of the user's among the allowed signers.
    """
    has_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
    named_key = key or os.environ.get("BERNSTEIN_SSH_KEY")
    with tempfile.TemporaryDirectory(prefix="bernstein-") as name:
        folder = Path(name)
        key_file = (
            Path(os.path.abspath(os.path.expanduser(named_key))) if named_key else _find_allowed_key(signers, folder)
        )
        statement = folder / "statement"
        statement.write_bytes(message)
        options = ("-q", "-Y", "sign", "-n", NAMESPACE, "-f", key_file, statement)
        result = _run_openssh("ssh-keygen", *options, env=_ssh_env(), prompts=has_terminal)
        if result.returncode:
            cause = output_end((result.stderr or b"see above").decode(errors="replace"))
            remedy = "A key with a passphrase needs a terminal or ssh-add."
            raise UsageError(f"{key_file} could not sign ({cause}). {remedy}")
        return (folder / "statement.sig").read_text()


def verify(message: bytes, armoured: str, signers: AllowedSigners, at: int) -> Signature:
    """Check an armoured SSH signature of the message, and return who made it.

    The allowed signers must have allowed the key at the time `at`, in seconds since 1970.

    Raises:
        EvidenceError: The signature is malformed, is over another text, or its key was not allowed.
        UndecidedError: ssh-keygen is missing, too old, or does not answer.
    """
    signature = SshSignature.parse(armoured)
    if not 0 < at < 2**37:
        raise EvidenceError("its time is impossible")
    key = fingerprint(signature.key_type, signature.key) or ""
    if signature.is_ordinary and (person := signers.unconditional.get(key)):
        if not signature.signs(message, NAMESPACE):
            raise EvidenceError(_OTHER_TEXT)
        names = (person, *sorted(signers.aliases([person]) - {person}))
        return Signature(names=names, key=key, at=at, armoured=signature.armoured)
    return _verify_with_openssh(message, signature.armoured, signers, at)


def _verify_with_openssh(message: bytes, armoured: str, signers: AllowedSigners, at: int) -> Signature:
    with tempfile.TemporaryDirectory(prefix="bernstein-") as name:
        signers_file = Path(name, "allowed_signers")
        signers_file.write_text(signers.text, encoding="utf-8", newline="\n")
        signature_file = Path(name, "signature")
        signature_file.write_text(armoured, newline="\n")
        moment = time.strftime("%Y%m%d%H%M%S", time.gmtime(at))
        options = ("-f", signers_file, "-s", signature_file, f"-Overify-time={moment}")
        env = {"TZ": "UTC", "LC_ALL": "C"}
        # Windows' own ssh-keygen does not start without these.
        env |= {name: os.environ[name] for name in ("SYSTEMROOT", "PROGRAMDATA") if name in os.environ}
        search = _run_openssh("ssh-keygen", "-Y", "find-principals", *options, env=env)
        if b"usage:" in search.stderr or b"Invalid option" in search.stderr:
            raise UndecidedError("this ssh-keygen is too old to check signatures. Install OpenSSH 8.9 or later.")
        principals = "" if search.returncode else search.stdout.decode(errors="replace")
        names = [principal for principal in re.split(r"[,\n]", principals) if principal]
        aliases = signers.aliases(names)
        problem = "its key is not among the allowed signers, or has expired"
        for person in list(dict.fromkeys([*names, *sorted(aliases)]))[:50]:
            check = _run_openssh(
                "ssh-keygen", "-Y", "verify", "-I", person, "-n", NAMESPACE, *options, env=env, stdin=message
            )
            if not check.returncode and (key := re.search(rb" key (SHA256:\S+)\s*$", check.stdout)):
                # A certificate's own key may be listed too, under another name.
                aliases |= signers.aliases(signers.keys.get(key[1].decode(), ()))
                ordered = (person.lower(), *sorted(aliases - {person.lower()}))
                return Signature(names=ordered, key=key[1].decode(), at=at, armoured=armoured)
            problem = _OTHER_TEXT
    raise EvidenceError(problem)
