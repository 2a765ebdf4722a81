"""Lists the signed cards of a run's agents, verifying each one."""

import json
from datetime import UTC, datetime
from typing import Any

from bernstein.evidence.records.actions import Spawn
from bernstein.evidence.records.events import Placed
from bernstein.identity.cards import Grant
from bernstein.lineage.loading import LoadedRuns
from bernstein.verify.run_rules import check_card, check_placed, spawn_of


def card_rows(loaded: LoadedRuns) -> list[dict[str, Any]]:
    """Return a row for each card. An agent in a container gets a second card that names its node, which is shown."""
    blobs = loaded.blobs
    key_history = loaded.verified_head.key_history
    cards_by_permit: dict[int, tuple[Spawn, str, Grant]] = {}
    for record in (record for records in loaded.runs.values() for record in records):
        if (grant := check_card(record, blobs, key_history)) and (spawn := spawn_of(record)):
            cards_by_permit[record.seq] = spawn, spawn.card, grant
        elif isinstance(placed := record.event, Placed) and placed.card and placed.permit in cards_by_permit:
            spawn = cards_by_permit[placed.permit][0]
            cards_by_permit[placed.permit] = spawn, placed.card, check_placed(record, spawn, blobs, key_history)
    return [
        {
            "sha256": digest,
            "run_id": grant.run,
            **grant.model_dump(include={"task", "attempt", "agent", "role", "model", "sandbox", "image", "node"}),
            "expires_at": f"{datetime.fromtimestamp(grant.expires_at, UTC):%Y-%m-%dT%H:%M:%SZ}",
            "card": json.loads(blobs.get(digest)),
            "first_sha256": spawn.card,
        }
        for spawn, digest, grant in cards_by_permit.values()
    ]
