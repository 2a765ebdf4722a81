"""The signatures that are checked in this process get the verdict that ssh-keygen gives."""

import base64
import random

import pytest

from bernstein.errors import EvidenceError
from bernstein.identity import ssh
from bernstein.identity.allowed_signers import AllowedSigners
from tests.support.people import People


def verdict(message, armoured, line):
    try:
        return ssh.verify(message, armoured, AllowedSigners.parse(line, "signers"), 1_800_000_000)
    except EvidenceError:
        return None


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_both_ways_of_checking_agree_on_genuine_and_altered_signatures(project, kind):
    people, dice = People(project), random.Random(1)
    key = people.make("key", kind).with_suffix(".pub").read_text()
    good = people.sign("key", "text").read_text()
    first, *lines, last = good.splitlines()
    cases = [(b"text", good), (b"other", good), (b"text", people.sign("key", "text", "git").read_text())]
    for _ in range(20):
        data = bytearray(base64.b64decode("".join(lines)))
        data[dice.randrange(len(data))] ^= 1 << dice.randrange(8)
        cases.append((b"text", f"{first}\n{base64.b64encode(data).decode()}\n{last}\n"))
    ours = [verdict(*case, f"Bo,ann {key}") for case in cases]
    # A line with an option is left to ssh-keygen.
    assert ours == [verdict(*case, f'Bo,ann namespaces="bernstein" {key}') for case in cases]
    assert (ours[0].names, ours[1:3]) == (("bo", "ann"), [None, None])
