"""An agent that calls its vendor itself gets a placeholder, and the proxy puts its key in outside the sandbox."""

import base64
import json

import pytest

from tests.support.outside import Certificates, OwnProxyHandler, Server
from tests.support.project import python, step

KEY = "sk-dummy-own-key-0123456789"


class Vendor(OwnProxyHandler):
    """Repeats all that it was sent, and then echoes a WebSocket's bytes. It is its own HTTPS proxy."""

    def do_POST(self):
        seen = {name.lower(): value for name, value in self.headers.items()} | {"path": self.path}
        self.server.seen.append(seen | {"body": self.body().decode()})
        if self.headers["upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 OK\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n")
            self.wfile.write(self.rfile.read(4) + KEY.encode())
            self.close_connection = True
        else:
            self.answer(200, json.dumps(self.server.seen[-1]).encode())

    do_GET = do_POST


@pytest.fixture
def vendor(project):
    certificates = Certificates(project.base)
    with Server(Vendor) as server:
        server.tls = certificates.server("vendor.example", "other.example")
        project.env |= {"HTTPS_PROXY": f"http://{server.address}", "SSL_CERT_FILE": str(certificates.root)}
        yield server


def run(project, code, value=KEY, **own_key):
    project.env["OWN_KEY"] = value
    own_key |= {"variables": ["OWN_KEY"], "hosts": ["vendor.example"]}
    project.configure(agents={"mine": {"command": ["bash", "agent.sh"], "own_key": own_key}})
    project("trust", code=0)
    prelude = (
        "import base64, http.client, json, os, urllib.request as u\nkey = os.environ['OWN_KEY']\nout = open('a', 'w')"
    )
    return project.run(step("a", python(f"{prelude}\n{code}")), flags=("--allow-network", "other.example"))


def test_the_key_is_put_only_where_credentials_go_and_only_for_the_vendor_and_never_comes_back(project, vendor):
    code = """
basic = 'Basic ' + base64.b64encode(f'me:{key}'.encode()).decode()
for host in ('vendor', 'other'):
    headers = {'x-api-key': key, 'authorization': basic, 'user-agent': key}
    request = u.Request(f'https://{host}.example/{key}?key={key}&title={key}', key.encode(), headers)
    print(u.urlopen(request).read().decode(), os.environ, file=out)
"""
    done = run(project, code)

    own, other = vendor.seen
    basic = base64.b64encode(f"me:{KEY}".encode()).decode()
    assert (own["x-api-key"], own["authorization"], own["path"].count(KEY)) == (KEY, f"Basic {basic}", 1)
    assert KEY not in own["body"] + own["user-agent"] + str(other) and own["body"].startswith("sk-")
    assert KEY not in project.read("a") and basic not in project.read("a")
    assert "A credential was inside" not in done.out and "did not meter" in done.out
    assert project.decisions("spawn")[0]["facts"]["login"] is False
    project.verify()


def test_a_websocket_is_opened_with_the_key_from_a_variable_that_holds_json(project, vendor):
    code = """
connection = http.client.HTTPSConnection(*os.environ['HTTPS_PROXY'].removeprefix('http://').split(':'))
connection.set_tunnel('vendor.example', 443)
connection.connect()
session = json.loads(key)
head = f"GET /ws HTTP/1.1\\r\\nhost: vendor.example\\r\\nconnection: upgrade\\r\\nupgrade: websocket\\r\\n"
connection.sock.sendall(f"{head}authorization: Bearer {session['token']}\\r\\n\\r\\n".encode())
assert connection.sock.recv(999).startswith(b'HTTP/1.1 101')
connection.sock.sendall(b'ping')
print(session['tenant'], connection.sock.recv(999).decode(), file=out)
"""
    run(project, code, json.dumps({"token": KEY, "tenant": "north"}), json_field="token")

    assert (vendor.seen[0]["authorization"], project.read("a")) == (f"Bearer {KEY}", f"north ping{'*' * len(KEY)}\n")
