"""The scripted model as an agent's own server: one that wants no key, and one that wants a client certificate."""

import pytest

from tests.support.model import KEYS, ScriptedModel
from tests.support.outside import Certificates


@pytest.fixture
def keyless_model():
    with ScriptedModel() as server:

        class Keyless(server.RequestHandlerClass):
            def _has_key(self):
                return True

        server.RequestHandlerClass = Keyless
        yield server
        server.shutdown()


@pytest.fixture
def company_model(tmp_path):
    (folder := tmp_path / "certificates").mkdir()
    certificates = Certificates(folder)
    with ScriptedModel(certificates.server("localhost", mutual=True)) as server:
        server.clm = {
            "CLM_ENDPOINT": f"https://localhost:{server.server_address[1]}",
            "CLM_TOKEN": KEYS["openai"],
            "CLM_MODEL": "house-model",
            "CLM_CERT_FILE": str(certificates.issue("client")),
            "CLM_CA_FILE": str(certificates.root),
        }
        yield server
        server.shutdown()
