"""`evolve` through the real command, on the log of real runs. The model is the scripted one."""

import pytest

from tests.support.project import gate, step

AGENT = {
    "command": ["bash", "agent.sh"],
    "provider": "openai",
    "model_args": ["{model}"],
    "models": {"small": "tiny", "medium": "mid", "large": "big"},
}
PRICES = {"tiny": {"input": 1, "output": 1}, "mid": {"input": 5, "output": 5}}
CALL = r"""
BODY="{\"model\":\"$1\"}"; exec 3<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}
printf 'POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nConnection: close\r\n' >&3
printf 'Authorization: Bearer %s\r\nContent-Length: %s\r\n\r\n%s' $OPENAI_API_KEY ${#BODY} $BODY >&3; cat <&3
"""
SIGNAL = [{"type": "path_exists", "value": "README"}]


def steps(number, *script):
    return [step(f"t{n}", CALL, *script, completion_signals=SIGNAL) for n in range(number)]


def routed(project, number):
    return [one["action"]["model"] for one in project.decisions("route")[-number:]]


@pytest.mark.slow
def test_cheaper_model_is_found_applied_and_taken_back_when_it_regresses(project, model):
    project.use(model)
    project.configure(agents={"mine": AGENT}, prices=PRICES, max_retries=1)
    for _ in range(5):
        project.run(*steps(4))
        project.run(flags=["--model", "tiny"])
    assert "No evidence yet" in project("evolve", "run", code=0).out, "forty tasks cannot show a margin of ten points"
    [proposal] = project.json("evolve", "run", "--margin", "50")["proposals"]
    assert (proposal["state"], proposal["level"], proposal["change"]["new"]) == ("applied", 0, "tiny")
    assert proposal["figures"]["new"] == {"tasks": 20, "runs": 5, "good": 20, "cost_micro_usd": 1250}

    done = project.run(*steps(20, '[ "$1" != tiny ] || exit 1'))
    assert sorted(routed(project, 40)) == ["mid"] * 20 + ["tiny"] * 20
    assert "e1 (L0) is reverted: fewer tasks pass: 0 of 20" in done.err
    project("replay", "latest", code=0)
    assert project.json("evolve", "status")["breaker"] == "open"
    project.run(*steps(1))
    assert routed(project, 1) == ["mid"]
    assert project.json("evolve", "reset")["breaker"] == "closed"
    assert project.by_both_verifiers() == (0, 0)

    [*_, day] = sorted(project.audit.glob("*.jsonl"))
    day.write_bytes(altered := day.read_bytes().replace(b'"actor":"operator"', b'"actor":"operatos"', 1))
    assert "was altered" in project("evolve", "run", code=1).err
    assert day.read_bytes() == altered
    assert "no evolved change applies" in project("run", "plan.yaml", "--dry-run", code=0).err


def test_with_no_log_there_is_too_little_data_and_nothing_is_written(project):
    assert "Too little data: no task has ended" in project("evolve", "run", "--window", "0s", code=0).out
    assert "90s, 30m or 2h" in project("evolve", "run", "--window", "soon", code=2).err
    assert "no proposal" in project("evolve", "approve", "e1", code=2).err
    assert "--evolve" in project("--max-cycles", "2", code=2).err
    assert not (project.root / ".sdd").exists()


def test_flag_looks_after_the_run_and_keeps_its_summary_and_exit_code(project):
    done = project.run(step("a", "exit 1"), flags=["-e", "--max-cycles", "3"], code=1)
    assert done.statuses == {"a": "failed"}
    assert done.err.count("is over") == 1
    assert "1 of 1 ended task cannot be counted" in project("evolve", "status", code=0).out


@pytest.mark.slow
def test_cycles_of_the_backlog_share_one_budget(project, model):
    project.use(model)
    project.configure(agents={"mine": AGENT}, prices=PRICES | {"big": PRICES["mid"]}, quality_gates=gate("true"))
    flags = ["--evolve", "--max-cycles", "2", "--interval", "0", "--headless", "--budget"]
    for name, budget, cycles in ("a", "1", 2), ("b", "0.00625", 1):
        project.write(
            {f".sdd/backlog/open/{name}.md": f"# {name}\n\n{step(name, CALL, f'touch {name}')['description']}"}
        )
        done = project(*flags, budget, code=None)
        assert (done.err.count("is over"), "no further cycle" in done.err) == (cycles, cycles == 1), done.text
