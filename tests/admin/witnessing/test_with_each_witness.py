"""Witnessing from end to end, against our stand-in and against an independent witness."""

import json
import shutil
import urllib.error
import urllib.request
from hashlib import sha256

from tests.support.project import Project, step
from tests.support.witnesses import enrol, write_policy


def run(project, name):
    return project.run(step(name, f"touch {name}")).summary["run_id"]


def copy_of(project, name):
    """The repository, the log and every key, as an operator would keep them in order to go back."""
    for folder in ("repo", "state"):
        shutil.copytree(project.base / folder, project.base / name / folder, symlinks=True)
    return Project(project.base / name, git_init=None)


def fetch(url, body=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, body) as reply:
            return reply.read()
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.read()


def errors(report):
    return [answer["error"] for answer in report["witnesses"]]


def test_a_growing_log_is_cosigned_across_a_rotation_and_a_reviewer_verifies_it(project, pair):
    policy = write_policy(project.base / "policy", 2, *pair)
    submit = ("audit", "witness", "submit", *policy)
    first = run(project, "a")
    assert all("does not know this log." in error for error in errors(project.json(*submit, code=1)))
    enrol(project, *pair)
    ref = f"refs/bernstein/evidence/{first}"
    sealed = project.git("rev-parse", ref)
    assert project.json(*submit)["runs"] == [first]
    assert project.git("rev-parse", f"{ref}^") == sealed
    cosignatures = project.git("show", f"{ref}:cosignatures")

    second = run(project, "b")
    assert f"leaves out 1 sealed run, the first being {second}" in project("audit", "verify", *policy, code=1).err
    project("keys", "rotate", code=0)
    assert all("does not know this log's key" in error for error in errors(project.json(*submit, code=1)))
    enrol(project, *pair)
    report = project.json(*submit)
    assert report["runs"] == [second]
    subjects = [decision["action"]["subject"] for decision in project.decisions("contact")]
    assert len(subjects) == 8 and " from 0 " not in subjects[-1]

    # The bundles are signed again under the new keys, and each keeps its first cosignatures.
    assert project.json("audit", "seal")["bundles_kept"] == [first, second]
    assert project.git("show", f"{ref}:cosignatures") == cosignatures
    assert project.by_both_verifiers() == (0, 0)
    trust = ("--public-key", project.base / "trust.json")
    assert project.json("audit", "verify", *trust, *policy)["cosigned"]["records"] == report["records"]
    project("lineage", "gate", "HEAD~2..HEAD", *trust, code=0)

    bundle, beside = project.base / "run.jsonl", ("--cosignatures", project.base / "run.cosignatures")
    project("audit", "export", first, "-o", bundle, *beside, code=0)
    assert beside[1].read_text().strip() == cosignatures
    reviewer = Project(project.base / "reviewer", git_init=None)
    cosigned = reviewer.json("verify", bundle, *trust, *beside, *policy)["cosigned"]
    assert cosigned["witnesses"] == ["one.example", "two.example"]


def test_an_operator_with_every_key_cannot_have_another_history_cosigned_or_verified(project, pair):
    policy = write_policy(project.base / "policy", 1, *pair)
    submit = ("audit", "witness", "submit", *policy)
    run(project, "a")
    enrol(project, *pair)
    project(*submit, code=0)
    forged = copy_of(project, "forged")
    run(project, "embarrassing")
    project(*submit, code=0)
    true_cosignatures = ("--cosignatures", project.base / "true.cosignatures")
    project("audit", "export", "-o", project.base / "true.jsonl", *true_cosignatures, code=0)
    trust = ("--public-key", project.base / "trust.json")
    trust[1].write_text(project("keys", "export", code=0).out)

    # Rolled back: what is left was truly cosigned, and only a witness's latest checkpoint shows the loss.
    forged("audit", "verify", *trust, *policy, code=0)
    origin = project.json("audit", "witness", "enrol")["origin"]
    latest = project.base / "latest"
    latest.write_bytes(fetch(f"{pair[0].url}/{sha256(origin.encode()).hexdigest()}/checkpoint"))
    project("audit", "verify", *trust, *policy, "--since", latest, code=0)
    assert "rolled back" in forged("audit", "verify", *trust, *policy, "--since", latest, code=1).err
    assert all("and this checkpoint has only" in error for error in errors(forged.json(*submit, code=1)))

    # Rewritten: the log is longer than the true one, and is perfectly signed.
    invented = run(forged, "innocent")
    forged("audit", "verify", *trust, code=0)
    report = forged.json(*submit, code=1)
    assert all("does not extend the one that it cosigned" in error and "422" in error for error in errors(report))
    assert report["runs"] == []
    assert invented in forged("audit", "verify", *trust, *policy, code=1).err
    forged("audit", "export", "-o", bundle := project.base / "forged.jsonl", code=0)
    refusal = forged("verify", bundle, *trust, *policy, *true_cosignatures, code=1)
    assert "cosigned a history that does not hold this run" in refusal.err

    # The true log is not harmed by the attempt.
    project(*submit, code=0)


def test_files_cross_an_air_gap_and_a_lost_reply_costs_no_second_trip(project, pair):
    policy = write_policy(project.base / "policy", 2, *pair)
    connected = Project(project.base / "connected", git_init=None)
    connected.git("init", "-q")
    lost, stick = project.base / "lost", project.base / "stick"
    enrol(project, *pair)
    project("audit", "witness", "request", lost, *policy, code=0)
    connected("audit", "witness", "relay", lost, *policy, code=0)

    run_id = run(project, "a")
    project("audit", "witness", "request", stick, *policy, code=0)
    assert "there is no" in project("audit", "witness", "import", stick, *policy, code=1).out
    other = Project(project.base / "other")
    enrol(other, *pair)
    other("audit", "witness", "request", stick, *policy, code=0)
    assert [report["quorum"] for report in connected.json("audit", "witness", "relay", stick, *policy)] == [True, True]
    calls = len(connected.decisions("contact"))
    connected("audit", "witness", "relay", stick, *policy, code=0)
    assert len(connected.decisions("contact")) == calls == 8

    assert project.json("audit", "witness", "import", stick, *policy)["runs"] == [run_id]
    assert project.json("audit", "witness", "import", stick, *policy)["runs"] == []
    assert len(project.records("log.cosigned")) == 1 and project.decisions("contact") == []
    project("audit", "verify", *policy, code=0)

    # The files are the protocol's own bodies, so any HTTP client can be the relay.
    written = json.loads(project("audit", "witness", "request", stick, *policy, "--json", code=0).out)
    folder = stick / written["folder"]
    for witness in pair:
        held = int(fetch(f"{witness.url}/add-checkpoint", (folder / "from-0.request").read_bytes()))
        reply = fetch(f"{witness.url}/add-checkpoint", (folder / f"from-{held}.request").read_bytes())
        (folder / f"{witness.name}-{witness.vkey.split('+')[1]}.reply").write_bytes(reply)
    assert project.json("audit", "witness", "import", stick, *policy)["records"] == written["records"]
