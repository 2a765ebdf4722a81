"""What the GitHub App does with a signed delivery, once: a task, a check run, or nothing."""

import asyncio
import re
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from bernstein.api.command_router import Dispatch, posted_id
from bernstein.config.requests import NewTask
from bernstein.crypto.canonical import sha256
from bernstein.engine.control.commands import Giver
from bernstein.errors import BernsteinError, RequestError, UsageError
from bernstein.evidence.records.events import Decided, Done
from bernstein.evidence.records.operator_actions import TakeWebhook
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.text import one_line
from bernstein.features.backlog import Backlog
from bernstein.features.forges.github.api import GATE_CHECK
from bernstein.features.forges.github.deliveries import Delivery, Issue, Person, Pull, opened
from bernstein.features.forges.github.lineage_check import Asked, LineageCheck
from bernstein.features.tickets.github_issues import key_of, ticket_of
from bernstein.log import reader
from bernstein.log.store import Store

Answer = tuple[int, str]
"""An HTTP status, and what was done."""
_COMMAND = re.compile(r"\s*/bernstein(\s|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Triggers:
    label: str
    people: Collection[str]
    """Logins in lower case, and `id:NUMBER`."""

    @classmethod
    def of(cls, label: str, allowed: Collection[str]) -> "Triggers":
        people = {name.strip().removeprefix("@").lower() for names in allowed for name in names.split(",")} - {""}
        for name in people:
            if not re.fullmatch(r"id:[0-9]+|[\w-]+(\[bot\])?", name, re.ASCII):
                raise UsageError(f'--allow: "{one_line(name)}" is not one person. Write a login, or id:NUMBER.')
        return cls(label.casefold(), people)

    def allows(self, person: Person) -> bool:
        return person.login.lower() in self.people or f"id:{person.id}" in self.people


def _dealt_with(store: Store) -> set[str]:
    permits: dict[int, str] = {}
    found: set[str] = set()

    def visit(record: Record) -> None:
        match record.event:
            case Decided(action=TakeWebhook(sha256=digest), allowed=True):
                permits[record.seq] = digest
            case Done(permit=permit, worked=True) if permit in permits:
                found.add(permits.pop(permit))

    reader.scan(store.audit, store.own_basis(), lambda seq, kind, run: not run, visit)
    return found


def _pull_to_check(delivery: Delivery) -> Pull | None:
    if delivery.action == "rerequested" and delivery.check_suite and (here := delivery.repository):
        # A suite also lists pull requests into forks, whose base is a stranger's choice.
        pulls = delivery.check_suite.pull_requests or ()
        return next((pull for pull in pulls if pull.base.repo and pull.base.repo.id == here.id), None)
    changed = delivery.action in ("opened", "reopened", "synchronize") or "base" in (delivery.changes or ())
    return delivery.pull_request if changed else None


def _check_asked(delivery: Delivery, mark: str) -> Asked | None:
    again = delivery.check_run
    if pull := _pull_to_check(delivery):
        # A check run belongs to a commit, which pull requests into other branches may have as their head too.
        usual = delivery.repository and pull.base.ref == delivery.repository.default_branch
        return Asked(GATE_CHECK if usual else f"{GATE_CHECK} ({pull.base.ref})", pull.base.sha, pull.head.sha, mark)
    base = again and again.name.startswith(GATE_CHECK) and re.fullmatch(r"([0-9a-f]{40}) \w+", again.external_id or "")
    return (
        Asked(again.name, base[1], again.head_sha, mark)
        if again and base and delivery.action == "rerequested"
        else None
    )


class App:
    def __init__(
        self, secret: bytes, triggers: Triggers, check: LineageCheck, dispatch: Dispatch, tell: Callable[[Answer], None]
    ) -> None:
        self._secret, self._triggers, self._check, self._dispatch, self._tell = secret, triggers, check, dispatch, tell
        self._repo, self._contacts = check.installation.repo, check.installation.contacts
        self._seen, self._turn = _dealt_with(check.store), threading.Lock()
        # Two lines, so that a long fetch keeps no task waiting.
        self._checks, self._others = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def close(self) -> None:
        """GitHub does not send again what was answered with 202, so that is finished first."""
        self._checks.shutdown()
        self._others.shutdown()

    def receive(self, body: bytes, signature: str) -> Future[Answer]:
        delivery, digest = opened(body, signature, self._secret), sha256(body)
        with self._turn:
            if digest in self._seen:
                raise RequestError(409, "this is a replay of a delivery that was taken.")
            self._seen.add(digest)
        asked = _check_asked(delivery, digest[:16])
        return (self._checks if asked else self._others).submit(self._answer, delivery, digest, asked)

    def _answer(self, delivery: Delivery, digest: str, asked: Asked | None) -> Answer:
        try:
            answer = 200, asyncio.run(self._take(delivery, digest, asked))
        except (BernsteinError, OSError) as error:
            self._seen.discard(digest)
            status = error.status if isinstance(error, RequestError) else 422 if isinstance(error, UsageError) else 503
            answer = status, one_line(str(error), 1000)
        self._tell(answer)
        return answer

    async def _take(self, delivery: Delivery, digest: str, asked: Asked | None) -> str:
        by = f"github:{delivery.sender.login.lower() if delivery.sender else ''}"
        async with self._contacts.desk().effect(TakeWebhook(by=by, sha256=digest), {"by": by}) as permit:
            permit.redeem()
            if not delivery.repository or delivery.repository.full_name.lower() != str(self._repo).lower():
                return f"ignored: it is not about {self._repo}"
            if asked:
                return f"{asked.name} of {asked.head[:12]}: {await self._check.post(asked)}"
            if not (delivery.issue and delivery.sender and self._asks_for_work(delivery)):
                return "ignored: it asks for nothing"
            if not self._triggers.allows(delivery.sender):
                return f"ignored: no --allow names {delivery.sender.login}"
            if delivery.issue.pull_request:
                return "ignored: a task cannot work on a pull request's branch. Ask on an issue"
            return await asyncio.to_thread(self._post, delivery, delivery.issue, by)

    def _asks_for_work(self, delivery: Delivery) -> bool:
        if delivery.comment:
            return delivery.action == "created" and bool(_COMMAND.match(delivery.comment.body))
        return delivery.action == "labeled" and bool(
            delivery.label and delivery.label.name.casefold() == self._triggers.label
        )

    def _post(self, delivery: Delivery, issue: Issue, by: str) -> str:
        ticket = ticket_of(self._repo, issue.model_dump(), [])
        key, wish = ticket.key, ""
        if comment := delivery.comment:
            key, wish = key_of("comment", comment.id), _COMMAND.sub("", comment.body, count=1).strip()
        name, board = posted_id(key), self._dispatch.board
        if status := Backlog(board.store.root).status_of(name, board):
            return f"task {name} was made before ({status})"
        fields = {"title": ticket.heading(), "description": ticket.description(wish), "origins": ["ticket"]}
        task = NewTask.model_validate({**fields, "approval_required": ticket.needs_approval()})
        self._dispatch.post([task], Giver(by, vouches=False), key)
        return f"task {name} was made of {ticket.name}"
