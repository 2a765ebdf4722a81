"""The bridge from YAML to models keeps each value's meaning, and reports each mistake at its line."""

from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, AliasChoices, Field

from bernstein.agents.catalog import built_in
from bernstein.config.reading import document
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.reading.model import ReadContext, YamlModel, read_model
from bernstein.config.settings import read_settings
from bernstein.config.sources.plan import read_plan
from bernstein.errors import UsageError
from scripts import inventory


def refuse_bad(word):
    if word == "bad":
        raise ValueError("that word is bad.")
    return word


class Part(YamlModel):
    name: str = Field(examples=["`name: x`"])


class Example(YamlModel):
    subject = "the example"

    title: str = "untitled"
    flag: bool = False
    count: int = Field(1, ge=0, le=5000)
    size: Literal["very-small", "large"] = "large"
    words: tuple[Annotated[str, AfterValidator(refuse_bad)], ...] = Field(
        (), validation_alias=AliasChoices("words", "terms")
    )
    parts: dict[str, Part] = Field({})


def read(text):
    return read_model(Example, document.parse(text, "f"), ReadContext())


def settings(text, diagnostics=None):
    return read_settings(document.parse(text, "f"), Path.cwd(), built_in(), diagnostics or Diagnostics())


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ("title: no", "title", "no"),
        ("title: 1.10", "title", "1.10"),
        ("title: ' '", "title", "untitled"),
        ("title:", "title", "untitled"),
        ("FLAG: On", "flag", True),
        ("count: 1_000", "count", 1000),
        ("count: 2.0", "count", 2),
        ("count: 0", "count", 0),
        ("size: Very Small", "size", "very-small"),
        ("terms: one", "words", ("one",)),
        ("words: [a, null, b]", "words", ("a", "b")),
        ("words:\n- Note: be brief", "words", ("Note: be brief",)),
    ],
)
def test_the_annotation_decides_what_a_scalar_means(text, field, value):
    assert getattr(read(text), field) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nflag: Y", 'f:2: flag is "y". Write true or false.'),
        ("count: 1.5", 'f:1: count is "1.5". Write a whole number from 0 to 5000.'),
        ("count: true", 'f:1: count is "true". Write a whole number from 0 to 5000.'),
        ("count: 5001", 'f:1: count is "5001". Write a whole number from 0 to 5000.'),
        ("size: larg", 'f:1: size "larg" is not known. Did you mean "large"?'),
        ("title: [a]", "f:1: title must be text. If it starts with [ or {, put it in quotes."),
        ("terms:\n- good\n-\n- bad", "f:4: that word is bad."),
        ("words: a\nterms: b", "f:2: words and terms mean the same. Keep only one."),
        ("title: a\nTitle: b", 'f:2: "Title" was already given on line 1. Keep only one.'),
        ("parts:\n  p: {}", "f:2: parts.p has no name. Add `name: x`."),
        ("parts:\n  p:\n    nmae: x", 'f:3: "nmae" is not a key of parts.p. Did you mean "name"?'),
    ],
)
def test_a_mistake_is_reported_at_its_line_with_a_remedy(text, message):
    with pytest.raises(UsageError) as raised:
        read(text)
    assert str(raised.value) == message


def test_a_file_cannot_set_the_field_that_holds_its_own_source():
    assert read("source: x").source.context.diagnostics.ignored == {"source": "f:1"}


def test_models_are_equal_wherever_they_were_written():
    assert read("title: a") == read("\n\ntitle: a") != read("title: b")


@pytest.mark.parametrize("kind", inventory.FORMATS)
def test_every_key_has_a_description(kind):
    assert [path for path, key in inventory.keys(kind).items() if not key.meaning] == []


@pytest.mark.parametrize(
    ("text", "ignored"),
    [
        ("mcp_servers: {a: {url: 'https://a.example', env: 5, args: [x]}}", ["env", "args"]),
        ("mcp_servers: {a: {command: x, type: stdio, transport: sse}}", ["transport"]),
        ("notify: {secret: x}", ["secret"]),
        ("sandbox: false", ["sandbox"]),
        ("role_model_policy: {qa: {cli: codex, provider: nobody}}", ["provider"]),
        ("role_model_policy: {qa: {cli: codex, provider: codex}}", []),
    ],
)
def test_a_key_that_means_nothing_beside_another_is_warned_of_and_not_validated(text, ignored):
    diagnostics = Diagnostics()
    settings(text, diagnostics)
    assert list(diagnostics.ignored) == ignored


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("quality_gates:\n  tests: true\n  test_comand: x", 'f:3: "test_comand" is not a key'),
        ("hooks:\n  pre_merge:\n  - scirpt: x", 'f:3: "scirpt" is not a key of a hook. Did you mean "script"?'),
        ("worktree_setup:\n  copy_files: [.git]", "f:1: copy_files names"),
        ("agents:\n  a:\n    command: x\n    login: {file: f, refresh_host: h}", "f:4: login has no refresh_token"),
        ("sandbox: {runtime: docker}", 'f:1: "sandbox" would restrict the run'),
    ],
)
def test_the_likeliest_cause_of_a_mistake_in_the_settings_is_the_one_named(text, message):
    with pytest.raises(UsageError) as raised:
        settings(text)
    assert str(raised.value).startswith(message)


def test_an_agent_can_be_named_before_the_settings_define_it():
    assert settings("cli: Mine\nagents: {mine: {command: x}}").choice.cli == "mine"


def test_switching_off_differs_from_leaving_out():
    assert (settings("").breaker, settings("circuit_breaker: off").breaker) == (5, None)
    assert (settings("context: {}").context.skills, settings("context: off").context.skills) == (True, False)
    servers = "mcp_servers: {a: {command: x}}\n"
    assert (list(settings(servers).mcp), list(settings(servers + "mcp_allowlist:").mcp)) == (["a"], [])


def test_a_plan_that_lacks_a_stage_is_told_so_before_anything_else():
    with pytest.raises(UsageError, match="f:2: steps belong to a stage"):
        read_plan(document.parse("name: p\nsteps: [{title: t}]", "f"), (), Diagnostics())
