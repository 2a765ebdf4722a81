"""Fetches untrusted commits into a bare repository that has no configuration, where none of their content can run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bernstein.evidence.records.operator_actions import ContactService
from bernstein.git.command import Git, GitError, bare_env
from bernstein.git.repository import Repository
from bernstein.policy.gate import Permit

TIMEOUT_S = 300
MAX_BYTES = 2**31
# Run branches are fetched too, because a verifier needs them to check work that was rebased.
_EVIDENCE_REFSPECS = (
    "+refs/bernstein/evidence/*:refs/bernstein/evidence/*",
    "+refs/heads/bernstein/*:refs/heads/bernstein/*",
)


def fetch_range(
    permit: Permit[ContactService], folder: Path, url: str, ends: tuple[str, str], settings: Mapping[str, str]
) -> Repository:
    """Fetch both ends of a range, and every run's evidence as the remote has it now, into `folder`.

    `settings` are git settings, and may hold a credential.

    Raises:
        GitError: The fetch failed, timed out, or exceeded `MAX_BYTES`.
    """
    permit.redeem()
    git = Git(folder, bare_env() | {"GIT_DIR": str(folder)})
    git.raw("init", "--quiet", "--bare", "--template=")
    # A redirect would reach a host that the policy gate did not judge.
    transport = {"http.followRedirects": "false"}
    wanted = [f"+{commit}:refs/ends/{number}" for number, commit in enumerate(ends)]
    arguments = (
        "fetch",
        "--quiet",
        "--prune",
        "--no-tags",
        "--no-write-fetch-head",
        "--",
        url,
        *wanted,
        *_EVIDENCE_REFSPECS,
    )
    # Git cannot limit the size of a fetch. Keeping the objects in one pack makes the limit on a file's size apply.
    limited = replace(git, file_bytes=MAX_BYTES).with_config({**settings, **transport, "fetch.unpackLimit": "1"})
    limited = limited.with_env({"GIT_ALLOW_PROTOCOL": url.partition(":")[0].lower()})
    try:
        code, _, stderr = limited.run_unchecked(*arguments, timeout_s=TIMEOUT_S)
    finally:
        partial_packs = {pack: pack.stat().st_size for pack in folder.glob("objects/pack/tmp_*")}
        for pack in partial_packs:
            pack.unlink()
    if MAX_BYTES in partial_packs.values():
        raise GitError("fetch", f"it is over the limit of {MAX_BYTES // 2**20:,} MiB. Run `lineage gate` in your CI.")
    if code:
        raise GitError("fetch", stderr)
    return Repository(folder, folder, folder, "sha1", git)
