"""A scripted model server on loopback, in place of the providers: Messages, Responses and Chat Completions."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEYS = {"anthropic": "dummy-anthropic-key-0123456789", "openai": "dummy-openai-key-0123456789"}
FRESH, CACHED, OUTPUT = 1000, 200, 50


@dataclass
class Call:
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


@dataclass
class Answer:
    text: str = "Done."
    tool: tuple | None = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    usage: bool = True
    cut_after: int | None = None
    """Close the connection after this many events."""
    hold: threading.Event | None = None
    """Send the first event, and wait for this before the rest."""


def _messages(model, answer):
    usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED, "cache_creation_input_tokens": 0}
    block = {"type": "text", "text": answer.text}
    empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": answer.text}
    if answer.tool:
        block = {"type": "tool_use", "id": "toolu_1", "name": answer.tool[0], "input": answer.tool[1]}
        empty, delta = {**block, "input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(answer.tool[1])}
    stop = "tool_use" if answer.tool else "end_turn"
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    events = [
        {"type": "message_start", "message": {**message, "content": [], "usage": {**usage, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT}},
        {"type": "message_stop"},
    ]
    return {**message, "content": [block], "stop_reason": stop, "usage": {**usage, "output_tokens": OUTPUT}}, events


def _responses(model, answer):
    item = {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "content": [{"type": "output_text", "text": answer.text}],
    }
    if answer.tool:
        item = {
            "type": "custom_tool_call",
            "id": "ctc_1",
            "call_id": "call_1",
            "name": answer.tool[0],
            "input": answer.tool[1],
        }
    usage = {
        "input_tokens": FRESH + CACHED,
        "input_tokens_details": {"cached_tokens": CACHED},
        "output_tokens": OUTPUT,
        "output_tokens_details": {"reasoning_tokens": 10},
        "total_tokens": FRESH + CACHED + OUTPUT,
    }
    response = {"id": "resp_1", "object": "response", "model": model, "output": [item], "error": None, "usage": usage}
    return response, [
        {"type": "response.created", "response": {**response, "output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]


def _chat(model, answer, request):
    usage = {
        "prompt_tokens": FRESH + CACHED,
        "completion_tokens": OUTPUT,
        "prompt_tokens_details": {"cached_tokens": CACHED},
    }
    message = {"role": "assistant", "content": answer.text}
    events = [
        {"model": model, "choices": [{"index": 0, "delta": message}], "usage": None},
        {"model": model, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": None},
    ]
    if request.get("stream_options", {}).get("include_usage"):
        events.append({"model": model, "choices": [], "usage": usage})
    whole = {"model": model, "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    return {**whole, "usage": usage} if answer.usage else whole, [*events, "[DONE]"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        call = Call(self.path, headers, self.rfile.read(int(headers["content-length"])))
        self.server.calls.append(call)
        path, request = self.path.partition("?")[0], call.body
        if headers.get("x-api-key") != KEYS["anthropic"] and headers.get("authorization") != f"Bearer {KEYS['openai']}":
            return self._whole(401, {"error": {"message": "the scripted model does not know this key"}})
        if path.endswith("/count_tokens"):
            return self._whole(200, {"input_tokens": FRESH})
        answer = self.server.script(call)
        if answer.status != 200:
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": answer.text}}
            return self._whole(answer.status, error, answer.headers)
        self.server.billed.append(request["model"])
        if path == "/v1/chat/completions":
            whole, events = _chat(request["model"], answer, request)
        else:
            whole, events = {"/v1/messages": _messages, "/v1/responses": _responses}[path](request["model"], answer)
        return self._stream(events, answer) if request.get("stream") else self._whole(200, whole)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _whole(self, status, document, headers=None):
        body = json.dumps(document).encode()
        self._begin(status, {"content-type": "application/json", "content-length": str(len(body)), **(headers or {})})
        self.wfile.write(body)

    def _stream(self, events, answer):
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for number, event in enumerate(events):
            if number == answer.cut_after:
                self.close_connection = True
                return
            if number == 1 and answer.hold:
                answer.hold.wait(60)
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
            # In two chunks, so that events straddle reads.
            for part in (data[:-1], data[-1:]):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls, self.billed, self.script = [], [], lambda call: Answer()
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.airgap = ("--profile", "airgap", "--allow-network", self.address)
        self.env = {
            "ANTHROPIC_BASE_URL": f"http://{self.address}",
            "ANTHROPIC_API_KEY": KEYS["anthropic"],
            "OPENAI_BASE_URL": f"http://{self.address}/v1",
            "OPENAI_API_KEY": KEYS["openai"],
        }
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that hangs up is part of several tests."""


def micro_usd(fresh_rate, cached_rate, output_rate):
    """What the server bills for one call, at these dollars for a million tokens."""
    return round(FRESH * fresh_rate + CACHED * cached_rate + OUTPUT * output_rate)
