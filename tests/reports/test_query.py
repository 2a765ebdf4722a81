import sqlite3
import subprocess

import pytest

from tests.support.project import step


def seqs(project, *filters):
    return [record["seq"] for record in project.json("audit", "query", *filters)]


def test_each_filter_chooses_the_right_records(finished):
    finished.run(step("last", "touch more"))
    records = finished.records()
    first_run, middle = records[1]["run_id"], records[20]["timestamp"]

    def where(test):
        return [record["seq"] for record in records if test(record)]

    assert seqs(finished, "--run", "latest") == where(lambda r: r["run_id"] not in (None, first_run))
    assert seqs(finished, "--type", "check.*") == where(lambda r: r["event_type"] == "check.finished")
    assert seqs(finished, "--actor", "operator") == where(lambda r: r["actor"] == "operator")
    assert seqs(finished, "--since", middle) == where(lambda r: r["timestamp"] >= middle)
    assert seqs(finished, "--until", middle) == where(lambda r: r["timestamp"] < middle)
    assert seqs(finished, "--task", "x' or '1'='1") == []
    of_task = finished.json("audit", "query", "--run", first_run, "--task", "last", "--event-type", "task.landed")
    assert [record["details"]["commit"] for record in of_task] == [finished.git("rev-parse", "HEAD~")]
    assert [record["seq"] for record in finished.json("audit", "show", "--limit", 3)] == where(bool)[-3:]
    assert "write a date" in finished("audit", "query", "--since", "01/02/2026", code=2).err


def test_the_index_rebuilds_itself_and_cannot_put_words_in_the_logs_mouth(finished):
    expected, index = finished.json("audit", "query"), finished.root / ".sdd/runtime/index.db"

    def edit(sql):
        with sqlite3.connect(index) as db:
            db.execute(sql)
        db.close()

    for spoil in (
        index.unlink,
        lambda: index.write_bytes(b"junk" * 999),
        lambda: edit("delete from records where seq = 5"),
        lambda: edit("update records set line = 'of another history'"),
        lambda: edit("update records set actor = 'somebody'"),
    ):
        spoil()
        assert finished.json("audit", "query") == expected
    assert finished.json("audit", "query", "--actor", "operator", "--public-key", finished.trust) == expected[:2]


@pytest.mark.slow
def test_notes_are_kept_in_their_records_however_they_arrive(project):
    project("audit", "note", "One \x1b[31mnote", code=0)
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        lines = "naïve\r\n\r\nlast".encode(encoding)
        subprocess.run(
            [*project.command, "audit", "note", "-"], cwd=project.root, env=project.env, input=lines, check=True
        )
    assert [record["details"]["text"] for record in project.records("operator.note")] == [
        "One \x1b[31mnote",
        *["naïve", "last"] * 3,
    ]
    assert r"One \x1b[31mnote" in project("audit", "show").out
    assert "limit of 100000" in project("audit", "note", "x" * 100_001, code=2).err
    assert "empty" in project("audit", "note", "-", code=2).err
    assert project.json("audit", "verify")["records"] == 8


def test_blame_names_the_producer_of_each_line_and_walk_its_history(finished):
    finished.git("mv", "README", "naïve README")
    finished.commit({"naïve README": "hello\nmore\nby hand\n"})
    [recorded] = [row for row in finished.json("lineage", "show") if row["path"] == "README"]
    lines = finished.json("lineage", "blame", "naïve README")
    assert [(line["text"], line["task"], line["note"]) for line in lines] == [
        ("hello", None, "not from a run"),
        ("more", "odd", None),
        ("by hand", None, "not from a run"),
    ]
    assert (lines[1]["agent"], lines[1]["prompt_sha256"]) == ("mine", recorded["prompt_sha256"])
    finished.run(step("again", "echo again >> z"), step("lost", "echo lost > z; exit 1"), code=1)
    history = finished.json("lineage", "walk", "z")
    assert sorted((row["task"], row["landed"]) for row in history) == [("again", True), ("last", True), ("lost", False)]
    assert history[0]["inputs"]["upstream_tasks"] == ["odd"]
    assert "Name a committed file" in finished("lineage", "blame", "nowhere", code=2).err


def test_blame_believes_content_and_not_trailers(finished):
    finished.git("commit", "-q", "--amend", "-m", "Reworded\n\n" + finished.git("log", "-1", "--format=%b"))
    assert [(line["task"], line["note"]) for line in finished.json("lineage", "blame", "z")] == [
        ("last", "matched by content")
    ]
    finished.write({"z": "by hand\n"})
    finished.git("commit", "-qa", "--amend", "--no-edit")
    assert [line["task"] for line in finished.json("lineage", "blame", "z")] == [None]
