"""Stand-ins on loopback for Amazon Bedrock, Google Vertex AI and Azure. `server.Cloud` describes what they share."""

from tests.support.clouds.azure import Azure
from tests.support.clouds.bedrock import Bedrock
from tests.support.clouds.server import FailingStream
from tests.support.clouds.vertex import Vertex

__all__ = ["Azure", "Bedrock", "FailingStream", "Vertex"]
