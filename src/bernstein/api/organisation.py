"""Writes, signs, verifies and installs an organisation's policy, and enrols a person's machine."""

import json
import re
import socket
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from bernstein.config.organisation.installed import (
    SYSTEM_FILE,
    in_force,
    installed,
    known_here,
    newest,
    user_file,
)
from bernstein.config.organisation.reader import MEMBER_NAME, parse_text, read_policy
from bernstein.errors import UsageError
from bernstein.evidence.records.money import to_usd
from bernstein.git.pinned_policy import PIN
from bernstein.git.repository import Repository, find_root
from bernstein.identity import ssh
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.identity.organisation.members import LogKey, SshKey
from bernstein.identity.organisation.policy import Organisation
from bernstein.log.files import replace as replace_file
from bernstein.reports.population.rows import iso_time
from bernstein.system.text import read_text
from bernstein.text.display import one_line

__all__ = [
    "PIN",
    "Organisation",
    "describe",
    "enrol",
    "find_policies",
    "install",
    "read_policy",
    "sign",
    "verify",
    "write_first",
    "write_trust_files",
]

FIRST_LIFETIME = timedelta(days=365)


def _quoted(text: str) -> str:
    """Return text as a YAML scalar."""
    return (
        text if re.fullmatch(r"[A-Za-z][\w@.+-]*( [\w@.+-]+)*", text) and text.lower() != "null" else json.dumps(text)
    )


def _read_ssh_key(path: Path) -> SshKey:
    """Read a public key, given its file or that of its private half."""
    path = path.expanduser()
    public = Path(f"{path}.pub")
    try:
        return SshKey.parse(read_text(public if public.is_file() else path, str(path), 2**20, []))
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from error


def write_first(
    path: Path, name: str, administrators: Sequence[tuple[str, Path]], threshold: int | None
) -> Organisation:
    """Write the unsigned first version of a policy. The default threshold is a majority.

    Raises:
        UsageError: The file exists, or a key cannot be used.
    """
    keys: dict[str, list[str]] = {}
    for person, key_file in administrators:
        keys.setdefault(person, []).append(_read_ssh_key(key_file).text)
    lines = [f"    {_quoted(person)}:\n" + "".join(f"      - {key}\n" for key in own) for person, own in keys.items()]
    text = Template(
        files("bernstein.config.organisation").joinpath("first_version.yaml").read_text("utf-8")
    ).substitute(
        name=_quoted(name),
        expires=f"{datetime.now(UTC) + FIRST_LIFETIME:%Y-%m-%d}",
        threshold=threshold or len(keys) // 2 + 1,
        keys="".join(lines).rstrip("\n"),
    )
    policy = parse_text(text, str(path))
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError as error:
        raise UsageError(f"{path} exists. Edit it and raise its version, or name another file.") from error
    return policy


def _earlier_versions(policy: Organisation, previous: Path | None, folder: Path) -> list[Organisation]:
    """Return the version that this one must follow: the one that is named, or else the newest that is known here."""
    if previous:
        return [read_policy(previous)]
    return newest(known for known in known_here(find_root(folder)) if known.name == policy.name)


def sign(path: Path, key: Path | None, previous: Path | None, folder: Path) -> tuple[Organisation, str | None]:
    """Add the user's signature to the file. Return the policy, and what it still lacks, if anything.

    Raises:
        UsageError: The policy is malformed, expired or rolled back, or the key is no administrator's.
    """
    policy = read_policy(path)
    policy.check_not_expired(datetime.now(UTC))
    earlier = _earlier_versions(policy, previous, folder)
    for trusted in earlier:
        policy.check_is_later_than(trusted)
    keys = {each for version in (policy, *earlier) for own in version.administrators.keys.values() for each in own}
    signers = AllowedSigners.parse("".join(f"administrator {each.text}\n" for each in keys), str(path))
    signed = policy.file.with_signature(ssh.sign(policy.file.statement, signers, key))
    if not signed.good_signatures.keys() - policy.file.good_signatures.keys() <= signers.keys.keys():
        raise UsageError(
            "that key is not an administrator's. If it was one in the last version, name that file with --previous."
        )
    _write(path.resolve(), signed.text())
    policy = read_policy(path)
    try:
        for trusted in (policy, *earlier):
            policy.check_signed_by(trusted)
    except UsageError as error:
        return policy, str(error)
    return policy, None


def verify(path: Path, previous: Path | None, folder: Path) -> tuple[Organisation, list[Organisation]]:
    """Check a policy as `install` would. Return it, and the earlier version that vouches for it, if there is one."""
    policy = read_policy(path)
    policy.verify(datetime.now(UTC))
    earlier = _earlier_versions(policy, previous, folder)
    for trusted in earlier:
        policy.check_follows(trusted)
    return policy, earlier


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, text.encode())
        path.chmod(0o644)
    except OSError as error:
        raise UsageError(
            f"cannot write {path} ({error.strerror}). Use an account that can, such as with sudo."
        ) from error


def install(paths: Sequence[Path], folder: Path, *, system: bool, pin: bool) -> tuple[Organisation, Path, bool]:
    """Install the newest of these versions. Return it, where it went, and whether an earlier version vouched for it.

    Raises:
        UsageError: A version does not follow the one before, or the last has expired. Nothing is then changed.
    """
    if pin:
        root = Repository.open(folder).root
        target = root / PIN
        if target.is_symlink() or target.parent.is_symlink():
            raise UsageError(f"{target} is behind a symbolic link. Remove the link.")
        known = known_here(root)
    else:
        target = SYSTEM_FILE if system else user_file()
        known = list(installed())
    versions = sorted(map(read_policy, paths), key=lambda policy: policy.version)
    policy = versions[-1]
    for other in known:
        if other.name != policy.name and other.file.name.startswith(PIN if pin else str(target)):
            raise UsageError(f'{target} holds the policy of "{other.name}". To change organisations, remove it first.')
    trusted = newest(each for each in known if each.name == policy.name)
    chain = [*trusted, *(each for each in versions[:-1] if not trusted or each.version > trusted[0].version), policy]
    for earlier, later in zip([chain[0], *chain], chain, strict=False):
        later.check_follows(earlier)
    policy.verify(datetime.now(UTC))
    if not (pin or system):
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _write(target, policy.file.text())
    return policy, target, bool(trusted)


def find_policies(path: Path | None, folder: Path) -> list[Organisation]:
    """Return the policy in a file as it is written, or else those that are in force in the folder."""
    if policies := [read_policy(path)] if path else in_force(find_root(folder)):
        return policies
    raise UsageError(
        "no organisation's policy is installed or pinned here. Name a file, or run `bernstein org install`."
    )


def _time(moment: datetime | None) -> str | None:
    return iso_time(moment) if moment else None


def describe(policy: Organisation) -> dict[str, Any]:
    """Return a policy as plain data. `problem` says why it cannot be used, if it cannot."""
    try:
        policy.verify(datetime.now(UTC))
        problem = None
    except UsageError as error:
        problem = str(error)
    members: dict[str, dict[str, Any]] = {
        member.name: {
            "name": member.name,
            "ci": member.is_ci,
            "team": member.team,
            "emails": member.emails,
            "from": _time(member.joined),
            "until": _time(member.left),
            "devices": [],
        }
        for member in policy.roster.members
    }
    for device in policy.roster.devices:
        members[device.member.name]["devices"].append(
            {
                "name": device.name,
                "ssh_keys": [key.fingerprint for key in device.ssh_keys],
                "log_keys": [key.checkpoint.key_id_hex for key in device.log_keys],
                "revoked_from": _time(device.revoked_from),
            }
        )
    administrators, witnesses = policy.administrators, policy.witnesses
    return {
        "organisation": policy.name,
        "version": policy.version,
        "expires": _time(policy.expires),
        "file": policy.file.name,
        "sha256": policy.file.digest,
        "problem": problem,
        "threshold": administrators.threshold,
        "administrators": {name: [key.fingerprint for key in keys] for name, keys in administrators.keys.items()},
        "signed_by": administrators.who_signed(policy.file),
        "members": list(members.values()),
        "require": asdict(policy.runs) | {"budget": to_usd(policy.runs.budget), "rules": policy.runs.rules.strip()},
        "evidence": asdict(policy.evidence),
        "witnesses": witnesses
        and {"quorum": witnesses.threshold, "members": [each.name for each in witnesses.witnesses]},
    }


def write_trust_files(path: Path, destination: Path, folder: Path) -> list[Path]:
    """Check a policy as `verify` does, and write a trust file for each of its log keys into a new folder.

    A trust file holds no dates, so the keys of leavers and lost devices are written too. Their earlier work needs them.

    Raises:
        UsageError: The policy cannot be used, or the folder holds something, which could pass for a key of this policy.
    """
    policy, _ = verify(path, None, folder)
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise UsageError(f"--trust-files {destination}: it exists, and is not an empty folder. Name a new one.")
    keys = [(device, key) for device in policy.roster.devices for key in device.log_keys]
    if not keys:
        raise UsageError(f"{path} lists no log keys. Add people's entries from `bernstein org enrol`.")
    written = []
    for number, (device, key) in enumerate(keys, 1):
        owner = re.sub(r"[^\w@+-]", "_", f"{device.member.name}-{device.name}", flags=re.ASCII)[:100]
        written.append(destination / f"{number}-{owner}.json")
        _write(written[-1], json.dumps(key.trust_document(), indent=1) + "\n")
    return written


def _is_listed_elsewhere(trust_document: dict[str, Any], name: str, device: str) -> bool:
    """Return whether a policy that is known here lists this log key for another device."""
    key = LogKey.of(trust_document).checkpoint
    entries = (policy.roster.find_log_key(key) for policy in known_here(find_root(Path.cwd())))
    return any((owner.member.name, owner.name) != (name, device) for _, owner in filter(None, entries))


def enrol(
    name: str, device: str | None, ssh_keys: Sequence[Path], signer: str | None, trust_files: Sequence[Path]
) -> str:
    """Return a member's entry for the policy, as YAML.

    It has the log keys of the trust files. With none, this machine gets one key for all its new logs, and the entry has
    that key and, unless it is in a device, those of the logs that are here already.
    """
    from bernstein.api.evidence.keys import earlier_log_trust
    from bernstein.identity.machine_key import ensure_machine_key
    from bernstein.identity.trust import TrustedKeys

    if not re.fullmatch(MEMBER_NAME, name := name.strip().lower()):
        raise UsageError(
            f'"{one_line(name)}" cannot be a name. Use letters, digits and @ . _ + -, as in an email address.'
        )
    device = device or socket.gethostname()
    if not (ssh_keys or trust_files):
        ssh_keys = sorted((Path.home() / ".ssh").glob("id_*.pub"))
        ssh_keys = [path for path in ssh_keys if not path.name.endswith("-cert.pub")]
    listed = [_read_ssh_key(path).text for path in ssh_keys]
    if trust_files:
        TrustedKeys.read(trust_files)
        documents = [json.loads(path.read_bytes()) for path in trust_files]
    else:
        # A key in a file must not pass for a device's, and a key that another entry has must be revoked with that one.
        earlier = [] if signer else earlier_log_trust()
        documents = [
            ensure_machine_key(signer),
            *(each for each in earlier if not _is_listed_elsewhere(each, name, device)),
        ]
    lines = [f"  {_quoted(name)}:", "    devices:", f"      {_quoted(device)}:"]
    for key, values in (("ssh_keys", listed), ("log_keys", [str(LogKey.of(each)) for each in documents])):
        lines += [f"        {key}:", *(f"          - {value}" for value in dict.fromkeys(values))] if values else []
    return "\n".join(lines)
