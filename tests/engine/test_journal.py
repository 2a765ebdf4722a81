"""What callers are told while their records share a write."""

import asyncio

import pytest

from bernstein.engine.control import commands
from bernstein.engine.journal import Journal
from bernstein.errors import BernsteinError, RequestError
from bernstein.evidence.records.actions import StartRun
from bernstein.evidence.records.commands import PostedTask, PostTasks
from bernstein.evidence.records.events import RunStarted
from bernstein.evidence.records.spec import Task
from bernstein.evidence.state import initial_state
from bernstein.lineage.bundle_contents import BundleContents
from bernstein.log.store import Store
from bernstein.policy.rules import Rules
from tests.scheduler.test_properties import CONDITIONS, DIGEST, make_spec, oid


@pytest.fixture
def journal(tmp_path, monkeypatch):
    monkeypatch.setenv("BERNSTEIN_KEY_DIR", str(tmp_path / "keys"))
    state = initial_state("20260101-000000-abcdef", make_spec((), api="served"))
    return Journal(Store(tmp_path).writer(), Rules.shipped([]), state, BundleContents(), lambda *_: None)


async def start(journal):
    refs = {"base": oid("base"), "branch": "b", "target": "t"}
    action = StartRun(spec=DIGEST, graph_sha256=DIGEST, conditions=CONDITIONS, version="1", **refs)
    await journal.record(RunStarted(permit=(await journal.request_permit("operator", action)).seq))


def post(journal, name):
    made = PostedTask(task=Task(id=name, title="T", description=DIGEST), details=DIGEST, fingerprint=DIGEST)
    return commands.submit_command(journal, PostTasks(by="me", posts=(made,)))


def test_a_repeated_post_is_refused_only_once_the_first_can_be_found(journal):
    async def twice():
        await start(journal)
        first = asyncio.create_task(post(journal, "a"))
        await asyncio.sleep(0)
        with pytest.raises(RequestError, match="its id is in use"):
            await post(journal, "a")
        assert "a" in journal.state.tasks
        await first

    asyncio.run(twice())


def test_a_failed_write_fails_all_who_shared_it_and_all_who_come_later(journal, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    async def share():
        await start(journal)
        with monkeypatch.context() as disk:
            disk.setattr("os.fsync", full)
            asking = (post(journal, "a"), post(journal, "a"), journal.request_due_permits(lambda _: {}))
            told = await asyncio.gather(*asking, return_exceptions=True)
        assert ["No space left" in str(one) for one in told] == [True] * 3
        with pytest.raises(BernsteinError, match="No space left"):
            await post(journal, "b")

    asyncio.run(share())
    assert (journal.state.records, journal.state.tasks) == (2, {})


def test_a_caller_that_is_cancelled_leaves_the_shared_write_whole(journal):
    async def share():
        await start(journal)
        gone, staying = (asyncio.create_task(post(journal, name)) for name in "ab")
        await asyncio.sleep(0)
        gone.cancel()
        await staying

    asyncio.run(share())
    assert (list(journal.state.tasks), journal.failure) == (["a", "b"], None)
