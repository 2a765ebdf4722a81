"""Serves the server's signed card, its public keys, and `/llms.txt`, none of which needs a token.

The card lacks the extension that an attempt's card has, so it never verifies as one. Nothing from a request is signed:
the card's address comes from the socket, and not from the Host header.
"""

from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from bernstein import __version__
from bernstein.api.serving.access import authority
from bernstein.api.serving.card_keys import ServerCardSigner, all_public_jwks, current_card_jwks
from bernstein.server.dependencies import CurrentService, JsonResponse

router = APIRouter(tags=["card"])
EXTENSION = "urn:bernstein:server:1"
BINDING = "urn:bernstein:task-api:1"
_ABOUT = (
    "Runs CLI coding agents on one git repository, under a policy gate and an audit log. "
    "It takes tasks over its own HTTP API, and does not speak the A2A message protocol."
)
_TOKEN_DESCRIPTION = "The operator's token gives commands. The reviewers' token only reads."  # noqa: S105
_SKILLS = {
    "tasks": ("Run tasks", "POST /tasks gives a task to an agent. Work that fails its checks does not land."),
    "status": ("Report status", "GET /status gives tasks, agents and cost."),
    "events": ("Stream the log", "GET /events gives the audit log's records as server-sent events."),
}
_COMMON_CARD_FIELDS = {
    "name": "bernstein",
    "description": _ABOUT,
    "version": __version__,
    "defaultInputModes": ["application/json"],
    "defaultOutputModes": ["application/json"],
    "skills": [{"id": key, "name": name, "description": text, "tags": [key]} for key, (name, text) in _SKILLS.items()],
}


def _url(request: Request) -> str:
    return f"http://{authority(*request.scope['server'])}"


def _endpoints(request: Request) -> list[dict[str, str]]:
    return [
        {"method": method.upper(), "path": path, "summary": operation["summary"]}
        for path, methods in request.app.openapi()["paths"].items()
        for method, operation in methods.items()
    ]


@router.get("/.well-known/agent-card.json")
def agent_card(service: CurrentService, request: Request) -> JsonResponse:
    """Return the server's A2A 1.0 AgentCard. It holds no empty value, since A2A libraries strip those to verify."""
    signer = ServerCardSigner(service.projection)
    url = _url(request)
    card: dict[str, Any] = {
        **_COMMON_CARD_FIELDS,
        "documentationUrl": f"{url}/openapi.json",
        "supportedInterfaces": [{"url": url, "protocolBinding": BINDING, "protocolVersion": "1.0"}],
        "capabilities": {"extensions": [{"uri": EXTENSION, "params": {"log": signer.log_origin}}]},
    }
    if service.access.required:
        card["securitySchemes"] = {
            "bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer", "description": _TOKEN_DESCRIPTION}}
        }
        card["securityRequirements"] = [{"schemes": {"bearer": {"list": [holder]}}} for holder in service.access.tokens]
    protected, _, signature = signer.sign(card, "JOSE").partition("..")
    return JsonResponse(card | {"signatures": [{"protected": protected, "signature": signature}]})


@router.get("/.well-known/agent.json")
def original_card(service: CurrentService, request: Request) -> JsonResponse:
    """Return the server's card in the original Bernstein's format."""
    signer = ServerCardSigner(service.projection)
    url = _url(request)
    required = service.access.required
    card = {
        **_COMMON_CARD_FIELDS,
        "protocolVersion": "1.0",
        "url": url,
        "documentationUrl": f"{url}/openapi.json",
        "supportedInterfaces": ["HTTP+JSON"],
        "securitySchemes": [
            {
                "id": "bearer",
                "type": "http",
                "scheme": "Bearer",
                "description": _TOKEN_DESCRIPTION,
                "required": required,
            }
        ],
        "capabilities": [{"name": key, "description": text} for key, (_, text) in _SKILLS.items()],
        "authentication": {"schemes": ["Bearer"] if required else []},
        "endpoints": _endpoints(request),
    }
    jws_type = "agent-card+jws"
    signature = {"kid": signer.key_id, "typ": jws_type, "alg": "EdDSA", "jws": signer.sign(card, jws_type)}
    return JsonResponse(card | {"signatures": [signature]})


@router.get("/.well-known/agent.json/keys")
def card_key(service: CurrentService) -> JsonResponse:
    """Return the public key that signs cards now."""
    return JsonResponse(current_card_jwks(service.projection))


@router.get("/.well-known/jwks.json")
def public_keys(service: CurrentService) -> JsonResponse:
    """Return the keys of `keys export`: the card keys that are not revoked, and the session tokens' key."""
    return JsonResponse(all_public_jwks(service.projection))


@router.get("/llms.txt", response_class=PlainTextResponse)
def guide_for_models(service: CurrentService, request: Request) -> str:
    """Return a short guide to this server, for a language model."""
    access = (
        f"Send `Authorization: Bearer TOKEN`. {_TOKEN_DESCRIPTION}"
        if service.access.required
        else "No token is needed."
    )
    lines = [
        f"# Bernstein\n\n> {_ABOUT}\n\n{access} For tools over MCP, start `bernstein mcp` in the repository.\n",
        *(f"- `{endpoint['method']} {endpoint['path']}`: {endpoint['summary']}" for endpoint in _endpoints(request)),
        "\n## Docs\n",
        "- [OpenAPI](/openapi.json): every route, with its body and its errors",
        "- [Card](/.well-known/agent-card.json): signed with a key from /.well-known/jwks.json",
    ]
    return "\n".join(lines) + "\n"
