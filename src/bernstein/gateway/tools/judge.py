"""Puts one attempt's tool calls to the policy gate, records their results, and tells the model of each denial."""

import asyncio
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bernstein.crypto.canonical import sha256
from bernstein.evidence.records.actions import ToolFault, UseTool
from bernstein.evidence.records.events import ToolReturned
from bernstein.evidence.records.paths import matching_patterns
from bernstein.evidence.state import HeldCall
from bernstein.evidence.tool_calls import CallText, hold_on
from bernstein.gateway.caller import UNTHROTTLED_DENIALS, Caller, Gateway
from bernstein.gateway.http.connection import AgentHttpConnection
from bernstein.gateway.providers.json_fields import JsonObject
from bernstein.gateway.tools.protocol import Exchange, ToolCall, ToolFormat, as_text
from bernstein.gateway.tools.screen import AgentGoneError
from bernstein.gateway.tools.tool_map import ToolMap
from bernstein.policy.commands import outline
from bernstein.policy.gate import Denial
from bernstein.text.display import one_line

_PASSWORD = re.compile(
    r"(://[^\s:/@]{0,256}:)[^\s@/\"\\]{1,256}(?=@)"
    r"|((?i:authorization[\"'\\]{0,2}: ?[\"'\\]{0,2}(?:bearer|basic|token) ))[\w.~+/=-]{8,}"
)
"""A password in a URL or a header. Commands often hold one, and the scanner knows only vendors' formats."""
MAX_NAME_CHARS = 200
MAX_PATHS = 500
MAX_PATHS_BYTES = 2**15
"""The limit on all of a call's paths together. They are part of its record."""

_DENIED_NAME = re.compile(r"bernstein_denied_[0-9]+_[0-9]+")
"""It resembles no real tool's name, because some agents correct a name to the nearest that they know."""
_QUOTED_CHARS = 1000
_REVIEW_POLL_S = 0.1


class DeniedCall(NamedTuple):
    """The real name of a denied call, and what the model is told as its result."""

    name: str
    message: str
    id: str = ""
    arguments: str = ""
    """The start of their text."""


@dataclass
class Conversation:
    """Reads one request's conversation: it notes the results of allowed calls, and restores the denied ones.

    The agent keeps a denied call under its new name, with an error about an unknown tool. So every later request is
    changed in the same way, which also keeps the provider's cache valid.
    """

    tool_format: ToolFormat
    denied: dict[str, DeniedCall]
    awaited: dict[int, str]
    """The key of each allowed call that has no result yet, by its record's number."""
    results: dict[int, Exchange] = field(default_factory=dict)

    def read(self, request: JsonObject) -> bool:
        """Read the request, and return whether it was changed. This may run in a thread."""
        if not (self.denied or self.awaited):
            return False
        seqs_by_key: dict[str, list[int]] = {}
        for seq, key in self.awaited.items():
            seqs_by_key.setdefault(key, []).append(seq)
        has_calls_without_ids = any(not key.startswith("id ") for key in seqs_by_key)
        denied_ids = {denied.id for denied in self.denied.values() if denied.id}
        is_changed = False
        # Some servers use an id again, so the newest exchange with a key is the one that belongs to the call.
        for exchange in reversed(list(self.tool_format.exchanges(request))):
            if restored := self._restored(exchange, denied_ids):
                exchange.restore(*restored)
                is_changed = True
                continue
            seqs = seqs_by_key.get(_key(exchange.id, "", None)) if exchange.id else None
            if not seqs and has_calls_without_ids and any(seqs_by_key.values()):
                seqs = seqs_by_key.get(_key("", exchange.name, exchange.arguments))
            if seqs:
                self.results[seqs.pop()] = exchange
        return is_changed

    def _restored(self, exchange: Exchange, denied_ids: set[str]) -> tuple[str, str] | None:
        """Return the name and the result that the model is to see, if this is a denied call."""
        if (match := _DENIED_NAME.match(exchange.name)) and (denied := self.denied.get(match[0])):
            return denied.name, denied.message
        # opencode turns the call of an unknown tool into that of its tool `invalid`, with the name as an argument.
        match = _DENIED_NAME.search(as_text(exchange.arguments)) if exchange.id in denied_ids else None
        if match and (denied := self.denied.get(match[0])) and denied.id == exchange.id:
            return exchange.name, f"{denied.message} The call was: {denied.name} {denied.arguments}"
        return None


def _key(call_id: str, name: str, arguments: Any) -> str:
    """Return what identifies a call in a later request: its id, or with none, its name and arguments."""
    if call_id:
        return f"id {call_id}"
    try:
        value = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        value = arguments
    return sha256(json.dumps([name, value or {}], sort_keys=True).encode())


class ToolJudge:
    """Judges the tool calls of one attempt."""

    def __init__(self, gateway: Gateway, caller: Caller, tool_map: ToolMap) -> None:
        assert caller.task
        assert caller.attempt
        self._gateway = gateway
        self._caller = caller
        self._task, self._attempt = caller.task, caller.attempt
        self._tool_map = tool_map
        self._denied: dict[str, DeniedCall] = {}
        self._awaited: dict[int, str] = {}
        self._turn = asyncio.Lock()
        """Calls are judged one at a time, so that at most one waits for a person."""

    def conversation(self, tool_format: ToolFormat) -> Conversation:
        """Return a reader for the next request."""
        return Conversation(tool_format, dict(self._denied), dict(self._awaited))

    async def record_results(self, conversation: Conversation) -> None:
        """Store and record the results that a request was the first to hold."""
        new = {seq: each for seq, each in sorted(conversation.results.items()) if self._awaited.pop(seq, None)}
        conversation.results.clear()
        if new:
            await self._gateway.journal.record(*await asyncio.to_thread(self._stored_results, new))

    def _stored_results(self, results: dict[int, Exchange]) -> list[ToolReturned]:
        return [
            ToolReturned(
                task=self._task,
                attempt=self._attempt,
                call=seq,
                result=self._gateway.blobs.put(self._redacted_value(exchange.result).encode()),
                failed=exchange.failed,
            )
            for seq, exchange in results.items()
        ]

    async def judge(
        self, connection: AgentHttpConnection, model_call: int, call: ToolCall, position: int
    ) -> str | None:
        """Return None once the call's permit is on disk, or the name under which the agent is to see a denied call.

        Raises:
            AgentGoneError: The agent has ended, or has hung up while the call waited for a person.
        """
        async with self._turn:
            if self._caller.closed or connection.is_broken:
                raise AgentGoneError
            action = await asyncio.to_thread(self._stored_action, model_call, call, position)
            journal = self._gateway.journal
            judged = HeldCall(action)
            while isinstance(verdict := await journal.request_permit(self._caller.actor, action), Denial):
                if not self._hold_on(action):
                    return await self._deny(action, call, verdict, judged)
                judged = await self._next_review(action, judged, connection)
            verdict.redeem()
            self._awaited[verdict.seq] = _key(call.id, call.name, call.text)
            return None

    def _hold_on(self, action: UseTool) -> HeldCall | None:
        return hold_on(self._gateway.journal.state.tasks[self._task], action)

    async def _next_review(self, action: UseTool, judged: HeldCall, connection: AgentHttpConnection) -> HeldCall:
        """Wait for an approval or a rejection that the latest verdict did not take into account."""
        while not (self._caller.closed or connection.hung_up):
            held = self._hold_on(action)
            if held and (held.approvals, held.rejection) != (judged.approvals, judged.rejection):
                return held
            # No event tells that the agent has hung up.
            await asyncio.sleep(_REVIEW_POLL_S)
        raise AgentGoneError

    async def _deny(self, action: UseTool, call: ToolCall, denial: Denial, judged: HeldCall) -> str:
        message = f"This call was not carried out, because Bernstein's policy denies it: {denial.reason}."
        if judged.rejection and judged.rejection.reason:
            message += f" The person said: {judged.rejection.reason}"
        if not action.fault:
            message += " Do not try to get the same effect in another way. Go on with the rest of the task."
        new_name = f"bernstein_denied_{action.model_call}_{action.position}"
        self._denied[new_name] = DeniedCall(call.name or new_name, message, call.id, call.text[:_QUOTED_CHARS])
        await self._caller.throttle(UNTHROTTLED_DENIALS)
        return new_name

    def _stored_action(self, model_call: int, call: ToolCall, position: int) -> UseTool:
        """Store the call's text, and return its action. The rules judge the command as it is, before any redaction."""
        rules = self._gateway.rules
        found = self._tool_map.describe(call)
        paths: Sequence[str] = found.paths
        fault: ToolFault = ""
        if len(paths) > MAX_PATHS or len(json.dumps(paths)) > MAX_PATHS_BYTES or len(call.full_name) > MAX_NAME_CHARS:
            fault, paths = "too_large", ()
        elif found.is_malformed:
            fault = "malformed"
        elif found.tool.script and rules.governs_tools:
            fault = "script"
        touches, touches_only = matching_patterns(rules.patterns, paths) if paths else ({}, ())
        arguments = None if call.is_free_text else call.arguments()
        text = CallText(self._redacted(found.command), self._redacted_value(arguments or call.text))
        return UseTool(
            task=self._task,
            attempt=self._attempt,
            model_call=model_call,
            position=position,
            call_id=self._short(call.id),
            tool=self._short(call.full_name),
            tool_kind=found.tool.kind,
            arguments=self._gateway.blobs.put(text.encode()),
            outline=outline(found.command, rules.command_patterns),
            paths=tuple(map(self._redacted, paths)),
            touches=tuple(touches),
            touches_only=touches_only,
            mcp_server=self._short(found.mcp_server),
            mcp_tool=self._short(found.mcp_tool),
            script=found.tool.script,
            fault=fault,
        )

    def _short(self, name: str) -> str:
        return one_line(self._redacted(name), MAX_NAME_CHARS)

    def _redacted(self, text: str) -> str:
        if not text:
            return ""
        masked = self._gateway.redactor.for_storage(text.encode(errors="backslashreplace")).decode(errors="replace")
        return _PASSWORD.sub(lambda found: f"{found[1] or found[2]}[credential]", masked)

    def _redacted_value(self, value: Any) -> str:
        """Return a value as redacted text. JSON's escapes could hide a secret, so each string is first masked alone."""
        try:
            return self._redacted(as_text(self._without_known_secrets(value)))
        except RecursionError:
            return "[nested too deeply]"

    def _without_known_secrets(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._without_known_secrets(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self._without_known_secrets(each) for each in value]
        return self._gateway.redactor.text(value) if isinstance(value, str) else value
