"""What the clouds' stand-ins share: one port for plain HTTP and for a proxy, the script, and tokens that expire."""

import json
import re
import secrets
import threading
import time
from dataclasses import dataclass
from urllib.parse import parse_qsl

from bernstein.features.conformance.model import ModelCall
from bernstein.features.conformance.replies import Answer
from tests.support.outside import Certificates, Handler, Server

NO_METADATA_SERVICE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "METADATA_SERVER_DETECTION": "none",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
}
_AUTHORITY_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_OPENAI_ERRORS = {400: None, 401: "invalid_api_key", 403: "access_denied", 404: "not_found", 429: "rate_limit_exceeded"}


@dataclass
class FailingStream(Answer):
    """An answer with status 200 whose stream ends, after some events, with the cloud's error for another status."""

    after: int = 2
    error: int = 503


@dataclass
class CloudCall(ModelCall):
    """One request that a stand-in received."""

    method: str = "POST"
    host: str | None = None
    """The cloud's host name, or None if the request came over plain HTTP."""
    region: str | None = None
    model: str | None = None
    """The model or deployment, as the request named it."""
    credential: str | None = None
    """The access key id, API key or token that was accepted."""

    @property
    def route(self):
        return self.path.partition("?")[0]

    @property
    def query(self):
        return dict(parse_qsl(self.path.partition("?")[2]))

    @property
    def form(self):
        return dict(parse_qsl(self.raw.decode()))

    @property
    def bearer(self):
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        return token if scheme == "Bearer" else None


class Rejection(Exception):
    """An error of the cloud's own, as opposed to one that the script chose."""

    def __init__(self, status, document, headers=None):
        self.status, self.document, self.headers = status, document, headers or {}


def anthropic_error(status, message):
    return {"type": "error", "error": {"type": _ANTHROPIC_ERRORS.get(status, "api_error"), "message": message}}


def openai_error(status, message):
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"type": kind, "code": _OPENAI_ERRORS.get(status, kind), "param": None, "message": message}}


def server_sent_event(event):
    if event == "[DONE]":
        return b"data: [DONE]\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _error_event(first_event, error):
    """Return the event that reports `error`, in the protocol of the stream that starts with `first_event`."""
    if first_event.get("type") == "response.created":
        return {"type": "response.failed", "response": {**first_event["response"], "status": "failed", **error}}
    return error


class Connection(Handler):
    """One client's connection, with the ways to answer it."""

    disable_nagle_algorithm = True
    host = None

    def do_CONNECT(self):
        self.close_connection = True
        host = self.path.rpartition(":")[0]
        if not re.fullmatch(self.server.HOSTS, host):
            self.server.other_hosts.append(host)
            self.answer(502)
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with self.server.tls_for(host).wrap_socket(self.connection, server_side=True) as inner:
            type("Tunnel", (Connection,), {"host": host})(inner, self.client_address, self.server)

    def do_POST(self):
        headers = {name.lower(): ",".join(self.headers.get_all(name)) for name in self.headers}
        call = CloudCall(self.path, headers, self.body(), self.command, self.host)
        self.server.seen.append(call)
        try:
            self.server.serve(call, self)
        except Rejection as rejection:
            self.server.rejected.append((call.route, rejection.status, rejection.document))
            self.send_json(rejection.document, Answer(status=rejection.status, headers=rejection.headers))

    do_GET = do_POST

    def _start(self, answer, headers):
        self.send_response(answer.status)
        for name, value in {**headers, **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def send_json(self, document, answer=None, headers=None):
        answer = answer or Answer()
        body = json.dumps(document).encode() if answer.verbatim is None else answer.verbatim
        self._start(answer, {"content-type": "application/json", "content-length": len(body), **(headers or {})})
        if answer.cut_after is not None:
            body = body[: len(body) // 2]
            self.close_connection = True
        self.wfile.write(body)

    def send_stream(self, parts, answer, headers):
        self._start(answer, {"transfer-encoding": "chunked", **headers})
        for number, part in enumerate(parts if answer.verbatim is None else [answer.verbatim]):
            if number == answer.cut_after:
                self.close_connection = True
                return
            if number == 1 and answer.hold:
                answer.hold.wait(60)
            # The client must handle an event that spans reads, even within the length that starts a binary frame.
            for chunk in filter(None, (part[:2], part[2:-1], part[2:][-1:])):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def send_reply(self, reply, answer, stream, render_error, headers=None):
        """Send a reply or the answer's error, as JSON or server-sent events. `render_error` takes a status and text."""
        document, events = reply
        if answer.status != 200:
            self.send_json(render_error(answer.status, answer.text), answer, headers)
        elif stream:
            if isinstance(answer, FailingStream):
                events = [*events[: answer.after], _error_event(events[0], render_error(answer.error, answer.text))]
            stream_headers = {"content-type": "text/event-stream", **(headers or {})}
            self.send_stream(map(server_sent_event, events), answer, stream_headers)
        else:
            self.send_json(document, answer, headers)


class Cloud(Server):
    """A cloud in front of a script, which serves as soon as it is created. Its files go in `folder`.

    `env(agent, auth, hosts=False)` returns all the variables of a user of that agent. With `hosts`, they name no
    endpoint, so clients call the cloud's real host names, which this server answers as their HTTPS proxy. It connects
    nowhere. The proxy is set in both cases, because some libraries accept no other address for a token endpoint.
    """

    HOSTS = ""
    request_queue_size = 128

    def __init__(self, folder):
        self.folder = folder / type(self).__name__.lower()
        self.folder.mkdir(parents=True)
        self.script = lambda call: Answer()
        self.calls = []
        """The calls that reached the script. `seen` has every request."""
        self.billed = []
        """The cloud's name for the model of each successful answer."""
        self.rejected = []
        """The route, status and body of each request that the cloud itself refused."""
        self.other_hosts = []
        """Hosts that the proxy was asked for and that are not this cloud's."""
        self.denied_models = set()
        self.lifetime = 3600
        """The seconds for which the next token or temporary key is valid."""
        self.issued = {}
        """When each token or temporary key expires."""
        self._certificates, self._contexts, self._lock = Certificates(self.folder), {}, threading.Lock()
        super().__init__(Connection)
        self.url = f"http://{self.address}"
        self.base_env = {
            **NO_METADATA_SERVICE,
            **dict.fromkeys(_AUTHORITY_VARIABLES, str(self._certificates.root)),
            "HTTPS_PROXY": self.url,
            "NO_PROXY": "127.0.0.1",
        }

    def tls_for(self, host):
        with self._lock:
            if host not in self._contexts:
                self._contexts[host] = self._certificates.server(host)
            return self._contexts[host]

    def issue(self, prefix):
        """Return a new token that is valid for `lifetime`."""
        token = prefix + secrets.token_hex(8).upper()
        self.issued[token] = time.time() + self.lifetime
        return token

    def is_live(self, token):
        return self.issued.get(token, 0) > time.time()

    def expire(self):
        """End every token and temporary key now, sooner than their holders were told."""
        self.issued.update(dict.fromkeys(self.issued, 0))

    def ask_script(self, call, billed_as):
        self.calls.append(call)
        answer = self.script(call)
        if answer.status == 200 and answer.verbatim is None:
            self.billed.append(answer.model or billed_as)
        return answer

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def codex_home(self, config):
        """Return the variable that gives Codex this `config.toml`. Codex has no variable that chooses a cloud."""
        return {"CODEX_HOME": str(self.write("codex/config.toml", config).parent)}
