"""How a session reaches the person at the terminal."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal, Protocol

from bernstein.errors import UsageError
from bernstein.evidence.state import RunState

NextStep = Literal["land", "back", "keep", "discard"]


class TerminalNeededError(UsageError):
    """The run is a session, and its caller has a terminal but gave no `Person`."""


class Person(Protocol):
    """The front end of a session."""

    def terminal_lent(self, work_tree: Path) -> AbstractContextManager[None]:
        """Print nothing for the length of the context, because the agent has the terminal."""

    async def choose(self, state: RunState, offered: Sequence[NextStep], stop: asyncio.Event) -> NextStep:
        """Return what is to happen with the agent's work. The answer is `keep` if `stop` is set first."""
