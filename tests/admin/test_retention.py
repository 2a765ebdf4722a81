import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bernstein.api.evidence.reader import EvidenceReader
from bernstein.log import days, reader
from tests.support.forge import rewrite
from tests.support.project import Project, step
from tests.support.verifiers import both, ours, stand_alone

PAST = str(Path(__file__).parents[1] / "support/past.py")


def days_ago(project, number, *args, code=0, **options):
    real, project.command = project.command, [sys.executable, "-P", PAST, str(number)]
    try:
        return project(*args, code=code, **options)
    finally:
        project.command = real


@pytest.fixture(scope="module")
def _aged(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("aged"))
    project.plan(step("old", "echo old > old"))
    days_ago(project, 200, "run", "plan.yaml")
    days_ago(project, 100, "audit", "note", "older")
    days_ago(project, 10, "audit", "note", "newer")
    (project.base / "trust.json").write_text(project("keys", "export", code=0).out)
    return project


@pytest.fixture
def aged(_aged, tmp_path):
    """A run 200 days ago, and a note each 100 and 10 days ago."""
    for name in ("repo", "state"):
        shutil.copytree(_aged.base / name, tmp_path / name, symlinks=True)
    project = Project(tmp_path, git_init=None)
    project.trust = _aged.base / "trust.json"
    project.days = {day.name: day.read_bytes() for day in sorted(project.audit.glob("*.jsonl"))}
    return project


def archived(project):
    return {day.stem: gzip.decompress(day.read_bytes()) for day in sorted(project.audit.glob("archive/*.gz"))}


def test_days_past_the_retention_are_compressed_unchanged_and_both_verifiers_pass(aged):
    names = list(aged.days)
    assert aged.json("audit", "archive", "--dry-run")["days"] == names[:2]
    assert not archived(aged)
    assert aged.json("audit", "archive")["days"] == aged.decisions("archive")[0]["action"]["days"] == names[:2]
    assert archived(aged) == {name: aged.days[name] for name in names[:2]}
    assert not (aged.audit / names[0]).exists()
    assert aged.json("audit", "retention", 0) == {"retention_days": 0, "holds": {}}
    assert aged.json("audit", "archive")["days"] == names[2:]
    assert archived(aged) == aged.days
    assert both(aged.trust, aged.audit) == (0, 0)


@pytest.mark.slow
def test_every_reader_gives_the_same_answer_from_archived_days(aged):
    commands = [
        "audit query --run latest --json", "audit export -o -", "audit export --with-text -o -", "replay", "status",
        "lineage show --json", "lineage verify latest", "logs --prompts", "cost", "cards verify", "resume --json",
    ]  # fmt: skip
    before, events = [aged(*command.split(), code=0).out for command in commands], aged("audit", "siem").out
    aged("audit", "archive", code=0)
    shutil.rmtree(aged.root / ".sdd/runtime")
    assert [aged(*command.split(), code=0).out for command in commands] == before
    assert aged("audit", "siem", code=0).out.startswith(events)
    aged("audit", "erase", "--task", "old", code=0)
    old = aged.read(".sdd/log-id").strip()
    aged("init", "--new-log", code=0)
    aged("audit", "verify", "--log", old, code=0)
    assert aged.by_both_verifiers() == (0, 0)
    min(aged.audit.glob("earlier/*/archive/*")).unlink()
    assert aged.by_both_verifiers() == (1, 1)


@pytest.mark.slow
def test_a_run_that_paused_in_an_archived_day_resumes_and_goes_on_while_more_is_archived(project):
    latch = project.latch("go")
    project.plan(step("a", "touch a"), step("b", latch.wait, "touch b", depends_on="a"))
    days_ago(project, 200, "run", "plan.yaml", "--approval", "review", *latch.flags, code=3)
    days_ago(project, 10, "approve", "a")
    assert len(project.json("audit", "archive")["days"]) == 1
    running = project.start("resume")
    latch.reached()
    assert len(project.json("audit", "archive", "--retention-days", 1)["days"]) == 1
    latch.release()
    assert running.finish().statuses["a"] == "done"
    assert project.by_both_verifiers() == (0, 0)


@pytest.mark.slow
def test_a_legal_hold_stops_archiving_and_erasing_until_every_one_is_released(aged):
    for name in ("case-1", "case-2"):
        aged("audit", "hold", name, "--reason", "subpoena", code=0)
    assert aged.json("audit", "release", "case-1") == {"holds": {"case-2": "subpoena"}}
    blobs = set(aged.audit.glob("blobs/*"))
    for command in (["archive"], ["erase", "--task", "old"]):
        assert "rule legal-hold in standard.cedar). In force: case-2." in aged("audit", *command, code=2).err
    assert not archived(aged) and set(aged.audit.glob("blobs/*")) == blobs
    assert 'Did you mean "case-2"' in aged("audit", "release", "case2", code=2).err
    aged("audit", "release", "case-2", code=0)
    aged("audit", "erase", "--task", "old", code=0)
    assert both(aged.trust, aged.audit) == (0, 0)

    def keep_the_hold(records):
        release = [r for r in records if r["details"].get("action", {}).get("kind") == "release_hold"][-1]
        release["details"]["action"]["name"] = "another"

    rewrite(aged, keep_the_hold)
    assert "erase was permitted while a legal hold was in force" in ours(aged.trust, aged.audit)[1]


def test_an_operators_rule_can_demand_a_least_retention(aged):
    rule = 'forbid (principal, action == Action::"archive", resource) when { context.retention_days < 365 };'
    aged.write({"own.cedar": f'@id("a-year") {rule}'})
    aged.configure(org_policies=["own.cedar"])
    assert "rule a-year" in aged("audit", "archive", code=2).err and not archived(aged)


def test_damage_to_an_archived_day_fails_both_verifiers(aged):
    aged("audit", "archive", code=0)
    path = min(aged.audit.glob("archive/*"))
    packed, plain = path.read_bytes(), aged.days[path.stem]
    for data, problem in [
        (packed[:-4], "the archive is damaged"),
        (packed[:200] + bytes([packed[200] ^ 1]) + packed[201:], f"archive/{path.name}"),
        (packed + b"more", "the archive is damaged"),
        (packed + packed, "repeated or out of order"),
        (plain, "the archive is damaged"),
        (b"", "missing or out of order"),
        (gzip.compress(plain.replace(b'"operator"', b'"opera7or"', 1)), f"archive/{path.name}:1: the record was alter"),
        (gzip.compress(bytes(2**24)) * 64, "longer than the limit"),
    ]:
        path.write_bytes(data)
        assert problem in ours(aged.trust, aged.audit)[1]
        assert stand_alone(aged.trust, aged.audit)[0] == 1
    assert "Nothing is added to a damaged log" in aged("audit", "archive", "--retention-days", 0, code=1).err
    path.unlink()
    assert both(aged.trust, aged.audit) == (1, 1)


def test_a_day_that_compresses_too_well_is_archived_within_the_readers_limit(aged):
    note = [sys.executable, "-P", PAST, "5", "audit", "note", "-"]
    subprocess.run(note, input=(b"a" * 100_000 + b"\n") * 40, cwd=aged.root, env=aged.env, check=True)
    aged("audit", "note", "today", code=0)
    aged("audit", "archive", "--retention-days", 0, code=0)
    assert both(aged.trust, aged.audit) == (0, 0)
    path = max(aged.audit.glob("archive/*"))
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes())))
    assert "limit of 100 times its size" in ours(aged.trust, aged.audit)[1]
    assert "limit of 100 times its size" in stand_alone(aged.trust, aged.audit)[1]


KILLED = """
import itertools, os, sys
from bernstein.log import days
from bernstein.cli.main import main
moment, calls, pack = int(sys.argv.pop(1)), itertools.count(), days.archive_day
def watch(frame, event, function):
    if event == "c_call" and function.__name__ in ("fsync", "rename", "unlink", "flush") and next(calls) == moment:
        os._exit(137)
def watched(*args):
    sys.setprofile(watch)
    pack(*args)
    sys.setprofile(None)
days.archive_day = watched
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("moment", range(9))
def test_archiving_killed_at_any_step_loses_nothing_and_is_finished_by_the_next(aged, moment):
    command = [sys.executable, "-P", "-c", KILLED, str(moment), "audit", "archive"]
    assert subprocess.run(command, cwd=aged.root, env=aged.env, check=False).returncode == 137
    assert both(aged.trust, aged.audit) == (0, 0)
    aged("audit", "archive", "--retention-days", 0, code=0)
    assert archived(aged) == aged.days and len(list(aged.audit.glob("archive/*"))) == 3
    assert both(aged.trust, aged.audit) == (0, 0)


def test_an_archive_that_differs_from_its_day_replaces_nothing_and_is_not_replaced(aged):
    name = min(aged.days)
    (aged.audit / "archive").mkdir()
    (aged.audit / f"archive/{name}.gz").write_bytes(gzip.compress(b"other\n"))
    assert f"archive/{name}.gz is not a day file of the log" in aged("audit", "verify", code=0).out
    assert "so both stay" in aged("audit", "archive", code=1).err
    assert archived(aged) == {name: b"other\n"} and (aged.audit / name).read_bytes() == aged.days[name]


def test_the_newest_day_is_never_archived_and_never_appended_to_in_an_archive(aged):
    newest = max(aged.days)
    assert newest not in aged.json("audit", "archive", "--retention-days", 0, "--dry-run")["days"]
    days.archive_day(aged.audit, newest)
    assert "Unpack it" in days_ago(aged, 10, "audit", "note", "more", code=1).err
    assert both(aged.trust, aged.audit) == (0, 0)


def test_a_reader_follows_a_day_that_is_archived_under_it(aged):
    seen = []

    def visit(record):
        if not seen:
            days.archive_day(aged.audit, list(aged.days)[1])
        seen.append(record.line)

    reader.scan(aged.audit, EvidenceReader(aged.root, [aged.trust]).trust_root, lambda *_: True, visit)
    assert b"".join(seen) == b"".join(aged.days.values())
    assert json.loads(*archived(aged).values())["record"]["details"] == {"text": "older"}
