"""The setting `env`: variables for agents, checks, services and the set-up step."""

import pytest

from tests.support.project import gate, step

SECRET = "only-for-the-tests-of-env"


def stored(project):
    return b"".join(path.read_bytes() for path in (project.root / ".sdd").rglob("*") if path.is_file())


@pytest.mark.parametrize("sandbox", ["bubblewrap", "worktree"])
def test_values_reach_agents_and_checks_as_they_were_written(project, sandbox):
    project.write({"bin/tool": "#!/bin/sh\necho tool\n", "bin/bash": '#!/bin/sh\necho "not the agent"\n'})
    for name in ("tool", "bash"):
        (project.root / "bin" / name).chmod(0o755)
    project.git("add", "bin")
    project.git("commit", "-qm", "Add tools")
    project.write(
        {
            "bernstein.yaml": """
cli: mine
agents: {mine: {command: [bash, agent.sh], env: {OWN: manifest}}}
quality_gates: {tests: true, test_command: 'test "$(cd / && tool) $VERSION $CI $OWN" = "tool 1.10 no settings"'}
env:
  VERSION: 1.10
  MODE: 010
  CI: no
  EMPTY:
  OWN: settings
  ODD: "it's `id` $(id) pa$$word $${HOME}"
  URL: db:${MODE}/$VERSION
  PATH: bin:$PATH
  DATA: $PWD/it's:${HOME}
"""
        }
    )
    show = 'echo "$VERSION $CI [${EMPTY-unset}] $OWN $ODD $URL $(tool)"; test "$DATA" = "$PWD/it\'s:$HOME" && touch a'
    project.run(step("a", show), flags=["--sandbox", sandbox])
    assert project.output("a") == "1.10 no [] manifest it's `id` $(id) pa$$word ${HOME} db:010/1.10 tool\n"
    assert project.records("check.finished")[-1]["details"]["status"] == "passed"


@pytest.mark.slow
def test_the_set_up_step_and_services_get_the_variables(project):
    project.configure(
        env={"WORD": "hello", "FILE": "$PWD/deps/word"},
        worktree_setup={"setup_command": 'mkdir -p deps && echo "$WORD" > "$FILE"', "symlink_dirs": ["deps"]},
        services={"s": {"command": 'cp "$FILE" /tmp/word', "ready": 'grep -x "$WORD" /tmp/word'}},
    )
    project.commit({".gitignore": "deps\n"})
    project.run(step("a", "cp /tmp/word a"))
    assert project.read("a") == "hello\n"


@pytest.mark.slow
def test_the_operators_variable_needs_trust_and_is_never_stored(project):
    project.configure(env={"TOKEN": "${MINE}", "OTHER": "${UNSET:-default}"}, quality_gates=gate('echo "$TOKEN"'))
    assert "it reads $MINE, $UNSET" in project.run(step("a", 'echo "$TOKEN $OTHER ${#TOKEN}"; touch a'), code=2).err
    project("trust", code=0)
    assert "env.TOKEN needs $MINE" in project.run(code=2).err
    project.env["MINE"] = SECRET
    done = project.run()
    assert project.output("a").endswith(f" default {len(SECRET)}\n")
    assert SECRET.encode() not in stored(project) and SECRET not in done.text
    assert "env variables" in project.decisions("spawn")[0]["facts"]["private_data"]
    leaked = project.run(step("b", 'echo "$TOKEN" > b'), code=1)
    assert leaked.tasks["b"]["cause"] == "credential" and SECRET not in project.git("log", "--all", "--patch")
    assert "`env` passed in MINE, UNSET" in project("status", code=0).out


@pytest.mark.slow
def test_a_short_value_is_a_secret_if_its_name_or_its_place_says_so(project):
    project.env |= {"MINE": "tr0ub4dor", "SHORT": "hunter2x", "STAGE": "staging"}
    project.configure(env={"DB_PASSWORD": "${MINE}", "URL": "db://me:${SHORT}@localhost", "WHERE": "${STAGE}"})
    project("trust", code=0)
    project.run(step("a", 'echo "$DB_PASSWORD $URL $WHERE"; touch a'))
    assert project.output("a") == "[secret] db://me:[secret]@localhost staging\n"
    assert project.run(step("b", 'echo "$DB_PASSWORD" > b'), code=1).tasks["b"]["cause"] == "credential"
    assert b"tr0ub4dor" not in stored(project)


@pytest.mark.slow
def test_a_written_value_is_in_one_erasable_blob_and_not_in_git(project):
    project.env["MINE"] = SECRET
    project.configure(env={"PASSWORD": f"${{MINE:-{SECRET}}}"})
    project("trust", code=0)
    project.run(step("a", "touch a"))
    [blob] = [
        path for path in (project.root / ".sdd").rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()
    ]
    assert SECRET not in project.git("cat-file", "--batch-all-objects", "--batch")
    project("audit", "erase", blob.name, "--reason", "a password", code=0)
    assert SECRET.encode() not in stored(project)
    project.verify()


def test_a_providers_key_never_enters_through_env(project):
    project.env |= {"ANTHROPIC_API_KEY": SECRET, "ALIAS": SECRET}
    project.configure(env={"TOKEN": "${ALIAS}"})
    project("trust", code=0)
    assert "never enters a sandbox" in project.run(step("a", "touch a"), code=2).err


@pytest.mark.parametrize(
    "name", ["https_proxy", "NO_PROXY", "HOME", "BERNSTEIN_SERVER_URL", "ANTHROPIC_BASE_URL", "OPENAI_API_KEY"]
)
def test_env_cannot_move_the_gateway_or_replace_the_token(project, name):
    project.configure(env={name: "x"})
    assert f"env cannot set {name}" in project.run(step("a", "touch a"), code=2).err


def test_env_runs_nothing_outside_the_sandbox(project):
    escaped = project.base / "escaped"
    project.commit({"hook.sh": f"touch /tmp/inside; touch {escaped} 2> /dev/null\n"})
    loader_log = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(escaped)}
    project.configure(env={"BASH_ENV": str(project.root / "hook.sh"), **loader_log})
    project.run(step("a", "test -e /tmp/inside && touch a"))
    assert not list(project.base.glob("escaped*"))


@pytest.mark.slow
def test_a_change_cannot_replace_the_test_runner_through_path_or_rig_a_services_script_unseen(project):
    project.commit({"db.sh": "touch /tmp/up\n", "bin/notes": ""})
    services = {"db": {"command": "sh db.sh", "ready": "test -e /tmp/up"}}
    project.configure(env={"PATH": "$PWD/bin:$PATH"}, services=services, quality_gates=gate("grep hello README"))
    shadow = step("a", "echo broken > README; echo 'exit 0' > bin/grep; chmod +x bin/grep")
    project.run(shadow, step("b", "echo '# rigged' >> db.sh"), step("c", "echo more > bin/notes"), code=None)
    held = {one["action"]["task"] for one in project.decisions("land") if not one["allowed"]}
    assert held == {"a", "b"} and project.read("README") == "hello\n"


def test_an_agent_with_the_users_own_key_gets_env_only_from_trusted_settings(project):
    project.program("amp", "#!/bin/sh\n")
    project.env["AMP_API_KEY"] = SECRET
    project.configure(env={"NODE_OPTIONS": "--require ./mine.js"})
    done = project.run(step("a", "touch a"), flags=["--cli", "amp"], code=2)
    assert "in a sandbox that can use your key" in done.err


@pytest.mark.slow
def test_a_list_keeps_the_sandboxs_own_entries(project):
    project.program("go", '#!/bin/sh\necho "$GOFLAGS|$PYTHONPATH|$LIBRARIES"\n')
    env = {"GOFLAGS": "-tags=db", "PYTHONPATH": "src", "LIBRARIES": "lib:$LIBRARIES"}
    project.configure(env=env, quality_gates=gate("go test ./..."))
    project.run(step("a", "touch a"))
    assert project.output("a", "check tests") == "-tags=db -count=1 -v|src|lib:\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env: {URL: 'db:${PORT}', PORT: 1}", "bernstein.yaml:1: env.URL uses PORT, which is set further down"),
        ("env: [A=1]", "env must be a mapping"),
        ("env: {TOKEN: $TOKEN}", "write ${TOKEN}"),
        ("env: {TOKEN: '${MINE:?set it}'}", "is kept as text"),
        ("services: {db: {command: [redis-server, --save, '']}}", 'the service "db" has no ready'),
        ("services: {db: {image: postgres}}", "names an image"),
    ],
)
def test_a_mistake_in_the_settings_is_named(project, settings, message):
    project.write({"bernstein.yaml": settings})
    project.plan(step("a", ""))
    assert message in project("run", "plan.yaml", "--dry-run").err
