"""The credentials of Amazon, Google and Microsoft, which come from each cloud's own library."""

import importlib.util
from collections.abc import Mapping

from bernstein.errors import UsageError
from bernstein.gateway.accounts.credentials import OutgoingRequest, RenewableCredential, TokenServices, bearer
from bernstein.gateway.accounts.programs import fetch_from_library

_MODULE_BY_EXTRA = {"bedrock": "botocore", "vertex": "google.auth", "azure-openai": "azure.identity"}


def require_extra(extra: str, cloud: str) -> None:
    """Check that a cloud's library is installed.

    Raises:
        UsageError: It is not.
    """
    try:
        is_installed = importlib.util.find_spec(_MODULE_BY_EXTRA[extra]) is not None
    except ModuleNotFoundError:  # the library's namespace package is missing too
        is_installed = False
    if not is_installed:
        raise UsageError(
            f"{cloud} needs the extra `{extra}`. Nothing was sent to any other provider. "
            f"Install Bernstein again, with [{extra}] after its path or URL."
        )


class AwsSignature(RenewableCredential):
    """Signs each request with SigV4, using whichever credentials the AWS SDK finds."""

    def __init__(self, variables: Mapping[str, str], service: str, region: str) -> None:
        super().__init__("your AWS credentials")
        self._variables, self._service, self._region = variables, service, region
        self._keys: dict[str, str] = {}

    @property
    def secrets(self) -> list[str]:
        return list(self._keys.values())

    async def _renew(self, services: TokenServices, *, was_rejected: bool) -> float:
        # The agents' SDKs take the region of their token services from AWS_REGION, which botocore does not read.
        variables = {"AWS_DEFAULT_REGION": self._region, **self._variables}
        self._keys, expires_at = await fetch_from_library(services, "aws", "", variables)
        return expires_at

    def headers(self, request: OutgoingRequest) -> Mapping[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        # Other headers stay unsigned, since a company's proxy may rewrite them.
        signed = {name: value for name, value in request.headers.items() if name.startswith(("content-type", "x-amz"))}
        message = AWSRequest(request.method, request.url, signed, request.body)
        SigV4Auth(Credentials(**self._keys), self._service, self._region).add_auth(message)
        return {name.lower(): value for name, value in message.headers.items()}


class GoogleToken(RenewableCredential):
    """An access token from Google's application default credentials."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        require_extra("vertex", "Google Vertex AI")
        super().__init__("your Google application default credentials")
        self._variables = variables

    async def _renew(self, services: TokenServices, *, was_rejected: bool) -> float:
        scope = "https://www.googleapis.com/auth/cloud-platform"
        fields, expires_at = await fetch_from_library(services, "google", scope, self._variables)
        self._headers = bearer(fields["token"])
        if fields["quota_project"]:
            self._headers["x-goog-user-project"] = fields["quota_project"]
        return expires_at


class EntraToken(RenewableCredential):
    """An access token from Microsoft Entra ID, by whichever way of signing in Azure's SDK finds."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        require_extra("azure-openai", "Azure with no API key")
        super().__init__("your Microsoft Entra sign-in")
        self._variables = variables

    async def _renew(self, services: TokenServices, *, was_rejected: bool) -> float:
        scope = "https://cognitiveservices.azure.com/.default"
        fields, expires_at = await fetch_from_library(services, "entra", scope, self._variables)
        self._headers = bearer(fields["token"])
        return expires_at
