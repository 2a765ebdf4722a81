"""The GitHub App: it turns each signed webhook delivery into a task, a check run or nothing, at most once."""

import asyncio
import re
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from bernstein.api.serving.command_router import CommandRouter, posted_id
from bernstein.config.sources.requests import NewTask
from bernstein.crypto.canonical import sha256
from bernstein.engine.control.commands import Principal
from bernstein.errors import BernsteinError, RequestError, UsageError
from bernstein.evidence.records.events import Decided, Done
from bernstein.evidence.records.operator_actions import AcceptWebhook
from bernstein.evidence.records.record import Record
from bernstein.features.backlog import Backlog
from bernstein.features.forges.github.api import GitHubRepo
from bernstein.features.forges.github.deliveries import Delivery, Issue, Person, Pull, verify_delivery
from bernstein.features.forges.lineage_check import LineageCheck
from bernstein.features.forges.protocol import LINEAGE_CHECK_NAME, CheckRequest
from bernstein.features.tickets.github_issues import key_of, ticket_of
from bernstein.log import reader
from bernstein.log.store import Store
from bernstein.text.display import one_line

DeliveryResult = tuple[int, str]
"""An HTTP status, and a sentence that says what was done."""
_COMMAND = re.compile(r"\s*/bernstein(\s|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Triggers:
    """The label that turns an issue into a task, and the people who may ask for tasks."""

    label: str
    people: Collection[str]
    """Each is a login in lower case, or `id:NUMBER`."""

    @classmethod
    def parse(cls, label: str, allowed: Collection[str]) -> "Triggers":
        """Build the triggers from `--label` and the values of `--allow`, which may be separated by commas."""
        people = {name.strip().removeprefix("@").lower() for names in allowed for name in names.split(",")} - {""}
        for name in people:
            if not re.fullmatch(r"id:[0-9]+|[\w-]+(\[bot\])?", name, re.ASCII):
                raise UsageError(f'--allow: "{one_line(name)}" is not one person. Write a login, or id:NUMBER.')
        return cls(label.casefold(), people)

    def allows(self, person: Person) -> bool:
        return person.login.lower() in self.people or f"id:{person.id}" in self.people


def _handled_deliveries(store: Store) -> set[str]:
    """Return the digests of the deliveries that the log shows as handled, so that replays are refused."""
    permits: dict[int, str] = {}
    handled: set[str] = set()

    def visit(record: Record) -> None:
        match record.event:
            case Decided(action=AcceptWebhook(sha256=digest), allowed=True):
                permits[record.seq] = digest
            case Done(permit=permit, worked=True) if permit in permits:
                handled.add(permits.pop(permit))

    reader.scan(store.audit, store.own_trust_root(), lambda seq, kind, run: not run, visit)
    return handled


def _pull_to_check(delivery: Delivery) -> Pull | None:
    """Return the pull request whose commits or base changed, or whose check suite is to run again."""
    if delivery.action == "rerequested" and delivery.check_suite and delivery.repository:
        # A suite also lists pull requests into forks, whose base a stranger chose.
        pulls = delivery.check_suite.pull_requests or ()
        return next((pull for pull in pulls if pull.base.repo and pull.base.repo.id == delivery.repository.id), None)
    changed = delivery.action in ("opened", "reopened", "synchronize") or "base" in (delivery.changes or ())
    return delivery.pull_request if changed else None


def _requested_check(delivery: Delivery, request_id: str) -> CheckRequest | None:
    """Return the lineage check that the delivery calls for, if any."""
    if pull := _pull_to_check(delivery):
        # A check run belongs to a commit, and that commit may also be the head of a pull request into another branch.
        # The name therefore includes any base but the default, so that one verdict cannot stand in for the other.
        into_default = delivery.repository and pull.base.ref == delivery.repository.default_branch
        name = LINEAGE_CHECK_NAME if into_default else f"{LINEAGE_CHECK_NAME} ({pull.base.ref})"
        return CheckRequest(name, pull.base.sha, pull.head.sha, request_id)
    check_run = delivery.check_run
    if delivery.action != "rerequested" or not check_run or not check_run.name.startswith(LINEAGE_CHECK_NAME):
        return None
    match = re.fullmatch(r"(?P<base>[0-9a-f]{40}) \w+", check_run.external_id or "")
    return CheckRequest(check_run.name, match["base"], check_run.head_sha, request_id) if match else None


def _http_status(error: Exception) -> int:
    if isinstance(error, RequestError):
        return error.status
    return 422 if isinstance(error, UsageError) else 503


class GitHubApp:
    """Handles the webhook deliveries of one repository, in background threads."""

    def __init__(
        self,
        repo: GitHubRepo,
        secret: bytes,
        triggers: Triggers,
        check: LineageCheck,
        router: CommandRouter,
        report: Callable[[DeliveryResult], None],
    ) -> None:
        self._repo = repo
        self._secret = secret
        self._triggers = triggers
        self._check = check
        self._router = router
        self._report = report
        self._connections = check.connections
        self._seen_digests = _handled_deliveries(check.store)
        self._seen_lock = threading.Lock()
        # Checks have their own worker, so that a long fetch does not delay new tasks.
        self._check_worker = ThreadPoolExecutor(1)
        self._task_worker = ThreadPoolExecutor(1)

    def close(self) -> None:
        """Finish the queued deliveries, because GitHub does not send a delivery again once it was answered with 202."""
        self._check_worker.shutdown()
        self._task_worker.shutdown()

    def receive(self, body: bytes, signature: str) -> Future[DeliveryResult]:
        """Verify a delivery and queue it.

        Raises:
            RequestError: The signature is wrong, the body is malformed, or the delivery is a replay.
        """
        delivery = verify_delivery(body, signature, self._secret)
        digest = sha256(body)
        with self._seen_lock:
            if digest in self._seen_digests:
                raise RequestError(409, "this is a replay of a delivery that was already accepted.")
            self._seen_digests.add(digest)
        check_request = _requested_check(delivery, digest[:16])
        worker = self._check_worker if check_request else self._task_worker
        return worker.submit(self._process, delivery, digest, check_request)

    def _process(self, delivery: Delivery, digest: str, check_request: CheckRequest | None) -> DeliveryResult:
        """Handle a delivery and report the result. A delivery that fails may be sent again."""
        try:
            result = 200, asyncio.run(self._handle(delivery, digest, check_request))
        except (BernsteinError, OSError) as error:
            self._seen_digests.discard(digest)
            result = _http_status(error), one_line(str(error), 1000)
        self._report(result)
        return result

    async def _handle(self, delivery: Delivery, digest: str, check_request: CheckRequest | None) -> str:
        """Act on a delivery under a permit, and return a sentence that says what was done."""
        sender = f"github:{delivery.sender.login.lower() if delivery.sender else ''}"
        async with self._connections.operator_gate().effect(
            AcceptWebhook(by=sender, sha256=digest), {"by": sender}
        ) as permit:
            permit.redeem()
            if not delivery.repository or delivery.repository.full_name.lower() != str(self._repo).lower():
                return f"ignored: it is not about {self._repo}"
            if check_request:
                return f"{check_request.name} of {check_request.head[:12]}: {await self._check.post(check_request)}"
            if not (delivery.issue and delivery.sender and self._asks_for_work(delivery)):
                return "ignored: it asks for nothing"
            if not self._triggers.allows(delivery.sender):
                return f"ignored: no --allow names {delivery.sender.login}"
            if delivery.issue.pull_request:
                return "ignored: a task cannot work on a pull request's branch. Ask on an issue"
            return await asyncio.to_thread(self._create_task, delivery, delivery.issue, sender)

    def _asks_for_work(self, delivery: Delivery) -> bool:
        """Return whether the event is a new `/bernstein` comment, or the addition of the trigger label."""
        if delivery.comment:
            return delivery.action == "created" and bool(_COMMAND.match(delivery.comment.body))
        if delivery.action != "labeled" or not delivery.label:
            return False
        return delivery.label.name.casefold() == self._triggers.label

    def _create_task(self, delivery: Delivery, issue: Issue, sender: str) -> str:
        """Post a task for the issue, unless the same issue or comment has made one before."""
        ticket = ticket_of(self._repo, issue.model_dump(), [])
        if delivery.comment:
            key = key_of("comment", delivery.comment.id)
            instructions = _COMMAND.sub("", delivery.comment.body, count=1).strip()
        else:
            key = ticket.key
            instructions = ""
        task_id = posted_id(key)
        projection = self._router.projection
        if status := Backlog(projection.store.root).status_of(task_id, projection):
            return f"task {task_id} was made before ({status})"
        fields = {"title": ticket.heading(), "description": ticket.description(instructions), "origins": ["ticket"]}
        task = NewTask.model_validate({**fields, "approval_required": ticket.needs_approval()})
        self._router.post_tasks([task], Principal(sender, is_trusted_person=False), key)
        return f"task {task_id} was made from {ticket.name}"
