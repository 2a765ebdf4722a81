"""What an allowed person's words do. Each call blocks."""

import re
from collections.abc import Collection

from pydantic import ValidationError

from bernstein.api.command_router import Dispatch, Found
from bernstein.config.requests import NewTask, Verdict
from bernstein.engine.control.commands import Giver
from bernstein.errors import UsageError
from bernstein.evidence.records.operator_actions import ChatCommand
from bernstein.evidence.records.text import one_line
from bernstein.features.chat import replies
from bernstein.features.chat.replies import Reply
from bernstein.policy.gate import Permit

VERBS = ("run", "status", "approve", "reject", "stop")
MAX_CHARS = 40_000


def first_word(text: str) -> tuple[str, str]:
    """Without the backticks that people paste along."""
    word, rest = [*text.strip().split(None, 1), "", ""][:2]
    return word.strip("`"), rest


def _found(dispatch: Dispatch, name: str, profiles: Collection[str]) -> Found:
    if found := dispatch.board.look_for(name) or dispatch.board.look_for(name.lower()):
        if why := replies.withheld(found[0], profiles):
            raise UsageError(why)
        return found
    raise UsageError(f'there is no task "{one_line(name, 60)}". `status` lists them.' if name else "name the task.")


def obey(permit: Permit[ChatCommand], words: str, dispatch: Dispatch, profiles: Collection[str]) -> Reply:
    command, board = permit.redeem(), dispatch.board
    giver, (name, rest) = Giver(f"chat:{command.by}", vouches=False), first_word(words)
    if command.verb != "stop":
        board.sound()
    if len(words) > MAX_CHARS:
        raise UsageError(f"this is over the limit of {MAX_CHARS} characters. Shorten it.")
    match command.verb:
        case "run":
            title = one_line(words.strip().partition("\n")[0], 80)
            try:
                body = NewTask.model_validate({"title": title, "description": words, "origins": ["chat"]})
            except ValidationError:
                raise UsageError("say what to do, in plain text: run Add a test for the parser") from None
            return Reply(f"Task {dispatch.post([body], giver, command.message)[0][1].spec.id} was taken.")
        case "status":
            return (
                replies.about(board, *_found(dispatch, name, profiles)) if name else replies.overview(board, profiles)
            )
        case "stop" if name.lower() in ("", "now"):
            runs = dispatch.stop(giver, force=bool(name))
            how = "Its agents are being ended." if name else "Agents at work finish, and no other starts."
            return Reply(f"Stopping {', '.join(runs)}. {how}" if runs else "No run is going.")
        case "stop":
            state, task = _found(dispatch, name, profiles)
            dispatch.order(task.spec.id, state.run_id, giver, lambda made: made.withdraw(task.spec.id, "cancel", rest))
            return Reply(f"Task {task.spec.id} was cancelled.")
        case "approve":
            (state, task), digest = _found(dispatch, name, profiles), rest.strip("` \n")
            if not digest:
                return replies.about(board, state, task)
            # An agent could make two patches whose digests begin alike.
            if not re.fullmatch("[0-9a-fA-F]{64}", digest):
                raise UsageError(f"give the whole digest. This shows the change, and then that: approve {task.spec.id}")
            if not (task.attempts and task.last.collected and task.last.collected.patch_sha256 == digest.lower()):
                raise UsageError(
                    f"that is not the patch that waits. This shows the one that does: approve {task.spec.id}"
                )
            dispatch.judge(task.spec.id, state.run_id, "approve", Verdict(patch_sha256=digest), giver)
            return Reply(f"Task {task.spec.id} was approved.")
        case "reject":
            state, task = _found(dispatch, name, profiles)
            dispatch.judge(task.spec.id, state.run_id, "reject", Verdict(reason=one_line(rest)), giver)
            return Reply(f"Task {task.spec.id} was rejected.")
    return Reply(replies.HELP)
