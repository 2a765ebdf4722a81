"""Reads what an agent's model request asks for, so that the policy gate and the budget can judge it."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from urllib.parse import parse_qs

from bernstein.gateway.providers.json_fields import JsonObject, object_without_duplicates
from bernstein.gateway.providers.protocol import ModelProvider, Route
from bernstein.gateway.providers.registry import PROVIDERS, VOCABULARIES
from bernstein.text.display import one_line

ACCEPTED_FIELDS_VARIABLE = "BERNSTEIN_ACCEPTED_FIELDS"
"""Lists, with commas, the further request fields and types of blocks that the operator knows to be harmless."""

_MAX_JSON_PARTS = 2_000_000
_MAX_LISTED_TOOLS = 20
_MAX_OUTPUT_TOKENS = 10**7
_MAX_REPLIES = 128
_SEARCHING_MODEL = re.compile(r"(^|[-/])(search|deep-research|sonar)($|-)|:online$", re.IGNORECASE)
"""The names of models that search the web although the request has no tool for it."""

_KEY_HEADERS = ["api-key", *(provider.key_header for provider in PROVIDERS.values() if provider.key_header)]
_FORWARDED_HEADER = re.compile(
    "|".join(["accept", "user-agent", *(name for vocabulary in VOCABULARIES for name in vocabulary.request_headers)])
)
_FORWARDED_QUERY = re.compile("|".join(pair for vocabulary in VOCABULARIES for pair in vocabulary.query_parameters))
_HARMLESS_FIELDS = {name for vocabulary in VOCABULARIES for name in vocabulary.harmless_fields}
_SERVER_SIDE_FEATURES = {name for vocabulary in VOCABULARIES for name in vocabulary.server_side_features}
_OUTPUT_LIMIT_FIELDS = {name for vocabulary in VOCABULARIES for name in vocabulary.output_limit_fields}
_REPLY_COUNT_FIELDS = {name for vocabulary in VOCABULARIES for name in vocabulary.reply_count_fields}


@dataclass(frozen=True)
class ModelRequest:
    """An agent's request, and what it asks of the provider."""

    body: bytes
    """The body to send to the provider."""
    model: str
    server_side_tools: tuple[str, ...] = ()
    """The tools and features that would run at the provider. The log calls them `provider_tools`."""
    unknown_fields: tuple[str, ...] = ()
    """The fields and the types of blocks that are known neither to be harmless nor to be server-side tools."""
    max_output_tokens: int | None = None
    """The limit over all the replies that are asked for, if the request sets one."""
    usage_added: bool = False
    """Whether the gateway changed the body to ask for usage, so that the agent does not expect the extra event."""


def presented_token(headers: Mapping[str, str], query: str) -> str:
    """Return the session token, from any place where some provider's client puts its key."""
    in_key_header = next(filter(None, map(headers.get, _KEY_HEADERS)), "")
    bearer = headers.get("authorization", "").partition(" ")[2].strip()
    return in_key_header or parse_qs(query).get("key", [""])[0] or bearer


def forwarded_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the agent's headers that may be sent to the provider."""
    return {name: value for name, value in headers.items() if _FORWARDED_HEADER.fullmatch(name) and value.isascii()}


def forwarded_query(query: str) -> str:
    """Return the part of the agent's query that may be sent to the provider."""
    return "&".join(pair for pair in query.split("&") if _FORWARDED_QUERY.fullmatch(pair))


def read_request(
    provider: ModelProvider,
    route: Route,
    body: bytes,
    accepted_fields: Collection[str] = (),
    read_conversation: Callable[[JsonObject], bool] = lambda _request: False,
) -> ModelRequest:
    """Parse a request's body, and return what it asks for. The operator vouches for the `accepted_fields`.

    `read_conversation` may change the conversation in place, and returns whether it did.

    Raises:
        ValueError: The body is not a JSON object within the limits, or it is unclear which model it is for.
    """
    if route.method == "GET":
        return ModelRequest(b"", "")
    if sum(map(body.count, (b"[", b"{", b","))) > _MAX_JSON_PARTS:
        raise ValueError(f"it has more than the limit of {_MAX_JSON_PARTS} brackets and commas")
    try:
        document = json.loads(body.decode(), object_pairs_hook=object_without_duplicates)
        if not isinstance(document, dict):
            raise ValueError("it is not a JSON object")
        request = provider.model_request_in(route, document)
        model = request.get("model") if route.model is None else route.model
        if not isinstance(model, str):
            raise ValueError("it names no model")
        tools = set(provider.server_side_tools(request, model))
        unknown = {name for name, value in request.items() if value is not None} - _HARMLESS_FIELDS
        unknown = unknown.union(provider.unknown_blocks(request)).difference(_SERVER_SIDE_FEATURES, accepted_fields)
        is_restored = read_conversation(request)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    tools |= {name for name in _SERVER_SIDE_FEATURES if request.get(name) not in (None, False, [])}
    if _SEARCHING_MODEL.search(model):
        tools.add("web_search")
    with_usage = provider.with_usage_reporting(route, request)
    changed_request = with_usage or (document if is_restored else None)
    if (deployed_name := provider.deployed_name(model)) != model:
        model, changed_request = deployed_name, {**(with_usage or request), "model": deployed_name}
    return ModelRequest(
        body=json.dumps(changed_request).encode() if changed_request else body,
        model=one_line(model),
        server_side_tools=tuple(sorted(tools))[:_MAX_LISTED_TOOLS],
        unknown_fields=tuple(one_line(name, 60) for name in sorted(unknown)[:_MAX_LISTED_TOOLS]),
        max_output_tokens=_max_output_tokens(request),
        usage_added=with_usage is not None,
    )


def _max_output_tokens(request: JsonObject) -> int | None:
    """Return the largest limit that any field sets, since a server may obey any one of them."""
    options = [
        *request.items(),
        *(option for vocabulary in VOCABULARIES for option in vocabulary.nested_options(request)),
    ]

    def largest(names: Collection[str]) -> int:
        return max((value for name, value in options if name in names and type(value) is int), default=0)

    limit = min(largest(_OUTPUT_LIMIT_FIELDS), _MAX_OUTPUT_TOKENS)
    replies = min(max(largest(_REPLY_COUNT_FIELDS), 1), _MAX_REPLIES)
    return limit * replies if limit > 0 else None
