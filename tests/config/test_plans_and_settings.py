"""Through `run --dry-run`, in this process: it reads files and does nothing else."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from bernstein.agents.catalog import built_in
from bernstein.cli.main import bernstein
from bernstein.config.job import read_job
from bernstein.config.run_request import RunRequest
from bernstein.config.sources.tickets import read_ticket
from bernstein.errors import UsageError

PLAN = """\
name: Café
stages:
  - name: ship
    depends_on: [build]
    steps:
      - title: Announce
  - name: build
    steps:
      - title: Naïve “first” step
        description: |
          Two
          lines
        scope: small
        completion_signals:
          - {type: path_exists, path: a.txt}
      - goal: Second
"""


def one_step(*lines):
    return "stages:\n  - name: s\n    steps:\n      - title: T\n" + "".join(f"        {line}\n" for line in lines)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)


def save(plan, settings):
    Path("plan.yaml").write_bytes(plan if isinstance(plan, bytes) else plan.encode())
    Path("bernstein.yaml").write_text(settings)


def invoke(plan, settings=""):
    save(plan, settings)
    return CliRunner().invoke(bernstein, ["run", "plan.yaml", "--dry-run", "--json"], catch_exceptions=False)


def graph(plan, settings=""):
    return json.loads(invoke(plan, settings).stdout)


def spec(plan=None, settings=""):
    save(plan or one_step(), settings)
    return read_job(Path("plan.yaml"), Path.cwd(), built_in(), RunRequest()).spec


def test_a_stage_may_depend_on_a_later_one():
    tasks = graph(PLAN)["tasks"]
    assert [(task["id"], task["depends_on"]) for task in tasks] == [
        ("plan-1-0", []),
        ("plan-1-1", []),
        ("plan-0-0", ["plan-1-0", "plan-1-1"]),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        PLAN.encode("utf-8-sig"),
        PLAN.replace("\n", "\r\n").encode(),
        PLAN.replace("\n", "\r").encode(),
        PLAN.replace("\n", "\r\n").encode("utf-16"),
        PLAN.encode("utf-16-le"),
        PLAN.encode("utf-16-be"),
        PLAN.encode("cp1252"),
        f"---\n# note\n{PLAN}...\n".encode(),
        PLAN.replace("small", "SMALL").replace("path_exists", "Path_Exists").replace("steps:", "Steps:").encode(),
        PLAN.replace("[build]", "build").replace("a.txt", r".\a.txt").encode(),
    ],
)
def test_however_it_was_saved_the_graph_is_the_same(saved):
    assert graph(saved) == graph(PLAN)


def test_the_digest_follows_the_content():
    assert graph(PLAN)["graph_sha256"] != graph(PLAN.replace("lines", "rows"))["graph_sha256"]


@pytest.mark.parametrize("title", ["no", "1.10", "2026-01-01", "0o17", "True"])
def test_a_title_stays_as_it_was_typed(title):
    assert graph(one_step().replace("title: T", f"title: {title}"))["tasks"][0]["title"] == title


@pytest.mark.parametrize(
    ("written", "micro"),
    [('"$10"', 10**7), ("10", 10**7), ('"5.00"', 5 * 10**6), ("null", None), ("0", None), ("0.0000001", 1)],
)
def test_budgets(written, micro):
    assert spec(settings=f"budget: {written}").budget == spec(f"budget: {written}\n{one_step()}").budget == micro


def test_the_lower_of_two_budgets_holds():
    assert spec(f"budget: 50\n{one_step()}", "budget: 5").budget == 5 * 10**6


def test_the_originals_other_spellings_are_accepted_without_a_warning():
    plan = """
version: 1
stages:
  - name: s
    steps:
      - id: first
        description: Do it
        role: QA
        owned_files: ["reports/"]
        completion_signals:
          - {type: command, run: "true"}
          - {type: file_contains, path: a, contains: x}
          - {type: file_contains, value: "a :: x"}
"""
    settings = "team: [qa]\ninternal_llm_provider: none\nrole_model_policy: {qa: {provider: Codex, model: m}}\n"
    result = invoke(plan, settings)
    [task] = json.loads(result.stdout)["tasks"]
    assert result.stderr == ""
    assert (task["id"], task["title"], task["files"], task["agent"], task["model"]) == (
        "first",
        "Do it",
        ["reports"],
        "codex",
        "m",
    )
    assert task["checks"] == ["`true` must pass", 'a must contain "x"', 'a must contain "x"']


def test_a_model_named_for_one_agent_is_not_given_to_another():
    assert graph(one_step("cli: codex"), "cli: claude\nmodel: opus")["tasks"][0]["model"].startswith("gpt-")
    assert graph(one_step("cli: claude"), "cli: claude\nmodel: opus")["tasks"][0]["model"] == "opus"


def test_keys_without_effect_get_one_warning():
    stderr = invoke(
        one_step("estimated_minutes: 5"), "colour: blue\nhooks: {}\nquality_gates: {pii_scan: false}"
    ).stderr
    [warning] = stderr.splitlines()
    assert all(part in warning for part in ("colour (bernstein.yaml:1)", "estimated_minutes (plan.yaml:5)", "pii_scan"))


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ("", []),
        ("quality_gates: {tests: true, test_command: t}", ["tests"]),
        ("quality_gates: {test_command: t, lint: yes}", ["lint", "tests"]),
        ("quality_gates: {tests: false, test_command: t}", []),
        ("quality_gates: {enabled: false, lint: true}", []),
        ("quality_gates: {pipeline: [{name: lint}, {name: docs, command_override: d}]}", ["lint", "docs"]),
    ],
)
def test_only_the_named_gates_run(settings, names):
    assert [gate.name for gate in spec(settings=settings).gates] == names


def test_tasks_that_own_the_same_files_are_ordered():
    owned = [["src/a.py"], ["src/b.py"], ["src/"], ["docs/*.md"], ["docs/x.md"], ["docs/x.png"]]
    steps = [{"id": f"t{number}", "title": "T", "files": files} for number, files in enumerate(owned)]
    tasks = graph(json.dumps({"stages": [{"name": "s", "steps": steps}]}))["tasks"]
    assert [task["depends_on"] for task in tasks] == [[], [], ["t0", "t1"], [], ["t3"], []]


def test_an_empty_stage_passes_on_its_dependencies():
    plan = one_step() + "  - {name: gap, depends_on: [s]}\n  - {name: z, depends_on: [gap], steps: [{title: Z}]}\n"
    assert graph(plan)["tasks"][1]["depends_on"] == ["plan-0-0"]


def test_anchors_merges_and_unquoted_placeholders():
    plan = "stages:\n  - name: s\n    steps:\n      - &a {title: A, role: qa}\n      - {<<: *a, title: B}\n"
    assert [(task.title, task.role) for task in spec(plan).tasks] == [("A", "qa"), ("B", "qa")]
    assert spec(settings="agents: {x: {command: [run, {prompt}]}}").agents["x"].command == ("run", "{prompt}")


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("plan", "settings", "where", "remedy"),
    [
        (PLAN.replace("[build]", "[biuld]"), "", "plan.yaml:4", 'Did you mean "build"?'),
        (PLAN.replace("  - name: build\n", "  - name: build\n    depends_on: [ship]\n"), "", "plan.yaml:4", "cycle"),
        (PLAN.replace("path_exists", "tests_pass"), "", "plan.yaml:15", 'Did you mean "test_passes"?'),
        (PLAN.replace("name: ship", "name: build"), "", "plan.yaml:7", "Rename one"),
        (PLAN.replace("completion_signals", "completion_signal"), "", "plan.yaml:14", '"completion_signals"?'),
        (PLAN.replace("    steps:\n      - title: A", "    step:\n      - title: A"), "", "plan.yaml:5", '"steps"?'),
        (one_step("title: U"), "", "plan.yaml:5", "line 4"),
        (one_step("scope: smal"), "", "plan.yaml:5", '"small"?'),
        (one_step("priority: 9"), "", "plan.yaml:5", "from 1 to 5"),
        (one_step("cli: claud"), "", "plan.yaml:5", '"claude"?'),
        (one_step("id: ../x"), "", "plan.yaml:5", "letters, digits"),
        (one_step("files: [../x]"), "", "plan.yaml:5", "inside the repository"),
        (one_step("require_two_approvals: true"), "", "plan.yaml:5", "would restrict"),
        (one_step(""), "model_fallback: {strike_limit: 0}", "bernstein.yaml:1", "from 1 to 100"),
        (one_step("completion_signals: [{type: test_passes}]"), "", "plan.yaml:5", "Add `value:`"),
        (one_step("completion_signals:", "- type: command", "  run: ! grep x y"), "", "plan.yaml:7", "quotes"),
        (one_step('description: "open'), "", "plan.yaml:5", "close any quote"),
        (one_step("files: *.py"), "", "plan.yaml:5", "quote it"),
        ("stages:\n\t- name: s\n", "", "plan.yaml:2", "not tabs"),
        ("", "", "plan.yaml:1", "Add `stages:`"),
        ("- a\n", "", "plan.yaml:1", "mapping"),
        (b"name: \xc3\xa9\nx: \xe9\n", "", "plan.yaml:2", "UTF-8"),
        (f"context_files: [nope.md]\n{one_step()}", "", "plan.yaml:1", "not a file"),
        (one_step(), "budgte: 5", "bernstein.yaml:1", '"budget"?'),
        (one_step(), "budget: 1,50", "bernstein.yaml:1", "no commas"),
        (one_step(), "\nmodel_policy: {max_tier: x}", "bernstein.yaml:2", "cannot enforce"),
        (one_step(), "quality_gates:\n  security_scan: true", "bernstein.yaml:2", "would restrict"),
        (one_step(), "quality_gates: {tests: true}", "bernstein.yaml:1", "test_command"),
        (one_step(), "allow_trifecta: true", "bernstein.yaml:1", "needs a reason"),
        (one_step(), "compliance: hipaa", "bernstein.yaml:1", "regulated"),
        (one_step(), "worktree_setup: {symlink_dirs: [.sdd]}", "bernstein.yaml:1", "own state"),
        pytest.param(BOMB, "", "plan.yaml:6", "limit of 200000", id="alias bomb"),
        pytest.param("a: " + "[" * 5000, "", "plan.yaml:1", "limit of 32", id="deep"),
        pytest.param("#" * 5_000_000, "", "plan.yaml", "limit of 4 MiB", id="huge"),
    ],
)
def test_bad_input_names_its_file_line_and_remedy(plan, settings, where, remedy):
    with pytest.raises(UsageError) as raised:
        invoke(plan, settings)
    assert str(raised.value).startswith(f"{where}: ")
    assert remedy in str(raised.value)


def test_a_context_file_cannot_be_a_link_out_of_the_repository(tmp_path_factory):
    secret = tmp_path_factory.mktemp("outside") / "secret"
    secret.write_text("private")
    Path("notes.md").symlink_to(secret)
    with pytest.raises(UsageError, match="leads out"):
        invoke(one_step(), "context_files: [notes.md]")


def test_a_short_name_in_the_fallback_chain_goes_to_its_makers_agent():
    chain = spec(settings="model_fallback: {fallback_chain: [Opus, fable, flash, llama]}").fallback.chain
    assert [f"{one.cli}:{one.model}" for one in chain] == ["claude:opus", "claude:fable", "gemini:flash", "None:llama"]


def test_a_ticket_with_too_many_context_files_is_refused_and_not_cut_short():
    names = [f"{number}.txt" for number in range(201)]
    for name in names:
        Path(name).touch()
    Path("a.yaml").write_text(json.dumps({"title": "T", "context_files": names}))
    with pytest.raises(UsageError, match="limit of 200"):
        read_ticket(Path.cwd(), "open/a.yaml", Path("a.yaml"), ())
