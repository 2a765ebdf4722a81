"""Records each of a person's prompts, as the agent's model requests show them at the gateway."""

import asyncio
import json
import re
from collections.abc import Iterator
from typing import Any

from bernstein.engine.context import RecordingContext
from bernstein.engine.interactive.terminal import Terminal
from bernstein.evidence.records.events import Prompted

_ADDED_BY_AGENT = re.compile(
    r"""<(system-reminder|environment_context|session_context|user_instructions|turn_aborted|local-command-\w+)>
    | \#[ ]AGENTS\.md[ ]instructions | \[Request[ ]interrupted[ ]by[ ]user | \[SUGGESTION[ ]MODE""",
    re.VERBOSE,
)
"""How the texts begin that agents send in the user's name."""
_MODEL_ROLES = ("assistant", "model")


class PromptRecorder:
    """Finds the new prompts in one attempt's model requests."""

    def __init__(
        self, recording: RecordingContext, permit: int, terminal: Terminal, own_prompt: bytes, *, skips_side_jobs: bool
    ) -> None:
        """`own_prompt` is Bernstein's message to the agent, which is no prompt of the person's.

        With `skips_side_jobs`, the agent's own requests, such as that for a title, are left out.
        """
        self._recording = recording
        self._permit = permit
        self._terminal = terminal
        self._own_prompt = own_prompt.decode(errors="replace").strip()
        self._skips_side_jobs = skips_side_jobs
        self._seen: set[tuple[str, int]] = set()
        self._recorded = 0

    async def read_request(self, body: bytes) -> None:
        """Record the request's prompts, unless an earlier request had them at the same place in the conversation."""
        for prompt in await asyncio.to_thread(latest_prompts, body, skips_side_jobs=self._skips_side_jobs):
            text = prompt[0]
            if prompt in self._seen or text == self._own_prompt:
                continue
            self._seen.add(prompt)
            # A sub-agent's task looks like a prompt, but nobody entered it. One prompt can come as an argument.
            if self._recorded <= self._terminal.lines_entered:
                self._recorded += 1
                digest = await self._recording.store_redacted(text)
                await self._recording.journal.record(Prompted(permit=self._permit, prompt=digest))


def latest_prompts(body: bytes, *, skips_side_jobs: bool) -> list[tuple[str, int]]:
    """Return the user's texts that the model has not yet answered, each with how often the conversation had it before.

    The request may be in any of the gateway's protocols.
    """
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        return []
    if not isinstance(request, dict):
        return []
    if isinstance(request.get("request"), dict):  # Gemini's Code Assist wraps its requests
        request = request["request"]
    conversation = request.get("messages") or request.get("input") or request.get("contents")
    messages = _objects([{"role": "user", "content": conversation}] if isinstance(conversation, str) else conversation)
    if skips_side_jobs and _is_side_job(request, messages):
        return []
    earlier: list[str] = []
    latest: list[tuple[str, int]] = []
    for message in messages:
        if message.get("role") in _MODEL_ROLES or str(message.get("type")).endswith("_call"):
            latest.clear()
        elif message.get("role") == "user":
            for text in _texts(message):
                latest.append((text, earlier.count(text)))
                earlier.append(text)
    return latest


def _is_side_job(request: dict[str, Any], messages: list[dict[str, Any]]) -> bool:
    """Return whether the request offers no tool or asks for structured output, which a person's turn never does."""
    offers_tools = request.get("tools") or any(message.get("type") == "additional_tools" for message in messages)
    options = _objects([request.get("text"), request.get("output_config")])
    return not offers_tools or any(option.get("format") for option in options)


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _texts(message: dict[str, Any]) -> Iterator[str]:
    content = message.get("content") or message.get("parts")
    for text in [content] if isinstance(content, str) else (block.get("text") for block in _objects(content)):
        if isinstance(text, str) and text.strip() and not _ADDED_BY_AGENT.match(text.strip()):
            yield text.strip()
