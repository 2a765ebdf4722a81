import json
import os

from bernstein.crypto.merkle import leaf_hash
from tests.support.forge import first, rewrite


def test_each_record_is_one_ascii_line_and_an_export_goes_on_from_a_seq(finished):
    hostile = 'a\n{"seq":0}\r\x1b[2J\u2028é'
    finished("audit", "note", hostile, code=0)
    out = finished("audit", "siem", "--public-key", finished.trust, code=0).out
    events, records = list(map(json.loads, out.splitlines())), finished.records()
    assert out.isascii() and out.replace("\n", "").isprintable()
    assert [(one["seq"], one["details"]) for one in events] == [(one["seq"], one["details"]) for one in records]
    assert events[-1]["details"]["text"] == hostile
    assert events[-1]["leaf"] == leaf_hash(max(finished.audit.glob("*.jsonl")).read_bytes().split(b"\n")[-2]).hex()
    assert (events[1]["action"], events[1]["allowed"], events[1]["log"]) == ("start_run", True, finished.key_dir.name)
    assert finished("audit", "siem", "--after", 4, code=0).out.splitlines() == out.splitlines()[5:]
    assert finished("audit", "siem", "--after", len(events) - 1, code=0).out == ""
    assert "cut short" in finished("audit", "siem", "--after", len(events), code=1).err


def test_a_file_gets_each_event_once_even_after_a_torn_write(finished, tmp_path):
    file = tmp_path / "events"
    assert finished.json("audit", "siem", "-o", file)["events"] == len(finished.records())
    file.write_bytes(file.read_bytes()[:-30])
    finished("audit", "note", "later", code=0)
    assert finished.json("audit", "siem", "-o", file)["events"] == 2
    whole = file.read_text()
    assert whole == finished("audit", "siem", code=0).out
    rewrite(finished, lambda records: first(records, "operator.note")["details"].update(text="other"))
    assert "not the one that was exported" in finished("audit", "siem", "-o", file, code=1).err
    assert file.read_text() == whole


def test_nothing_is_exported_from_a_damaged_log_or_into_another_file(finished, tmp_path):
    for text in ("mine", "mine\n"):
        (tmp_path / "other").write_text(text)
        assert "Name a new file" in finished("audit", "siem", "-o", tmp_path / "other", code=2).err
        assert (tmp_path / "other").read_text() == text
    os.mkfifo(tmp_path / "pipe")
    assert "not a plain file" in finished("audit", "siem", "-o", tmp_path / "pipe", code=2).err
    assert "inside the evidence" in finished("audit", "siem", "-o", finished.day, code=2).err
    finished.day.write_bytes(finished.day.read_bytes()[:-2])
    assert finished("audit", "siem", code=1).out == ""
