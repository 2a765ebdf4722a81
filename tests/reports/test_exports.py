import base64
import csv
import io
import json
from html.parser import HTMLParser

import jsonschema
import jwt
import pytest
from a2a.types import AgentCard
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from google.protobuf.json_format import ParseDict

from bernstein.crypto.dsse import signed_bytes
from bernstein.reports.model_ids import model_id
from tests.support.project import step


def exported(project, form):
    project("lineage", "export", "latest", "--format", form, "-o", project.base / "out", code=0)
    return (project.base / "out").read_bytes()


def public_keys(project):
    return jwt.PyJWKSet.from_dict(json.loads(project.trust.read_text())["jwks"])


def test_hostile_text_stays_text_in_a_spreadsheet_and_on_a_page(project):
    title = '=1+1;@SUM(A1) "<script>alert(1)</script>'
    project.run({**step("a", "touch -- '-2+3' '<img src=x>' 'naïve,name'"), "title": title})
    rows = list(csv.DictReader(io.StringIO(exported(project, "csv").decode("utf-8-sig"))))
    assert [row["path"] for row in rows] == ["'-2+3", "<img src=x>", "naïve,name"]
    assert (rows[0]["title"], rows[0]["cost_usd"]) == ("'=1+1;'@SUM(A1) \"<script>alert(1)</script>", "")
    page, tags, text = HTMLParser(), set(), []
    page.handle_starttag, page.handle_data = lambda tag, _: tags.add(tag), text.append
    page.feed(exported(project, "html").decode())
    assert not tags & {"script", "img"}
    assert {title, "<img src=x>", "none: this work is unchecked"} <= set(text)


def test_dsse_signs_the_bytes_of_the_public_vector(vectors):
    vector = json.loads((vectors / "dsse/vector.json").read_bytes())
    assert signed_bytes(vector["payload_type"], vector["body"].encode()).decode() == vector["pae"]


def test_in_toto_statements_verify_with_the_trust_file_and_name_what_landed(finished):
    subjects = {}
    for envelope in map(json.loads, exported(finished, "in-toto").splitlines()):
        payload, [signature] = base64.b64decode(envelope["payload"]), envelope["signatures"]
        signed = b"DSSEv1 28 application/vnd.in-toto+json %d %s" % (len(payload), payload)
        public_keys(finished)[signature["keyid"]].key.verify(base64.b64decode(signature["sig"]), signed)
        statement = json.loads(payload)
        assert statement["_type"] == "https://in-toto.io/Statement/v1"
        subjects |= {subject["name"]: subject["digest"]["sha256"] for subject in statement["subject"][1:]}
    assert subjects == {row["path"]: row["sha256"] for row in finished.json("lineage", "show") if row["sha256"]}


def test_agent_trace_fits_its_schema_and_gives_the_runs_own_lines(finished, vectors):
    trace = json.loads(exported(finished, "agent-trace"))
    schema = json.loads((vectors / "agent-trace/trace-record.schema.json").read_bytes())
    jsonschema.validate(trace, schema, format_checker=jsonschema.FormatChecker())
    [readme] = [file for file in trace["files"] if file["path"] == "README"]
    assert [conversation["ranges"] for conversation in readme["conversations"]] == [[{"start_line": 2, "end_line": 2}]]
    assert trace["vcs"]["revision"] == finished.git("rev-parse", "HEAD")


def test_agent_trace_names_googles_models_as_its_specification_does(project, agent):
    agent("call('/v1beta/models/gemini-2.5-flash:generateContent', {})\nopen('b', 'w').write('b')", provider="gemini")
    [file] = json.loads(exported(project, "agent-trace"))["files"]
    assert file["conversations"][0]["contributor"] == {"type": "ai", "model_id": "google/gemini-2.5-flash"}


@pytest.mark.parametrize(
    ("model", "api", "expected"),
    [
        ("eu.anthropic.claude-haiku-4-5-20251001-v1:0", "anthropic", "anthropic/claude-haiku-4-5-20251001"),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-x-v1", "anthropic", "anthropic/claude-x"),
        ("global.openai.gpt-5.5", "openai", "openai/gpt-5.5"),
        ("claude-haiku-4-5@20251001", "anthropic", "anthropic/claude-haiku-4-5-20251001"),
        ("vertex_ai/claude-opus-4-6@default", "openai", "anthropic/claude-opus-4-6"),
        ("models/gemini-2.5-pro", "openai", "google/gemini-2.5-pro"),
        ("deepseek/deepseek-chat", "openai", "deepseek/deepseek-chat"),
        ("team-model", "gemini", "google/team-model"),
        ("o3", None, "openai/o3"),
        ("team-model", None, None),
        ("x" * 250, "openai", None),
    ],
)
def test_a_model_has_one_id_whichever_cloud_served_it(model, api, expected):
    assert model_id(model, api) == expected


def test_nothing_is_exported_from_evidence_that_fails(finished):
    finished.day.write_bytes(finished.day.read_bytes()[:-9])
    finished("lineage", "export", "-o", finished.base / "out", code=1)
    assert not (finished.base / "out").exists()


def test_the_official_a2a_sdk_verifies_our_cards(finished):
    listed = finished.json("cards", "list")
    assert sorted(card["task"] for card in listed) == ["bad", "last", "odd"]
    assert finished.json("cards", "verify", "--public-key", finished.trust)["cards"] == 3
    shown = finished.json("cards", "show", listed[0]["sha256"][:12])
    assert shown == finished.json("cards", "show", listed[0]["task"])
    verify = create_signature_verifier(lambda kid, jku: public_keys(finished)[kid], ["EdDSA"])
    verify(ParseDict(shown, AgentCard()))
    with pytest.raises(InvalidSignaturesError):
        verify(ParseDict({**shown, "name": "another"}, AgentCard()))
