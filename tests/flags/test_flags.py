"""Each manifest against its program's own help, and against as much of a run as needs no vendor."""

import json
import os
import re
import shutil

import pytest

from bernstein.agents.catalog import built_in
from bernstein.evidence.records.network import parse_allowlist
from tests.support.model import Answer
from tests.support.project import step

pytestmark = pytest.mark.flags

TASK = {"id": "a", "title": "Write a file", "description": "Make hello.txt."}
MODEL = "gpt-4o"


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


@pytest.mark.parametrize("name", ["amp", "auggie", "droid", "letta_code"])
def test_an_agent_with_its_own_key_takes_its_flags_and_asks_for_its_declared_host(ready, record, name):
    finish, key = record(name), built_in()[name].own_key
    check_help(ready, name)
    session = {"accessToken": "dummy-token", "tenantURL": "https://tenant.api.augmentcode.com/", "scopes": ["email"]}
    ready.env[key.variables[0]] = json.dumps(session) if name == "auggie" else "dummy-own-key-0123456789"
    ready.plan(TASK)

    run = ready.start("run", "plan.yaml", "--cli", name)
    while not ready.asked_for and run.process.poll() is None:
        ready.contacted.wait(1)
    ready("stop", "--force")
    done = run.finish()

    hosts = [host.rpartition(":") for host in ready.asked_for]
    assert hosts, done.text + ready.output("a")
    assert all(parse_allowlist(key.hosts).allows_host(host, int(port)) for host, _, port in hosts)
    finish(version_of(ready, name), "flags in its help", "asks for its declared host")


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
