"""A scripted model server on loopback, which stands in for every provider."""

import json
import ssl
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from bernstein.features.conformance import replies
from bernstein.features.conformance.replies import Answer

KEYS = {provider: f"dummy-{provider}-key-0123456789" for provider in ("anthropic", "openai", "gemini")}
SUBSCRIPTION = "dummy-subscription-token-0123456789"


@dataclass
class ModelCall:
    """One request that the scripted model received."""

    path: str
    headers: dict[str, str]
    raw: bytes

    @property
    def body(self) -> Any:
        return json.loads(self.raw)


class _Handler(BaseHTTPRequestHandler):
    """Answers one connection's requests from the server's script."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "ScriptedModel"

    def log_message(self, *_: object, **__: object) -> None:
        pass

    def _has_key(self) -> bool:
        """Return whether the request has one of the dummy keys. If it has none, answer with 401."""
        presented = {self.headers["x-api-key"], self.headers["x-goog-api-key"], self.headers["authorization"]}
        known = presented & {KEYS["anthropic"], KEYS["gemini"], f"Bearer {KEYS['openai']}", f"Bearer {SUBSCRIPTION}"}
        if not known:
            self._send_json({"error": {"message": "the scripted model does not know this key"}}, Answer(status=401))
        return bool(known)

    def do_GET(self) -> None:
        if self._has_key():
            self._send_json({"data": []}, Answer(status=200 if self.path in ("/v1/models", "/v1beta/models") else 404))

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        call = ModelCall(self.path, headers, self.rfile.read(int(headers["content-length"])))
        self.server.calls.append(call)
        path = self.path.partition("?")[0]
        if not self._has_key():
            return
        if path.endswith(("/count_tokens", "/input_tokens", ":countTokens")):
            self._send_json({"input_tokens": replies.FRESH, "totalTokens": replies.FRESH}, Answer())
        elif (answer := self.server.script(call)).verbatim is not None:
            content_type = "text/event-stream" if answer.verbatim.startswith(b"data:") else "application/json"
            self._send_headers(answer, {"content-type": content_type, "content-length": str(len(answer.verbatim))})
            self.wfile.write(answer.verbatim)
        elif answer.status != 200:
            self._send_json(replies.error_reply(path, answer), answer)
        else:
            self._reply(path, call.body, answer)

    def _reply(self, path: str, request: dict[str, Any], answer: Answer) -> None:
        """Send a successful answer in the protocol that the path belongs to, streamed if the request asks for that."""
        model_name = answer.model or request.get("model") or path.rpartition("/")[2].partition(":")[0]
        self.server.billed.append(model_name)
        if path == "/v1/chat/completions":
            document, events = replies.chat_reply(model_name, answer, request)
        elif path == "/v1/messages":
            document, events = replies.messages_reply(model_name, answer)
        elif path.startswith("/v1/responses"):
            document, events = replies.responses_reply(model_name, answer)
        else:
            document, events = replies.gemini_reply(model_name, answer)
        if request.get("stream") or self.path.endswith("?alt=sse"):
            self._send_stream(events, answer)
        else:
            self._send_json(events if ":stream" in path else document, answer)

    def _send_headers(self, answer: Answer, headers: Mapping[str, str]) -> None:
        self.send_response(answer.status)
        for name, value in {**headers, **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_json(self, document: object, answer: Answer) -> None:
        body = json.dumps(document).encode()
        self._send_headers(answer, {"content-type": "application/json", "content-length": str(len(body))})
        if answer.cut_after is not None:
            body = body[: len(body) // 2]
            self.close_connection = True
        self.wfile.write(body)

    def _send_stream(self, events: list[Any], answer: Answer) -> None:
        self._send_headers(answer, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for number, event in enumerate(events):
            if number == answer.cut_after:
                self.close_connection = True
                return
            if number == 1 and answer.hold:
                answer.hold.wait(60)
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
            # Send each event in two chunks, so that the client must handle an event that spans two reads.
            for part in (data[:-1], data[-1:]):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")


class ScriptedModel(ThreadingHTTPServer):
    """The server, which starts serving as soon as it is created. Set `script` to choose the answer to each call."""

    request_queue_size = 128

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.calls: list[ModelCall] = []
        self.billed: list[str] = []
        """The model that was named in each successful answer."""
        self.script: Callable[[ModelCall], Answer] = lambda call: Answer()
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.airgap = ("--profile", "airgap", "--allow-network", self.address)
        self.env = {
            "ANTHROPIC_BASE_URL": f"http://{self.address}",
            "ANTHROPIC_API_KEY": KEYS["anthropic"],
            "OPENAI_BASE_URL": f"http://{self.address}/v1",
            "OPENAI_API_KEY": KEYS["openai"],
            "GOOGLE_GEMINI_BASE_URL": f"http://{self.address}",
            "GEMINI_API_KEY": KEYS["gemini"],
        }
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self) -> None:
        """Bind without the base class's look-up of its own host name, which can query a name server."""
        self.socket.bind(("127.0.0.1", 0))
        self.server_address = self.socket.getsockname()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        """Ignore errors, because several scripts make the client hang up on purpose."""
