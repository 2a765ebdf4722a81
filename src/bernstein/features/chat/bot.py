"""Hears the allowed people, answers them, and tells each chat what became of its tasks."""

import asyncio
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable

from bernstein.api.command_router import Dispatch, posted_id
from bernstein.api.operator_actions import ChoreFollower
from bernstein.engine.preflight.credentials import redactor_for
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.actions import Action
from bernstein.evidence.records.events import Done, Outcome
from bernstein.evidence.records.operator_actions import ChatCommand, Contact
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.records.text import one_line
from bernstein.features.chat import commands, replies
from bernstein.features.chat.platform import KINDS, Links, Message
from bernstein.features.chat.replies import Reply
from bernstein.log.store import Store
from bernstein.net.backoff import Backoff

MAX_PER_MINUTE = 60
MAX_STRANGERS = 100
"""That are named on the terminal."""
_RECONNECT_BACKOFF = Backoff(first_s=1, longest_s=60)
_RESEND_BACKOFF = Backoff(first_s=1)
MAX_TRIES = 8
START_S = 60
SEND_S = 120
LOOK_S = 0.2


def allowed_people(platform: str, given: Iterable[str]) -> frozenset[str]:
    people, kind = frozenset(" ".join(given).replace(",", " ").split()), KINDS[platform]
    for wrong in sorted(one for one in people if not re.fullmatch(kind.person, one)):
        raise UsageError(
            f'--allow: "{one_line(wrong, 60)}" is not a person\'s id on {platform}, such as {kind.example}. '
            "Start with no --allow and write to the bot, and your id is printed here."
        )
    return people


class _Memory(ChoreFollower):
    def __init__(self, store: Store, people: Collection[str]) -> None:
        super().__init__(store)
        self._people = people
        self.handled: set[str] = set()
        self.channels: dict[str, str] = {}
        """By task. Whoever has been taken off the list hears no more."""
        self.told: set[str] = set()

    def permitted(self, action: Action, seq: int) -> None:
        if isinstance(action, ChatCommand) and action.task and action.by in self._people:
            self.channels[action.task] = action.channel

    def ended(self, action: Action, outcome: Outcome) -> None:
        if isinstance(action, ChatCommand):
            self.handled.add(action.message)
        elif isinstance(action, Contact) and action.purpose == "news" and isinstance(outcome, Done) and outcome.worked:
            self.told.add(action.subject)


class Bot:
    def __init__(
        self,
        links: Links,
        people: Collection[str],
        dispatch: Dispatch,
        profiles: Collection[str],
        warn: Callable[[str], None],
    ) -> None:
        self._links, self._people, self._dispatch, self._profiles, self._warn = links, people, dispatch, profiles, warn
        self._contacts, self._platform = links.contacts, links.platform()
        self._memory = _Memory(dispatch.board.store, {f"{links.name}:{person}" for person in people})
        self._turn, self._connected = asyncio.Lock(), asyncio.Event()
        self._strangers: set[str] = set()
        self._times = {person: deque[float](maxlen=MAX_PER_MINUTE) for person in people}
        self._tries, self._retry_at = Counter[str](), dict[str, float]()

    async def serve(self, ready: Callable[[], None], stopped: Callable[[], bool]) -> None:
        """Until it is stopped. It raises if the gate denies a connection, or the log cannot be followed."""
        async with self._links:
            await self._links.admit(self._links.url)
            self._memory.refresh()
            parts = [asyncio.create_task(self._listen()), asyncio.create_task(self._report(ready))]
            try:
                while not stopped():
                    ended, _ = await asyncio.wait(parts, timeout=LOOK_S, return_when=asyncio.FIRST_COMPLETED)
                    if self._links.denial:
                        raise self._links.denial
                    for part in ended:
                        part.result()
            finally:
                for part in parts:
                    part.cancel()
                await asyncio.gather(*parts, return_exceptions=True)

    async def _listen(self) -> None:
        losses, name = 0, self._links.name
        while True:
            began, why = time.monotonic(), "it was closed"
            try:
                await self._platform.listen(self._hear, self._connected.set)
            except UsageError:
                raise
            except Exception as error:  # noqa: BLE001 - an SDK raises whatever an odd reply leads it to
                why = self._links.safe(error)
            if not self._connected.is_set():
                remedy = (
                    "Set SSL_CERT_FILE" if "CERTIFICATE_VERIFY" in why else "Check the network, the proxy and the URL"
                )
                raise BernsteinError(f"no connection to {name} ({why}). {remedy}.")
            if time.monotonic() - began > 60:
                losses = 0
            pause = _RECONNECT_BACKOFF.delay_s(losses)
            self._warn(f"the connection to {name} was lost ({why}). Trying again in {pause:g} s")
            await asyncio.sleep(pause)
            losses += 1

    async def _hear(self, message: Message) -> None:
        if message.person not in self._people:
            # With no record and no answer, a stranger can neither fill the log nor make the bot speak.
            if message.person not in self._strangers and len(self._strangers) < MAX_STRANGERS:
                self._strangers.add(message.person)
                self._warn(f"ignoring {one_line(message.person, 40)}, whom --allow does not list")
            return
        async with self._turn:
            try:
                reply = await self._obey(message)
            except (BernsteinError, OSError) as error:
                reply = Reply(f"Not done: {one_line(str(error), 1000)}")
            if reply:
                await self._say(message.channel, reply, "reply", f"{message.channel} {message.id}")

    async def _obey(self, message: Message) -> Reply | None:
        self._memory.refresh()
        if (key := f"{self._links.name}:{message.channel}:{message.id}") in self._memory.handled:
            return None
        word, rest = commands.first_word(message.text.strip().removeprefix("```"))
        verb, times = word.lower() if word.lower() in commands.VERBS else "help", self._times[message.person]
        if verb != "stop" and len(times) == MAX_PER_MINUTE and time.monotonic() - times[0] < 60:
            raise UsageError(f"you are over the limit of {MAX_PER_MINUTE} commands a minute. Send it again later.")
        times.append(time.monotonic())
        facts = {"by": f"{self._links.name}:{message.person}", "verb": verb, "channel": message.channel}
        command = ChatCommand.model_validate({**facts, "message": key, "task": posted_id(key) * (verb == "run")})
        async with self._contacts.desk().effect(command, {**facts}) as permit:
            return await asyncio.to_thread(commands.obey, permit, rest, self._dispatch, self._profiles)

    async def _say(self, channel: str, reply: Reply, purpose: str, subject: str) -> bool:
        state = self._dispatch.board.current()
        redactor = redactor_for(state.spec if state else RunSpec(name="", tasks=()))
        if redactor.text(reply.patch) != reply.patch:
            reply = Reply(f"{reply.text}\nThe change holds a key, and is not shown. Read it with `bernstein diff`.")

        async def send(*texts: str) -> None:
            for text in texts:
                for piece in replies.pieces(redactor.text(text), self._platform.size, self._platform.quoted):
                    await asyncio.wait_for(self._platform.send(channel, piece), SEND_S)

        try:
            async with self._contacts.effect(self._links.api.contact(purpose, subject, writes=True)) as permit:
                permit.redeem()
                await send(reply.text)
                if reply.patch:
                    try:
                        async with self._contacts.effect(
                            self._links.api.contact("patch", subject, writes=True)
                        ) as shown:
                            shown.redeem()
                            await send(reply.patch, self._platform.prefix + reply.then)
                    except UsageError as denial:
                        await send(f"The change is not shown, since {denial} Read it with `bernstein diff`.")
        except Exception as error:  # noqa: BLE001 - whatever the SDK raises, the command has been carried out
            self._warn(f"a message to {channel} was not sent: {self._links.safe(error)}")
            return False
        return True

    async def _report(self, ready: Callable[[], None]) -> None:
        try:
            await asyncio.wait_for(self._connected.wait(), START_S)
        except TimeoutError:
            raise BernsteinError(
                f"no connection to {self._links.name} within {START_S} s. Check the network."
            ) from None
        ready()
        await asyncio.to_thread(self._dispatch.supervisor.wake)
        seen = 0
        while True:
            await asyncio.sleep(LOOK_S)
            async with self._turn:
                size = (await asyncio.to_thread(self._dispatch.board.sound)).size
                if size != seen or self._retry_at:
                    seen = size
                    await self._tell_news()

    async def _tell_news(self) -> None:
        board, waits, self._retry_at = self._dispatch.board, self._retry_at, {}
        self._memory.refresh()
        for state in board.view.runs.values():
            for name in state.tasks.keys() & self._memory.channels.keys():
                subject = f"{name} {(news := replies.news(state, state.tasks[name]))}"
                if news is None or subject in self._memory.told or self._tries[subject] >= MAX_TRIES:
                    continue
                if waits.get(subject, 0) > time.monotonic():
                    self._retry_at[subject] = waits[subject]
                    continue
                if why := replies.withheld(state, self._profiles):
                    reply = Reply(f"News of {name} is not shown: {why}")
                else:
                    reply = await asyncio.to_thread(replies.about, board, state, state.tasks[name])
                if not await self._say(self._memory.channels[name], reply, "news", subject):
                    self._retry_at[subject] = time.monotonic() + _RESEND_BACKOFF.delay_s(self._tries[subject])
                    self._tries[subject] += 1
