"""Rules judge a command's outline as they would the command."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bernstein.config.policy_cases import cases_beside, default_facts, run_cases
from bernstein.errors import UsageError
from bernstein.policy.commands import outline
from bernstein.policy.rules import Rules, shipped_dir
from tests.support.rules import forbid

CONDITIONS = [f'like "{pattern}"' for pattern in ("*ab*", "a*", "*b", "a*b*a", "*a*a*", "*…*", "*\\**", "ab", "*b a*")]
CONDITIONS += ['== ""', '== "ba"', '!= "a"']


def rules_with(*conditions):
    written = (forbid(f"r{number}", "use_tool", f"when {{ {each} }}") for number, each in enumerate(conditions))
    return Rules.shipped(["standard"], {"team.cedar": "".join(written)})


@settings(max_examples=200, deadline=None)
@given(st.text("ab …*c\n", max_size=8))
def test_cedar_gives_the_outline_the_verdict_of_the_command(command):
    rules = rules_with(*(f"context.command {each}" for each in CONDITIONS), '["b", "aa"].contains(context.command)')
    facts = default_facts(rules, "use_tool")
    reduced = outline(command, rules.command_patterns)
    whole, outlined = (rules.judge("agent:a/1", "use_tool", "r", facts | {"command": c}) for c in (command, reduced))
    assert (outlined, "c" in reduced) == (whole, False)


def test_the_outline_holds_only_the_policys_own_words():
    patterns = rules_with('context.command like "*terraform*apply*"').command_patterns
    assert outline("cd x; terraform -var pw=hunter2 apply", patterns) == "…terraform…apply"
    assert outline("terraform plan -var pw=hunter2", patterns) == "…"


@pytest.mark.parametrize("condition", ["context.command == context.tool", "context.paths.contains(context.command)"])
def test_a_rule_that_an_outline_cannot_answer_is_refused(condition):
    with pytest.raises(UsageError, match=r"team\.cedar:1: compare a command only with written text"):
        rules_with(condition)


@pytest.mark.parametrize("path", sorted((shipped_dir() / "examples").glob("*.cedar")), ids=lambda path: path.stem)
def test_each_example_decides_as_its_cases_say(path):
    rules = Rules.shipped(["standard"], {path.name: path.read_text()})
    assert rules.governs_tools and all(case.passed for case in run_cases(cases_beside(path), path.name, rules))
    assert not Rules.shipped(["airgap", "regulated"]).governs_tools
