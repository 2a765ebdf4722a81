import gzip

import pytest

from tests.support.project import step


@pytest.fixture(params=["2.2.0", "3.23.0"])
def originals(request, project, samples):
    days = {path.name: path.read_bytes() for path in sorted((samples / "original-logs" / request.param).iterdir())}
    project.audit.mkdir(parents=True)
    for name, data in days.items():
        (project.audit / name).write_bytes(data)
    project.key = project.base / "state/bernstein/audit.key"
    project.key.parent.mkdir(parents=True)
    project.key.write_text("an-example-not-a-secret\n")
    return days


def test_they_verify_with_their_key_and_fail_without_it_or_when_altered(project, originals):
    assert project.json("audit", "verify", "--hmac-only")["original_records"] == 24
    project.key.rename(project.base / "elsewhere")
    assert "--original-key" in project("audit", "verify", code=3).err
    project.env["BERNSTEIN_AUDIT_KEY_PATH"] = str(project.base / "elsewhere")
    name, data = next(iter(originals.items()))
    for edited in (
        data.replace(b"orchestrator", b"orchestratos", 1),
        data.replace(b": ", b":", 1),
        data.partition(b"\n")[2],
    ):
        (project.audit / name).write_bytes(edited)
        assert f"{name}:1," in project("audit", "verify", code=1).err


@pytest.mark.slow
def test_a_first_run_keeps_them_byte_for_byte_and_binds_them(project, originals):
    oldest = min(originals)
    (project.audit / "archive").mkdir()
    (project.audit / oldest).unlink()
    archive = gzip.compress(originals.pop(oldest))
    originals[f"archive/{oldest}.gz"] = archive
    (project.audit / f"archive/{oldest}.gz").write_bytes(archive)
    project.run(step("a", "touch a"))
    assert {name: (project.audit / "original" / name).read_bytes() for name in originals} == originals
    assert set(project.records()[0]["details"]["original"]) == set(originals)
    assert project.json("audit", "verify")["original_records"] == 24
    (project.audit / "original/2001-01-01.jsonl").touch()
    assert "was added" in project("audit", "verify", code=1).err
    (project.audit / "original/2001-01-01.jsonl").unlink()
    # The original's own format cannot show a cut tail. Our digest of it does.
    newest = project.audit / "original" / min(originals)
    newest.write_bytes(b"".join(newest.read_bytes().splitlines(keepends=True)[:-1]))
    assert "original/" in project("audit", "verify", code=1).err


def test_an_archive_bomb_is_refused_with_the_limit(project):
    (project.audit / "archive").mkdir(parents=True)
    (project.audit / "archive/2026-01-01.jsonl.gz").write_bytes(gzip.compress(bytes(50_000_000)))
    assert "limit of 100 times" in project("audit", "verify", "--original-key", "README", code=1).err
