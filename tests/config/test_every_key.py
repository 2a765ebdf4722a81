"""Every key of every input format changes what is run, or is named in a warning or an error.

`scripts/inventory.py` finds the keys by walking the models, so a new key is tested as soon as it is declared. If no
usual value of its type suits it, give it one in `VALUES`.
"""

import copy
import dataclasses
import json
import re
from functools import cache
from pathlib import Path

import pytest
from pydantic import BaseModel
from ruamel.yaml import YAML

import bernstein
from bernstein.agents.catalog import built_in
from bernstein.config.job import read_job
from bernstein.config.run_request import RunRequest
from bernstein.config.sections.autofix import AutofixSettings
from bernstein.config.sections.policy_options import PolicyOptions
from bernstein.config.sections.privileged import PrivilegedSettings
from bernstein.config.sources import front_matter
from bernstein.config.sources.workflow import WorkflowRun, read_workflow
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import RunSpec
from scripts import inventory
from tests.support.project import step

# A valid file of each format, with one of each part that has keys of its own.
SAMPLES = {
    "settings": """
        sandbox: bubblewrap
        compliance: {preset: standard}
        agents:
          NAME:
            command: [agent]
            login: {file: login.json, refresh_token: token, refresh_host: login.example}
            mcp: {style: claude, file: mcp.json}
            when_trusted: {paths: [hooks.json]}
            tools: {NAME: {kind: shell}}
          OTHER:
            command: [agent]
            provider: openai
            own_key: {variables: [KEY], hosts: [agent.example]}
            server: {url: "https://agent.example"}
        role_model_policy: {ROLE: {}}
        prices: {MODEL: {input: 1, output: 1}}
        quality_gates: {pipeline: [{name: gate, command_override: gate}]}
        model_fallback: {fallback_chain: [{model: model}]}
        mcp_servers: {NAME: {command: server}, OTHER: {url: "https://mcp.example"}}
        hooks: {pre_merge: [{script: hook.sh}]}
        services: {cache: {command: work, ready: work}}
        webhooks: [{url: "https://hook.example"}]
        notify: {webhook: "https://hook.example"}
    """,
    "plan": "stages: [{name: stage, steps: [{title: step, completion_signals: [{type: command, run: check}]}]}]",
    "ticket": "{title: ticket, janitor_signals: [{type: command, run: check}]}",
    "workflow": "{name: flow, description: flow, nodes: [{id: node, command: work, loop: {until: done}}]}",
}
FILES = ("hook.sh", "other", "rules.cedar")
"""They exist, for the keys that name a file."""
URL, SIGNAL = "https://other.example", {"type": "path_exists", "value": "other"}
STEP = "stages[].steps[]"

# A table's entry is for each key that ends in its name. The longest name counts.
VALUES = {
    **dict.fromkeys(("cli", "internal_llm_provider", "ROLE.provider", "fallback_chain[].provider"), "codex"),
    **dict.fromkeys(("url", "httpurl", "serverurl", "webhook"), URL),
    **{key: [SIGNAL] for key in ("completion_signals", "janitor_signals")},
    **{key: {"OTHER": "other"} for key in ("env", "headers", "home_files")},
    **dict.fromkeys(("profile", "profiles", "org_policies", "compliance", "compliance.preset"), "regulated"),
    **dict.fromkeys(("allow_network", "allow_index"), "other.example"),
    **dict.fromkeys(("completion_signals[].type", "janitor_signals[].type"), "test_passes"),
    "tools": {"other": {"kind": "read"}},
    "allowed_providers": "openai",
    "denied_providers": "openai",
    "circuit_breaker": 7,
    "personal": ".tool/AGENTS.md",
    "complexity": "high",
    "events": "run.started",
    "hooks": {"post_task": ["hook.sh"]},
    "commit.subject": "conventional",
    "max_blast_radius": 0.5,
    "origin": "web",
    "phases": "research",
    "pipeline": [{"name": "other", "command_override": "other"}],
    "priority": 1,
    "scope": "large",
    "secret": "${OTHER}",
    "stages": [{"name": "other", "steps": [{"title": "other"}]}],
    "stages[].steps": [{"title": "other"}],
    "nodes": [{"id": "other", "command": "other"}],
    "nodes[].id": "another",
    "stages[].name": "another",
    "loop": {"until": "other"},
    "version": "7.0",
    "webhooks": [{"url": URL}],
}
# The keys that must stand beside it, or with None must not.
BESIDE = {
    **{f"{STEP}.completion_signals[].{key}": {"run": None, key: "check"} for key in ("value", "path", "command")},
    **{f"janitor_signals[].{key}": {"run": None, key: "check"} for key in ("value", "path", "command")},
    "contains": {"type": "file_contains", "run": None, "path": "other", "contains": "text"},
    "completion_signals": {"janitor_signals": None},
    "httpurl": {"url": None, "httpurl": "https://mcp.example"},
    "serverurl": {"url": None, "serverurl": "https://mcp.example"},
    "NAME.base": {"command": None, "provider": None, "own_key": None, "base": "claude"},
    "plugin": {"script": None, "plugin": "plugin"},
    "quality_gates.tests": {"test_command": "check"},
    "nodes[].agent": {"command": None, "agent": "qa", "prompt": "work"},
    "nodes[].prompt": {"command": None, "agent": "qa", "prompt": "work"},
    "nodes[].fresh_context": {"command": None, "agent": "qa", "prompt": "work"},
}
# Bernstein does not do what these ask, so it must say so.
REFUSED = {
    "settings": {"hooks.EVENT[].plugin"},
    "plan": {
        "agents",
        "commit",
        "max_cost_per_agent",
        "max_retries",
        "merge",
        "prices",
        "quality_gates",
        "steps",
        "task_timeout_s",
    },
    "ticket": set(),
    "workflow": {"nodes[].interactive"},
}
WARNED_OF = {
    "settings": {"model_policy.allow_cross_region_fallback"},
    "plan": {"version"},
    "ticket": {"status"},
    "workflow": set(),
}

# The keys that the original Bernstein 2.2.0 accepts, less those that the readers here ask for.
THE_ORIGINALS = {
    "settings": """
        cells role_model_policy.ROLE.effort quality_gates.cache_enabled quality_gates.base_ref quality_gates.pii_scan
        quality_gates.pii_scan_paths quality_gates.security_scan quality_gates.coverage_delta
        quality_gates.pipeline[].condition session storage network agent_catalog catalogs cluster workspace repos batch
        test_agent formal_verification secrets key_rotation visual bridges cors dashboard_auth rate_limit tenants
        cost_tags cost_autopilot deployment_strategy metrics tuning
    """,
    "plan": f"{STEP}.estimated_minutes {STEP}.effort {STEP}.mode",
    "ticket": "effort type tags estimated_minutes created assignee",
    "workflow": "",
}


@dataclasses.dataclass
class Outcome:
    run: object = None
    warnings: str = ""
    error: str = ""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".sdd/backlog/open").mkdir(parents=True)
    for name in FILES:
        Path(name).write_text("text")


def read(kind, content):
    """Read the file as a dry run does, and keep all that the engine is given but the file's own digest."""
    name = {"settings": "bernstein.yaml", "ticket": ".sdd/backlog/open/ticket.yaml"}.get(kind, f"{kind}.yaml")
    Path(name).write_text(json.dumps(content))
    if kind == "ticket":
        Path(name).with_stem("other").write_text("title: other")
    try:
        flow = read_workflow(Path(name), name) if kind == "workflow" else None
        work = {"plan": Path(name), "workflow": flow and WorkflowRun(flow, None)}.get(kind)
        job = read_job(work, Path.cwd(), built_in(), RunRequest(), preview=True)
    except UsageError as error:
        return Outcome(error=str(error))
    if skipped := [warning for warning in job.warnings if warning.startswith("open/ticket.yaml:1: ")]:
        return Outcome(error=skipped[0])
    spec = job.spec.model_dump(exclude={"files_read": True, "plan": True, "tasks": {"__all__": {"ticket"}}})
    settings = job.source.settings
    # `workflow show` prints the version, a real run refuses another repository, and `--skip-gate` asks the last.
    # The checks to detect are looked for after the reading.
    others = (
        flow and flow.version,
        job.other_repository is not None,
        settings.may_skip_checks,
        settings.check_settings.detect,
    )
    return Outcome(
        (spec, settings.privileged, settings.policy_options, settings.autofix, others), "\n".join(job.warnings)
    )


@cache
def keys_of(kind):
    return {path: key.takes for path, key in inventory.keys(kind).items()}


@cache
def whole_sample(kind):
    return YAML(typ="safe").load(SAMPLES[kind])


def sample(kind, key):
    """A file in which the key's parents exist, and something named `other` to depend on."""
    content = copy.deepcopy(whole_sample(kind))
    if kind == "settings":
        top = re.split(r"[.\[]", key)[0]
        kept = {top, "mcp_servers"} if top == "mcp_allowlist" else {top}
        return {"goal": "work"} | {name: value for name, value in content.items() if name in kept}
    if kind == "plan":
        content["stages"].append({"name": "other", "steps": [{"title": "another step"}]})
    if kind == "workflow":
        content["nodes"].append({"id": "other", "command": "work"})
    return content


def places(content, parts):
    """Yield each mapping in which a key with these parents can stand."""
    if not parts:
        yield content
    elif parts[0].rstrip("[]").isupper():
        for inner in content.values():
            yield from places(inner[0] if parts[0].endswith("[]") else inner, parts[1:])
    elif parts[0].endswith("[]"):
        yield from places(content[parts[0][:-2]][0], parts[1:])
    elif parts[0] in content or not any(name in content for name in ("command", "url")) or parts[0] == "models":
        yield from places(content.setdefault(parts[0], {}), parts[1:])


def entry(table, key):
    names = [name for name in table if key == name or key.endswith(f".{name}")]
    return table[max(names, key=len)] if names else None


def values(key, takes):
    if (given := entry(VALUES, key)) is not None:
        return [given]
    if bounds := re.fullmatch(r"(\d+) to (\d+)", takes):
        return [int(bounds[2]), int(bounds[1])]
    return re.findall(r"`(.*?)`", takes) or {"true or false": [True, False], "US dollars": [7]}.get(takes, ["other"])


def results(kind, key, tried):
    """For each place where the key can stand, yield what came of it: effect, warning, error, or else the fault."""
    content, (*parents, name) = sample(kind, key), key.split(".")
    for place in places(content, parents):
        before = dict(place)
        place.update(entry(BESIDE, key) or {})
        for absent in [one for one, value in place.items() if value is None]:
            del place[absent]
        base, found = read(kind, content), "silently ignored"
        for value in tried:
            place[name] = value
            now = read(kind, content)
            if now.error:
                found = "error" if name in now.error else f"invalid here: {now.error}"
            elif re.search(rf"no effect.*\b{name} \(|\b{name} has no effect", now.warnings):
                found = "warning"
            elif base.error:
                found = f"invalid here: {base.error}"
            elif now.run != base.run:
                found = "effect"
                break
        yield found
        place.clear()
        place.update(before)


@pytest.mark.slow
@pytest.mark.parametrize("kind", inventory.FORMATS)
def test_every_key_that_is_read_has_an_effect_or_is_named(kind):
    keys, faults = keys_of(kind), {}
    assert len(keys) > 10 and REFUSED[kind] | WARNED_OF[kind] <= keys.keys()
    for key, takes in keys.items():
        if takes == "mapping" and any(other.startswith(f"{key}.") for other in keys):
            continue
        expected = "error" if key in REFUSED[kind] else "warning" if key in WARNED_OF[kind] else "effect"
        found = list(results(kind, key, values(key, takes)))
        if expected not in found or "silently ignored" in found:
            faults[key] = found
    assert faults == {}


@pytest.mark.parametrize("kind", inventory.FORMATS)
def test_a_key_that_is_not_read_is_named_in_every_mapping_whatever_its_value(kind):
    parents = {key.rpartition(".")[0] for key in keys_of(kind)}
    unknown = [f"{parent}.colour".lstrip(".") for parent in parents]
    faults = {}
    for key in [*unknown, *THE_ORIGINALS[kind].split()]:
        for value in ("blue", False):
            if (found := set(results(kind, key, [value]))) - {"warning", "error"} or not found:
                faults[key, value] = found
    assert faults == {}


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("plan", f"{STEP}.enabled", False),
        ("plan", "stages[].skip", True),
        ("plan", f"{STEP}.if", "env.CI"),
        ("ticket", "disabled", True),
        ("settings", "hooks.EVENT[].enabled", False),
        ("settings", "autofix.enabled", False),
    ],
)
def test_a_switch_that_would_not_turn_its_part_off_is_refused(kind, key, value):
    assert set(results(kind, key, [value])) == {"error"}


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("settings", "auto_merge", False),
        ("settings", "dry_run", True),
        ("plan", f"{STEP}.allow_network", "none"),
        ("plan", "mcp_allowlist", ["other"]),
        ("plan", "defaults", {"steps": [{"require_human_approval": True}]}),
        ("ticket", "metadata", {"require_human_approval": True}),
    ],
)
def test_a_restriction_that_is_worded_as_a_denial_or_is_nested_is_refused(kind, key, value):
    assert set(results(kind, key, [value])) == {"error"}


def test_settings_that_only_a_container_or_the_original_would_use_are_named(project):
    project.configure(limits={"cpus": 1})
    project.plan(step("a", "touch a"))
    project.write({".sdd/config.yaml": "max_workers: 1\n"})
    said = project("run", "plan.yaml", "--dry-run", code=0).err
    assert "only a container sandbox uses limits.cpus" in said and ".sdd/config.yaml is not read" in said


def one_step(**fields):
    return {"stages": [{"name": "s", "steps": [{"title": "T", **fields}, {"title": "U"}]}]}


@pytest.mark.parametrize(
    ("kind", "content", "named"),
    [
        ("settings", {"internal_llm_provider": "none", "internal_llm_model": "opus"}, "internal_llm_model"),
        ("settings", {"internal_llm_provider": "openrouter_free", "internal_llm_model": "x"}, "internal_llm_model"),
        ("settings", {"role_model_policy": {"qa": {"cli": "codex", "provider": "claude"}}}, "provider"),
        ("settings", {"role_model_policy": {"qa": {"cli": "codex"}, "QA": {"cli": "claude"}}}, "QA"),
        ("settings", {"model_fallback": {"trigger_codes": [429, 418]}}, "418"),
        ("plan", one_step(priority=1), "priority"),
        ("plan", one_step(phases=["research", "implement"]), "phases"),
        ("plan", one_step(read_only=False, phases=["research"]), "phases"),
        ("plan", one_step(description="Do it\ncompletion_signals: [a]"), "completion_signals"),
        ("plan", one_step(completion_signals=[{"type": "file_contains", "value": "a :: b", "run": "c"}]), "several"),
        ("ticket", {"title": "T", "scope": "huge"}, "huge"),
        ("ticket", {"title": "T", "priority": "soon"}, "soon"),
        ("ticket", {"title": "T", "status": "On hold"}, "on hold"),
        ("ticket", {"title": "T", "description": "Do it\n\n---\nrole: qa\n---"}, "role"),
        (
            "workflow",
            {"name": "w", "description": "d", "nodes": [{"id": "a", "command": "c", "fresh_context": True}]},
            "fresh_context",
        ),
    ],
)
def test_a_value_that_is_lost_beside_another_or_is_not_understood_is_named(kind, content, named):
    outcome = read(kind, {"goal": "work", **content} if kind == "settings" else content)
    assert named in outcome.error + outcome.warnings


def test_front_matter_is_recognised_by_every_key_that_a_ticket_has():
    assert {key for key in keys_of("ticket") if "." not in key} <= front_matter.TICKET_KEYS


def fields_within(annotation, seen):
    """Yield the class and name of each field of a value of that type, at any depth."""
    if annotation in seen:
        return
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        inner = {name: field.annotation for name, field in annotation.model_fields.items()}
    elif dataclasses.is_dataclass(annotation):
        inner = {field.name: field.type for field in dataclasses.fields(annotation)}
    else:
        for argument in getattr(annotation, "__args__", ()):
            yield from fields_within(argument, seen)
        return
    seen.append(annotation)
    for name, kind in inner.items():
        yield annotation.__name__, name
        yield from fields_within(kind, seen)


def test_every_field_that_the_readers_fill_is_used_somewhere():
    """Otherwise a key could change the specification, and still have no effect. Fields are matched by name."""
    source = "\n".join(path.read_text() for path in Path(bernstein.__path__[0]).rglob("*.py"))
    used = set(re.findall(r"\.([a-z_0-9]+)\b", source))
    fields = [
        one for root in (RunSpec, PrivilegedSettings, PolicyOptions, AutofixSettings) for one in fields_within(root, [])
    ]
    assert len(fields) > 150
    assert [(owner, name) for owner, name in fields if name not in used] == []


def test_each_text_of_a_plan_reaches_the_agents_that_it_is_for(project):
    project.commit({"NOTES": "the context file"})
    first = step("a", "touch a", goal="the step's goal")
    stages = [
        {"name": "build", "description": "the first stage's text", "steps": [first]},
        {"name": "ship", "description": "the second stage's text", "steps": [step("b", "touch b")]},
    ]
    project.configure(constraints=["the settings' constraint"])
    project.plan(
        stages=stages, description="the plan's text", constraints="the plan's constraint", context_files="NOTES"
    )
    project.run()
    a, b = project.output("a", "prompt"), project.output("b", "prompt")
    for text in ("the plan's text", "the plan's constraint", "the settings' constraint", "the context file"):
        assert text in a and text in b
    assert "the first stage's text" in a and "the step's goal" in a and "the second stage's text" not in a
    assert "the second stage's text" in b and "the first stage's text" not in b
