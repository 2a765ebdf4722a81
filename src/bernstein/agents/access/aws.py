"""The region and the credential with which any agent reaches Amazon Bedrock."""

from bernstein.agents.access.variables import Variables
from bernstein.errors import UsageError
from bernstein.gateway.accounts.account import checked_region
from bernstein.gateway.accounts.clouds import AwsSignature, require_extra
from bernstein.gateway.accounts.credentials import Credential

BEARER_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"


def aws_region(variables: Variables) -> str:
    """Return the region as the AWS SDKs find it: in a variable, or else in the profile, or else their default.

    Raises:
        UsageError: The library is missing, the profile does not exist, or the region is malformed.
    """
    require_extra("bedrock", "Amazon Bedrock")
    if source := variables.first_set("AWS_REGION", "AWS_DEFAULT_REGION"):
        return checked_region(source, variables[source])
    import botocore.exceptions
    import botocore.session

    session = botocore.session.Session(profile=variables["AWS_PROFILE"] or None)
    for setting, name in (("config_file", "AWS_CONFIG_FILE"), ("credentials_file", "AWS_SHARED_CREDENTIALS_FILE")):
        if variables[name]:
            session.set_config_variable(setting, variables[name])
    try:
        return checked_region("your AWS profile", session.get_scoped_config().get("region") or "us-east-1")
    except botocore.exceptions.BotoCoreError as error:
        raise UsageError(f"your AWS configuration cannot be used ({error}). Fix it, or set AWS_PROFILE.") from error


def aws_credential(variables: Variables, service: str, region: str) -> Credential:
    """Return Bedrock's API key if there is one, and otherwise a signature for this service."""
    return variables.credential((BEARER_VARIABLE, None)) or AwsSignature(variables.values, service, region)
