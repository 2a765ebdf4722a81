"""What agents are told of MCP servers. `tests/flags/test_mcp_servers.py` has the real programs use it."""

import json
import tomllib

import pytest

from tests.support.project import step

SECRET = "dummy-shop-secret-0123456789"
SHOP = {
    "command": "my shop",
    "args": ["{token}", 'a "b"\\ \U0001f642'],
    "env": {"KEY": "${SHOP_KEY}", "B": "${UNSET:-b}"},
}
SHOW = step("a", "cat ~/mcp.conf", read_only=True)


def configure(project, servers, style="claude", before=None, **more):
    mine = {"command": ["bash", "agent.sh"], "mcp": {"style": style, "file": "mcp.conf"}}
    agents = {
        "mine": {**mine, "home_files": {"mcp.conf": before} if before else {}},
        "deaf": {"command": "bash agent.sh"},
    }
    project.configure(agents=agents, mcp_servers=servers, **more)


@pytest.mark.slow
def test_a_variable_needs_trust_reaches_only_agents_that_take_servers_and_stays_out_of_the_evidence(project):
    configure(project, {"shop": SHOP})
    project.env["SHOP_KEY"] = SECRET
    assert "mcp_servers.shop: it reads $SHOP_KEY, $UNSET" in project.run(SHOW, code=2).err
    project("trust", code=0)

    done = project.run(
        step("a", f"grep -c {SECRET[:14]} ~/mcp.conf > a; cat ~/mcp.conf"),
        step("leak", "cp ~/mcp.conf leak"),
        step("deaf", "test ! -e ~/mcp.conf && echo > deaf", cli="deaf"),
        code=1,
    )

    assert (done.statuses, project.read("a")) == ({"a": "done", "leak": "failed", "deaf": "done"}, "1\n")
    assert "take no MCP servers, and run without them: deaf" in done.text
    facts = {one["action"]["task"]: one["facts"] for one in project.decisions("spawn")}
    assert (facts["a"]["mcp_servers"], facts["a"]["mcp_variables"]) == (["shop"], ["SHOP_KEY", "UNSET"])
    assert ("MCP variables" in facts["a"]["private_data"], facts["deaf"]["mcp_servers"]) == (True, [])
    assert "the MCP server shop had SHOP_KEY" in project("status").text
    assert not any(SECRET.encode() in path.read_bytes() for path in project.audit.rglob("*") if path.is_file())
    project("replay", "latest", code=0)


def test_a_servers_settings_can_be_erased_and_the_run_still_verifies_and_replays(project):
    configure(project, {"shop": {"command": "shop", "env": {"WHO": "Grace Hopper"}}})
    project.run(step("a", "echo > a"))
    [blob] = [path for path in project.audit.rglob("*") if path.is_file() and b"Grace Hopper" in path.read_bytes()]

    project("audit", "erase", "".join(blob.parts[-2:])[-64:], "--reason", "a name", code=0)

    assert not blob.exists()
    project.verify()
    project("replay", "latest", code=0)


def test_a_policy_can_forbid_a_server(project):
    configure(project, {"shop": {"command": "shop"}}, org_policies=["no.cedar"])
    rule = 'forbid (principal, action == Action::"spawn", resource) when { context.mcp_servers.contains("shop") };'
    project.commit({"no.cedar": f'@id("no-shop")\n@reason("no shopping")\n{rule}'})

    done = project.run(step("a", "echo > a"), code=1)

    assert ("no shopping" in done.text, project.files()) == (True, {"no.cedar"})


@pytest.mark.slow
@pytest.mark.parametrize(("allowlist", "given"), [(None, ["a", "b"]), (["b", "c"], ["b"]), ([], [])])
def test_the_allowlist_chooses_among_the_servers(project, allowlist, given):
    servers = {"a": {"command": "a"}, "b": {"url": "https://b.example/mcp"}, "c": {"command": "c", "disabled": True}}
    configure(project, servers, **({} if allowlist is None else {"mcp_allowlist": allowlist}))

    done = project.run(step("a", "cat ~/mcp.conf > seen || echo '{\"mcpServers\": {}}' > seen"))

    assert sorted(json.loads(project.read("seen"))["mcpServers"]) == given
    assert ("--allow-network b.example:443" in done.text) == ("b" in given)


def test_codexs_file_keeps_what_it_had_and_any_text_stays_text(project):
    configure(project, {"shop": {**SHOP, "env": {}}}, "codex", 'model = "m"\n[other]\na = 1')
    project.run(SHOW)

    written = tomllib.loads(project.output("a"))

    assert (written["model"], written["other"]) == ("m", {"a": 1})
    assert (written["mcp_servers"]["shop"]["command"], written["mcp_servers"]["shop"]["args"]) == (
        "my shop",
        SHOP["args"],
    )


@pytest.mark.parametrize(
    ("server", "said"),
    [
        ({"command": "a", "env": {"K": "${OPENAI_API_KEY}"}}, "never enters a sandbox"),
        ({"command": "a", "env": {"K": "${COPY}"}}, "never enters a sandbox"),
        ({"command": "a", "env": {"K": "${UNSET}"}}, "needs $UNSET"),
        ({"url": "https://${COPY}.example/"}, "must begin with a plain host"),
        ({"url": "https://a.example/", "command": "a"}, "either a `command` or a `url`"),
        ({"command": "a", "excludeTools": ["pay"]}, "which Bernstein cannot enforce"),
    ],
)
def test_a_bad_server_is_refused_before_the_run_even_when_trusted(project, server, said):
    configure(project, {"shop": server})
    project.env |= {"OPENAI_API_KEY": SECRET, "COPY": SECRET}
    project("trust")

    done = project.run(SHOW, code=2)

    assert said in done.err and SECRET not in done.text
