"""Knows the user's set-up for signing: where its secrets are, why it fails, and why others would refuse its work."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bernstein.errors import SigningError
from bernstein.git.command import Git, GitError
from bernstein.git.filters.user_config import UserConfig
from bernstein.system.programs import host_path
from bernstein.text.display import one_line, output_end

User = tuple[str, str]
"""The committer's name and address."""

_QUERY_TIMEOUT_S = 10
_USUAL_PROGRAMS = {"openpgp": "gpg", "ssh": "ssh-keygen", "x509": "gpgsm"}
_UNLOCK_SSH = "Give the key to your ssh-agent (ssh-add KEY), and start Bernstein where SSH_AUTH_SOCK names that agent"
_UNLOCK_GPG = (
    "If the key has a passphrase, unlock it first (echo | gpg --clearsign), and have gpg-agent keep it for the whole "
    "run, with default-cache-ttl and max-cache-ttl in gpg-agent.conf"
)
_TRY_BY_HAND = "Check that `git commit -S` works here with no prompt"


def key_format(config: UserConfig) -> str:
    """Return the kind of signature that git makes: openpgp, ssh or x509."""
    return config.values.get("gpg.format", "openpgp")


def _program(config: UserConfig) -> str:
    kind = key_format(config)
    older_setting = config.values.get("gpg.program") if kind == "openpgp" else None
    return config.values.get(f"gpg.{kind}.program") or older_setting or _USUAL_PROGRAMS.get(kind, kind)


def private_paths(config: UserConfig) -> list[Path]:
    """Return the keys and the agents' sockets with which a process could sign as the user."""
    if key_format(config) != "ssh":
        home = os.environ.get("GNUPGHOME") or Path.home() / ".gnupg"
        return [Path(home).absolute(), Path(f"/run/user/{os.getuid()}/gnupg")]
    # Given a public key's file, ssh-keygen signs with the private key beside it.
    key = _ssh_key_file(config)
    paths = [str(key).removesuffix(".pub") if key else None, os.environ.get("SSH_AUTH_SOCK")]
    return [Path(path).absolute() for path in paths if path]


def _ssh_key_file(config: UserConfig) -> Path | None:
    """Return the file that `user.signingKey` names, or None if the setting is absent or holds the key itself."""
    key = config.values.get("user.signingkey")
    if not key or key.startswith(("key::", "ssh-")):
        return None
    return config.repo.root / os.path.expanduser(key)


def _error(cause: str, remedy: str) -> SigningError:
    return SigningError(
        f"git is set to sign commits, and cannot sign unattended: {cause.rstrip('.')}. {remedy}. "
        "For new runs to go unsigned, write `commit: {sign: false}` in bernstein.yaml."
    )


def timeout_error(config: UserConfig, timeout_s: float) -> SigningError:
    """Return the error for a signing program that did not answer."""
    cause = f"{one_line(_program(config))} gave no signature within {timeout_s} s"
    return _error(cause, "It may be waiting for a passphrase, a touch or a confirmation. Use a key that needs none")


def failure_error(config: UserConfig, stderr: str, user: User) -> SigningError:
    """Return the error for a `git commit-tree -S` that failed with this output."""
    said = output_end(stderr.replace("error: ", "").replace("fatal: ", "")) or "git gave no reason"
    if "cannot run" in stderr or "cannot exec" in stderr:
        return _error(said, f"Install it outside the repository, or correct gpg.{key_format(config)}.program")
    if key_format(config) == "ssh":
        return _error(said, _ssh_remedy(config, stderr))
    # Git before 2.42 does not pass on what gpg said, so gpg is asked about the key.
    rows = _openpgp_keys(config, user)
    if rows is None:
        return _error(said, _TRY_BY_HAND)
    key = one_line(_openpgp_key_name(config, user))
    keys = [row for row in rows if row[0] in ("sec", "ssb") and "s" in row[11]]
    if not keys:
        remedy = "Import it, or set user.signingKey to one that `gpg --list-secret-keys` shows"
        return _error(f"gpg has no secret signing key for {key}", remedy)
    if all(row[1] in ("e", "r") for row in keys):
        remedy = "Extend it (gpg --quick-set-expire), or set user.signingKey to another"
        return _error(f"the key {key} has expired or was revoked", remedy)
    return _error(said, _UNLOCK_GPG)


def _ssh_remedy(config: UserConfig, stderr: str) -> str:
    if config.values.keys().isdisjoint({"user.signingkey", "gpg.ssh.defaultkeycommand"}):
        return "Name your key: git config user.signingKey ~/.ssh/KEY.pub"
    if (key := _ssh_key_file(config)) and not os.path.exists(key):
        return f"There is no file {one_line(str(key))}. Correct user.signingKey"
    if "gpg.ssh.program" in config.values and "passphrase" not in stderr:
        return _TRY_BY_HAND
    return _UNLOCK_SSH


def _openpgp_key_name(config: UserConfig, user: User) -> str:
    return config.values.get("user.signingkey") or "{} <{}>".format(*user)


def _openpgp_keys(config: UserConfig, user: User) -> list[list[str]] | None:
    """Return the rows of gpg's listing of the signing key, or None if another program signs.

    Only gpg itself is asked, because a program that stands in for it may take any call for a request to sign.
    """
    program = _program(config)
    if key_format(config) != "openpgp" or os.path.basename(program) not in ("gpg", "gpg2"):
        return None
    try:
        listing = subprocess.run(
            [program, "--batch", "--with-colons", "--list-secret-keys", "--", _openpgp_key_name(config, user)],
            cwd=config.repo.root,
            env={**config.repo.git.env, "PATH": host_path()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_QUERY_TIMEOUT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    rows = (line.split(":") for line in listing.stdout.decode(errors="replace").splitlines())
    return [row for row in rows if len(row) > 11]


def warnings(config: UserConfig, git: Git, commit: str, user: User) -> Iterator[str]:
    """Yield the reasons why a forge or a teammate would not accept this commit's signature."""
    address = user[1]
    if rows := _openpgp_keys(config, user):
        names = [row[9].lower() for row in rows if row[0] == "uid" and row[1] != "r"]
        if not any(address.lower() == name or f"<{address.lower()}>" in name for name in names):
            yield (
                f"your signing key does not name {one_line(address)}, so a forge will show the commits as unverified. "
                "Add the address to the key (gpg --quick-add-uid), or correct user.email"
            )
    if key_format(config) == "ssh" and "gpg.ssh.allowedsignersfile" in config.values:
        with suppress(GitError):
            code, _, stderr = git.run_unchecked("verify-commit", commit, timeout_s=_QUERY_TIMEOUT_S)
            if code:
                yield (
                    f"`git verify-commit` will not accept your signatures: {output_end(stderr).rstrip('.')}. "
                    "Check your key's line and its dates in gpg.ssh.allowedSignersFile"
                )
