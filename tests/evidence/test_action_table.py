"""The table of actions is exhaustive, and the policies and the engine agree with it."""

import runpy
from typing import Annotated, Literal, get_args

import pytest

from bernstein.engine import loop, recovery
from bernstein.evidence import action_table
from bernstein.evidence.action_table import ACTIONS, ActionBlobs, ActionRow
from bernstein.evidence.records import actions
from bernstein.evidence.records.base import FrozenModel
from bernstein.evidence.records.events import Outcome, Voided
from bernstein.policy.rules import Rules


def import_again(module):
    runpy.run_path(module.__file__)


def test_an_action_without_a_row_fails_on_import_by_name(monkeypatch):
    class Deploy(FrozenModel):
        kind: Literal["deploy"] = "deploy"

    union, discriminator = get_args(actions.Action)
    monkeypatch.setattr(actions, "Action", Annotated[union | Deploy, discriminator])
    with pytest.raises(TypeError, match=r"no row in the table of actions for: deploy\."):
        import_again(action_table)


def test_no_column_has_a_default():
    assert ActionRow._field_defaults == ActionBlobs._field_defaults == {}


@pytest.mark.parametrize(
    ("module", "kind", "row", "message"),
    [
        (loop, "deploy", ACTIONS["merge"], "no effect for: deploy"),
        (loop, "merge", ACTIONS["accept"], "unexpected effect for: merge"),
        (recovery, "deploy", ACTIONS["merge"]._replace(recovery="roll_back"), "no recovery for: roll_back"),
        (recovery, "deploy", ACTIONS["merge"]._replace(recovery="none"), "no recovery for: none"),
        (recovery, "land", ACTIONS["merge"], "unexpected recovery for: inspect_branch"),
    ],
)
def test_an_engine_that_disagrees_with_the_table_fails_on_import(monkeypatch, module, kind, row, message):
    monkeypatch.setitem(ACTIONS, kind, row)
    with pytest.raises(TypeError, match=message):
        import_again(module)


def test_the_cedar_schema_declares_exactly_the_actions_of_the_table():
    assert Rules.shipped(()).declared.keys() == ACTIONS.keys()


def test_every_outcome_closes_some_action():
    assert {outcome for row in ACTIONS.values() for outcome in row.outcomes} == set(Outcome.__subclasses__())


def test_the_columns_of_each_row_agree():
    for kind, row in ACTIONS.items():
        assert row.outcomes or row.recovery == "none", kind
        assert row.outcomes or row.effect != "loop", kind
        assert not row.outcomes or row.effect != "none", kind
        assert Voided in row.outcomes or row.recovery not in ("void", "inspect_branch"), kind
