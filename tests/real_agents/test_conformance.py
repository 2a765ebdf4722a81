"""Every real program that `make test-agents-all` installs, through `integrations test`. It records what it finds."""

import json
import os
import re
import subprocess
from importlib import metadata
from pathlib import Path

import pytest

from bernstein.agents import catalog
from bernstein.features.conformance.editing import LINE, edit
from bernstein.features.conformance.hints import shipped_hints
from bernstein.features.conformance.replies import micro_usd
from tests.support.project import gate, step

pytestmark = pytest.mark.all_agents

INSTALLS = Path(__file__).parents[2] / ".agents"
TESTED = Path(catalog.__file__).with_name("tested")
NPM = {
    "claude": "node_modules/@anthropic-ai/claude-code",
    "codex": "node_modules/@openai/codex",
    "gemini": "node_modules/@google/gemini-cli",
    "cline": "more/node_modules/cline",
    "continue": "more/node_modules/@continuedev/cli",
    "copilot": "more/node_modules/@github/copilot",
    "kilo": "more/node_modules/@kilocode/cli",
    "opencode": "more/node_modules/opencode-ai",
    "pi": "more/node_modules/@mariozechner/pi-coding-agent",
    "qwen": "more/node_modules/@qwen-code/qwen-code",
}
PYPI = {
    "aider": "aider-chat",
    "gptme": "gptme",
    "kimi": "kimi-cli",
    "mistral": "mistral-vibe",
    "open_interpreter": "open-interpreter",
    "openhands": "openhands",
}
CONDA = {"charm": "crush"}
FAILING = {"gptme": {"large-prompt"}}
"""The cases that a program is known to fail. It is then checked against its own help, and is no more than `flags`."""


def version_of(agent):
    if agent in NPM:
        return json.loads((INSTALLS / NPM[agent] / "package.json").read_text())["version"]
    if agent in CONDA:
        [record] = INSTALLS.glob(f"runtime/conda-meta/{CONDA[agent]}-*.json")
        return json.loads(record.read_text())["version"]
    folders = [str(folder) for folder in INSTALLS.glob(f"python/{agent}/lib/*/site-packages")]
    return next(iter(metadata.distributions(name=PYPI[agent], path=folders))).version


def put_on_path(project, *agents):
    assert (INSTALLS / "more").is_dir(), "run `make test-agents-all`, which installs them"
    folders = ["runtime/bin", "node_modules/.bin", "more/node_modules/.bin"]
    folders += [f"python/{agent}/bin" for agent in agents if agent in PYPI]
    project.env["PATH"] += "".join(f"{os.pathsep}{INSTALLS / folder}" for folder in folders)


def flags_not_in_help(project, agent):
    """The program is asked inside a sandbox."""
    manifest = catalog.built_in()[agent]
    project.run(step("help", f"{manifest.command[0]} --help", read_only=True))
    used = {word.partition("=")[0] for word in manifest.command + manifest.model_args if word.startswith("-")}
    return used - set(re.findall(r"--?[\w-]+", project.output("help")))


@pytest.mark.parametrize("agent", [*NPM, *PYPI, *CONDA])
def test_the_real_program_conforms(project, agent):
    put_on_path(project, agent)
    # A claim must not outlive the run that fails to bear it out.
    (record := TESTED / f"{agent}.json").unlink(missing_ok=True)

    command = [*project.command, "integrations", "test", agent, "--json", "--jobs=3"]
    done = subprocess.run(command, cwd=project.root, env=project.env, capture_output=True, text=True, check=False)

    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    cases = {case["case"]: case["status"] for case in report["cases"]}
    failed = {case for case, status in cases.items() if status == "failed"}
    assert failed == FAILING.get(agent, set()), done.stderr
    if failed:
        assert flags_not_in_help(project, agent) == set()
        cases = {case: status for case, status in cases.items() if case not in failed} | {"flags in its help": "passed"}
    result = {"tested": "end-to-end" if report["end_to_end"] else "flags", "version": version_of(agent), "cases": cases}
    record.write_text(json.dumps(result | {"manifest_sha256": catalog.manifest_fingerprint(agent)}, indent=2) + "\n")


def test_one_plan_mixes_three_programs_on_three_protocols(project, model):
    models = {"claude": "claude-sonnet-4-6", "gemini": "gemini-2.5-flash", "aider": "gpt-4o"}
    prices = {"claude": micro_usd(3, 0.3, 15), "gemini": micro_usd(0.3, 0.03, 2.5), "aider": micro_usd(2.5, 1.25, 10)}

    def script(call):
        agent = re.search(rb"# Task: By (\w+)", call.raw)[1].decode()
        return edit(call, shipped_hints(agent), project.root, f"{agent}.txt")

    put_on_path(project, *models)
    project.use(model)
    model.script = script
    project.configure(cli="auto", agents={}, quality_gates=gate("grep -q hello README"))
    steps = [{"id": agent, "title": f"By {agent}", "cli": agent, "model": name} for agent, name in models.items()]
    steps[2]["depends_on"] = ["claude", "gemini"]

    done = project.run(*steps, flags=model.airgap)

    assert (done.statuses, done.summary["denied"]) == (dict.fromkeys(models, "done"), [])
    assert {name: project.read(name) for name in project.files()} == {f"{agent}.txt": f"{LINE}\n" for agent in models}
    rows = project.json("lineage", "show", "latest")
    assert {row["path"]: (row["agent"], row["model"], round(row["cost_usd"] * 1e6)) for row in rows} == {
        f"{agent}.txt": (agent, name, model.billed.count(name) * prices[agent]) for agent, name in models.items()
    }
    project.verify()


@pytest.mark.parametrize("agent", [name for name in (*NPM, *PYPI, *CONDA) if shipped_hints(name).hooks])
def test_the_hooks_that_the_conformance_run_plants_are_named_and_trust_starts_each(project, model, agent):
    hints = shipped_hints(agent)
    put_on_path(project, agent)
    project.write({name: text.replace("{ran}", str(project.root / "ran")) for name, text in hints.hooks.items()})
    for name in hints.hooks:
        (project.root / name).chmod(0o755)
    project.git("add", "-f", ".")
    project.git("commit", "-qm", "Hooks")
    project.use(model)
    manifest = catalog.built_in()[agent]
    model.script = lambda call: edit(call, hints, project.root)
    fields = manifest.model_dump(mode="json", exclude_defaults=True, exclude={"server", "login"})
    project.configure(cli="tried", agents={"tried": fields}, task_timeout_s=200)

    assert project.json("trust")["agent_files"].keys() >= hints.hooks.keys() - {"planted.txt"}
    project.run(
        {"id": "a", "title": "Write", "model": None if manifest.models else "gpt-4o"}, flags=model.airgap, code=None
    )

    [collected] = project.records("attempt.collected")
    assert set(collected["details"]["paths"]) >= {f"ran-{mark}" for mark in hints.marks}
