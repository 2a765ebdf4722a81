"""What every effect of a run works with."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from bernstein.agents.context.builder import Supplier
from bernstein.engine.environments.install_commands import Recipe
from bernstein.engine.journal import Journal
from bernstein.evidence.records.events import SetUpFinished
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.state import RunState
from bernstein.gateway.caller import Gateway
from bernstein.git.work_trees import Workshop, WorkTree
from bernstein.identity.keyring import Keyring
from bernstein.log.blobs import Blobs
from bernstein.log.writer import Writer
from bernstein.policy.rules import Rules
from bernstein.sandbox.protocol import Sandbox

LIVE_BYTES = 2**17

Confirm = Callable[[RunSpec, str, asyncio.Event], Awaitable[bool | None]]
"""Shows a person the plan and its file's name. None if the event was set before they answered."""


@dataclass
class Brake:
    """Stops every sandbox at once. It needs neither the gate nor the log, so it always works."""

    pulled: bool = False
    draining: bool = False
    by: str = ""
    _stops: dict[asyncio.Event, bool] = field(default_factory=dict)

    def pull(self) -> None:
        self.pulled = True
        for stop in self._stops:
            stop.set()

    def drain(self) -> None:
        """End only what is waiting, and let work go on."""
        self.draining = True
        for stop, idle in self._stops.items():
            if idle:
                stop.set()

    @contextmanager
    def attached(self, *, idle: bool = False) -> Iterator[asyncio.Event]:
        stop = asyncio.Event()
        if self.pulled or (idle and self.draining):
            stop.set()
        self._stops[stop] = idle
        try:
            yield stop
        finally:
            del self._stops[stop]


@dataclass
class AtWork:
    """An agent that is running."""

    attempt: int
    stop: asyncio.Event
    lines: deque[bytes] = field(default_factory=deque)
    """The latest that it printed. They are kept whole, since half a key would not be redacted."""
    _size: int = 0

    def note(self, line: bytes) -> None:
        self.lines.append(line)
        self._size += len(line) + 1
        while self._size > LIVE_BYTES and len(self.lines) > 1:
            self._size -= len(self.lines.popleft()) + 1


@dataclass(frozen=True)
class Supply:
    """What came of a set-up step. With no folders, the checkout's own are used."""

    folders: Mapping[str, Path] = field(default_factory=dict)
    lock_sha256: str | None = None
    shelf: WorkTree | None = None
    failure: SetUpFinished | None = None
    needs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stock:
    """What this engine knows of commits and set-up steps. No fold has their failures, so `resume` tries again."""

    trees: dict[str, str] = field(default_factory=dict)
    """Of the commits that it has made."""
    as_the_base: set[str] = field(default_factory=set)
    """Commits that are known to have the base's manifests."""
    recipes: dict[str, Recipe | None] = field(default_factory=dict)
    supplies: dict[tuple[str, str], Supply] = field(default_factory=dict)
    """By commit and lock."""
    turns: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))


@dataclass(frozen=True)
class Site:
    journal: Journal
    rules: Rules
    writer: Writer
    workshop: Workshop
    sandbox: Sandbox
    gateway: Gateway
    confirm: Confirm | None
    warn: Callable[[str], None]
    await_checks: Callable[[Mapping[str, Path]], Awaitable[None]]
    """Takes the folders that were installed for an agent, and raises if a check cannot start with them."""
    brake: Brake = field(default_factory=Brake)
    at_work: dict[str, AtWork] = field(default_factory=dict)
    early: dict[int, asyncio.Event] = field(default_factory=dict)
    """What stops each early check, by its permit."""
    stock: Stock = field(default_factory=Stock)
    losses: Counter[str | None] = field(default_factory=Counter)
    refreshing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def state(self) -> RunState:
        return self.journal.state

    @property
    def keys(self) -> Keyring:
        return self.writer.keys

    @property
    def blobs(self) -> Blobs:
        return self.writer.blobs

    @cached_property
    def supplier(self) -> Supplier:
        return Supplier(self.workshop.repo, self.state.spec, lambda: self.brake.pulled or self.brake.draining)

    async def keep(self, text: str | bytes) -> str:
        """Store a blob, off the loop, without any key or token."""
        data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
        return await asyncio.to_thread(lambda: self.blobs.put(self.gateway.redactor.for_the_record(data)))
