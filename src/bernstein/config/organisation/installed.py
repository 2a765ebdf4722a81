"""Finds the organisations' policies that this machine has installed, and those that a repository has pinned."""

import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from bernstein.git.command import Git, user_env
from bernstein.git.pinned_policy import MAIN_BRANCHES, pinned_texts
from bernstein.identity.keyring import state_home

if TYPE_CHECKING:  # where there is no policy, nothing that reads one is loaded
    from bernstein.identity.organisation.policy import Organisation

SYSTEM_FILE = Path("/etc/bernstein/organisation.yaml")


def user_file() -> Path:
    """Return where `org install` puts the policy for this user."""
    return state_home() / "organisation.yaml"


def installed() -> Iterator["Organisation"]:
    """Yield the policies that are installed for every user and for this user, as they are written."""
    for path in filter(os.path.lexists, (SYSTEM_FILE, user_file())):
        from bernstein.config.organisation.reader import read_policy

        yield read_policy(path)


def pinned(git: Git, *revisions: str) -> Iterator["Organisation"]:
    """Yield the policies that these commits pin, as they are written."""
    for name, data in pinned_texts(git, revisions):
        from bernstein.config.organisation.reader import parse_policy

        yield parse_policy(data, name)


def newest(policies: Iterable["Organisation"]) -> list["Organisation"]:
    """Return the highest version of each organisation's policy. Earlier ones are the more trusted.

    Raises:
        UsageError: One is not signed, or a higher version lacks the signatures of a lower one's administrators.
    """
    by_name: dict[str, Organisation] = {}
    for policy in policies:
        trusted = by_name.setdefault(policy.name, policy)
        if policy.version >= trusted.version:
            policy.check_follows(trusted)
            by_name[policy.name] = policy
    return list(by_name.values())


def known_here(root: Path) -> list["Organisation"]:
    """Return the installed policies, and then those that the repository at `root` pins, as they are written.

    A pin is read from the shared branch and from HEAD, so neither an edit nor a local commit takes it away.
    """
    pins = pinned(Git(root, user_env()), *MAIN_BRANCHES, "HEAD") if (root / ".git").exists() else ()
    return [*installed(), *pins]


def in_force(root: Path) -> list["Organisation"]:
    """Return the policies that runs in the repository at `root` must meet, the machine's first.

    Raises:
        UsageError: One is malformed, is not signed, or has expired.
    """
    policies = newest(known_here(root))
    for policy in policies:
        policy.verify(datetime.now(UTC))
    return policies


def refuse_rollback(policy: "Organisation", others: Iterable["Organisation"]) -> None:
    """Refuse the policy if one of the others is a later version that its administrators signed."""
    for other in others:
        is_signed = len(policy.administrators.who_signed(other.file)) >= policy.administrators.threshold
        if other.name == policy.name and other.version >= policy.version and is_signed:
            policy.check_follows(other)


def read_trusted(path: Path) -> "Organisation":
    """Read a policy that a reviewer names, and check it against any version that this machine has installed.

    Raises:
        UsageError: It is malformed, unsigned, expired or rolled back.
    """
    from bernstein.config.organisation.reader import read_policy

    policy = read_policy(path)
    policy.verify(datetime.now(UTC))
    for trusted in installed():
        if trusted.name == policy.name:
            policy.check_follows(trusted)
    return policy
