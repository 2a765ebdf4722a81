"""Other people's commits, fetched into a bare repository with no configuration, where nothing of them can run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bernstein.evidence.records.operator_actions import Contact
from bernstein.git.command import Git, GitError, bare_env
from bernstein.git.repository import Repository
from bernstein.policy.gate import Permit

TIMEOUT_S = 300
MAX_BYTES = 2**31
# A run's branch shows what a rebase merged its work with.
_EVIDENCE = ("+refs/bernstein/evidence/*:refs/bernstein/evidence/*", "+refs/heads/bernstein/*:refs/heads/bernstein/*")


def fetch_range(
    permit: Permit[Contact], folder: Path, url: str, ends: tuple[str, str], settings: Mapping[str, str]
) -> Repository:
    """With every run's evidence, as the remote has it now. `settings` are git's, and may hold a credential."""
    permit.redeem()
    git = Git(folder, bare_env() | {"GIT_DIR": str(folder)})
    git.raw("init", "--quiet", "--bare", "--template=")
    # A redirect would reach a host that the gate did not judge.
    reach = {f"protocol.{url.partition(':')[0].lower()}.allow": "always", "http.followRedirects": "false"}
    wanted = [f"+{commit}:refs/ends/{number}" for number, commit in enumerate(ends)]
    words = ("fetch", "--quiet", "--prune", "--no-tags", "--no-write-fetch-head", "--", url, *wanted, *_EVIDENCE)
    # Git has no limit of its own for a fetch. Kept as one pack, all that comes counts against the size of one file.
    limited = replace(git, file_bytes=MAX_BYTES).with_config({**settings, **reach, "fetch.unpackLimit": "1"})
    try:
        code, _, said = limited.attempt(*words, timeout_s=TIMEOUT_S)
    finally:
        parts = {part: part.stat().st_size for part in folder.glob("objects/pack/tmp_*")}
        for part in parts:
            part.unlink()
    if MAX_BYTES in parts.values():
        raise GitError("fetch", f"it is over the limit of {MAX_BYTES // 2**20:,} MiB. Run `lineage gate` in your CI.")
    if code:
        raise GitError("fetch", said)
    return Repository(folder, folder, folder, "sha1", git)
