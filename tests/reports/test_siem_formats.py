"""OCSF and OTLP events, judged by the schemas that their publishers' packages hold."""

import base64
import functools
import json
import re
import shutil
import subprocess
import types
import typing

import jsonschema
import pytest
from google.protobuf.json_format import ParseDict
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status, TracesData
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv.schemas import Schemas
from pydantic import BaseModel

from bernstein.crypto.merkle import leaf_hash
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.actions import Action
from bernstein.evidence.records.record import Record
from bernstein.reports.siem import ocsf_activities
from bernstein.reports.siem.entries import FAILURES
from bernstein.reports.siem.export import FORMATS
from tests.support.calling import CHAT
from tests.support.docs import example
from tests.support.forge import rewrite
from tests.support.frozen import FrozenProject

NEW_FORMATS = ("ocsf", "otlp-logs", "otlp-traces")
GEN_AI_NAMES = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}


@functools.cache
def ocsf_schema():
    return get_ocsf_schema("1.8.0")


@functools.cache
def ocsf_class(uid, profiles):
    schemas = OcsfJsonSchemaEmbedded(ocsf_schema())
    name = schemas.lookup_class_name_from_uid(uid)
    validator = jsonschema.Draft202012Validator(schemas.get_class_schema(name, list(profiles)))
    return validator, ocsf_schema()["classes"][name]


def valid_ocsf(event):
    validator, definition = ocsf_class(event["class_uid"], tuple(event["metadata"]["profiles"]))
    validator.validate(event)
    assert event["type_uid"] == event["class_uid"] * 100 + event["activity_id"]
    # JSON Schema cannot say that a caption goes with its number.
    captions = {"class_uid": "class_name", "category_uid": "category_name", "activity_id": "activity_name"}
    captions |= {f"{name}_id": name for name in ("severity", "status", "action", "disposition")}
    for number, caption in captions.items():
        if event.get(number, 99) != 99:
            assert definition["attributes"][number]["enum"][str(event[number])]["caption"] == event[caption]
    return event


def valid_otlp(event):
    """Decode a line with OTLP's own messages, and return its one item, with its attributes as a dict."""

    def with_base64_id(match):  # OTLP differs from protobuf's usual JSON in writing ids in hex
        assert len(match[2]) == (32 if match[1] == "traceId" else 16)
        return f'"{match[1]}": "{base64.b64encode(bytes.fromhex(match[2])).decode()}"'

    data = json.loads(re.sub(r'"(traceId|spanId|parentSpanId)": "(\w*)"', with_base64_id, json.dumps(event)))
    if "resourceLogs" in data:
        [scope] = ParseDict(data, LogsData()).resource_logs[0].scope_logs
        [item] = scope.log_records
    else:
        [scope] = ParseDict(data, TracesData()).resource_spans[0].scope_spans
        [item] = scope.spans
        assert 0 < item.start_time_unix_nano <= item.end_time_unix_nano
    assert scope.schema_url == Schemas.V1_41_0.value
    attributes = {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in item.attributes}
    assert {name for name in attributes if name.startswith("gen_ai.")} <= GEN_AI_NAMES
    return item, attributes


def events(project, form, *flags):
    out = project("audit", "siem", "--format", form, *flags, code=0).out
    assert out.isascii()
    return [json.loads(line) for line in out.splitlines()]


def pointer(form, event):
    if form == "ocsf":
        return tuple(valid_ocsf(event)["metadata"][name] for name in ("log_name", "sequence", "original_event_uid"))
    return tuple(valid_otlp(event)[1][f"bernstein.{name}"] for name in ("log.origin", "record.seq", "record.leaf"))


def test_every_kind_of_action_and_every_type_of_record_has_a_mapping():
    assert set(ocsf_activities.BY_ACTION) == set(ACTIONS), "Add it to reports/siem/ocsf_activities.py."
    assert set(FAILURES) == set(ev.EVENTS.values()), "Add it to FAILURES in reports/siem/entries.py."
    without_permit = {kind for kind in ev.EVENTS.values() if "permit" not in kind.model_fields} - {ev.Decided}
    assert set(ocsf_activities.WITHOUT_PERMIT) == without_permit, "Add it to reports/siem/ocsf_activities.py."


def sample(kind, /, **given):
    """A value of a record's type. Its text is PRIVATE if it belongs to a task's specification."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        return arguments[0]
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        return sample(arguments[0])
    if origin is tuple:
        return tuple(sample(argument) for argument in arguments if argument is not ...)
    if origin:
        return origin()
    if issubclass(kind, BaseModel):
        fields = {name: sample(field.annotation) for name, field in kind.model_fields.items() if name not in given}
        fields |= {
            name: "PRIVATE" for name in ("title", "target") if name in fields and kind.__module__.endswith("spec")
        }
        return kind.model_construct(**fields, **given)
    return {str: "text", int: 1, bool: True}[kind]


def every_record():
    """Each action denied, held and allowed with each of its outcomes, and then each type of event with no permit."""
    seq = 0
    for model in typing.get_args(typing.get_args(Action)[0]):
        for kind in typing.get_args(model.model_fields["kind"].annotation):
            decide = functools.partial(sample, ev.Decided, action=sample(model, kind=kind))
            batches = [[decide(allowed=False, approvable=kind == "land")], [decide(approvable=False)]]
            batches += [[decide(approvable=False), outcome] for outcome in ACTIONS[kind].outcomes]
            for decision, *outcomes in batches:
                for event in (decision, *(sample(outcome, permit=seq) for outcome in outcomes)):
                    yield seq, event
                    seq += 1
    yield from enumerate((sample(kind) for kind in ev.EVENTS.values() if kind is not ev.Decided), seq)


@pytest.mark.slow
@pytest.mark.parametrize("form", NEW_FORMATS)
def test_every_action_and_record_fits_the_schema_and_shows_no_text_of_a_task(form):
    event_format = FORMATS[form]("bernstein/" + "0" * 32)
    exported = 0
    for seq, event in every_record():
        body = json.dumps({"details": event.as_json_data()})
        line = f'{{"hmac":"{"0" * 64}","record":{body}}}\n'.encode()
        if item := event_format.event(Record(seq, "2026-01-02T03:04:05.678901Z", "run", "operator", event, line=line)):
            assert pointer(form, item)[1:] == (seq, leaf_hash(line[:-1]).hex()) == event_format.position(item)
            assert "PRIVATE" not in json.dumps(item)
            exported += 1
    assert exported > len(ACTIONS) if form == "otlp-traces" else exported == seq + 1


@pytest.mark.slow
@pytest.mark.parametrize("form", NEW_FORMATS)
def test_each_event_points_to_its_signed_record_and_a_file_gets_each_once(finished, form, tmp_path):
    finished("audit", "note", 'a\n{"seq":0}\r\x1b[2J\u2028é', code=0)
    lines = finished.day.read_bytes().splitlines()
    records = [(f"bernstein/{finished.key_dir.name}", seq, leaf_hash(line).hex()) for seq, line in enumerate(lines)]
    whole = events(finished, form, "--public-key", finished.trust)
    pointers = [pointer(form, event) for event in whole]
    assert set(pointers) < set(records) if form == "otlp-traces" else pointers == records

    # Go on from the middle of a run, where permits are open.
    file = tmp_path / "events"
    finished("audit", "siem", "--format", form, "-o", file, code=0)
    written = file.read_bytes()
    file.write_bytes(written[: len(written) // 3])
    assert finished.json("audit", "siem", "--format", form, "-o", file)["last_seq"] == len(lines) - 1
    assert file.read_bytes() == written
    for other in FORMATS.keys() - {form}:
        assert "Name a new file" in finished("audit", "siem", "--format", other, "-o", file, code=2).err
    rewrite(finished, lambda records: records[1].update(timestamp=records[0]["timestamp"]))
    assert "not the one that was exported" in finished("audit", "siem", "--format", form, "-o", file, code=1).err
    assert file.read_bytes() == written


def test_no_event_comes_from_past_the_checkpoint_or_from_a_damaged_log(finished):
    signed, checkpoint = len(finished.records()), (finished.audit / "checkpoint").read_bytes()
    finished("audit", "note", "not covered", code=0)
    (finished.audit / "checkpoint").write_bytes(checkpoint)
    assert len(events(finished, "ocsf", "--public-key", finished.trust)) == signed
    finished.day.write_bytes(finished.day.read_bytes().replace(b'"allowed":true', b'"allowed":false', 1))
    for form in NEW_FORMATS:
        assert finished("audit", "siem", "--format", form, "--public-key", finished.trust, code=1).out == ""


@pytest.mark.slow
def test_a_run_is_a_trace_of_its_agent_and_model_calls_and_leaks_no_prompt_or_key(agent, project, model):
    asking = "'/v1/chat/completions', {'model': 'local', 'messages': [{'role': 'user', 'content': 'PRIVATE'}]}"
    agent(f"call({asking})\ncall({CHAT})\ncall('/v1/models', method='GET')\ncall('/v1/files', {{}})\nprint('PRIVATE')")
    exported = {form: events(project, form) for form in NEW_FORMATS}
    for secret in ("PRIVATE", "python3 work.py", "Task a", model.env["OPENAI_API_KEY"]):
        assert secret not in json.dumps(exported)

    spans = [valid_otlp(event) for event in exported["otlp-traces"]]
    names = {span.span_id: span.name for span, _ in spans}
    assert (len(names), len({span.trace_id for span, _ in spans})) == (len(spans), 1)
    assert {(span.name, names[span.parent_span_id]) for span, _ in spans[:-1]} >= {
        ("invoke_agent mine", "invoke_workflow"),
        ("chat local", "invoke_agent mine"),
        ("call_model", "invoke_agent mine"),
        ("land", "invoke_workflow"),
    }
    assert (spans[-1][0].name, spans[-1][0].parent_span_id) == ("invoke_workflow", b"")
    assert [span.name for span, _ in spans if span.status.code == Status.STATUS_CODE_ERROR] == ["connect"]
    calls = [
        attributes for span, attributes in spans if span.name == "chat local" and span.kind == Span.SPAN_KIND_CLIENT
    ]
    assert [call["gen_ai.provider.name"] for call in calls] == ["openai"] * 2
    cost = sum(attributes.get("bernstein.cost_micro_usd", 0) for _, attributes in spans)
    assert cost == round(project.json("status")["cost_usd"] * 1e6) > 0

    logs = [valid_otlp(event) for event in exported["otlp-logs"]]
    assert {log.span_id for log, attributes in logs if "bernstein.run_id" in attributes} == set(names)
    assert {names[log.span_id] for log, _ in logs if log.event_name == "bernstein.task.landed"} == {"land"}

    ocsf = [valid_ocsf(event) for event in exported["ocsf"]]
    [denial] = [event for event in ocsf if event.get("action_id") == 2]
    assert (denial["type_uid"], denial["actor"], denial["severity_id"]) == (400105, {"app_name": "agent:a/1"}, 3)
    tokens = [event["message_context"]["prompt_tokens"] for event in ocsf if "message_context" in event]
    assert tokens == [call["gen_ai.usage.input_tokens"] for call in calls]
    assert [event["activity_name"] for event in ocsf if event.get("process", {}).get("name") == "mine"] == [
        "Launch",
        "Terminate",
    ]


@pytest.mark.slow
def test_the_manuals_commands_find_an_events_record_in_an_old_log_with_archived_days(tmp_path):
    project = FrozenProject(tmp_path, "operator")
    exported = events(project, "ocsf", "--public-key", project.trust)
    for tool in ("find", "gzip", "uniq", "tee", "sha256sum"):
        project.provide(tool, shutil.which(tool))
    script = example("exports.md", "sha256sum").partition("\n")[2]
    for event in (exported[0], exported[1], exported[-1]):
        _, seq, leaf = pointer("ocsf", event)
        env = project.env | {"SEQ": str(seq)}
        done = subprocess.run(["sh", "-ec", script], cwd=project.root, env=env, capture_output=True, check=True)
        assert done.stdout.split()[-2].decode() == leaf
