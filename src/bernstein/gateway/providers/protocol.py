"""What the gateway needs to know about one model provider."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from bernstein.evidence.records.environment import Cloud, Endpoint
from bernstein.evidence.records.manifest import Provider
from bernstein.gateway.providers.json_fields import JsonObject
from bernstein.gateway.providers.replies import ReplyParser
from bernstein.gateway.tools.protocol import ToolFormat


@dataclass(frozen=True)
class Route:
    """A path of a provider's API that the gateway forwards."""

    path: str
    is_free: bool = False
    """Whether the route runs no model, as when it only counts a request's tokens."""
    model: str | None = None
    """The model, if the path names it. Otherwise the request's body does. It is empty if the route is about none."""
    method: str = "POST"
    lists_models: bool = False
    compacts: bool = False
    """Whether the reply is a shorter form of the conversation, so that the tool calls in it are old ones."""


MODEL_LIST = Route("/v1/models", is_free=True, model="", method="GET", lists_models=True)


@dataclass(frozen=True)
class Vocabulary:
    """The fields, headers and error codes that a provider defines.

    The gateway applies every provider's vocabulary to every call. A compatible server, such as OpenRouter or LiteLLM,
    takes one provider's fields on another's route, and passes on the errors of whichever provider is behind it.
    """

    query_parameters: tuple[str, ...] = ()
    """Regular expressions for the `name=value` pairs that may be passed on from the agent's query string."""
    request_headers: tuple[str, ...] = ()
    """Regular expressions for the agent's headers that are passed on."""
    reply_headers: tuple[str, ...] = ()
    """Regular expressions for the reply's headers that are passed back."""
    server_side_features: tuple[str, ...] = ()
    """Top-level request fields that make the provider reach the network, run another model or read stored data."""
    harmless_fields: tuple[str, ...] = ()
    """The top-level request fields that are known only to shape the reply."""
    output_limit_fields: tuple[str, ...] = ()
    """The request fields that limit the tokens of one reply."""
    reply_count_fields: tuple[str, ...] = ()
    """The request fields that ask for several replies."""
    nested_options: Callable[[JsonObject], Iterable[tuple[str, Any]]] = lambda _request: ()
    """Returns the options, such as an output limit, that a request holds below its top level."""
    account_error_codes: tuple[str, ...] = ()
    """Regular expressions for the error codes of a bad key or a spent account. Waiting does not fix these errors."""
    account_error_messages: tuple[str, ...] = ()
    """How the messages of such errors begin, where they have no code."""
    status_by_error_code: Mapping[str, int] = field(default_factory=dict)
    """The status that each kind of error inside a stream would have had, had it come before the stream."""
    oversized_request_messages: tuple[str, ...] = ()
    """How the messages begin that have a rate limit's status although the request could never succeed."""
    waits_in_headers: Callable[[Mapping[str, str], float], Iterable[float]] = lambda _headers, _now: ()
    """Returns the seconds until each exhausted rate limit resets, from a reply's headers and the current time."""
    waits_in_body: Callable[[bytes, float], Iterable[float]] = lambda _body, _now: ()
    """The same as `waits_in_headers`, from an error's body."""


class ModelProvider(Protocol):
    """One provider's API: its credentials, routes, requests and replies."""

    name: Provider
    cloud: Cloud | None = None
    default_url: str
    url_variable: str
    """The variable that names a base URL, both in Bernstein's environment and in an agent's."""
    base_path: str = ""
    """The start of each route that this provider's clients expect to be part of the base URL, such as `/v1`."""
    key_variable: str
    key_header: str | None = None
    """The header that carries the key. If there is none, the key is sent as a bearer token."""
    bearer_token_variable: str | None = None
    """The variable of a bearer token that companies' gateways take in place of a key."""
    subscription_variable: str | None = None
    """The variable of a subscription's long-lived token, which the gateway can send like a key."""
    price_table_id: str
    """The provider's id in the genai-prices table."""
    vocabulary: Vocabulary
    set_up_error_statuses: tuple[int, ...] = ()
    """The further statuses with which it says that the account may not use a model, or does not have it."""

    def find_route(self, path: str) -> Route | None:
        """Return the route at this path, or None if the gateway must not forward it."""

    def upstream_path(self, route: Route, model: str) -> str:
        """Return what follows the server's base URL in a request for this route and model."""
        return route.path.removeprefix(self.base_path)

    def region_of(self, host: str) -> str:
        """Return the region that one of the provider's host names stands for, or nothing."""
        return ""

    def routed_to(self, model: str) -> str:
        """Return the area in which the model may run, if its name lets it leave the endpoint's region."""
        return ""

    def plain_model_name(self, model: str) -> str:
        """Return the maker's own name for a model that a cloud spells differently."""
        return model

    def priced_names(self, requested: str, answered: str) -> tuple[str, ...]:
        """Return the names under which to look for the price of a call, best first."""
        return (answered,)

    def has_regional_surcharge(self, endpoint: Endpoint, model: str) -> bool:
        """Return whether the model costs a tenth more than its list price at this endpoint."""
        return False

    def model_request_in(self, route: Route, body: JsonObject) -> JsonObject:
        """Return the part of a body that the model is given, if the API wraps it.

        Raises:
            ValueError: The wrapping is malformed.
        """
        return body

    def unknown_blocks(self, request: JsonObject) -> Iterable[str]:
        """Name each kind of item or block in the conversation that is not known to be plain content."""

    def model_list_request(self, *, subscription: bool) -> tuple[str, dict[str, str]]:
        """Return the path and headers of a GET request that lists the models, which tests a key at no cost."""

    def server_side_tools(self, request: JsonObject, model: str) -> Iterable[str]:
        """Name each tool in the request that would run at the provider, where no sandbox confines it.

        Raises:
            ValueError: The request is ambiguous, so the policy gate cannot judge it.
        """

    def with_usage_reporting(self, route: Route, request: JsonObject) -> JsonObject | None:
        """Return the request changed so that its reply reports token usage, or None if the reply already will."""
        return None

    def deployed_name(self, model: str) -> str:
        """Return the name to send for a model that an agent has written with a prefix for this cloud."""
        return model

    def reply_parser(self, route: Route, model: str) -> ReplyParser:
        """Return a new parser for the reply to one request for this model."""

    def tool_format(self, route: Route) -> ToolFormat:
        """Return a new reader of the tool calls in one request on this route, or in one reply."""
