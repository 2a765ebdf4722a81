"""One function resolves the options of dry, real and resumed runs, in one order of precedence."""

import json

import pytest

from bernstein.agents.catalog import built_in
from bernstein.config.job import read_settings_file
from bernstein.config.operator_config import OperatorConfig, path_key
from bernstein.config.options import resolve_options
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.run_request import RunRequest
from tests.support.project import step

PRINT_OPTIONS = """
import json, sys
from bernstein.api import project
from bernstein.engine import runs
from bernstein.config.options import resolve_options

def resolve_and_print(*arguments):
    options = resolve_options(*arguments)
    print("options", json.dumps({**vars(options), "rules": options.rules.digest}, default=str), file=sys.stderr)
    return options

project.resolve_options = runs.resolve_options = resolve_and_print
"""


@pytest.fixture
def resolve(tmp_path):
    def resolve_from(request=None, settings=None, *, trusted=True, environ=None, **operator):
        (tmp_path / "bernstein.yaml").write_text(json.dumps(settings or {}))
        source = read_settings_file(tmp_path, None, built_in(), Diagnostics())
        pins = {path_key(source.path): source.sha256} if trusted else {}
        operator_config = OperatorConfig(root="", trusted=pins, **operator)
        return resolve_options(request or RunRequest(), tmp_path, source, operator_config, environ or {})

    return resolve_from


def test_a_single_value_comes_from_the_request_then_trusted_settings_then_the_operator_config(resolve):
    settings, operator = {"sandbox": "docker", "image": "settings"}, {"sandbox": "kubernetes", "image": "operator"}
    resolved = [
        resolve(RunRequest(sandbox="kubernetes", image="request"), settings, **operator),
        resolve(None, settings, **operator),
        resolve(None, settings, trusted=False, **operator),
        resolve(),
    ]
    assert [(options.sandbox, options.image) for options in resolved] == [
        ("kubernetes", "request"),
        ("docker", "settings"),
        ("kubernetes", "operator"),
        ("bubblewrap", None),
    ]


def test_lists_are_joined_and_the_environment_counts_only_where_the_request_is_silent(resolve):
    settings = {"allow_network": ["settings.example"], "allow_index": ["index.example"]}
    sources = {"environ": {"BERNSTEIN_NETWORK_POLICY": "variable.example"}, "allow_index": ("operator.example",)}
    asked = resolve(RunRequest(allow_network=("request.example",)), settings, **sources)
    assert asked.allow_network == ("request.example", "settings.example")
    assert asked.allow_index == ("index.example", "operator.example")
    assert resolve(None, settings, **sources).allow_network == ("variable.example", "settings.example")


@pytest.mark.parametrize("asked", [RunRequest(allow_network=("none",)), RunRequest(profiles=("airgap",))])
def test_none_and_airgap_shut_out_the_network_of_every_other_source(resolve, asked):
    settings = {"allow_network": ["settings.example"], "allow_index": ["index.example"]}
    options = resolve(asked, settings, allow_index=("operator.example",))
    assert (options.allow_network, options.allow_index) == (asked.allow_network, ())


def test_untrusted_settings_can_only_restrict(resolve):
    settings = {"profiles": ["airgap"], "mounts": ["/opt"], "public_repository": True}
    options = resolve(None, settings, trusted=False)
    assert (options.profiles, options.mounts, options.public_repository) == (("standard", "airgap"), (), False)
    assert resolve(None, {"sandbox": "bubblewrap"}, trusted=False, sandbox="worktree").sandbox == "bubblewrap"


def options_of(done):
    (line,) = (line for line in done.err.splitlines() if line.startswith("options "))
    return json.loads(line.removeprefix("options "))


def test_a_dry_run_a_real_run_and_its_resume_have_the_same_options(project):
    project.configure(
        allow_network=["settings.invalid"],
        allow_index=["index.invalid"],
        mounts=[str(project.base / "shared")],
        public_repository=True,
        protected_paths=["a"],
        quality_gates={"tests": True, "test_command": "true", "lint": True, "lint_command": "true"},
    )
    project.plan(step("a", "touch a"))
    project("trust", code=0)
    project.patch(PRINT_OPTIONS)
    flags = ("--allow-network", "flag.invalid", "--allow-trifecta", "a test", "--skip-gate", "lint")
    dry = options_of(project.run(flags=(*flags, "--dry-run")))
    real = options_of(project.run(flags=flags, code=3))
    assert dry == real and real["allow_network"] == ["flag.invalid", "settings.invalid"] and real["trusted"]

    project.configure(allow_network=["later.invalid"])
    resumed = options_of(project("resume", "--headless", code=3))
    # The log holds the rules themselves, and not the policy options that they were generated from.
    assert resumed | {"policy_options": None} == real | {"policy_options": None}


def test_a_run_that_began_with_no_network_has_none_when_it_is_resumed_unless_a_host_is_named(project):
    project.plan(step("a", "touch a"))
    project.patch(PRINT_OPTIONS)
    project.run(flags=("--allow-network", "none", "--approval", "review"), code=3)
    assert options_of(project("resume", "--headless", code=3))["allow_network"] == ["none"]
    widened = options_of(project("resume", "--headless", "--allow-network", "flag.invalid", code=3))
    assert widened["allow_network"] == ["flag.invalid"]
