"""Carries out the chat commands of allowed people. These functions block, so the bot calls them in a thread."""

import re
from collections.abc import Collection

from pydantic import ValidationError

from bernstein.api.serving.command_router import CommandRouter, FoundTask
from bernstein.config.sources.requests import NewTask, Verdict
from bernstein.engine.control.commands import Principal
from bernstein.errors import UsageError
from bernstein.evidence.records.operator_actions import ChatCommand
from bernstein.features.chat import replies
from bernstein.features.chat.replies import Reply
from bernstein.policy.gate import Permit
from bernstein.text.display import one_line

VERBS = ("run", "status", "approve", "reject", "stop")
MAX_CHARS = 40_000


def first_word(text: str) -> tuple[str, str]:
    """Split off the first word, without any backticks that were pasted with it."""
    word, rest = [*text.strip().split(None, 1), "", ""][:2]
    return word.strip("`"), rest


def _find_task(router: CommandRouter, name: str, profiles: Collection[str]) -> FoundTask:
    """Return the task and its run, or raise UsageError if there is no such task or this bot may not show it."""
    found = router.projection.find_task(name) or router.projection.find_task(name.lower())
    if not found and not name:
        raise UsageError("name the task.")
    if not found:
        raise UsageError(f'there is no task "{one_line(name, 60)}". `status` lists them.')
    if reason := replies.reason_to_withhold(found[0], profiles):
        raise UsageError(reason)
    return found


def _approve(router: CommandRouter, found: FoundTask, digest: str, principal: Principal) -> Reply:
    """Approve the patch that has this digest. With no digest, show the change."""
    state, task = found
    task_id = task.spec.id
    if not digest:
        return replies.describe_task(router.projection, state, task)
    # A prefix is not enough, because an agent could make two patches whose digests begin alike.
    if not re.fullmatch("[0-9a-fA-F]{64}", digest):
        raise UsageError(f"give the whole digest. To see the change and its digest, send: approve {task_id}")
    if not (
        task.attempts and task.last_attempt.collected and task.last_attempt.collected.patch_sha256 == digest.lower()
    ):
        raise UsageError(f"that is not the patch that waits. To see the waiting patch, send: approve {task_id}")
    router.review_change(task_id, state.run_id, "approve", Verdict(patch_sha256=digest), principal)
    return Reply(f"Task {task_id} was approved.")


def execute(permit: Permit[ChatCommand], arguments: str, router: CommandRouter, profiles: Collection[str]) -> Reply:
    """Carry out a permitted command, and return the reply. `arguments` is the text after the command's verb."""
    command = permit.redeem()
    projection = router.projection
    principal = Principal(f"chat:{command.by}", is_trusted_person=False)
    name, rest = first_word(arguments)
    # Stopping must work even when the log cannot be followed.
    if command.verb != "stop":
        projection.verified_view()
    if len(arguments) > MAX_CHARS:
        raise UsageError(f"this is over the limit of {MAX_CHARS} characters. Shorten it.")
    match command.verb:
        case "run":
            title = one_line(arguments.strip().partition("\n")[0], 80)
            try:
                body = NewTask.model_validate({"title": title, "description": arguments, "origins": ["chat"]})
            except ValidationError:
                raise UsageError("say what to do, in plain text: run Add a test for the parser") from None
            _, task = router.post_tasks([body], principal, command.message)[0]
            return Reply(f"Task {task.spec.id} was taken.")
        case "status" if name:
            return replies.describe_task(projection, *_find_task(router, name, profiles))
        case "status":
            return replies.overview(projection, profiles)
        case "stop" if name.lower() in ("", "now"):
            run_ids = router.stop(principal, force=bool(name))
            if not run_ids:
                return Reply("No run is in progress.")
            effect = "Its agents are being stopped." if name else "Running agents will finish, and no others start."
            return Reply(f"Stopping {', '.join(run_ids)}. {effect}")
        case "stop":
            state, task = _find_task(router, name, profiles)
            router.send_task_command(
                task.spec.id, state.run_id, principal, lambda builder: builder.withdraw(task.spec.id, "cancel", rest)
            )
            return Reply(f"Task {task.spec.id} was cancelled.")
        case "approve":
            return _approve(router, _find_task(router, name, profiles), rest.strip("` \n"), principal)
        case "reject":
            state, task = _find_task(router, name, profiles)
            router.review_change(task.spec.id, state.run_id, "reject", Verdict(reason=one_line(rest)), principal)
            return Reply(f"Task {task.spec.id} was rejected.")
    return Reply(replies.HELP)
