"""The cards of a run's agents, each verified."""

import json
from datetime import UTC, datetime
from typing import Any

from bernstein.lineage.history import Loaded
from bernstein.verify.meaning import check_card, spawn_of


def card_rows(loaded: Loaded) -> list[dict[str, Any]]:
    rows = []
    for record in (record for records in loaded.runs.values() for record in records):
        grant, spawn = check_card(record, loaded.blobs, loaded.proof.signers), spawn_of(record)
        if grant and spawn:
            rows.append(
                {
                    "sha256": spawn.card,
                    "run_id": grant.run,
                    **grant.model_dump(include={"task", "attempt", "agent", "role", "model", "sandbox"}),
                    "expires_at": f"{datetime.fromtimestamp(grant.expires_at, UTC):%Y-%m-%dT%H:%M:%SZ}",
                    "card": json.loads(loaded.blobs.get(spawn.card)),
                }
            )
    return rows
