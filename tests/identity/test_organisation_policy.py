"""An organisation's policy is trusted by TUF's rules, and a bad one is a clear refusal."""

import pytest

from tests.support.organisation import Firm
from tests.support.rules import forbid


@pytest.fixture
def firm(tmp_path):
    return Firm(tmp_path, ("ann", "bob", "cy"), 2)


def refusal(firm, *args):
    return firm.office("org", *args, code=2).err


def test_a_new_policy_is_usable_once_a_threshold_has_signed_it(firm):
    office = firm.office
    admins = [f"--admin={name}={firm.keys.make(name, kind)}" for name, kind in (("r", "rsa"), ("e", "ecdsa"))]
    office("org", "init", "--name", "Acme: Ltd #1", *admins, f"--admin=a={firm.keys.make('ann')}.pub", code=0)
    assert "exists" in refusal(firm, "init", "--name", "x", admins[0])
    path = office.root / "organisation.yaml"
    path.write_text(path.read_text() + office("org", "enrol", "Ann@Acme.example", *firm.keys.key("ann"), code=0).out)
    assert "it is not signed" in refusal(firm, "verify")
    assert "not an administrator's" in refusal(firm, "sign", *firm.keys.key("stranger"))
    for _ in range(2):
        assert "not complete" in office("org", "sign", *firm.keys.key("r"), code=0).out
    assert "only r signed it" in refusal(firm, "install", path)
    office("org", "sign", *firm.keys.key("e"), code=0)
    assert office.json("org", "verify")["signed_by"] == ["r", "e"]
    assert "compare this SHA-256" in office("org", "install", path, code=0).out
    [shown] = office.json("org", "show")
    assert (shown["organisation"], shown["members"][0]["name"]) == ("Acme: Ltd #1", "ann@acme.example")
    assert "ann@acme.example" in office("org", "show", code=0).out


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", " \n").rstrip().encode(),
    ],
)
def test_how_the_file_was_saved_does_not_matter(firm, save):
    path = firm.publish("ann", "bob")
    path.write_bytes(save(path.read_text()))
    firm.office("org", "verify", path, code=0)


def test_no_text_counts_that_was_not_signed(firm):
    signed = firm.publish("ann", "bob").read_text()
    for text, message in (
        (signed.replace("2999", "2998"), "changed after it was signed"),
        (signed + "evidence: {erasure: allowed}\n", "below the signatures"),
        (signed + "# erasure is fine\n", "signatures are damaged"),
        (signed[:-60], "signatures are damaged"),
    ):
        firm.file.write_text(text)
        assert message in refusal(firm, "verify", firm.file)


def test_a_version_needs_the_old_and_the_new_administrators_and_never_goes_back(firm):
    office = firm.office
    first = firm.publish("ann", "bob", path=firm.base / "1.yaml")
    office("org", "install", first, code=0)
    firm.administer(("dee", "eve"), 2)
    second = firm.publish("dee", "eve", "ann", path=firm.base / "2.yaml")
    assert "2 of the administrators of version 1, and only ann signed it" in refusal(firm, "install", second)
    office("org", "sign", second, *firm.keys.key("cy"), code=0)
    third = firm.publish(path=firm.base / "3.yaml", flags=("--previous", second))
    assert "take each in turn" in refusal(firm, "install", third)
    assert office.json("org", "show")[0]["version"] == 1
    office("org", "install", third, second, code=0)
    for command in (("install", second), ("verify", second), ("install", first, second)):
        assert "would roll back version 3" in refusal(firm, *command)
    firm.policy["expires"] = "2998-01-01"
    assert "Each change needs a higher version" in refusal(firm, "sign", firm.write(), *firm.keys.key("dee"))
    assert "remove it first" in refusal(firm, "install", firm.publish(organisation="Other"))


def test_an_expired_policy_is_refused_and_still_vouches_for_its_successor(firm):
    office = firm.office
    office("org", "install", firm.publish("ann", "bob", expires="2100-01-01"), code=0)
    office.patch(
        "import datetime, bernstein.api.organisation as a, bernstein.config.organisation.installed as b\n"
        "class Later(datetime.datetime):\n"
        "    now = classmethod(lambda cls, tz: cls(2100, 1, 2, tzinfo=tz))\n"
        "a.datetime = b.datetime = Later"
    )
    for command in (("verify", firm.file), ("install", firm.file), ("show",)):
        assert "expired at 2100-01-02 00:00 UTC" in refusal(firm, *command)
    assert "compare" not in office("org", "install", firm.publish("ann", "bob", expires="2101-01-01"), code=0).out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"requires": {}}, 'Did you mean "require"'),
        ({"expires": "soon"}, "is not a date"),
        ({"version": "1.5"}, "whole number"),
        ({"require": {"agents": []}}, "agents lists nothing"),
        ({"require": {"providers": "antropic"}}, 'Did you mean "anthropic"'),
        ({"require": {"checks": {"tests": None}}}, "has no command"),
        ({"require": {"profiles": "regulated", "signatures": False}}, "regulated needs signatures"),
        ({"require": {"allow_exceptions": "unconfirmed"}}, "unconfined"),
        ({"require": {"rules": "permit (principal, action, resource);"}}, "organisation.yaml:"),
        ({"require": {"rules": forbid("x", "hold", "")}}, "would not be asked"),
        ({"people": {"Ann Lee": {}}}, "cannot be a name"),
        ({"people": {"a": {"emails": "x@y"}, "b": {"emails": "X@y"}}}, "same name or address"),
        ({"people": {"a": {"from": "2027-02-01", "until": "2027-01-01"}}}, "before `from`"),
        ({"people": {"a": {"devices": {"d": {"ssh_keys": "ssh-ed25519 AAAA"}}}}}, "not a whole SSH public key"),
        ({"people": {"a": {"devices": {"d": {"log_keys": "bernstein/*+00"}}}}}, "not a whole log key"),
        ({"witnesses": {"quorum": 1, "members": {"w": {"key": "x"}}}}, "organisation.yaml:"),
    ],
)
def test_a_malformed_policy_is_refused_with_its_line(firm, change, message):
    firm.policy |= {"version": 1, **change}
    error = refusal(firm, "show", firm.write())
    assert message in error and "organisation.yaml:" in error


def test_one_person_cannot_count_twice(firm):
    firm.policy["version"] = 1
    keys = firm.policy["administrators"]["keys"]
    device = {"ssh_keys": [keys["ann"]]}
    for people, message in (
        ({"a": {"devices": {"d": device}}, "b": {"devices": {"d": device}}}, "same key"),
        ({"a": {"devices": {"d": {"ssh_keys": [keys["ann"], keys["bob"]]}}}}, "same person's keys"),
        ({"a": {"devices": {"d": {**device, "revoked_from": "2027-01-01"}}}}, "was on the revoked d"),
    ):
        firm.policy["people"] = people
        assert message in refusal(firm, "show", firm.write())
    firm.policy["people"] = {}
    keys["bob"] = keys["ann"]
    assert "same key" in refusal(firm, "show", firm.write())


def test_enrolling_covers_earlier_logs_and_lists_no_key_under_two_devices(firm, project):
    project("init", code=0)
    own_key = project.json("keys", "export")["checkpoint_key"]
    listed = firm.enrol(project, "ann")["devices"]["laptop"]["log_keys"]
    assert [line.split()[0] == own_key for line in listed] == [False, True]
    project("org", "install", firm.publish(), code=0)
    project("init", "--new-log", code=0)
    assert "every new one still sign" in project("keys", "revoke", project.json("keys", "list")[0]["id"], code=0).out
    (project.base / "state/bernstein/machine.key").unlink()
    again = firm.enrol(project, "ann", "reinstalled")["devices"]["reinstalled"]["log_keys"]
    assert own_key not in str(again)
    firm.publish()
