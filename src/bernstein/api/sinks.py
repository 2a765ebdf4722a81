"""An operator's sinks: choosing them, sending them what they lack, and reading them back."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.admin.backups import BackupJob, SinkReport
from bernstein.admin.retention import holds_unchanged
from bernstein.admin.sinks.address import Address
from bernstein.admin.sinks.copies import Connection
from bernstein.admin.sinks.protocol import SinkError
from bernstein.admin.uploads import Courier, sink_facts
from bernstein.api.evidence_admin import Keeper
from bernstein.config.options import Terms, with_environment
from bernstein.engine.operator.config import change_standing, standing_of
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.operator_actions import EditSinks, ReadSink, Sink
from bernstein.git.repository import find_root
from bernstein.log.holds_and_uploads import Upkeep
from bernstein.log.store import Store
from bernstein.policy.rules import Rules
from bernstein.verify.sink_copies import Copies


@dataclass(frozen=True)
class Due:
    sink: str
    with_text: bool
    covered: int
    records_due: int
    runs_due: list[str]


@dataclass(frozen=True)
class Pushed:
    sink: str
    checkpoints: int
    bundles: int
    artifacts: int
    error: str | None
    exit_code: int


class Mirrors:
    def __init__(self, folder: Path) -> None:
        self.store = Store(find_root(folder))

    @property
    def sinks(self) -> tuple[Sink, ...]:
        return standing_of(self.store.root).sinks

    def _edit(self, edit: EditSinks, terms: Terms) -> None:
        asyncio.run(change_standing(Keeper(self.store.root).ruled_desk(terms)[0], self.store.root, edit))

    def add(self, typed: str, terms: Terms, *, with_text: bool) -> Sink:
        sink = Sink(url=self._usable(typed).url, with_text=with_text)
        self._edit(EditSinks(kind="add_sink", sink=sink), terms)
        return sink

    def _usable(self, typed: str) -> Address:
        address = Address.parse(typed, typed=True)
        if address.is_within(self.store.root):
            raise UsageError(f"{address.url} is inside the repository. Choose a folder that someone else keeps.")
        if address.service == "folder" and not Path(address.path).is_dir():
            raise UsageError(f"there is no folder {address.url}. Make it, or mount it, first.")
        Connection(address, "")
        return address

    def back_up(self, typed: str | None, terms: Terms, *, with_text: bool) -> list[SinkReport]:
        """To that sink, which need not be set, or else to all that are. Text goes only where it was asked for."""
        if not self.store.has_log():
            raise UsageError(f"there is no log in {self.store.audit} to back up. Run this in its repository.")
        sends_text = {sink.url: sink.with_text for sink in self.sinks}
        urls = [typed if typed in sends_text else self._usable(typed).url] if typed else list(sends_text)
        if not urls:
            raise UsageError("no sink is set. Name one, or add it with `bernstein audit sink add`.")
        sinks = [Sink(url=url, with_text=with_text or sends_text.get(url, False)) for url in urls]
        desk, terms = Keeper(self.store.root).ruled_desk(terms)
        with holds_unchanged(desk):
            return asyncio.run(BackupJob(desk, self.store, terms.allow_network).run(sinks))

    def remove(self, typed: str) -> Sink:
        known = {sink.url: sink for sink in self.sinks}
        sink = known.get(typed) or known.get(Address.parse(typed, typed=True).url)
        if sink is None:
            raise UsageError("no such sink is set. `bernstein audit sink list` shows those that are.")
        self._edit(EditSinks(kind="remove_sink", sink=sink), Terms())
        return sink

    def due(self) -> list[Due]:
        sinks = self.sinks
        log = Upkeep.of(self.store.audit, self.store.own_basis()) if sinks and self.store.has_log() else Upkeep()
        return [Due(one.url, one.with_text, log.covered(one), log.records_due(one), log.runs_due(one)) for one in sinks]

    def push(self, sinks: Sequence[Sink], terms: Terms, *, again: bool = False) -> list[Pushed]:
        if not sinks:
            raise UsageError("no sink is set. Add one with `bernstein audit sink add`.")
        desk, terms = Keeper(self.store.root).ruled_desk(terms)
        upkeep = Upkeep.of(self.store.audit, self.store.own_basis())
        desk.watch = upkeep.visit

        async def serve(sink: Sink) -> Pushed:
            courier, problem, code = Courier(desk, self.store, upkeep, sink, terms.allow_network), None, 0
            try:
                await courier.catch_up(again=again)
            except BernsteinError as error:
                problem, code = f"{str(error).rstrip('.')}.", error.exit_code
            return Pushed(sink.url, courier.checkpoints, courier.bundles, courier.artifacts, problem, code)

        async def serve_all() -> list[Pushed]:
            return await asyncio.gather(*map(serve, sinks))

        return asyncio.run(serve_all())


def readable_sink(typed: str, terms: Terms) -> Address:
    """The policy judges the connection. Verifying and restoring add to no log, so the verdict is not logged."""
    terms, address = with_environment(terms), Address.parse(typed, typed=True)
    rules, (facts, remedy) = Rules.shipped(terms.profiles), sink_facts(terms.allow_network, address.upload())
    if not (ruling := rules.judge("operator", ReadSink().kind, None, facts)).allowed:
        raise UsageError(f"the policy denies this: {rules.explain(ruling.rules + ruling.errors)}.{remedy}")
    return address


def fetch_copies(typed: str, terms: Terms, log_id: str) -> Copies:
    address = readable_sink(typed, terms)
    try:
        return Connection(address, log_id).fetch()
    except SinkError as error:
        raise SinkError(f"{address.url}: {error}.") from None
