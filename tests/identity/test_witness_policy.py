"""C2SP tlog-policy files."""

from datetime import UTC, datetime

import pytest

from bernstein.errors import UsageError
from bernstein.identity.witness_policy import WitnessPolicy
from tests.support.witnesses import Cosigner

KEYS = {name: Cosigner(f"{name}.example").vkey for name in "abcde"}
WITNESSES = "".join(f"witness {name} {key}\n" for name, key in KEYS.items())


def read(tmp_path, text):
    (tmp_path / "policy").write_bytes(text.encode())
    return WitnessPolicy.read(tmp_path / "policy")


@pytest.mark.parametrize(("cosigners", "is_met"), [("abd", True), ("bce", True), ("abc", False), ("ade", False)])
def test_groups_nest(tmp_path, cosigners, is_met):
    groups = "  # Two firms\ngroup x 2 a b c\n\ngroup\ty any d e \r\ngroup both all x y\nquorum both"
    policy = read(tmp_path, WITNESSES + groups)
    times = {witness.key: datetime.now(UTC) for witness in policy.witnesses if witness.name in cosigners}
    assert bool(policy.quorums[0].met_at(times)) is is_met


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("", "has no quorum"),
        ("quorum none", ":6: `quorum none` requires no witness"),
        ("quorum z", ":6: no earlier line defines"),
        ("quorum a\nquorum b", ":7: a policy has only one quorum"),
        ("group g 3 a b", ":6: a quorum of 3 is impossible"),
        ("group g 0 a b", ":6: a quorum of 0 is impossible"),
        ("group g two a b", "write this line as: group"),
        ("group g 2 a a", "must not count twice"),
        ("group g 1 a\ngroup h 2 g a", ":7: a is already a member"),
        ("group g 1 g", "no earlier line defines"),
        ("group a any b", "the name a is taken"),
        (f"witness z {KEYS['a']}", "a and z have the same key"),
        ("witness z", "write this line as: witness"),
        ("log nonsense", "the log's key cannot be used"),
        ("witnesses: {}", "begins with one of"),
    ],
)
def test_a_wrong_line_is_named_with_its_cause(tmp_path, lines, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, WITNESSES + lines)
