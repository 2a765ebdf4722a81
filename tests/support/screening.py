"""Passes bytes through the gateway's real relay and screen, with a judge of the test's own."""

import asyncio
from dataclasses import dataclass, field

from bernstein.gateway.providers.bedrock import Bedrock
from bernstein.gateway.providers.event_stream import AwsEventStream
from bernstein.gateway.providers.protocol import Route
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.gateway.relay import relay_reply
from bernstein.gateway.tools.protocol import UnreadableReplyError
from bernstein.gateway.tools.screen import ReplyScreen
from bernstein.gateway.upstream import UpstreamReply
from tests.support.tool_replies import sse

APIS = {
    "messages": (PROVIDERS["anthropic"], Route("/v1/messages")),
    "chat": (PROVIDERS["openai"], Route("/v1/chat/completions")),
    "responses": (PROVIDERS["openai"], Route("/v1/responses")),
    "gemini": (PROVIDERS["gemini"], Route("/v1beta/models/m:streamGenerateContent")),
    "bedrock": (Bedrock(), Route("/model/m/invoke-with-response-stream")),
}
SSE, BINARY, JSON = "text/event-stream", "application/vnd.amazon.eventstream", "application/json"


def binary(events):
    return b"".join(AwsEventStream().keep_alive(sse([event])) for event in events)


@dataclass
class Screened:
    """Stands in for the agent's connection."""

    received: bytes = b""
    calls: list = field(default_factory=list)
    """The name and the arguments of each call that was judged."""
    received_at_verdicts: list = field(default_factory=list)
    received_at_chunks: list = field(default_factory=list)
    is_withheld: bool = False

    async def start_response(self, *_):
        pass

    async def write(self, data):
        self.received += data


def screened(protocol, chunks, content_type=SSE, deny=(), is_cut=False):
    """A call is denied if it is malformed, or if its position is in `deny`."""
    api, route = APIS[protocol]
    agent = Screened()

    async def judge(call, position):
        await asyncio.sleep(0)
        agent.calls.append((call.full_name, call.arguments()))
        agent.received_at_verdicts.append(agent.received)
        return f"denied_{position}" if position in deny or call.arguments() is None else None

    async def body():
        for chunk in chunks:
            yield chunk
            agent.received_at_chunks.append(agent.received)
            await asyncio.sleep(0)

    async def relay():
        screen = ReplyScreen(api.tool_format(route), judge, agent.write)
        reply = UpstreamReply(200, {"content-type": content_type}, body())
        try:
            if whole := await relay_reply(reply, agent, api.reply_parser(route, "m"), bytes, screen, drop_usage=False):
                agent.received = await screen.screened_document(whole.body)
        except UnreadableReplyError:
            agent.is_withheld = True
        await screen.finish(is_cut=is_cut or agent.is_withheld)

    asyncio.run(relay())
    return agent
