import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.support.frozen import FrozenProject
from tests.support.mutations import OpenBundle
from tests.support.verify_page import browser, verify_page  # noqa: F401


class Regulated:
    """The frozen run that a person approved, with the example's own key, so that a test can sign changes to it."""

    def __init__(self, base):
        self.project = FrozenProject(base, "regulated")
        self.trust = self.project.trust
        [self.bundle] = self.project.bundles().values()
        self.key = load_pem_private_key((self.project.key_dir / "checkpoint.key").read_bytes(), None)

    def opened(self):
        return OpenBundle(self.bundle.read_bytes(), self.key)


@pytest.fixture(scope="session")
def regulated(tmp_path_factory):
    return Regulated(tmp_path_factory.mktemp("regulated"))
