import json
import os
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from bernstein.errors import EvidenceError, UndecidedError, UsageError
from bernstein.features.wheelhouse.keys import read_private, read_public, read_trust_folder
from bernstein.features.wheelhouse.manifest import decode
from bernstein.features.wheelhouse.sign import countersign, sign
from bernstein.features.wheelhouse.verify import verify
from tests.features.wheelhouse.bench import FROZEN, contents, guide, make_key

WHEEL = "leaf-1.0-py3-none-any.whl"
VERIFY = ("wheelhouse", "verify", "wheelhouse")
COUNTERSIGN = ("wheelhouse", "countersign", "--in", "wheelhouse", "--key", "acme.key")
TRUST = ("--public-key", "vendor.pem")


def flip(path):
    data = path.read_bytes()
    path.write_bytes(bytes([data[0] ^ 1]) + data[1:])


def link_to_a_true_copy(path):
    path.symlink_to(path.rename(path.parents[1] / "copy"))


def pipe(path):
    path.unlink()
    os.mkfifo(path)


def change_with_its_sum(path):
    flip(path)
    path.with_name("SHA256SUMS").write_text(f"{'0' * 64}  {path.name}\n")


def test_a_wheelhouse_of_format_1_verifies_for_good(operator_gate):
    shutil.copytree(FROZEN, operator_gate.root, dirs_exist_ok=True)
    flags = ("--ca-pubkey", "vendor.pem", "--customer-trust-dir", "trusted", "--verifier", "crypto")
    report = operator_gate.json("verify", "wheelhouse", *flags, "--require-signatures", "--require-customer-sig")
    assert (report["status"], report["format"], len(report["wheels"])) == ("verified", 1, 2)
    assert (report["vendor"]["key"], report["customer"]["key"]) == ("vendor.pem", "acme.pem")
    assert operator_gate.check_by_hand().stdout.endswith("VERIFIED\n")
    assert "Not checked: the customer's signature" in operator_gate("verify", "wheelhouse", *TRUST, code=0).out


@pytest.mark.parametrize(
    ("name", "damage", "said"),
    [
        (WHEEL, flip, f"changed: {WHEEL}"),
        (WHEEL, os.unlink, f"missing: {WHEEL}"),
        (WHEEL, link_to_a_true_copy, "not a plain file"),
        (WHEEL, pipe, "not a plain file"),
        (WHEEL, change_with_its_sum, "changed: SHA256SUMS"),
        ("sbom.cdx.json", flip, "changed: sbom"),
        ("requirements.txt", flip, "changed: requirements"),
        ("SHA256SUMS", os.unlink, "missing: SHA256SUMS"),
        ("MANIFEST.json", os.unlink, "no MANIFEST.json"),
        ("MANIFEST.json", flip, "not JSON"),
        ("MANIFEST.json", pipe, "not a plain file"),
        ("MANIFEST.json", link_to_a_true_copy, "symbolic link"),
        ("MANIFEST.json", lambda path: os.truncate(path, 2**21), "limit of 1 MiB"),
        ("MANIFEST.json", lambda path: path.write_text(path.read_text().replace("3.12", "3.13")), "key that you trust"),
        ("MANIFEST.sig", os.unlink, "MANIFEST.sig is missing"),
        ("MANIFEST.sig", flip, "key that you trust"),
        ("MANIFEST.sig", lambda path: os.truncate(path, 63), "64 bytes"),
        ("MANIFEST.customer.sig", os.mkdir, "not a plain file"),
        ("folder", os.mkdir, "extra: folder"),
        ("dangling", lambda path: path.symlink_to("nowhere"), "extra: dangling"),
        *(
            (name, lambda path: path.touch(), "extra: ")
            for name in ("leaf-2.0-py3-none-any.whl", f"{WHEEL}.sig", ".hidden", "-", "--help", "a\nb", "\udcff", " ")
        ),
    ],
)
def test_damage_is_refused_by_us_and_by_the_guides_check(signed, name, damage, said):
    damage(signed.house / name)
    with pytest.raises(EvidenceError, match=said):
        verify(signed.house, [read_public(signed.root / "vendor.pem")])
    by_hand = signed.check_by_hand()
    assert by_hand.returncode and "VERIFIED" not in by_hand.stdout


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda m: m.update(format=2), "format 2 is unknown"),
        (lambda m: m.pop("format"), "the original Bernstein"),
        (lambda m: m.update(wheels=[]), "at least 1"),
        (lambda m: m["wheels"][0].update(name="../outside"), "wheels.0.name"),
        (lambda m: m["wheels"][0].update(name="a.whl\n"), "wheels.0.name"),
        (lambda m: m["wheels"][0].update(name="MANIFEST.sig"), "reserved"),
        (lambda m: m["wheels"].append(m["wheels"][0]), "repeated"),
        (lambda m: m["wheels"].pop(), "other files"),
    ],
)
def test_a_manifest_outside_the_format_is_refused(change, said):
    manifest = json.loads((FROZEN / "wheelhouse/MANIFEST.json").read_text())
    change(manifest)
    with pytest.raises(EvidenceError, match=said):
        decode(json.dumps(manifest).encode())


def test_exit_codes_tell_no_key_from_an_unknown_signer_and_damage_outranks_no_key(signed):
    make_key(signed.root, "stranger")
    assert signed.json(*VERIFY, code=3)["status"] == "undecided"
    assert "signer is unknown" in signed(*VERIFY, "--public-key", "stranger.pem", code=1).err
    (signed.house / "\x1b[2J\nVERIFIED").touch()
    assert r"extra: \x1b[2J\x0aVERIFIED" in signed(*VERIFY, code=1).err


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ((*VERIFY, "--verifier", "cosign"), "--verifier cosign is not supported"),
        (("verify", "--sigstore", "wheelhouse"), "--sigstore is not supported"),
        ((*COUNTERSIGN, "--org-name", "Acme"), "--org-name is not supported"),
        (("verify", "--wal-integrity"), "audit verify"),
        (("verify", "vendor.pem", "--require-signatures"), "for a wheelhouse folder"),
    ],
)
def test_flags_that_cannot_work_are_refused_with_a_remedy(signed, command, said):
    assert said in signed(*command, code=2).err


def test_the_guides_countersignature_verifies_with_us_and_with_openssl(signed):
    done = signed.shell(guide("Countersign"))
    assert done.returncode == 0, done.stderr
    assert "customer's key acme.pem" in done.stdout and "Signature Verified Successfully" in done.stdout


def test_nothing_unverified_is_countersigned_and_out_leaves_the_original_alone(signed):
    make_key(signed.root, "acme")
    before = contents(signed.house)
    assert "--public-key" in signed(*COUNTERSIGN, code=3).err
    signed(*COUNTERSIGN, *TRUST, "--out", "copy", code=0)
    assert contents(signed.house) == before
    assert verify(signed.root / "copy", [], [read_public(signed.root / "acme.pem")]).customer
    flip(signed.house / WHEEL)
    signed(*COUNTERSIGN, *TRUST, code=1)
    assert contents(signed.house).keys() == before.keys()


def test_a_demanded_countersignature_cannot_be_dropped_replaced_or_stood_in_for(signed):
    house, acme, other = signed.house, make_key(signed.root, "acme"), make_key(signed.root, "other")
    vendors, customers = [read_public(signed.root / "vendor.pem")], [read_public(signed.root / "acme.pem")]
    with pytest.raises(EvidenceError, match=r"customer\.sig is missing"):
        verify(house, vendors, customers)
    with pytest.raises(UsageError, match="each need their own"):
        countersign(house, read_private(signed.root / "vendor.key"), vendors, None)
    with pytest.raises(UsageError, match="inside the wheelhouse"):
        countersign(house, acme, vendors, house / "copy")
    countersign(house, other, vendors, None)
    with pytest.raises(EvidenceError, match=r"customer\.sig: not made by a key that you trust"):
        verify(house, vendors, customers)
    with pytest.raises(UndecidedError, match="--customer-trust-dir"):
        verify(house, vendors, need_customer=True)
    with pytest.raises(UndecidedError, match="--public-key"):
        verify(house, [], [read_public(signed.root / "other.pem")], need_vendor=True)
    for again in (lambda: countersign(house, acme, vendors, None), lambda: sign(house, acme)):
        with pytest.raises(UsageError, match="already there"):
            again()
    shutil.copy(house / "MANIFEST.sig", house / "MANIFEST.customer.sig")
    with pytest.raises(EvidenceError, match="copy of the vendor's"):
        verify(house, vendors, vendors)


def test_a_key_that_will_not_do_is_named_with_its_remedy(signed):
    make_key(signed.root, "curve", ec.generate_private_key(ec.SECP256R1()))
    signed.shell("openssl pkey -in vendor.key -aes256 -passout pass:dummy -out locked.key; cat *.pem > both")
    (signed.root / "vendor.key").chmod(0o644)
    for read, name, said in [
        (read_private, "curve.key", "openssl genpkey"),
        (read_private, "locked.key", "encrypted"),
        (read_private, "vendor.key", "chmod 600"),
        (read_public, "curve.pem", "not an Ed25519"),
        (read_public, "vendor.key", "-pubout"),
        (read_public, "both", "several keys"),
        (read_public, "absent", "cannot be read"),
        (read_trust_folder, "wheelhouse", "public keys"),
    ]:
        with pytest.raises(UsageError, match=said):
            read(signed.root / name)
