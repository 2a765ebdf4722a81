"""The proxy adds an index's password outside the sandbox, for reading only, and only for that index."""

import gzip
import json
from urllib.parse import quote

import pytest

from tests.support.containers import Boxes
from tests.support.indexes import BASIC, PASSWORD, files_with_the_password, give_the_user, private_server
from tests.support.outside import Certificates, CompanyProxy, Echo, Handler, Server
from tests.support.project import python, step

CLIENT = """
import json, os, urllib.error, urllib.request
def ask(url, method="GET", **headers):
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, method=method, headers=headers))
    except urllib.error.HTTPError as error:
        reply = error
    except OSError as error:
        return [0, str(error)]
    return [reply.status, str(reply.headers) + reply.read().decode()]
"""


class Talkative(Handler):
    """It repeats the password in its headers and its body, and sends `/corp/away` to `server.elsewhere`."""

    def do_GET(self):
        self.server.seen.append((self.command, self.path, self.headers["authorization"], self.client_address[1]))
        body = f"{'x' * 65530}{self.headers['authorization']} {PASSWORD} end".encode()
        self.send_response(302 if self.path == "/corp/away" else 200)
        self.send_header("location", getattr(self.server, "elsewhere", ""))
        self.send_header("x-echo", self.headers["authorization"])
        self.send_header("set-cookie", "session=opened")
        if self.path == "/corp/packed":
            self.send_header("content-encoding", "gzip")
            body = gzip.compress(body)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))
        self.close_connection = self.path == "/corp/last"

    do_HEAD = do_PUT = do_GET


def serve(project, scheme):
    server = private_server(project, Talkative, scheme)
    project.env["PIP_INDEX_URL"] = f"{scheme}://me:{quote(PASSWORD, safe='')}@{server.address}/corp/simple"
    return server


def asking(*requests):
    """A step that makes each request, and leaves the answers in a file."""
    return step("a", python(f"{CLIENT}json.dump([ask(*each) for each in {requests!r}], open('answers', 'w'))"))


def answers(project):
    return json.loads(project.read("answers"))


@pytest.mark.parametrize("scheme", ["http", pytest.param("https", marks=pytest.mark.slow)])
def test_the_password_serves_only_reads_of_the_index_and_never_enters_the_sandbox(project, scheme):
    with serve(project, scheme) as index, Server(Echo) as other:
        index.elsewhere = f"http://{other.address}/corp/file"
        inside = [(f"{index.url}/corp/{name}",) for name in ("simple/", "packed", "away")]
        outside = [(f"{index.url}{path}",) for path in ("/corporate", "/corp/../admin", "/corp/%2e%2e/admin")]
        task = asking(*inside, (f"{index.url}/corp/a", "HEAD"), *outside, (f"{index.url}/corp/a", "PUT"))
        task["description"] += "\n$ env > env; cp -r ~ home"
        done = project.run(task, flags=(*index.flags, "--allow-index", other.address))
    assert [status for status, _ in answers(project)] == [200] * 4 + [401] * 3 + [403]
    assert [text.endswith(f"* {'*' * len(PASSWORD)} end") for _, text in answers(project)[:2]] == [True, True]
    assert "only read from a package index" in answers(project)[-1][1]
    assert ("session=" in project.read("answers"), files_with_the_password(project)) == (False, [])
    assert {(method, login) for method, _, login, _ in index.seen} == {("GET", BASIC), ("HEAD", BASIC)}
    assert [(path, "authorization" in headers) for path, headers in other.seen] == [("/corp/file", False)]
    assert [f"PUT {index.address}/corp/a" in line for line in done.summary["denied"]] == [True]
    project("audit", "verify", code=0)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_many_requests_share_one_connection_and_one_record(project, scheme):
    with serve(project, scheme) as index:
        script = f"""
import http.client, os
proxy = os.environ["HTTP_PROXY"].removeprefix("http://")
connection = http.client.{scheme.upper()}Connection(proxy)
{f"connection.set_tunnel({index.address!r})" if scheme == "https" else ""}
for name in [*range(50), "last", *range(50)]:
    connection.request("GET", f"{index.url if scheme == "http" else ""}/corp/{{name}}")
    assert connection.getresponse().read().endswith(b" end")
open("a", "w")
"""
        project.run(step("a", python(script)), flags=index.flags)
    [connection] = [decision["action"] for decision in project.decisions("connect")]
    assert (connection["via"], connection["password"]) == ("index", True)
    assert (len(index.seen), len({port for *_, port in index.seen})) == (101, 2)


@pytest.mark.slow
def test_a_host_that_is_also_on_the_network_list_takes_writes_without_the_password(project):
    with serve(project, "https") as index:
        task = asking((f"{index.url}/corp/a",), (f"{index.url}/corp/a", "PUT"))
        network = ("--allow-network", f"{index.address},127.0.0.1:{index.port}")
        project.run(task, flags=(*index.flags, *network))
        assert [status for status, _ in answers(project)] == [200, 401]
        project.run(task, flags=network)
        assert [status for status, _ in answers(project)] == [401, 401]


@pytest.mark.slow
def test_a_password_that_is_refused_gives_way_to_another_for_the_same_index(project):
    with private_server(project, Talkative, "http") as index:
        project.env["PIP_INDEX_URL"] = f"http://me:expired@{index.address}/corp/simple"
        give_the_user(project, {".netrc": f"machine 127.0.0.1 login me password {PASSWORD}"})
        project.run(asking((f"{index.url}/corp/a",)), flags=index.flags)
    assert (answers(project)[0][0], index.refused) == (200, ["/corp/a"])


@pytest.mark.slow
def test_a_container_reads_from_the_index_too(project):
    with serve(project, "https") as index:
        project.run(asking((f"{index.url}/corp/a",)), flags=(*index.flags, *Boxes(project).flags))
    assert (answers(project)[0][0], files_with_the_password(project)) == (200, [])


@pytest.mark.slow
def test_a_server_that_is_not_trusted_is_not_sent_the_password(project):
    with serve(project, "https") as index:
        del project.env["SSL_CERT_FILE"]
        project.run(asking((f"{index.url}/corp/a",)), flags=index.flags)
    [[status, text]] = answers(project)
    assert (status, "SSL_CERT_FILE" in text, index.seen, index.refused) == (502, True, [], [])


@pytest.mark.slow
def test_the_password_passes_a_companys_proxy_inside_tls(project):
    certificates = Certificates(project.base)
    with Server(Echo, certificates.server("corp.invalid")) as index, Server(CompanyProxy) as proxy:
        proxy.ports = {"corp.invalid": index.port}
        project.env |= {"SSL_CERT_FILE": str(certificates.root), "HTTPS_PROXY": f"http://user:p%40ss@{proxy.address}"}
        give_the_user(project, {".netrc": f"machine corp.invalid login me password {PASSWORD}"})
        project.run(asking(("https://corp.invalid/a",)), flags=("--allow-index", "corp.invalid"))
    assert (answers(project)[0][0], index.seen[0][1]["authorization"]) == (200, BASIC)
    assert proxy.seen == ["CONNECT corp.invalid:443"]


@pytest.mark.slow
def test_a_repository_cannot_give_a_named_password_a_url(project):
    project.env |= {"UV_INDEX_CORP_USERNAME": "me", "UV_INDEX_CORP_PASSWORD": PASSWORD}
    give_the_user(project, {".netrc": f"default login me password {PASSWORD}"})
    with private_server(project, Talkative, "http") as index:
        project.commit({"uv.toml": f'[[index]]\nname = "corp"\nurl = "{index.url}/corp/simple"\n'})
        project.configure()
        assert 'a password for the index "corp"' in project("init", *index.flags, code=0).text
        project.run(asking((f"{index.url}/corp/simple/",)))
        fetch = python(f"import urllib.request; urllib.request.urlopen('{index.url}/corp/simple/')")
        project.configure(worktree_setup={"setup_command": fetch})
        assert "your own uv.toml" in str(project.run(step("b", "touch b"), code=None).summary["notes"])
    assert (answers(project)[0][0], index.seen) == (401, [])


@pytest.mark.slow
def test_an_agent_with_untrusted_input_works_without_the_index(project):
    with serve(project, "http") as index:
        task = asking((f"{index.url}/corp/a",))
        project.run(task, flags=(*index.flags, "--origin", "chat"))
        assert (answers(project)[0][0] != 200, index.seen) == (True, [])
        assert "package manager as usual" not in project.output("a", "prompt")
        project.run(task, flags=(*index.flags, "--origin", "chat", "--allow-trifecta", "reviewed"))
        assert (answers(project)[0][0], "package manager as usual" in project.output("a", "prompt")) == (200, True)
    project("audit", "verify", code=0)


@pytest.mark.slow
def test_a_private_index_is_private_data_even_for_a_public_repository(project):
    project.commit({"package.json": "{}", ".gitignore": "node_modules\n"})
    with serve(project, "http") as index:
        fetch = python(f"{CLIENT}ask('{index.url}/corp/a')")
        project.configure(worktree_setup={"setup_command": fetch}, quality_gates={"test_command": "true"})
        task = step("a", """echo '{"dependencies": {"private": "1"}}' > package.json""", fetch)
        done = project.run(task, flags=(*index.flags, "--origin", "chat", "--public-repository"))
    by_base, for_change = project.decisions("connect")
    assert (by_base["allowed"], for_change["rules"]) == (True, ["lethal-trifecta"])
    assert (len(index.seen), "--allow-trifecta" in str(done.summary["denied"])) == (1, True)
