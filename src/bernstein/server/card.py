"""The server's signed card, its public keys, and `/llms.txt`. Anyone may read them.

The card has no attempt's extension, so it never verifies as an attempt's card. Nothing of a request is signed: its
address is the socket's own, and not the Host header.
"""

from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from bernstein import __version__
from bernstein.crypto.canonical import jcs
from bernstein.crypto.jws import sign_detached
from bernstein.errors import BernsteinError, RequestError
from bernstein.evidence.records.network import authority
from bernstein.identity.key_history import Signers
from bernstein.identity.keyring import Keyring
from bernstein.server.dependencies import Json, Served, Service

router = APIRouter(tags=["card"])
EXTENSION = "urn:bernstein:server:1"
BINDING = "urn:bernstein:task-api:1"
_ABOUT = (
    "Runs CLI coding agents on one git repository, under a policy gate and an audit log. "
    "It takes tasks over its own HTTP API, and does not speak the A2A message protocol."
)
_TOKEN = "The operator's token gives commands. The reviewers' token only reads."  # noqa: S105
_SKILLS = {
    "tasks": ("Run tasks", "POST /tasks gives a task to an agent. Work that fails its checks does not land."),
    "status": ("Report status", "GET /status gives tasks, agents and cost."),
    "events": ("Stream the log", "GET /events gives the audit log's records as server-sent events."),
}
_COMMON = {
    "name": "bernstein",
    "description": _ABOUT,
    "version": __version__,
    "defaultInputModes": ["application/json"],
    "defaultOutputModes": ["application/json"],
    "skills": [{"id": key, "name": name, "description": text, "tags": [key]} for key, (name, text) in _SKILLS.items()],
}


def _signers(service: Service) -> Signers:
    # An old view could name a key that has been revoked since. The cause is not for strangers.
    if (view := service.board.refresh()).problem:
        raise RequestError(503, "the log cannot be followed, so its keys are not known. GET /status says why.")
    return view.signers


def _keys(service: Service) -> Keyring:
    signers = _signers(service)
    try:
        return signers.private_keys()
    except (BernsteinError, OSError) as error:
        raise RequestError(503, "the card's key cannot be read. The operator can run `bernstein doctor`.") from error


def _url(request: Request) -> str:
    return f"http://{authority(*request.scope['server'])}"


def _endpoints(request: Request) -> list[dict[str, str]]:
    return [
        {"method": method.upper(), "path": path, "summary": operation["summary"]}
        for path, methods in request.app.openapi()["paths"].items()
        for method, operation in methods.items()
    ]


@router.get("/.well-known/agent-card.json")
def agent_card(service: Served, request: Request) -> Json:
    """An A2A 1.0 AgentCard. It holds no empty value, since A2A libraries strip those before they verify."""
    keys, url = _keys(service), _url(request)
    card: dict[str, Any] = {
        **_COMMON,
        "documentationUrl": f"{url}/openapi.json",
        "supportedInterfaces": [{"url": url, "protocolBinding": BINDING, "protocolVersion": "1.0"}],
        "capabilities": {"extensions": [{"uri": EXTENSION, "params": {"log": keys.origin}}]},
    }
    if service.access.required:
        card["securitySchemes"] = {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer", "description": _TOKEN}}}
        card["securityRequirements"] = [{"schemes": {"bearer": {"list": [who]}}} for who in service.access.tokens]
    token = sign_detached(jcs(card), keys.card, {"kid": keys.card_jwk["kid"], "typ": "JOSE"})
    protected, _, signature = token.partition("..")
    return Json(card | {"signatures": [{"protected": protected, "signature": signature}]})


@router.get("/.well-known/agent.json")
def original_card(service: Served, request: Request) -> Json:
    """The card in the original Bernstein's shape."""
    keys, url, required = _keys(service), _url(request), service.access.required
    card = {
        **_COMMON,
        "protocolVersion": "1.0",
        "url": url,
        "documentationUrl": f"{url}/openapi.json",
        "supportedInterfaces": ["HTTP+JSON"],
        "securitySchemes": [
            {"id": "bearer", "type": "http", "scheme": "Bearer", "description": _TOKEN, "required": required}
        ],
        "capabilities": [{"name": key, "description": text} for key, (_, text) in _SKILLS.items()],
        "authentication": {"schemes": ["Bearer"] * required},
        "endpoints": _endpoints(request),
    }
    header = {"kid": keys.card_jwk["kid"], "typ": "agent-card+jws"}
    return Json(card | {"signatures": [{**header, "alg": "EdDSA", "jws": sign_detached(jcs(card), keys.card, header)}]})


@router.get("/.well-known/agent.json/keys")
def card_key(service: Served) -> Json:
    """The key that signs cards now."""
    return Json({"keys": [key for key in _signers(service).current.document["jwks"]["keys"] if key["alg"] == "EdDSA"]})


@router.get("/.well-known/jwks.json")
def public_keys(service: Served) -> Json:
    """Those of `keys export`: also the session tokens' key, and earlier card keys that are not revoked."""
    return Json(_signers(service).export()["jwks"])


@router.get("/llms.txt", response_class=PlainTextResponse)
def guide_for_models(service: Served, request: Request) -> str:
    access = f"Send `Authorization: Bearer TOKEN`. {_TOKEN}" if service.access.required else "No token is needed."
    lines = [
        f"# Bernstein\n\n> {_ABOUT}\n\n{access} For tools over MCP, start `bernstein mcp` in the repository.\n",
        *(f"- `{one['method']} {one['path']}`: {one['summary']}" for one in _endpoints(request)),
        "\n## Docs\n",
        "- [OpenAPI](/openapi.json): every route, with its body and its errors",
        "- [Card](/.well-known/agent-card.json): signed with a key from /.well-known/jwks.json",
    ]
    return "\n".join(lines) + "\n"
