"""Levels, caps and the breaker, on a real log with the real gate. Only the earlier tasks are simulated."""

import json
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from bernstein.evidence.records.events import Note
from bernstein.evidence.records.evolution import HINTS
from bernstein.features.evolve import evolution
from bernstein.log.store import Store
from bernstein.policy.rules import Rules
from tests.support.histories import SIZES, World, with_
from tests.support.project import gate, step

CHEAP = World(rate=0.97, price=1 / 3)
LONG = CHEAP.history(0, 600)
SLOPPY = with_(World(models=("sonnet",)).history(0, 60), failure="no_changes")
AGENT = {"command": ["bash", "agent.sh"], "model_args": ["{model}"], "models": SIZES["claude"]}
READ_HISTORY = evolution.read_history


class Bench:
    def __init__(self, project, monkeypatch):
        self.project, self.samples, self.said, self.days = project, [], [], 0
        monkeypatch.setenv("XDG_STATE_HOME", project.env["XDG_STATE_HOME"])
        monkeypatch.delenv("BERNSTEIN_KEY_DIR", raising=False)
        self.store, bench = Store(project.root), self
        # The simulated runs are numbered below 100, and so come before every move.
        self.store.writer().append(None, "operator", [Note(text="")] * 100)

        class Later(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.now(tz) + timedelta(days=bench.days)

        def read(store):
            samples = [replace(one, agent=one.agent.replace("claude", "mine")) for one in self.samples]
            return replace(READ_HISTORY(store), samples=samples, sizes={"mine": SIZES["claude"]})

        monkeypatch.setattr(evolution, "datetime", Later)
        monkeypatch.setattr(evolution, "read_history", read)
        project.configure(agents={"mine": AGENT}, quality_gates=gate("true"))

    def cycle(self, *more, profiles=()):
        self.samples += [one for samples in more for one in samples]
        evolver = evolution.Evolver(self.store, Rules.shipped(profiles), self.said.append)
        evolver.cycle()
        self.breaker = evolver.past.ledger.breaker(evolution.datetime.now(evolution.UTC))
        return [entry.state for entry in evolver.past.ledger.entries.values()]

    def models(self, *steps, flags=(), **fields):
        self.project.plan(*steps or [step("a", "touch a")], **fields)
        return [task["model"] for task in self.project.json("run", "plan.yaml", "--dry-run", *flags)["tasks"]]


@pytest.fixture
def bench(project, monkeypatch):
    return Bench(project, monkeypatch)


def in_roles(*roles):
    return [with_(LONG, role=role) for role in roles]


def test_sixth_change_of_a_day_waits_until_the_next(bench):
    assert bench.cycle(*in_roles(*"abcdef")) == ["applied"] * 5 + ["waiting"]
    assert "evolve-daily-cap" in bench.said[-1]
    assert bench.cycle()[-1] == "waiting"
    bench.days = 1
    assert bench.cycle() == ["applied"] * 6


def test_regression_reverts_and_opens_the_breaker_which_closes_once_one_change_has_held(bench):
    assert bench.cycle(LONG) == ["applied"]
    assert bench.cycle(World(loss=0.6).under("e1", 1, 30), *in_roles("b", "c")) == ["reverted", "waiting", "waiting"]
    assert bench.breaker == "open"
    bench.days = 1
    assert bench.cycle() == ["reverted", "applied", "waiting"]
    assert bench.breaker == "half-open"
    assert bench.cycle(with_(CHEAP.under("e2", 1, 30), role="b")) == ["reverted", "applied", "applied"]
    assert bench.breaker == "closed"
    assert bench.project.by_both_verifiers() == (0, 0)


def test_change_that_was_taken_back_does_not_return_on_the_old_figures(bench):
    bench.cycle(LONG)
    bench.project("evolve", "revert", "e1", "--reason", "we prefer sonnet", code=0)
    assert bench.models() == ["sonnet"]
    bench.days = 31
    assert (bench.cycle(), bench.breaker) == (["reverted"], "closed")
    assert bench.cycle([replace(one, run=one.run + 1000) for one in LONG]) == ["reverted", "applied"]


def test_level_two_waits_for_a_person_who_is_named_in_the_log(bench):
    project = bench.project
    assert bench.cycle(
        [replace(one, model=one.model.replace("haiku", "opus")) for one in World(0.5, -0.4, 3).history(0, 400)]
    ) == ["waiting"]
    assert "to opus in place of sonnet" in project("evolve", "review", code=0).out
    assert 'Did you mean "e1"' in project("evolve", "approve", "e11", code=2).err
    assert "evolve reject e1" in project("evolve", "revert", "e1", code=2).err
    assert "e1 (L2) is applied" in project("evolve", "approve", "e1", "--reviewer", "the lead", code=0).out
    [exported] = json.loads(project("evolve", "export", code=0).out)["proposals"]
    assert [(move["kind"], move["by"]) for move in exported["moves"]] == [
        ("propose_change", ""), ("approve_change", "the lead"), ("apply_change", ""),
    ]  # fmt: skip
    assert bench.models() == ["opus"]


def test_level_three_is_only_advice_even_when_approved(bench):
    history = World(rate=0.75, price=1 / 3, mood=0).history(0, 2000)
    assert bench.cycle([replace(one, agent="codex") if one.model == "haiku" else one for one in history]) == ["waiting"]
    assert "cli: codex, model: haiku" in bench.project("evolve", "approve", "e1", code=0).out
    assert (bench.cycle(), bench.models()) == (["advised"], ["sonnet"])


def test_what_was_chosen_and_the_policy_outrank_a_change(bench):
    bench.cycle(LONG)
    steps = [
        step("a", "true"),
        step("b", "true", model="sonnet"),
        step("c", "true", role="qa"),
        step("d", "true", scope="large"),
    ]
    assert bench.models(*steps) == ["haiku", "sonnet", "sonnet", "opus"]
    assert bench.models(flags=["--model", "opus"]) == ["opus"]
    assert bench.models(flags=["--skip-gate", "tests"]) == ["sonnet"], "nothing would show how the work went"
    bench.project.configure(
        agents={"mine": AGENT | {"models": {"small": "nano", "medium": "sonnet"}}}, quality_gates=gate("true")
    )
    assert bench.models() == ["sonnet"]
    bench.project.configure(agents={"mine": AGENT}, quality_gates=gate("true"))
    for action, condition in ("route", 'context.model == "haiku"'), ("apply_change", "context.level == 0"):
        rule = f'@id("no") forbid (principal, action == Action::"{action}", resource) when {{ {condition} }};'
        bench.project.write({"own.cedar": rule})
        assert bench.models(flags=["--policy", "own.cedar"]) == ["sonnet"]
    bench.project.configure(
        agents={"mine": AGENT}, quality_gates=gate("true"), model_policy={"denied_providers": ["mine"]}
    )
    assert "denied-providers" in bench.project.run(code=None).text
    assert not bench.project.decisions("spawn")


def test_under_regulated_even_level_zero_waits(bench):
    assert bench.cycle(LONG, profiles=["regulated"]) == ["waiting"]
    assert "is applied" in bench.project("evolve", "approve", "e1", "--profile", "regulated", code=0).out


def test_hint_reaches_the_trial_arm_and_only_that(bench):
    project = bench.project
    assert bench.cycle(SLOPPY) == ["on trial"]
    project.configure(agents={"mine": AGENT})
    signal = [{"type": "path_exists", "value": "README"}]
    project.run(*(step(f"t{n}", "true", completion_signals=signal) for n in range(6)))
    prompts = [one["text"] for one in project.json("logs", "--prompts") if one["source"] == "prompt"]
    told = sorted(HINTS["no_changes"] in prompt for prompt in prompts)
    counted = sorted(one.arms["e1"] == "trial" for one in READ_HISTORY(bench.store).samples)
    assert (len(told), told) == (6, counted)


@pytest.mark.slow
def test_hint_is_tried_on_real_tasks_against_a_control_and_then_applied(bench):
    project = bench.project
    assert bench.cycle(SLOPPY) == ["on trial"]
    assert "is applied" not in project("evolve", "approve", "e1", code=0).out
    project.configure(agents={"mine": AGENT}, circuit_breaker=False)
    signal = [{"type": "path_exists", "value": "README"}]
    heeds = f'case $PROMPT in *"{HINTS["no_changes"][:9]}""{HINTS["no_changes"][9:]}"*) ;; *) exit 1 ;; esac'
    for _ in range(4):
        done = project.run(*(step(f"t{n}", heeds, completion_signals=signal) for n in range(25)), code=None)
        if "e1 (L1) is applied" in done.err:
            break
    [applied] = project.decisions("apply_change")
    new, old = (applied["action"]["figures"][side] for side in ("new", "old"))
    assert (new["good"], old["good"]) == (new["tasks"], 0)
    project("replay", "latest", code=0)
    project.run(step("a", heeds, completion_signals=signal))
    project.write({".bernstein/roles/backend.md": "Our own words."})
    project.run(code=1)
