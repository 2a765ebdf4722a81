"""Tool calls through the real command, made for a confined agent that is a few lines of Python."""

import json
import shutil

import pytest

from bernstein.gateway.providers.code_assist import CodeAssist
from bernstein.gateway.providers.requests import read_request
from bernstein.gateway.tools.chat import ChatFormat
from bernstein.gateway.tools.judge import Conversation, DeniedCall
from bernstein.policy.rules import shipped_dir
from tests.support.model import KEYS, Answer
from tests.support.people import People
from tests.support.project import step
from tests.support.rules import forbid, policy
from tests.support.tool_replies import FORMATS, answering_request, reply
from tests.support.tool_use import NO_APPLY, prepare

ASK = 'when { context.kind == "write" && context.touches.contains("db/") } unless { %s }'


def holders(project, text):
    return [path.parent.name for path in project.audit.rglob("*") if path.is_file() and text in path.read_bytes()]


@pytest.mark.parametrize(
    "protocol", [pytest.param(name, marks=[pytest.mark.slow] * (name != "chat")) for name in FORMATS]
)
def test_the_model_is_told_of_a_denial_in_every_later_request_and_each_result_is_recorded_once(
    project, model, protocol
):
    prepare(project, model, protocol, *(("sh", {"line": line}) for line in ("ls", "terraform apply", "ls")))

    done = project.run(flags=policy(project, NO_APPLY))

    assert model.calls[1].raw == model.calls[2].raw
    told = model.calls[2].raw.decode()
    assert ("because of no-apply" in told, "result 1" in told, "bernstein_denied" in told) == (True, False, False)
    verdicts = {r["seq"]: r["details"] for r in project.records("gate.decision") if "tool" in r["details"]["action"]}
    assert [each["allowed"] for each in verdicts.values()] == [True, False, True]
    returned = [record["details"] for record in project.records("tool.returned")]
    assert [verdicts[each["call"]]["action"].get("position", 0) for each in returned] == [0, 2]
    assert "result 2" in (project.audit / "blobs" / returned[1]["result"]).read_text()
    assert done.summary["denied"] == ["a tool call for a: because of no-apply (rule no-apply in team.cedar) (1 time)"]


@pytest.mark.slow
def test_a_command_is_redacted_and_erasable_and_its_verdict_can_still_be_judged(project, model):
    lines = (f"mail ada@example.org {KEYS['openai']}", "terraform apply -var owner=ada@example.org")
    prepare(project, model, "chat", *(("sh", {"line": line}) for line in lines))
    project.run(flags=policy(project, NO_APPLY))
    assert (holders(project, b"ada@example.org"), holders(project, KEYS["openai"].encode())) == (["blobs"] * 2, [])
    no_mail = policy(project, forbid("no-mail", "use_tool", 'when { context.command like "mail *" }'), name="new.cedar")
    assert "because of no-mail" in project("policy", "simulate", *no_mail).out

    project("audit", "erase", "--task", "a", code=0)

    assert holders(project, b"ada@example.org") == []
    project.verify()
    project("replay", code=0)
    project("lineage", "gate", "HEAD~..HEAD", "--policy", "team.cedar", code=0)
    assert "its command's text is absent" in project("lineage", "gate", "HEAD~..HEAD", *no_mail, code=1).text


@pytest.mark.slow
def test_a_held_call_waits_for_two_other_peoples_signatures(project, model):
    people = People(project, "ann", "bob", "cy")
    prepare(project, model, "messages", ("put", {"path": "db/x.sql"}))
    rule = policy(
        project, forbid("ask", "use_tool", ASK % 'context.approvals >= 2 && context.approvers.contains("cy")')
    )
    running = project.start("run", "plan.yaml", *rule, *people.flags, *people.key("ann"))
    running.until("tool.awaiting_approval")

    shown = project.json("diff", "a")
    assert shown["patch"] == 'Tool: put\n{"path": "db/x.sql"}\n'
    assert "cannot approve" in project("approve", "a", *people.key("ann")).err
    assert "not the one you named" in project("approve", "a", *people.key("bob"), "--patch", "x", code=2).err
    project("approve", "a", *people.key("bob"), "--patch", shown["patch_sha256"], code=0)
    running.until("tool.awaiting_approval")
    assert "already" in project("approve", "a", *people.key("bob")).err
    assert len(model.calls) == 1
    project("approve", "a", *people.key("cy"), code=0)

    assert running.finish().statuses == {"a": "done"}
    assert [each["facts"]["approvers"] for each in project.decisions("use_tool")] == [[], ["bob"], ["bob", "cy"]]
    assert project.decisions("land")[0]["facts"]["approved"] is False
    project.verify()
    project("lineage", "gate", "HEAD~..HEAD", *rule, *people.flags, code=0)
    assert project.by_both_verifiers() == (0, 0)


@pytest.mark.slow
def test_a_rejected_call_is_denied_with_the_persons_reason_and_a_stopped_run_drops_a_held_one(project, model):
    prepare(project, model, "chat", ("put", {"path": "db/x.sql"}), ("put", {"path": "db/y.sql"}))
    rule = policy(project, forbid("ask", "use_tool", ASK % "context.approved"))
    running = project.start("run", "plan.yaml", *rule)
    running.until("tool.awaiting_approval")
    project("stop", "--force", code=0)
    running.finish()
    assert "waits for an approval" in project("approve", "a", code=2).err

    answers = iter([Answer(verbatim=json.dumps(reply("chat", ("put", {"path": "db/x.sql"}))[0]).encode())])
    model.script = lambda call: next(answers, Answer())
    running = project.start("resume")
    running.until("tool.awaiting_approval")
    project("reject", "a", "--reason", "not on a Friday", code=0)

    assert running.finish().statuses == {"a": "done"}
    assert b"The person said: not on a Friday" in model.calls[-1].raw
    project.verify()


@pytest.mark.slow
def test_a_call_that_cannot_be_judged_is_refused_with_no_rule_of_the_operators(project, model):
    prepare(project, model, "chat", ("sh", '{"line": "l'), ("put", {"path": [f"p{n}" for n in range(501)]}))

    project.run()

    verdicts = [(each["facts"]["fault"], each["rules"]) for each in project.decisions("use_tool")]
    assert verdicts == [("malformed", ["readable-tool-calls"]), ("too_large", ["readable-tool-calls"])]


def test_a_rule_that_cannot_reach_an_agent_is_not_silently_ignored(project):
    done = project.run(step("a", "touch a"), flags=policy(project, NO_APPLY))
    assert "rules about tools do not apply to mine" in done.text


@pytest.mark.slow
def test_a_run_whose_schema_has_no_such_action_is_not_asked_about_tools(project, model, tmp_path):
    earlier = shutil.copytree(shipped_dir(), tmp_path / "policies")
    for path in (earlier / "schema.cedarschema", earlier / "standard.cedar"):
        path.write_text("\n\n".join(part for part in path.read_text().split("\n\n") if "use_tool" not in part))
    project.patch(f"import bernstein.policy.rules as r\nr.shipped_dir = lambda: r.Path({str(earlier)!r})")
    prepare(project, model, "chat", ("sh", '{"line": "l'))

    project.run()

    assert (project.decisions("use_tool"), project.records("tool.returned")) == ([], [])
    assert b"result 0" in model.calls[-1].raw


def test_a_denied_call_is_restored_inside_the_envelope_of_code_assist():
    inner = answering_request("gemini", reply("gemini", ("bernstein_denied_7_0", {}))[0])
    body = {"model": "m", "project": "p", "request": inner}
    api = CodeAssist()
    route = api.find_route("/v1internal:generateContent")
    conversation = Conversation(api.tool_format(route), {"bernstein_denied_7_0": DeniedCall("sh", "No.")}, {})

    sent = json.loads(read_request(api, route, json.dumps(body).encode(), (), conversation.read).body)

    inner["contents"][0]["parts"][1]["functionCall"]["name"] = "sh"
    inner["contents"][1]["parts"][0]["functionResponse"] = {"name": "sh", "response": {"error": "No."}}
    assert sent == body


def test_the_reason_reaches_a_model_whose_agent_wraps_an_unknown_call_in_another():
    document = reply("chat", ("invalid", {"tool": "bernstein_denied_7_0"}))[0]
    request = answering_request("chat", document)
    denied = DeniedCall("sh", "No.", request["messages"][1]["tool_call_id"], "{}")
    assert Conversation(ChatFormat(), {"bernstein_denied_7_0": denied}, {}).read(request)
    assert request["messages"][1]["content"] == "No. The call was: sh {}"


@pytest.mark.slow
def test_a_password_in_a_url_or_a_header_is_not_stored(project, model):
    line = "psql postgres://u:s3cretpw99@db/x; curl -H 'Authorization: Bearer abcDEF123456' http://host:80/a@b"
    prepare(project, model, "chat", ("sh", {"line": line}))

    project.run()

    assert holders(project, b"s3cretpw99") == holders(project, b"abcDEF123456") == []
    [row] = project.json("actions")
    assert row["command"] == line.replace("s3cretpw99", "[credential]").replace("abcDEF123456", "[credential]")
