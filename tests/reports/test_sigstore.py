"""Sigstore bundles and the PEM of their key. The slow tests run the real cosign, with no network."""

import base64
import hashlib
import json
import subprocess
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from bernstein.crypto.sigstore import public_pem
from tests.support.docs import example
from tests.support.project import Project, step

COSIGN = Path(__file__).parents[2] / ".cosign/bin/cosign"
OFFLINE = ("bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent")


def bundles(project, name="attestations"):
    project("lineage", "export", "--format", "sigstore", "-o", project.root / name, code=0)
    return {path.name.removesuffix(".sigstore.json"): path for path in (project.root / name).iterdir()}


def pem(project, *flags):
    return project("keys", "export", "--format", "pem", *flags, code=0).out


def verified_statement(bundle, key_pem):
    document = json.loads(bundle.read_bytes())
    key = serialization.load_pem_public_key(key_pem.encode())
    der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    assert base64.b64decode(document["verificationMaterial"]["publicKey"]["hint"]) == hashlib.sha256(der).digest()
    payload = base64.b64decode(document["dsseEnvelope"]["payload"])
    [signature] = document["dsseEnvelope"]["signatures"]
    signed = b"DSSEv1 28 application/vnd.in-toto+json %d %s" % (len(payload), payload)
    key.verify(base64.b64decode(signature["sig"]), signed)
    return json.loads(payload)


def cosign_accepts(project, key_pem, bundle, subject):
    """`subject` is a file or a commit."""
    (key := project.base / "key.pem").write_text(key_pem)
    claim = [subject] if isinstance(subject, Path) else ["--digest", subject, "--digestAlg", "gitCommit"]
    flags = ["--key", key, "--bundle", bundle, "--insecure-ignore-tlog", "--type", "slsaprovenance1"]
    command = [*OFFLINE, COSIGN, "verify-blob-attestation", *flags, *claim]
    done = subprocess.run(command, env=project.env, capture_output=True, text=True, timeout=60, check=False)
    assert ("Verified OK" if done.returncode == 0 else "failed to verify") in done.stderr, done.stderr
    return done.returncode == 0


needs_cosign = pytest.mark.skipif(not COSIGN.exists(), reason="cosign is not installed. Run: make test-tools")


def test_each_landed_commit_gets_a_bundle_with_its_in_toto_statement(finished):
    exported = bundles(finished)
    assert set(exported) == {row["commit"] for row in finished.json("lineage", "show")}
    envelopes = finished("lineage", "export", "--format", "in-toto", "-o", "-", code=0).out.splitlines()
    key = pem(finished)
    for envelope in envelopes:
        statement = json.loads(base64.b64decode(json.loads(envelope)["payload"]))
        assert verified_statement(exported.pop(statement["subject"][0]["digest"]["gitCommit"]), key) == statement
    assert not exported


@pytest.mark.slow
def test_a_trust_file_gives_the_key_of_an_old_bundle_until_that_key_is_revoked(finished, tmp_path):
    reviewer = Project(tmp_path / "reviewer", git_init=None)
    trust = ("--public-key", finished.trust)
    old, old_key = min(bundles(finished, "old").values()), pem(finished)
    assert pem(reviewer, *trust) == old_key

    [first, _] = finished.json("keys", "rotate")
    new = min(bundles(finished, "new").values())
    refused = reviewer("keys", "export", "--format", "pem", *trust, "--for", new, code=1)
    assert (refused.out, "newer than the trust file" in refused.err) == ("", True)
    finished.trust.write_text(finished("keys", "export", code=0).out)
    assert pem(reviewer, *trust) == pem(finished) != old_key
    assert verified_statement(old, pem(reviewer, *trust, "--for", old)) == verified_statement(new, pem(finished))

    finished("keys", "revoke", first["id"], "--reason", "stolen", code=0)
    finished.trust.write_text(finished("keys", "export", code=0).out)
    assert "revoked" in reviewer("keys", "export", "--format", "pem", *trust, "--for", old, code=1).err
    finished("keys", "export", "--format", "pem", "--for", old, code=1)
    assert min(bundles(finished, "old").values()).read_bytes() == new.read_bytes()


@pytest.mark.slow
def test_bad_input_is_refused_with_its_cause(finished, tmp_path):
    trust = ("--public-key", finished.trust)
    (tmp_path / "list").write_text("[]")
    for flags, cause in {
        trust: "Add --format pem",
        ("--format", "pem", *trust, *trust): "only the newest trust file",
        ("--format", "pem", "--public-key", tmp_path / "list"): "not a trust file",
        ("--format", "pem", "--for", tmp_path / "list"): "not a Sigstore bundle",
        ("--format", "pem", "--for", tmp_path): "cannot be read",
    }.items():
        assert cause in finished("keys", "export", *flags, code=2).err
    for output, cause in (tmp_path / "list", "name a folder"), (finished.audit / "new", "inside the evidence"):
        assert cause in finished("lineage", "export", "--format", "sigstore", "-o", output, code=2).err
    finished.day.write_bytes(finished.day.read_bytes()[:-9])
    finished("lineage", "export", "--format", "sigstore", "-o", tmp_path / "out", code=1)
    assert not (tmp_path / "out").exists()
    assert not (finished.audit / "new").exists()


@pytest.mark.slow
@needs_cosign
def test_cosign_accepts_the_manuals_commands_and_no_other_commit_file_key_or_payload(finished):
    exported, key = bundles(finished), pem(finished)
    commit, other_commit = finished.git("rev-parse", "HEAD", "HEAD~").split()
    finished.provide("cosign", COSIGN)
    script = example("exports.md", "cosign verify-blob-attestation").partition("\n")[2]
    finished.write({"key.pem": key})
    env = finished.env | {"COMMIT": commit, "FILE": "z"}
    subprocess.run([*OFFLINE, "sh", "-ec", script], cwd=finished.root, env=env, check=True, timeout=60)

    bundle = exported[commit]
    assert cosign_accepts(finished, key, exported[other_commit], finished.root / "bin ary")
    assert not cosign_accepts(finished, key, bundle, other_commit)
    assert not cosign_accepts(finished, key, bundle, finished.root / "README")
    assert not cosign_accepts(finished, public_pem(Ed25519PrivateKey.generate().public_key()), bundle, commit)
    document = json.loads(bundle.read_bytes())
    payload = base64.b64decode(document["dsseEnvelope"]["payload"]).replace(b"Task last", b"Task lost")
    document["dsseEnvelope"]["payload"] = base64.b64encode(payload).decode()
    bundle.write_text(json.dumps(document))
    assert not cosign_accepts(finished, key, bundle, commit)


@pytest.mark.slow
@needs_cosign
def test_cosign_accepts_a_commit_of_more_files_than_one_statement_may_name(project):
    project.run(step("many", "for n in {1000..2023}; do echo $n > $n; done"))
    commit, key = project.git("rev-parse", "HEAD"), pem(project)
    exported = bundles(project)
    assert set(exported) == {commit, f"{commit}.2"}
    assert cosign_accepts(project, key, exported[commit], project.root / "2022")
    assert cosign_accepts(project, key, exported[f"{commit}.2"], project.root / "2023")
    assert cosign_accepts(project, key, exported[f"{commit}.2"], commit)
