"""The vendors' login and model hosts, as a proxy on loopback that answers for them. It connects nowhere."""

import base64
import json
import threading
import time
from urllib.parse import parse_qsl

from bernstein.features.conformance.replies import Answer, gemini_reply, messages_reply, responses_reply
from tests.support.outside import Certificates, Handler, Server

REFRESHES = ("auth.openai.com/oauth/token", "platform.claude.com/v1/oauth/token", "oauth2.googleapis.com/token")
HOSTS = (
    *(url.partition("/")[0] for url in REFRESHES),
    "chatgpt.com",
    "api.anthropic.com",
    "cloudcode-pa.googleapis.com",
)
_ACCOUNT = {
    "id": "account-1",
    "workspace_backend_origin": "https://chatgpt.com",
    "account_routing_override": "NO_CONSTRAINT",
}
_PAGES = {
    "/accounts/check": {"accounts": [_ACCOUNT]},
    "/tokeninfo": {"expires_in": 3600, "scope": "openid"},
    ":loadCodeAssist": {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "project-1"},
    "/responses": responses_reply("gpt-5.5", Answer())[1],
    "/v1/messages": messages_reply("claude-sonnet-4-6", Answer())[1],
    ":streamGenerateContent": [{"response": gemini_reply("gemini-2.5-flash", Answer())[0]}],
}


def token(name, lifetime=3600):
    account = {"chatgpt_account_id": "account-1", "chatgpt_user_id": "user-1", "chatgpt_plan_type": "plus"}
    claims = {"jti": name, "exp": int(time.time()) + lifetime, "https://api.openai.com/auth": account}
    parts = (b'{"alg":"none"}', json.dumps(claims).encode(), b"dummy")
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class _Handler(Handler):
    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = True
        with self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            _Handler(inner, self.client_address, self.server)

    def do_POST(self):
        url, body = self.headers["host"].removesuffix(":443") + self.path.partition("?")[0], self.body()
        with self.server.lock:
            status, document = self.server.refresh_for(url, body) if url in REFRESHES else self._page(url)
        self.server.seen.append((url, status))
        if not isinstance(document, list):
            return self.answer(status, json.dumps(document).encode(), "application/json")
        events = (
            (f"event: {one['type']}\n" if "type" in one else "") + f"data: {json.dumps(one)}\n\n" for one in document
        )
        return self.answer(status, "".join(events).encode(), "text/event-stream")

    do_GET = do_HEAD = do_POST

    def _page(self, url):
        if self.headers["authorization"].removeprefix("Bearer ") not in self.server.accepted:
            return 401, {"error": {"code": 401, "type": "authentication_error", "message": "unknown token"}}
        if self.headers["upgrade"]:
            return 426, {}
        return next(((200, page) for end, page in _PAGES.items() if url.endswith(end)), (404, {}))


class Vendors(Server):
    """One account, whose refresh token works once. Google's does not change."""

    def __init__(self, folder):
        certificates = Certificates(folder)
        self.tls, self.lock = certificates.server(*HOSTS), threading.Lock()
        self.refresh, self.accepted, self.reused = "dummy-refresh-token-0", [], 0
        super().__init__(_Handler)
        self.env = {"HTTPS_PROXY": f"http://{self.address}", "SSL_CERT_FILE": str(certificates.root)}

    def refresh_for(self, url, body):
        form = json.loads(body) if body.startswith(b"{") else dict(parse_qsl(body.decode()))
        if form.get("refresh_token") != self.refresh:
            self.reused += 1
            return (
                (401, {"error": {"code": "refresh_token_reused"}})
                if "openai" in url
                else (400, {"error": "invalid_grant"})
            )
        self.accepted.append(access := token(f"access-{len(self.accepted)}"))
        tokens = {
            "access_token": access,
            "id_token": token("id"),
            "expires_in": 3600,
            "scope": form.get("scope", "openid"),
        }
        if "google" not in url:
            self.refresh = tokens["refresh_token"] = f"dummy-refresh-token-{len(self.accepted)}"
        return 200, {**tokens, "token_type": "Bearer"}


def expired_login(agent, refresh):
    """Its path below the home folder, and what the agent's own login leaves there."""
    access = token("expired", -60)
    claude = {
        "accessToken": access,
        "refreshToken": refresh,
        "expiresAt": 1,
        "scopes": ["user:inference", "user:profile"],
    }
    codex = {"id_token": token("id"), "access_token": access, "refresh_token": refresh, "account_id": "account-1"}
    return {
        "claude": (".claude/.credentials.json", {"claudeAiOauth": claude, "mcpOAuth": {"token": "of-another-service"}}),
        "codex": (
            ".codex/auth.json",
            {"OPENAI_API_KEY": None, "tokens": codex, "last_refresh": "2020-01-01T00:00:00Z"},
        ),
        "gemini": (".gemini/oauth_creds.json", {"access_token": access, "refresh_token": refresh, "expiry_date": 1}),
    }[agent]


def log_in(project, vendors, agent):
    name, document = expired_login(agent, vendors.refresh)
    (path := project.base / "home" / name).parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))
    project.env |= vendors.env
    return path


OWN_LOGIN = {
    "file": ".claude/.credentials.json",
    "hosts": ["api.anthropic.com"],
    "refresh_host": "platform.claude.com",
    "refresh_token": "claudeAiOauth.refreshToken",
    "refreshed": ["claudeAiOauth.accessToken", "claudeAiOauth.expiresAt"],
}


def configure_own_login(project, **settings):
    """Set up an agent of the user's own, whose login is copied into its sandbox."""
    mine = {"command": ["claude"], "provider": "anthropic", "reader": "claude", "login": OWN_LOGIN}
    project.configure(agents={"mine": mine}, **settings)
    project("trust", code=0)
