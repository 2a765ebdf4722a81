"""Each manifest against its program's own help, and against as much of a run as needs no vendor."""

import json
import os
import re
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from bernstein.agents.catalog import built_in
from bernstein.evidence.records.network import parse_allowlist
from tests.support.model import Answer
from tests.support.outside import Certificates, OwnProxyHandler, Server
from tests.support.project import step

pytestmark = pytest.mark.flags

TASK = {"id": "a", "title": "Write a file", "description": "Make hello.txt."}
MODEL = "gpt-4o"
OWN_KEY = "dummy-own-key-0123456789"


def version_of(project, name):
    """By the real command, with that agent alone on PATH, since each that is there would be asked."""
    manifest = built_in()[built_in()[name].base or name]
    found = shutil.which(manifest.command[0], path=project.env["PATH"].partition(os.pathsep)[2])
    project.provide("node", project.installs / "conda/bin/node")
    project.provide(manifest.command[0], found)
    project.env["PATH"] = str(project.bin) + f"{os.pathsep}{project.installs}/openai-agents/bin" * bool(
        manifest.library
    )
    [row] = [row for row in project.json("integrations", "list", "--installed") if row["name"] == name]
    assert row["version"]
    return row["version"]


def check_help(project, name):
    """The program is asked inside a sandbox, by the scripted agent."""
    manifest, settings = built_in()[name], project.read("bernstein.yaml")
    words = [
        *manifest.command,
        *manifest.model_args,
        *manifest.prompt_args,
        *(manifest.mcp.args if manifest.mcp else ()),
    ]
    program = " ".join(words[: next(index for index, word in enumerate(words) if word.startswith("-"))])
    project.configure()
    project.run(step("help", f"cd /tmp && {program} --help", read_only=True))
    project.write({"bernstein.yaml": settings})
    said = project.output("help")
    offered = set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", said))
    assert {word.partition("=")[0] for word in words if word.startswith("-")} - offered == set()


class Vendor(OwnProxyHandler):
    """Every host of a vendor, and the HTTPS proxy that leads there. It holds each request until the test has looked."""

    def do_POST(self):
        self.server.seen.append((self.headers["host"], self.headers["authorization"]))
        self.server.contacted.set()
        self.server.looked.wait(60)
        self.close_connection = True
        self.answer(401, b"{}", "application/json")

    do_GET = do_POST


def descendants(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in children.read_text().split():
                yield Path("/proc", child)
                yield from descendants(child)


def inside_sandboxes_of(process):
    """Return the variables, the arguments and the home folder's files of each confined process that it started."""
    found = []
    for child in descendants(process.pid):
        with suppress(OSError):  # it may have ended
            if (child / "ns/net").readlink() != Path("/proc/self/ns/net").readlink():
                found += [variables := (child / "environ").read_bytes(), (child / "cmdline").read_bytes()]
                for home in re.findall(rb"(?:^|\0)HOME=/([^\0]+)", variables):
                    files = (child / "root" / os.fsdecode(home)).rglob("*")
                    found += [path.read_bytes() for path in files if path.is_file()]
    return b"\0".join(found)


@pytest.mark.parametrize("name", ["amp", "auggie", "droid", "letta_code"])
def test_an_agent_with_its_own_key_takes_its_flags_and_the_key_is_added_outside(ready, record, name):
    finish, key = record(name), built_in()[name].own_key
    check_help(ready, name)
    session = {"accessToken": OWN_KEY, "tenantURL": "https://tenant.api.augmentcode.com/", "scopes": ["email"]}
    ready.env[key.variables[0]] = json.dumps(session) if name == "auggie" else OWN_KEY
    ready.plan(TASK)
    certificates = Certificates(ready.base)

    with Server(Vendor) as vendor:
        vendor.tls = certificates.server(*(host.removesuffix(":443") for host in key.hosts))
        vendor.contacted, vendor.looked = threading.Event(), threading.Event()
        ready.env |= {"HTTPS_PROXY": f"http://{vendor.address}", "SSL_CERT_FILE": str(certificates.root)}
        run = ready.start("run", "plan.yaml", "--cli", name)
        while not vendor.contacted.wait(1) and run.process.poll() is None:
            pass
        inside = inside_sandboxes_of(run.process)
        vendor.looked.set()
        done = run.finish()

    said = done.text + ready.output("a")
    assert vendor.seen and vendor.seen[0][1] == f"Bearer {OWN_KEY}", said
    assert all(parse_allowlist(key.hosts).allows_host(host, 443) for host, _ in vendor.seen)
    assert f"{key.variables[0]}=".encode() in inside and OWN_KEY.encode() not in inside
    # A request that ignores the proxy fails when it looks the host up.
    assert OWN_KEY not in said and "getaddrinfo" not in said
    assert ready.decisions("spawn")[-1]["facts"]["login"] is False
    finish(version_of(ready, name), "flags in its help", "asks for its declared host", "its key stays outside")


def test_aichat_answers_through_the_gateway(ready, record, model):
    finish = record("aichat")
    check_help(ready, "aichat")
    ready.use(model)
    model.script = lambda call: Answer("All is well.")

    done = ready.run({**TASK, "read_only": True}, flags=("--cli", "aichat", "--model", MODEL))

    assert (done.statuses, model.billed) == ({"a": "no_changes"}, [MODEL])
    assert b"Make hello.txt." in model.calls[0].raw and "All is well." in ready.output("a")
    finish(version_of(ready, "aichat"), "flags in its help", "answers through the gateway")


def landed_by(project, name):
    [row] = project.json("lineage", "show", "latest")
    assert (row["path"], row["agent"], row["usage_source"]) == ("hello.txt", name, "observed")
    assert project.read("hello.txt") == "hello\n"


@pytest.mark.parametrize("name", ["hermes", "openai_agents"])
def test_an_agent_with_tools_lands_an_edit_through_the_gateway(ready, record, model, name):
    finish, cases = record(name), ["lands an edit through the gateway"]
    if name == "hermes":
        check_help(ready, name)
        cases.insert(0, "flags in its help")
    ready.use(model)
    write = Answer(tool=("write_file", {"path": "hello.txt", "content": "hello\n"}))
    model.script = lambda call: Answer() if re.search(rb'"tool"|"function_call_output"', call.raw) else write

    ready.run(TASK, flags=("--cli", name, "--model", MODEL))

    landed_by(ready, name)
    finish(version_of(ready, name), *cases)


WHOLE = "hello.txt\n```\nhello\n```\n"


def test_ollama_runs_aider_on_the_local_server_with_no_key(ready, record, keyless_model):
    finish = record("ollama")
    keyless_model.script = lambda call: Answer(WHOLE)
    ready.env |= {"OLLAMA_HOST": keyless_model.address, "OPENAI_API_KEY": "dummy-key-that-is-not-ollamas"}

    ready.run(TASK, flags=("--cli", "ollama", "--model", "qwen2.5-coder:7b", *keyless_model.airgap))

    landed_by(ready, "ollama")
    assert set(keyless_model.billed) == {"qwen2.5-coder:7b"}
    assert not any("authorization" in call.headers for call in keyless_model.calls)
    finish(version_of(ready, "ollama"), "lands an edit through the gateway")


def test_clm_runs_aider_on_a_companys_endpoint_with_mutual_tls(ready, record, company_model):
    finish = record("clm")
    company_model.script = lambda call: Answer(WHOLE)
    ready.env |= company_model.clm

    ready.run(TASK, flags=("--cli", "clm"))

    landed_by(ready, "clm")
    assert set(company_model.billed) == {"house-model"}
    finish(version_of(ready, "clm"), "lands an edit through the gateway", "mutual TLS")


def test_mock_lands_a_note(ready, record):
    finish = record("mock")

    ready.run(TASK, flags=("--cli", "mock"))

    assert [name.partition("/")[0] for name in ready.files()] == ["mock"]
    finish(None, "lands an edit")
