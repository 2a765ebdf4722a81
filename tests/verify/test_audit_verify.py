import base64
import hashlib
import hmac
import json
import shutil

import pytest
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from bernstein.errors import EvidenceError
from bernstein.identity.trust import TrustedKeys
from bernstein.log.reader import TrustRoot
from bernstein.log.store import Store
from bernstein.verify.log import verify_log
from tests.support.forge import first, rewrite
from tests.support.project import Project, step


def everything(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def test_the_log_is_format_1_to_the_letter(finished):
    """Checked with nothing of ours."""

    def root(leaves):
        if len(leaves) == 1:
            return hashlib.sha256(b"\0" + leaves[0]).digest()
        half = 2 ** ((len(leaves) - 1).bit_length() - 1)
        return hashlib.sha256(b"\1" + root(leaves[:half]) + root(leaves[half:])).digest()

    def no_float(text):
        raise AssertionError(f"a record holds the float {text}")

    key, previous = bytes.fromhex((finished.key_dir / "chain.key").read_text()), "0" * 64
    lines = [line for day in sorted(finished.audit.glob("*.jsonl")) for line in day.read_bytes().split(b"\n")[:-1]]
    for seq, line in enumerate(lines):
        entry = json.loads(line, parse_float=no_float)
        assert rfc8785.dumps(entry) == line
        assert entry["hmac"] == hmac.new(key, line[len('{"hmac":"","record":') + 64 : -1], "sha256").hexdigest()
        assert (entry["record"]["seq"], entry["record"]["prev_hmac"], entry["record"]["v"]) == (seq, previous, 1)
        previous = entry["hmac"]
    assert entry["record"]["event_type"] == "run.sealed"
    text, _, signature = (finished.audit / "checkpoint").read_text().partition("\n\n")
    name, _, public = json.loads(finished.trust.read_text())["checkpoint_key"].split("+", 2)
    assert text.split("\n") == [name, str(len(lines)), base64.b64encode(root(lines)).decode()]
    verifier = Ed25519PublicKey.from_public_bytes(base64.b64decode(public)[1:])
    verifier.verify(base64.b64decode(signature.split()[2])[4:], text.encode() + b"\n")


def test_a_reviewer_needs_only_the_audit_folder_and_the_public_key_and_nothing_is_written(finished, tmp_path):
    reviewer = Project(tmp_path / "reviewer", git_init=None)
    shutil.copytree(finished.audit, reviewer.audit)
    before = everything(reviewer.base)
    assert "--public-key" in reviewer("audit", "verify", code=3).err
    report = reviewer.json("audit", "verify", "--public-key", finished.trust)
    assert (report["status"], report["hmac_checked"], report["cards"]) == ("verified", False, 3)
    assert [(run["status"], run["landed"]) for run in report["runs"]] == [("failed", 2)]
    assert everything(reviewer.base) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        (lambda lines: lines[:5] + lines[6:], ":6: record 6 stands where record 5 belongs"),
        (lambda lines: lines[:6] + lines[5:], ":7: record 5 stands where record 6 belongs"),
        (lambda lines: lines[:-1], "Its tail was cut off"),
        (lambda lines: [], "the log ends after 0 records"),
        (lambda lines: [*lines, lines[-1]], "repeated"),
        (lambda lines: [line.replace(b"\n", b"\r\n") for line in lines], "CRLF"),
        (lambda lines: [b"x" * 3_000_000, *lines], "limit"),
    ],
)
def test_a_log_with_lines_missing_or_added_fails(finished, edit, fault):
    finished.day.write_bytes(b"".join(edit(finished.day.read_bytes().splitlines(keepends=True))))
    for flags in ((), ("--public-key", finished.trust)):
        assert fault in finished("audit", "verify", *flags, code=1).err


def test_no_other_command_shows_records_from_a_log_that_fails(finished):
    finished.day.write_bytes(finished.day.read_bytes().replace(b'"status":"failed"', b'"status":"passed"', 1))
    for command in (("status",), ("cost",), ("logs",), ("lineage", "show"), ("lineage", "verify"), ("resume",)):
        done = finished(*command, code=1)
        assert (done.out, "HMAC does not match" in done.err) == ("", True)


def test_missing_evidence_and_another_signer_fail(finished, tmp_path):
    other = Project(tmp_path / "other")
    other("audit", "verify", code=1)
    other("init")
    (tmp_path / "other.json").write_text(other("keys", "export").out, encoding="utf-16")
    assert "no trusted key" in finished("audit", "verify", "--public-key", tmp_path / "other.json", code=1).err
    finished("audit", "verify", "--public-key", tmp_path / "other.json", "--public-key", finished.trust, code=0)
    assert "not a trust file" in finished("audit", "verify", "--public-key", finished.day, code=2).err
    (finished.audit / "checkpoint").unlink()
    next(finished.base.glob("state/bernstein/checkouts/*/logs/*/checkpoint")).unlink()
    assert finished.json("audit", "verify", code=1)["status"] == "failed"


def test_every_blob_is_checked(finished):
    store, trust_root = Store(finished.root), TrustRoot(TrustedKeys.read([finished.trust]))
    blobs = list((finished.audit / "blobs").iterdir())
    assert len(blobs) == verify_log(store, trust_root).blobs > 10
    for blob in blobs:
        data = blob.read_bytes()
        blob.write_bytes(data + b" ")
        with pytest.raises(EvidenceError, match=blob.name):
            verify_log(store, trust_root)
        blob.write_bytes(data)


def test_a_rollback_is_caught_by_the_keys_a_kept_checkpoint_or_the_commits(finished, tmp_path):
    shutil.copytree(finished.audit, tmp_path / "earlier")
    later = finished.run(step("more", "touch more")).summary["run_id"]
    (tmp_path / "kept").write_text((finished.audit / "checkpoint").read_text(), encoding="utf-8-sig", newline="\r\n")
    public = ("audit", "verify", "--public-key", finished.trust)
    report = finished.json(*public, "--since", tmp_path / "kept", "--since", tmp_path / "earlier/checkpoint")
    assert len(report["witnesses"]) == 7
    shutil.rmtree(finished.audit)
    shutil.copytree(tmp_path / "earlier", finished.audit)
    assert "the checkpoint in commit" in finished("replay", "--public-key", finished.trust, code=1).err
    finished.git("update-ref", "-d", f"refs/bernstein/evidence/{later}")
    assert f"the checkpoint in commit {finished.git('rev-parse', 'HEAD')[:12]}" in finished(*public, code=1).err
    (finished.root / ".git").rename(tmp_path / "hidden.git")
    assert "beside the keys" in finished("audit", "verify", code=1).err
    assert "rolled back" in finished(*public, "--since", tmp_path / "kept", code=1).err
    assert "Not proved" in finished(*public, code=0).out


def test_a_run_that_landed_nothing_cannot_be_rolled_away_either(finished, tmp_path):
    shutil.copytree(finished.audit, tmp_path / "earlier")
    finished.run(step("more", "exit 1"), code=1)
    shutil.rmtree(finished.audit)
    shutil.copytree(tmp_path / "earlier", finished.audit)
    assert "rolled back" in finished("audit", "verify", "--public-key", finished.trust, code=1).err
    exported = finished("audit", "siem", "-o", "-", "--public-key", finished.trust, code=1)
    assert ("rolled back" in exported.err, exported.out) == (True, "")


def test_an_operator_who_rewrites_and_signs_again_is_given_away_by_the_commits(finished):
    rewrite(finished, lambda records: records[1].update(timestamp=records[0]["timestamp"]), hide_commits=False)
    assert "is not what the checkpoint in commit" in finished("audit", "verify", code=1).err


def test_a_trailer_that_no_key_of_the_log_signed_cannot_fail_it(finished):
    note = (finished.audit / "checkpoint").read_bytes().replace(b"\n", b"\n9", 1)
    trailers = (
        f"Bernstein-Log: bernstein/{finished.key_dir.name}\nBernstein-Checkpoint: {base64.b64encode(note).decode()}"
    )
    finished.git("commit", "-q", "--allow-empty", "-m", f"Mischief\n\n{trailers}\nBernstein-Checkpoint: junk")
    assert len(finished.json("audit", "verify")["witnesses"]) == 4


def test_the_originals_flags_are_accepted(project):
    project.run(step("a", "touch a"), flags=("--audit",))
    assert project.json("audit", "seal") == {"bundles_kept": []}
    assert project.json("audit", "verify", "--hmac-only")["verified"]


def _drop_permit(records):
    records.remove(next(r for r in records if r["details"].get("action", {}).get("kind") == "land"))


def _fail_a_landed_check(records):
    passed = [r for r in records if r["event_type"] == "check.finished" and r["details"]["status"] == "passed"]
    passed[-1]["details"]["status"] = "failed"


def _swap_cards(records):
    cards = [r["details"]["card"] for r in records if r["event_type"] == "attempt.prepared"]
    for record in records:
        for holder in (record["details"], record["details"].get("action", {})):
            if holder.get("card") == cards[1]:
                holder["card"] = cards[0]


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        (lambda records: None, None),
        (_drop_permit, "no open permit"),
        (_fail_a_landed_check, "land does not follow"),
        (_swap_cards, "issued for another attempt"),
        (lambda records: first(records, "run.sealed")["details"].update(status="done"), "seal does not match"),
    ],
)
def test_a_correctly_signed_log_must_also_make_sense(finished, edit, fault):
    rewrite(finished, edit)
    assert (fault or "") in finished("audit", "verify", code=1 if fault else 0).err
