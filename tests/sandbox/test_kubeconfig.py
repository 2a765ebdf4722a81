import http.server
import json
import socket
import threading

import pytest
import yaml

from bernstein.sandbox.kubernetes.api import MANIFESTS
from bernstein.sandbox.kubernetes.network_probe import egress_policy_gap
from tests.support.project import step

FLAGS = ("--sandbox", "kubernetes", "--image", "any")
PLUGIN = {"exec": {"apiVersion": "v1", "command": "sh", "args": ["-c", "echo no session >&2; exit 3"]}}


def settings(port, **context):
    return {
        "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{port}"}}],
        "users": [{"name": "u", "user": {"token": "SECRET"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u", **context}}],
        "current-context": "x",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda port: None, "there is no kubeconfig at"),
        (lambda port: "token: SECRET: [", "not valid YAML"),
        (lambda port: "- SECRET", "the kubeconfig cannot be used"),
        (lambda port: json.dumps(settings(port, namespace="../other")), "cannot be the name of a namespace"),
        (lambda port: json.dumps(settings(port)), "cannot be reached"),
        (
            lambda port: json.dumps(settings(port) | {"users": [{"name": "u", "user": PLUGIN}]}),
            "its credential plugin failed. Log in again: exec: process returned 3",
        ),
    ],
)
def test_a_cluster_that_cannot_be_used_is_refused_before_the_run_with_no_secret_shown(project, text, cause):
    project.env["KUBECONFIG"] = str(file := project.base / "kubeconfig")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if content := text(deaf.getsockname()[1]):
            file.write_text(content)
        done = project.run(step("a", "touch a"), flags=FLAGS, code=2)
    assert (cause in done.err, "SECRET" in done.text, project.records("run.started")) == (True, False, []), done.err


def test_the_cluster_is_the_one_that_kubectl_would_use_and_it_gets_no_other_password(project):
    class Stranger(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            seen.add((self.path.split("/")[4], self.headers["authorization"]))
            self.rfile.read(int(self.headers["content-length"] or 0))
            self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n[]")

        do_DELETE = do_POST

    seen, files = set(), [project.base / name for name in ("first", "second")]
    (netrc := project.base / "netrc").write_text("default login me password SECRET\n")
    project.env |= {"KUBECONFIG": ":".join(map(str, files)), "NETRC": str(netrc)}
    with http.server.HTTPServer(("127.0.0.1", 0), Stranger) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for file in files:
            text = json.dumps(settings(server.server_port, namespace=file.name) | {"users": []}, indent=1)
            text = text.replace('"x"', f'"{file.name}"').replace("https", "http")
            file.write_text(text, encoding="utf-8-sig", newline="\r\n")
        done = project.run(step("a", "touch a"), flags=FLAGS, code=2)
        server.shutdown()
    assert (seen, "is no Kubernetes cluster" in done.err) == ({("first", None)}, True), done.err


@pytest.mark.parametrize(
    ("change", "closed"),
    [
        ({}, True),
        ({"policyTypes": ["Ingress"]}, False),
        ({"podSelector": {"matchLabels": {"bernstein-run": "only-the-probes"}}}, False),
        ({"egress": [{}]}, False),
    ],
)
def test_no_network_is_claimed_unless_a_policy_denies_every_pod_egress(change, closed):
    policies = [each for each in yaml.safe_load_all(MANIFESTS.read_text()) if each["kind"] == "NetworkPolicy"]
    policies[0]["spec"] |= change
    assert (egress_policy_gap(policies) is None) == closed
