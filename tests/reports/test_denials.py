"""Every place that counts denials gives the same number, and none counts a change that waits for approval."""

import json

import pytest

from tests.support.api import Api
from tests.support.metered import DENIED, metered, scrape
from tests.support.project import step
from tests.support.rules import forbid, policy
from tests.support.watching import watching


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
async def test_five_denials_are_five_everywhere_and_waiting_is_not_one(project, model):
    rules = forbid("small", "land", "when { context.lines > 1 }") + forbid("few", "land", "when { context.files > 1 }")
    project.run(
        step("calls", DENIED, DENIED, DENIED, "touch calls"),
        step("long", "printf '1\\n2\\n' > long"),
        step("both", "echo 1 > one; echo 2 > two"),
        step("waits", "touch waits", require_human_approval=True),
        flags=(*metered(project, model), *policy(project, rules)),
        code=1,
    )
    refused = [one["details"] for one in project.records("gate.decision") if not one["details"]["allowed"]]
    assert sorted(bool(one.get("approvable")) for one in refused) == [False] * 5 + [True]

    status = project("status", code=0).out
    assert "The policy denied 5 requests." in status
    assert "land for long: because of small" in status
    assert "land for waits" not in status
    assert project.json("status")["denial_count"] == 5

    assert len(project.json("audit", "query", "--type", "denied")) == 5
    listing = project("audit", "query", "--type", "gate.decision", code=0).out
    assert (listing.count("DENIED"), listing.count("waits for approval")) == (5, 1)
    assert sum(json.loads(line)["denied"] for line in project("audit", "siem", code=0).out.splitlines()) == 5

    api = Api(project, "gui", "serve")
    assert api.get("/runs/latest")["denied"] == 5
    assert sum(row["denied"] for row in api.get("/audit/records?limit=500")) == 5
    assert sum(number for key, number in scrape(api).items() if key[0] == "denials_total") == 5
    api.stop()
    async with watching(project) as watcher:
        await watcher.sees("Denials (5)")
