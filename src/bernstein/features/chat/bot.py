"""The chat bot: it takes commands from allowed people, answers them, and tells each chat what became of its tasks."""

import asyncio
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable

from bernstein.api.operator_actions import OperatorActionFollower
from bernstein.api.serving.command_router import CommandRouter, posted_id
from bernstein.engine.preflight.credentials import redactor_for
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.actions import Action
from bernstein.evidence.records.events import Done, Outcome
from bernstein.evidence.records.operator_actions import ChatCommand, ContactService
from bernstein.evidence.records.spec import RunSpec
from bernstein.features.chat import commands, replies
from bernstein.features.chat.platform import PLATFORMS, Message, PlatformAccess
from bernstein.features.chat.replies import Reply
from bernstein.log.store import Store
from bernstein.net.backoff import Backoff
from bernstein.text.display import one_line

MAX_COMMANDS_PER_MINUTE = 60
MAX_STRANGERS = 100
"""The number of unlisted senders whose ids are printed on the terminal."""
_RECONNECT_BACKOFF = Backoff(first_s=1, longest_s=60)
_RESEND_BACKOFF = Backoff(first_s=1)
MAX_SEND_TRIES = 8
CONNECT_TIMEOUT_S = 60
SEND_TIMEOUT_S = 120
POLL_INTERVAL_S = 0.2


def allowed_people(platform: str, allow_flags: Iterable[str]) -> frozenset[str]:
    """Return the user ids in the values of `--allow`, or raise UsageError if one is not an id on this platform."""
    info = PLATFORMS[platform]
    people = frozenset(" ".join(allow_flags).replace(",", " ").split())
    for person in sorted(people):
        if not re.fullmatch(info.user_id_pattern, person):
            raise UsageError(
                f'--allow: "{one_line(person, 60)}" is not a person\'s id on {platform}, such as '
                f"{info.example_user_id}. To find your id, start with no --allow and write to the bot."
            )
    return people


class _ChatHistory(OperatorActionFollower):
    """What the log says about past commands and news, so that a restarted bot repeats neither."""

    def __init__(self, store: Store, people: Collection[str]) -> None:
        super().__init__(store)
        self._people = people
        self.handled: set[str] = set()
        self.channels: dict[str, str] = {}
        """The channel that asked for each task. Tasks of people who are no longer allowed are left out."""
        self.sent_news: set[str] = set()

    def on_permit(self, action: Action, seq: int) -> None:
        if isinstance(action, ChatCommand) and action.task and action.by in self._people:
            self.channels[action.task] = action.channel

    def on_outcome(self, action: Action, outcome: Outcome) -> None:
        if isinstance(action, ChatCommand):
            self.handled.add(action.message)
        elif (
            isinstance(action, ContactService)
            and action.purpose == "news"
            and isinstance(outcome, Done)
            and outcome.worked
        ):
            self.sent_news.add(action.subject)


class Bot:
    """Connects one chat platform to the project's runs."""

    def __init__(
        self,
        network: PlatformAccess,
        people: Collection[str],
        router: CommandRouter,
        profiles: Collection[str],
        warn: Callable[[str], None],
    ) -> None:
        self._network = network
        self._people = people
        self._router = router
        self._profiles = profiles
        self._warn = warn
        self._connections = network.connections
        self._platform = network.platform()
        self._history = _ChatHistory(router.projection.store, {f"{network.name}:{person}" for person in people})
        self._lock = asyncio.Lock()
        self._connected = asyncio.Event()
        self._strangers: set[str] = set()
        self._command_times = {person: deque[float](maxlen=MAX_COMMANDS_PER_MINUTE) for person in people}
        self._failed_sends: Counter[str] = Counter()
        self._retry_at: dict[str, float] = {}

    async def serve(self, on_ready: Callable[[], None], is_stopped: Callable[[], bool]) -> None:
        """Run until `is_stopped` returns True.

        Raises:
            BernsteinError: The policy denied a connection, the platform cannot be reached, or the log cannot be
                followed.
        """
        async with self._network:
            await self._network.permit_connection(self._network.url)
            self._history.refresh()
            workers = [asyncio.create_task(self._listen()), asyncio.create_task(self._watch_for_news(on_ready))]
            try:
                while not is_stopped():
                    ended, _ = await asyncio.wait(workers, timeout=POLL_INTERVAL_S, return_when=asyncio.FIRST_COMPLETED)
                    if self._network.denial:
                        raise self._network.denial
                    for worker in ended:
                        worker.result()
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.gather(*workers, return_exceptions=True)

    async def _listen(self) -> None:
        """Keep listening, and reconnect with back-off. Failing to connect the first time is an error."""
        reconnects = 0
        name = self._network.name
        while True:
            connected_at = time.monotonic()
            reason = "it was closed"
            try:
                await self._platform.listen(self._on_message, self._connected.set)
            except UsageError:
                raise
            except Exception as error:  # noqa: BLE001 - an unexpected reply can make an SDK raise anything
                reason = self._network.redacted(error)
            if not self._connected.is_set():
                remedy = (
                    "Set SSL_CERT_FILE"
                    if "CERTIFICATE_VERIFY" in reason
                    else "Check the network, the proxy and the URL"
                )
                raise BernsteinError(f"no connection to {name} ({reason}). {remedy}.")
            if time.monotonic() - connected_at > 60:
                reconnects = 0
            pause = _RECONNECT_BACKOFF.delay_s(reconnects)
            self._warn(f"the connection to {name} was lost ({reason}). Trying again in {pause:g} s")
            await asyncio.sleep(pause)
            reconnects += 1

    async def _on_message(self, message: Message) -> None:
        """Run an allowed person's command and reply to it. Commands run one at a time."""
        if message.person not in self._people:
            # A stranger gets no record and no answer, and so can neither fill the log nor make the bot send anything.
            if message.person not in self._strangers and len(self._strangers) < MAX_STRANGERS:
                self._strangers.add(message.person)
                self._warn(f"ignoring {one_line(message.person, 40)}, whom --allow does not list")
            return
        async with self._lock:
            try:
                reply = await self._run_command(message)
            except (BernsteinError, OSError) as error:
                reply = Reply(f"Not done: {one_line(str(error), 1000)}")
            if reply:
                await self._send(message.channel, reply, "reply", f"{message.channel} {message.id}")

    async def _run_command(self, message: Message) -> Reply | None:
        """Run a command under a permit, and return the reply. Return None if the message was handled before."""
        self._history.refresh()
        key = f"{self._network.name}:{message.channel}:{message.id}"
        if key in self._history.handled:
            return None
        word, rest = commands.first_word(message.text.strip().removeprefix("```"))
        verb = word.lower() if word.lower() in commands.VERBS else "help"
        times = self._command_times[message.person]
        if verb != "stop" and len(times) == MAX_COMMANDS_PER_MINUTE and time.monotonic() - times[0] < 60:
            raise UsageError(
                f"you are over the limit of {MAX_COMMANDS_PER_MINUTE} commands a minute. Send it again later."
            )
        times.append(time.monotonic())
        facts = {"by": f"{self._network.name}:{message.person}", "verb": verb, "channel": message.channel}
        task_id = posted_id(key) if verb == "run" else ""
        command = ChatCommand.model_validate({**facts, "message": key, "task": task_id})
        async with self._connections.operator_gate().effect(command, {**facts}) as permit:
            return await asyncio.to_thread(commands.execute, permit, rest, self._router, self._profiles)

    async def _send(self, channel: str, reply: Reply, purpose: str, subject: str) -> bool:
        """Send a reply with credentials redacted, and return whether it was sent.

        A patch needs a permit of its own, so that a policy can keep source code out of chats.
        """
        state = self._router.projection.current_run()
        redactor = redactor_for(state.spec if state else RunSpec(name="", tasks=()))
        if redactor.text(reply.patch) != reply.patch:
            reply = Reply(f"{reply.text}\nThe change holds a key, and is not shown. Read it with `bernstein diff`.")

        async def send(*texts: str) -> None:
            for text in texts:
                for piece in replies.split_message(
                    redactor.text(text), self._platform.max_message_length, self._platform.escape
                ):
                    await asyncio.wait_for(self._platform.send(channel, piece), SEND_TIMEOUT_S)

        try:
            async with self._connections.effect(
                self._network.api.contact_action(purpose, subject, writes=True)
            ) as permit:
                permit.redeem()
                await send(reply.text)
                if reply.patch:
                    try:
                        patch_contact = self._network.api.contact_action("patch", subject, writes=True)
                        async with self._connections.effect(patch_contact) as patch_permit:
                            patch_permit.redeem()
                            await send(reply.patch, self._platform.prefix + reply.approve_command)
                    except UsageError as denial:
                        await send(f"The change is not shown, since {denial} Read it with `bernstein diff`.")
        except Exception as error:  # noqa: BLE001 - whatever the SDK raises, the command has been carried out
            self._warn(f"a message to {channel} was not sent: {self._network.redacted(error)}")
            return False
        return True

    async def _watch_for_news(self, on_ready: Callable[[], None]) -> None:
        """Wait for the first connection, wake any waiting run, and then send news whenever the log grows."""
        try:
            await asyncio.wait_for(self._connected.wait(), CONNECT_TIMEOUT_S)
        except TimeoutError:
            raise BernsteinError(
                f"no connection to {self._network.name} within {CONNECT_TIMEOUT_S} s. Check the network."
            ) from None
        on_ready()
        await asyncio.to_thread(self._router.supervisor.resume_if_stopped)
        seen_size = 0
        while True:
            await asyncio.sleep(POLL_INTERVAL_S)
            async with self._lock:
                size = (await asyncio.to_thread(self._router.projection.verified_view)).size
                if size != seen_size or self._retry_at:
                    seen_size = size
                    await self._send_news()

    async def _send_news(self) -> None:
        """Tell each task's channel of any new event. A failed send is retried with back-off."""
        projection = self._router.projection
        retry_at = self._retry_at
        self._retry_at = {}
        self._history.refresh()
        for state in projection.view.runs.values():
            for name in state.tasks.keys() & self._history.channels.keys():
                news = replies.news_key(state, state.tasks[name])
                subject = f"{name} {news}"
                if news is None or subject in self._history.sent_news or self._failed_sends[subject] >= MAX_SEND_TRIES:
                    continue
                if retry_at.get(subject, 0) > time.monotonic():
                    self._retry_at[subject] = retry_at[subject]
                    continue
                if reason := replies.reason_to_withhold(state, self._profiles):
                    reply = Reply(f"News of {name} is not shown: {reason}")
                else:
                    reply = await asyncio.to_thread(replies.describe_task, projection, state, state.tasks[name])
                if not await self._send(self._history.channels[name], reply, "news", subject):
                    self._retry_at[subject] = time.monotonic() + _RESEND_BACKOFF.delay_s(self._failed_sends[subject])
                    self._failed_sends[subject] += 1
