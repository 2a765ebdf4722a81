import sys
from pathlib import Path

import pytest

from bernstein.evidence.records.network import normalise_rules, parse_allowlist
from tests.support.calling import CHAT
from tests.support.model import ScriptedModel
from tests.support.outside import Certificates, CompanyProxy, Echo, Server
from tests.support.project import gate, python, step

PUBLIC = "93.184.215.14"


@pytest.fixture
def site():
    with Server(Echo) as server:
        yield server


@pytest.fixture
def lookups(project):
    log = project.base / "lookups"
    project.command = [sys.executable, "-P", str(Path(__file__).parents[2] / "support/names.py"), str(log)]
    return lambda: log.read_text().split()


@pytest.fixture
def proxy(project):
    with Server(CompanyProxy) as server:
        project.env |= dict.fromkeys(("HTTP_PROXY", "https_proxy"), f"http://user:p%40ss@{server.address}")
        yield server


@pytest.mark.parametrize(
    ("rules", "host", "port", "address", "allowed"),
    [
        ("example.org", "example.org", 22, PUBLIC, True),
        ("https://Example.org./simple", "example.org", 443, PUBLIC, True),
        ("example.org:443", "example.org", 80, PUBLIC, False),
        ("example.org", "a.example.org", 443, PUBLIC, False),
        ("*.example.org", "a.b.example.org", 443, PUBLIC, True),
        ("*.example.org", "example.org", 443, PUBLIC, False),
        ("*.example.org", "badexample.org", 443, PUBLIC, False),
        ("*.example.org", "evil.test/.example.org", 443, PUBLIC, False),
        ("10.0.0.0/8", "10.1.2.3", 443, "10.1.2.3", True),
        ("10.0.0.0/8", "11.0.0.1", 443, "11.0.0.1", False),
        ("10.0.0.0/8", "db.internal", 443, "10.1.2.3", False),
        ("[fd00::1]:443", "fd00::1", 443, "fd00::1", True),
        ("db.internal,10.0.0.0/8", "db.internal", 443, "10.1.2.3", True),
        ("db.internal,10.1.2.3:80", "db.internal", 443, "10.1.2.3", False),
        ("fd00::/64", "fd00::1%1", 443, "fd00::1%1", False),
        ("none", "example.org", 443, PUBLIC, False),
        ("any", "example.org", 443, PUBLIC, True),
        ("any", "169.254.0.9", 80, "169.254.0.9", False),
        ("any", "::ffff:169.254.0.9", 80, "169.254.0.9", False),
        ("any", "2130706433", 80, "127.0.0.1", False),
        *(
            (rules, "example.org", 443, private, False)
            for rules in ("example.org", "any")
            for private in (
                "127.0.0.1",
                "10.0.0.1",
                "169.254.0.9",
                "100.64.0.1",
                "0.0.0.0",
                "::1",
                "fe80::1",
                "::ffff:10.0.0.1",
                "64:ff9b::a00:1",
                "2002:a00:1::",
            )
        ),
    ],
)
def test_the_verdict_on_a_destination(rules, host, port, address, allowed):
    assert parse_allowlist(normalise_rules([rules])).allows_address(host, port, address) == allowed


def test_only_what_was_allowed_is_reached_and_each_verdict_is_logged(agent, project, site):
    with Server(Echo) as other:
        fetch = f"import urllib.request; print(urllib.request.urlopen('http://{site.address}/plain').read())"
        done, replies = agent(
            f"call('http://{site.address}/a?b', b'sent', headers={{'host': 'b.test', 'proxy-authorization': 'x'}})\n"
            f"call('/c', b'x' * 300_000, tunnel={site.address!r})\n"
            f"call('http://{other.address}/'); call({other.address!r}, method='CONNECT')\n{fetch}",
            flags=("--allow-network", site.address),
        )
    assert [(reply["status"], reply["text"][:9]) for reply in replies[:2]] == [(200, "echo:sent"), (200, "echo:xxxx")]
    assert ([reply["status"] for reply in replies[2:]], other.seen) == ([403, 403], [])
    assert [path for path, _ in site.seen] == ["/a?b", "/c", "/plain"]
    assert (site.seen[0][1]["host"], "proxy-authorization" in site.seen[0][1]) == (site.address, False)
    logged = [(d["action"]["host"], d["action"]["port"], d["allowed"]) for d in project.decisions("connect")]
    assert logged == [("127.0.0.1", server.port, server is site) for server in (site, site, other, other, site)]
    assert done.summary["denied"] == [
        f"a connection to {other.address} (2 times). To allow it: --allow-network {other.address}"
    ]
    assert max(record["details"]["sent"] for record in project.records("connection.closed")) > 300_000
    project.verify()
    project("replay", code=0)


def test_a_check_has_no_network_even_where_agents_have(project, site):
    dial = f"python3 -c \"import socket; socket.create_connection(('127.0.0.1', {site.port}))\""
    project.configure(quality_gates=gate(f"! {dial} && ! env | grep -i proxy"))
    project.run(step("a", f"! {dial} && touch a"), flags=("--allow-network", "any"))
    assert site.seen == []


def test_a_name_is_looked_up_only_if_allowed_and_the_judged_address_is_dialled(agent, project, site, lookups):
    names = ["secret.unlisted.invalid", "a.site.test", "a.site.test"]
    done, replies = agent(
        f"for name in {names}: call(f'http://{{name}}:{site.port}/')",
        flags=("--allow-network", f"*.site.test,{site.address}"),
    )
    assert ([reply["status"] for reply in replies], lookups(), len(site.seen)) == ([403, 200, 403], names[1:], 1)
    assert [d["action"]["address"] for d in project.decisions("connect")] == [None, "127.0.0.1", "127.0.0.2"]
    assert f"private address 127.0.0.2. To allow it: --allow-network 127.0.0.2:{site.port}" in done.summary["denied"][1]


def test_the_model_endpoint_is_refused_under_any_other_name(agent, model, lookups):
    port = model.server_address[1]
    hosts = ["127.0.0.1", "alias.test", "[::ffff:127.0.0.1]"]
    source = f"for host in {hosts}: call(f'http://{{host}}:{port}' + {CHAT})"
    done, replies = agent(source, airgap=False, flags=("--allow-network", "any,127.0.0.0/8"))
    assert ([reply["status"] for reply in replies], model.calls) == ([403] * 3, [])
    assert all("only through the gateway" in denial for denial in done.summary["denied"])


def test_an_agent_with_no_provider_cannot_reach_the_model_server_either(agent, model):
    _, [reply] = agent(f"call('http://{model.address}' + {CHAT})", provider=None)
    assert (reply["status"], model.calls) == (403, [])


def test_an_open_tunnel_ends_with_its_attempt(agent, project, site):
    agent(f"held = begin({site.address!r}, method='CONNECT')", flags=("--allow-network", site.address))
    assert [record["details"]["reached"] for record in project.records("connection.closed")] == [True]


def test_the_originals_variables_set_the_profile_and_the_network(project, model):
    project.use(model)
    project.configure(provider="openai")
    project.env["BERNSTEIN_PROFILE_MODE"] = "airgap"
    assert f"--allow-network {model.address}" in project.run(step("a", "touch a"), code=2).err
    for everything in ("any", "0.0.0.0/0"):
        project.env["BERNSTEIN_NETWORK_POLICY"] = everything
        assert "cannot allow any network" in project.run(code=2).err
    project.env["BERNSTEIN_NETWORK_POLICY"] = f"10.0.0.0/8, {model.address}"
    project.run()
    assert len(project.decisions("spawn")) == 1


@pytest.mark.slow
def test_a_model_behind_a_proxy_a_private_authority_and_mutual_tls(agent, project, proxy, lookups):
    certificates = Certificates(project.base)
    with ScriptedModel(certificates.server("models.internal", mutual=True)) as secured:
        proxy.ports, project.env["OPENAI_BASE_URL"] = (
            {"models.internal": secured.server_address[1]},
            "https://models.internal/v1",
        )
        source, airgap = f"assert call({CHAT}) == 200", ("--profile", "airgap", "--allow-network", "models.internal")
        done, _ = agent(source, airgap=False, code=1, max_outage_s=1)
        assert "set SSL_CERT_FILE" in done.tasks["a"]["reason"]
        project.env["SSL_CERT_FILE"] = str(certificates.root)
        assert (project.run(code=1).summary["status"], secured.calls) == ("paused", [])
        project.env["BERNSTEIN_CLIENT_CERT"] = "missing.pem"
        assert "BERNSTEIN_CLIENT_CERT" in project.run(code=2).err
        project.env["BERNSTEIN_CLIENT_CERT"] = str(certificates.issue("operator"))
        assert f"add: --allow-network {proxy.address}" in project.run(flags=airgap, code=2).err
        project.run(flags=(*airgap, "--allow-network", proxy.address))
        secured.shutdown()
    assert (secured.billed, set(proxy.seen), lookups()) == (["local"], {"CONNECT models.internal:443"}, [])


def test_allowed_traffic_goes_through_the_operators_proxy_which_agents_cannot_use_themselves(
    project, site, proxy, lookups
):
    certificates = Certificates(project.base)
    project.env |= {"SSL_CERT_FILE": str(certificates.root), "NO_PROXY": ".direct.test"}
    with Server(Echo, certificates.server("secure.internal")) as secure:
        proxy.ports = {"plain.internal": site.port, "secure.internal": secure.port}
        urls = ["http://plain.internal/", "https://secure.internal/", f"http://a.direct.test:{site.port}/"]
        fetch = f"import urllib.request\nfor url in {urls}: assert urllib.request.urlopen(url).read() == b'echo:'"
        fetch += f"\nopen('a', 'w'); urllib.request.urlopen('http://{proxy.address}/')"
        done = project.run(step("a", python(fetch), "env"), flags=("--allow-network", "*.internal,*.test,127.0.0.1"))
    assert (proxy.seen, lookups()) == (["GET http://plain.internal/", "CONNECT secure.internal:443"], ["a.direct.test"])
    assert (done.statuses, "p%40ss" in project.output("a")) == ({"a": "done"}, False)
    assert "operator's own proxy" in done.summary["denied"][0]
