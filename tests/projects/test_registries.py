"""The loopback registries speak their protocols well enough for the real clients, with a password too."""

import os
import subprocess

import pytest

from tests.projects.catalog import TOOLCHAINS
from tests.support.outside import Certificates
from tests.support.registries import Registries, write_greeting

pytestmark = pytest.mark.projects

FETCHES = {
    "go": "go mod init example.com/user && go get example.com/greeting && grep -r hello ~/go/pkg/mod",
    "cargo": "cargo init --name user && cargo add greeting && cargo fetch && grep -r hello ~/.cargo/registry/src",
}


@pytest.mark.parametrize("client", FETCHES)
@pytest.mark.parametrize("password", ["secret", "wrong"])
def test_a_client_gets_a_package_only_with_the_password(tmp_path, client, password):
    authority, folder = Certificates(tmp_path), tmp_path / "user"
    folder.mkdir()
    env = {"PATH": f"{TOOLCHAINS}:{os.defpath}", "HOME": tmp_path / "home"}
    env |= {"SSL_CERT_FILE": authority.root, "CARGO_HTTP_CAINFO": authority.root}
    packages, tls = write_greeting(tmp_path / "packages"), authority.server("localhost")
    with Registries(packages, ("ann", password), tls, host="localhost") as registries:
        registries.configure(env["HOME"])
        registries.authorization = "Basic YW5uOnNlY3JldA=="  # ann:secret
        done = subprocess.run(["sh", "-c", FETCHES[client]], cwd=folder, env=env, capture_output=True, text=True)

    if password == "secret":
        assert done.returncode == 0, done.stderr
    else:
        assert done.returncode != 0 and "401" in done.stderr, done.stderr
