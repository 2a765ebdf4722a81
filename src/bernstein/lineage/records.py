"""Makes lineage records from the changes that git reports. Nothing is taken from the agent's own account."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from bernstein.crypto.canonical import jcs, sha256
from bernstein.evidence.records.events import FileChanged
from bernstein.evidence.state import Attempt
from bernstein.git.repository import TreeChange

Digests = Callable[[Iterable[str]], dict[str, str]]
"""A function that returns the SHA-256 of each of these git blobs, by object id."""


def patch_digest(files: Sequence[FileChanged]) -> str:
    """Return the digest of a change, which is what an approval or a rejection names."""
    return sha256(jcs([[file.path, file.mode, file.previous_sha256, file.sha256] for file in files]))


def producer_fields(attempt: Attempt) -> dict[str, Any]:
    """Return the fields of a lineage record that say who made the change."""
    assert attempt.prepared
    return {
        "task": attempt.route.task,
        "attempt": attempt.route.attempt,
        "agent": attempt.route.agent,
        "model": attempt.model,
        "prompt_sha256": attempt.prepared.prompt,
        "cost_micro_usd": attempt.cost,
        "usage_source": attempt.usage_source,
    }


def file_records(
    changes: Sequence[TreeChange],
    read_digests: Digests,
    attempt: Attempt,
    permit: int,
    base: str,
    commit: str,
    *,
    landed: bool,
) -> list[FileChanged]:
    """Return one lineage record for each changed file. The verifier derives the records again with this function."""
    producer = producer_fields(attempt)
    digests = read_digests(entry.oid for change in changes for entry in (change.entry, change.previous) if entry)
    return [
        FileChanged(
            permit=permit,
            landed=landed,
            commit=commit,
            base=base,
            path=change.path,
            change=change.kind,
            mode=change.entry.mode if change.entry else None,
            sha256=digests[change.entry.oid] if change.entry else None,
            previous_sha256=digests[change.previous.oid] if change.previous else None,
            **producer,
        )
        for change in changes
    ]
