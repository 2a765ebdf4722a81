"""The real command and the real SDKs, against stand-ins of the three platforms."""

import re
import time

import pytest

from tests.support.chats import APP_TOKEN, TOKEN, Discord, Slack, Telegram
from tests.support.outside import Certificates, CompanyProxy, Server
from tests.support.people import People
from tests.support.project import step

ALL = [Telegram, Slack, Discord]
NOISY = "@everyone <!channel> <@U1> *bold* https://example.invalid/?a&b ```` /stop \U0001f600"


@pytest.fixture
def chat_on(project):
    made = []

    def make(kind, tls=None):
        made.append(chat := kind(tls))
        project.env |= chat.env
        project.configure()
        return chat

    yield make
    project.close()
    for chat in made:
        chat.close()


def words(chat, *flags):
    return ("chat", "serve", "--platform", chat.name, *flags)


def serve(project, chat, *flags):
    running = project.start(*words(chat, "--allow", chat.ann, *flags))
    running.until("chat.listening")
    return running


def stop(running):
    running.process.terminate()
    done = running.finish()
    assert done.code == 0 and "Traceback" not in done.err and TOKEN not in done.text, done.err
    return done


def run(chat, *script, **more):
    chat.say("run Do some work\n" + "".join(f"$ {line}\n" for line in script), **more)
    return chat.until("was taken")[-1].split()[1]


def logged(project, kind):
    deadline = time.monotonic() + 120
    while not any(f'"{kind}"' in day.read_text() for day in project.audit.glob("*.jsonl")):
        assert time.monotonic() < deadline, kind
        time.sleep(0.1)


def commands(project):
    return [(one["action"]["by"], one["action"]["verb"]) for one in project.decisions("chat_command")]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ALL)
def test_an_allowed_person_runs_reads_and_approves_a_change_through_a_proxy_despite_faults(project, chat_on, kind):
    certificates = Certificates(project.base)
    chat = chat_on(kind, certificates.server("api.test", "socket.test"))
    with Server(CompanyProxy) as proxy:
        proxy.ports = {"api.test": chat.port, "socket.test": chat.socket_port}
        project.env |= {"HTTPS_PROXY": f"user:p%40ss@{proxy.address}", "SSL_CERT_FILE": str(certificates.root)}
        running = serve(project, chat, "--approval=review")
        chat.say("run Nothing good", person=chat.stranger)
        chat.say("run Not for us", addressed=False)
        chat.say_for_another("run Not Ann's words")
        chat.faults[chat.send_method] = ["limit"]
        script = f"i=0; while [ $((i += 1)) -le 70 ]; do echo '{NOISY}' $i; done > notes"
        task = run(chat, script, number=7000)
        *shown, approval = chat.until(f"approve {task} ")
        chat.reconnect()
        chat.say("run Do some work", number=7000)
        chat.say(f"approve {task} {'0' * 64}")
        assert "not the patch that waits" in chat.until("Not done")[-1] and "notes" not in project.files()
        chat.say(approval)
        chat.until(f"{task} done")
        logged(project, "run.sealed")
        done = stop(running)
    lines = project.read("notes").splitlines()
    assert lines == [f"{NOISY} {number}" for number in range(1, 71)] and len(shown) > 2
    seen = "\n".join(shown).replace("\u2039U+0060\u203a", "`").splitlines()
    assert [line[1:] for line in seen if line.startswith("+@")] == lines
    assert all(map(chat.is_inert, chat.bodies)) and not getattr(chat, "unacknowledged", None)
    assert chat.calls.count(chat.send_method) == len(chat.sent) + 1 and f"ignoring {chat.stranger}" in done.err
    ann = f"{chat.name}:{chat.ann}"
    assert commands(project) == [(ann, "run"), (ann, "approve"), (ann, "approve")]
    [posted], [approved] = ([one["action"] for one in project.decisions(what)] for what in ("post_tasks", "approve"))
    assert (posted["by"], posted["posts"][0]["task"]["origins"]) == (f"chat:{ann}", ["chat"])
    assert (approved["by"], approved["via"], approved["patch_sha256"]) == (ann, "chat", approval.split()[-1])
    listened = [one["action"] for one in project.decisions("contact") if one["action"]["purpose"] == "listen"]
    permitted = {f"CONNECT {one['host']}:{one['port']}" for one in listened if one["proxy"]["port"] == proxy.port}
    assert set(proxy.seen) == permitted and len(permitted) == 1 + (kind is not Telegram)
    kept = b"".join(path.read_bytes() for path in (project.root / ".sdd").rglob("*") if path.is_file())
    assert TOKEN.encode() not in kept and APP_TOKEN.encode() not in kept
    project("audit", "verify", code=0)


@pytest.mark.slow
def test_a_killed_server_goes_on_and_tells_each_piece_of_news_once(project, chat_on):
    chat, latch = chat_on(Telegram), project.latch("latch")
    first = serve(project, chat, *latch.flags)
    chat.faults["sendMessage"] = [None, "error"]
    failing = run(chat, "exit 1", number=7000)
    chat.until(f"{failing} failed")
    logged(project, "run.sealed")
    task = run(chat, latch.wait, "echo hi > file")
    latch.reached()
    first.process.kill()
    logged(project, "pause")
    latch.abandon()
    second = serve(project, chat, *latch.flags)
    chat.say("run Do some work", number=7000)
    logged(project, "run.resumed")
    latch.release()
    assert not any(failing in text for text in chat.until(f"{task} done"))
    assert len(project.decisions("post_tasks")) == 2
    stop(second)


@pytest.mark.slow
def test_a_change_can_be_rejected_a_task_cancelled_and_a_run_stopped(project, chat_on):
    chat, latch = chat_on(Telegram), project.latch("latch")
    running = serve(project, chat, "--approval=review", *latch.flags)
    chat.say("STATUS")
    chat.until("no run here")
    for said, answer in [
        ("run", "say what to do"),
        (f"run Use {TOKEN}", "holds a key"),
        ("approve nothing", "there is no task"),
        ("dance", "reject TASK"),
    ]:
        chat.say(said)
        chat.until(answer)
    held = run(chat, latch.wait)
    latch.reached()
    long = run(chat, "head -c 13000 /dev/zero | tr '\\0' x > long")
    chat.until("too long for a chat")
    assert not any(re.search("[0-9a-f]{64}", text) for text in chat.sent)
    chat.say(f"approve {long} abc")
    chat.until("give the whole digest")
    chat.say(f"reject `{long}` far too long")
    assert "far too long" in chat.until(f"{long} failed")[-1]
    chat.say("status")
    assert f"{held} in progress" in chat.until("Run ")[-1]
    chat.say("stop now")
    assert "bernstein resume" in chat.until(f"{held} ")[-1]
    chat.say(f"stop {held}")
    assert f"by chat:telegram:{chat.ann}" in chat.until(f"{held} cancelled")[-1]
    assert project.records("run.stopping")[0]["details"]["by"] == f"chat:telegram:{chat.ann}"
    stop(running)
    latch.abandon()
    assert project.files() == set()


def test_an_empty_list_allows_nobody_and_a_second_server_is_refused(project, chat_on):
    chat = chat_on(Telegram)
    running = project.start(*words(chat))
    chat.say("run Anything")
    chat.wait_for(lambda: chat.calls.count("getUpdates") > 1 and not chat.updates)
    assert "another `chat serve` listens" in project(*words(chat, "--allow", chat.ann), code=2).err
    said = stop(running).err
    assert "lists nobody" in said and f"ignoring {chat.ann}" in said
    assert chat.sent == commands(project) == []


@pytest.mark.slow
def test_a_person_taken_off_the_list_hears_no_more_and_a_new_bot_counts_its_messages_afresh(project, chat_on):
    chat, latch = chat_on(Telegram), project.latch("latch")
    first = serve(project, chat, "--approval=review", *latch.flags)
    task = run(chat, latch.wait, "echo private > file", number=1)
    latch.reached()
    stop(first)
    latch.abandon()
    chat.bot += 1
    second = project.start(*words(chat, "--allow", chat.stranger, "--approval=review", *latch.flags))
    logged(project, "run.resumed")
    latch.release()
    second.until("task.awaiting_approval")
    chat.say("status", person=chat.stranger, number=1)
    assert task in chat.until("Run ")[-1]
    chat.say("help", person=chat.stranger, number=2)
    chat.until("reject TASK")
    stop(second)
    assert not any("+private" in text for text in chat.sent)


@pytest.mark.slow
def test_a_chat_outside_an_air_gap_neither_shows_nor_approves_a_change_made_within_it(project, chat_on):
    chat = chat_on(Telegram)
    project.run(step("inside", "echo private > file"), flags=["--profile=airgap", "--approval=review"], code=3)
    running = serve(project, chat)
    for said in ("status", "status inside", f"approve inside {project.json('diff', 'inside')['patch_sha256']}"):
        chat.say(said)
        assert len(chat.until("is under the profile airgap")) == 1
    stop(running)
    assert project.decisions("approve") == [] and not any("private" in text for text in chat.sent)


@pytest.mark.slow
def test_chat_does_not_get_round_signed_approvals(project, chat_on):
    chat, people = chat_on(Telegram), People(project, "ann", "bo")
    running = serve(project, chat, "--approval=review", *people.flags, *people.key("ann"))
    task = run(chat, "echo hi > file")
    chat.until("must be signed")
    chat.say(f"approve {task} {project.json('diff', task)['patch_sha256']}")
    assert "must be signed" in chat.until("Not done")[-1] and project.decisions("approve") == []
    project("approve", task, *people.key("bo"), code=0)
    assert "signed by bo" in chat.until(f"{task} done")[-1]
    stop(running)


@pytest.mark.slow
def test_a_policy_can_keep_patches_out_of_the_chat_and_a_verb_from_a_person(project, chat_on):
    chat = chat_on(Telegram)
    rules = [("contact", 'context.purpose == "patch"'), ("chat_command", 'context.verb == "reject"')]
    rule = '@id("no-{0}") forbid (principal, action == Action::"{0}", resource) when {{ {1} }};\n'
    project.write({"own.cedar": "".join(rule.format(*one) for one in rules)})
    running = serve(project, chat, "--approval=review", "--policy=own.cedar")
    task = run(chat, "echo private > file")
    chat.until("is not shown")
    chat.say(f"reject {task}")
    chat.until("no-chat_command")
    assert not any("private" in text or re.search("[0-9a-f]{64}", text) for text in chat.sent)
    stop(running)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "direct"),
    [
        (Slack, {"type": "message", "channel_type": "im", "text": "status"}),
        (Discord, {"guild_id": None, "content": "status"}),
    ],
)
def test_a_direct_message_needs_no_mention_after_the_platform_asks_for_a_new_connection(project, chat_on, kind, direct):
    chat = chat_on(kind)
    running = serve(project, chat)
    chat.wait_for(lambda: chat.sockets)
    asking = {"type": "disconnect", "reason": "refresh_requested"} if kind is Slack else {"op": 7, "d": None}
    chat.do(chat.sockets[0].send_json(asking))
    chat.wait_for(lambda: len(chat.sockets) == 2)
    chat.say("status", **direct)
    chat.until("no run here")
    stop(running)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ALL)
def test_an_answer_whose_receipt_is_lost_comes_once(project, chat_on, kind):
    chat = chat_on(kind)
    running = serve(project, chat)
    chat.faults[chat.send_method] = ["lost"]
    chat.say("status")
    chat.until("no run here")
    chat.say("help")
    assert len(chat.until("reject TASK")) == 1
    stop(running)


@pytest.mark.parametrize("kind", [Telegram, Slack, pytest.param(Discord, marks=pytest.mark.slow)])
def test_an_air_gap_must_name_the_api_and_the_websocket(project, chat_on, kind):
    chat = chat_on(kind)
    named, lacking = ("none", chat.port) if kind is Telegram else (f"127.0.0.1:{chat.port}", chat.socket_port)
    said = project(*words(chat, "--profile=airgap", "--allow-chat-host", named), code=2).err
    assert f"--allow-chat-host 127.0.0.1:{lacking}" in said and chat.sockets == []
    assert bool(chat.calls) == (kind is not Telegram)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ALL)
def test_a_refused_token_or_an_unknown_authority_ends_it_without_showing_the_token(project, chat_on, kind):
    chat, variable = chat_on(kind), f"BERNSTEIN_{kind.name.upper()}_TOKEN"
    project.env[variable] = "123:wrong-but-still-secret"
    done = project(*words(chat), code=2)
    assert f"refuses the token. Check {variable}" in done.err and "still-secret" not in done.text
    chat = chat_on(kind, Certificates(project.base).server("api.test"))
    project.env[variable.replace("TOKEN", "API_URL")] = f"https://127.0.0.1:{chat.port}"
    done = project(*words(chat), code=1)
    assert "Set SSL_CERT_FILE" in done.err and TOKEN not in done.text and chat.calls == []


@pytest.mark.parametrize(
    ("env", "flags", "cause"),
    [
        ({"BERNSTEIN_SLACK_APP_TOKEN": " "}, (), "BERNSTEIN_SLACK_APP_TOKEN is not set"),
        ({"BERNSTEIN_SLACK_API_URL": "slack"}, (), "BERNSTEIN_SLACK_API_URL: this is not a URL"),
        ({"PYTHONPATH": "../without"}, (), "pip install '.[slack]'"),
        pytest.param({}, ("--allow", "@ann"), "is not a person's id", marks=pytest.mark.slow),
        pytest.param({}, ("--allow-network", "any"), "untrusted input", marks=pytest.mark.slow),
    ],
)
def test_a_bad_set_up_is_refused_before_anything_starts(project, chat_on, env, flags, cause):
    chat = chat_on(Slack)
    project.write({"../without/sitecustomize.py": "import sys; sys.modules['slack_sdk'] = None"})
    project.env |= env
    assert cause in project(*words(chat, *flags), code=2).err
    assert chat.calls == [] and not project.audit.exists()
