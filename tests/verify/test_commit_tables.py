"""The verifiers of signatures and of commits, called directly on a real signed run and copies of its repository."""

import shutil
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache

import pytest

from bernstein.crypto.canonical import sha256
from bernstein.evidence.records.sources import Source
from bernstein.git.commits import Commit, list_commits
from bernstein.git.repository import Repository
from bernstein.identity.allowed_signers import AllowedSigners
from bernstein.identity.keyring import Keyring
from bernstein.identity.trust import TrustedKeys
from bernstein.lineage.records import patch_digest
from bernstein.log.bundle import make_bundle, read_header
from bernstein.verify.approvals import recorded_allowed_signers
from bernstein.verify.bundle import verify_bundle
from bernstein.verify.ci_gate import judge_commit
from bernstein.verify.commits import check_attempt_commit, claimed_work, match_commit
from bernstein.verify.git_evidence import GitBundles, trailer_checkpoints
from bernstein.verify.landings import check_approved_change
from bernstein.verify.lineage import verify_lineage
from bernstein.verify.requirements import Requirements
from bernstein.verify.run_rules import RunNotes, check_run
from bernstein.verify.verdicts import rules_in
from tests.support.once import EXAMPLES, LINES, TRUST, changed, find, folder, kind, signed_run, until
from tests.support.project import Project
from tests.support.refusals import refused

pytestmark = pytest.mark.slow
NOTHING = "0" * 64


@pytest.fixture
def run():
    return signed_run()


def check_signatures(run, records, own_signers=None):
    check_run(records, run.loaded.blobs, run.loaded.verified_head.key_history, own_signers)


def listed(run, **names):
    return AllowedSigners.parse("".join(run.people.line(key, name) for key, name in names.items()), "list")


def test_a_start_is_signed_by_its_starter_at_its_own_time(run):
    start = run.loaded.records[0]
    signature, then = start.event.action.signature, datetime.fromisoformat(start.timestamp)
    check_signatures(run, [start])
    unsigned = changed(
        start, {"signature": None}, allowed=False, rules=(), facts=start.event.facts | {"started_by": ""}
    )
    check_signatures(run, [replace(unsigned, actor="scheduler")])
    for record, reason in (
        (changed(start, {"signature": None}), "must be signed if the run has allowed signers"),
        (replace(start, timestamp="soon"), "timestamp is malformed"),
        (replace(start, timestamp=(then + timedelta(days=2)).isoformat()), "more than a day from its record's"),
        (changed(start, {"base": "0" * 40}), "does not verify against the run's"),
        (changed(start, {"signature": signature.model_copy(update={"names": ("ann", "x")})}), "not that of ann"),
    ):
        with refused(reason):
            check_signatures(run, [record])
    for read, policy in (
        (recorded_allowed_signers, b"[]"),
        (recorded_allowed_signers, b'{"allowed_signers":"x"}'),
        (rules_in, b"{}"),
    ):
        with refused("cannot be"):
            read(policy)


def test_an_approval_is_its_signers_and_by_the_reviewers_list_another_persons(run):
    records, approval = run.loaded.records, find(run.loaded.records, "approve")
    check_signatures(run, records, listed(run, ann="ann", bo="bo"))
    for record, own_signers, reason in (
        (changed(approval, {"by": "cy"}), None, "not that of cy"),
        (approval, listed(run, ann="ann"), "against your allowed"),
        (approval, listed(run, ann="ann", bo="ann"), "ann started the run"),
    ):
        with refused(reason):
            check_signatures(run, until(records, record), own_signers)


def test_a_landing_is_held_to_the_signed_change_and_to_the_rules(run):
    records = run.loaded.records
    landed = find(records, "task.landed")
    permit = next(record for record in records if record.seq == landed.event.permit)
    file = next(record for record in records if getattr(record.event, "landed", False))
    for lie, reason in (
        (changed(file, mode="100755"), "f did not land as it was signed"),
        (changed(permit, facts=permit.event.facts | {"read_only": True}), "told that read_only is true"),
    ):
        with refused(reason):
            check_signatures(run, [lie if one.seq == lie.seq else one for one in until(records, landed)])
    notes = RunNotes.of(run.history)
    assert (notes.started_by, notes.signed) == ("ann", 2)


def with_attempt(history, task, **fields):
    old = history.state.tasks[task]
    tasks = {**history.state.tasks, task: old._replace(attempts=(old.last_attempt._replace(**fields),))}
    return replace(history, state=history.state._replace(tasks=tasks))


def test_a_landing_cannot_claim_more_approvers_than_signed(run):
    permit = next(one for one in run.loaded.records if kind(one) == "land" and one.event.allowed)
    for lie in ({"approvals": 2}, {"approvers": ["bo", "cy"]}):
        with refused(f"told that {next(iter(lie))} is"):
            check_signatures(run, until(run.loaded.records, changed(permit, facts=permit.event.facts | lie)))


def test_only_a_file_that_git_had_to_merge_may_differ_from_the_signed_one(run):
    first, last = run.history.landed
    snapshot = next(one for one in run.history.commits if one.action.task == "end" and not one.landed)

    def files(*words):
        kinds = {"+": "added", "-": "deleted", "~": "modified"}
        one = last.files[0]
        return tuple(one.model_copy(update={"change": kinds[w[0]], "path": w[1], "sha256": w}) for w in words)

    def check(meanwhile, signed, landed):
        collected = run.history.attempt(last).collected.model_copy(update={"patch_sha256": patch_digest(signed)})
        deliveries = [replace(snapshot, files=signed), replace(first, files=meanwhile), replace(last, files=landed)]
        history = replace(with_attempt(run.history, "end", collected=collected), commits=deliveries)
        check_approved_change(history, deliveries[-1])

    check(files("~f"), files("~f", "+g"), files("~f'", "+g"))
    check(files("~f"), files("-f", "+g"), files("-f", "+g'"))
    check(files("-f", "+g"), files("~f"), files("~g"))
    for case in (
        (files("~f"), files("~f", "+g"), files("~f'", "+g'")),
        (files("~f"), files("-f", "~g"), files("-f", "~g'")),
        (files("~g"), files("~f"), files("~f", "~g")),
        (files("~f"), files("~f", "+g"), files("~f")),
    ):
        with refused("g did not land as it was signed"):
            check(*case)
    with refused("the patch that was signed"):
        check_approved_change(replace(run.history, commits=[first, last]), last)


def test_a_bundle_holds_exactly_the_blobs_that_it_promises(run, monkeypatch):
    monkeypatch.setenv("BERNSTEIN_KEY_DIR", str(run.key_dir))
    records, keys = run.loaded.records, Keyring.load(run.key_dir.name)
    every = {path.name: path.read_bytes() for path in run.loaded.blobs.directory.iterdir()}
    prompt = find(records, "attempt.prepared").event.prompt
    fewer = {digest: data for digest, data in every.items() if digest != prompt}

    def verify(blobs, *erased):
        lines = [record.line for record in records]
        data = make_bundle(lines, records[-1], blobs, erased, run.loaded.verified_head.key_history, keys, text=True)
        return verify_bundle(data, "bundle", run.trust)

    assert verify(fewer, prompt).withheld == 1
    for blobs, reason in ((fewer, f"{prompt} is missing"), (every | {sha256(b"x"): b"x"}, "no record names")):
        with refused(reason):
            verify(blobs)


@cache
def copy(*commands, own_commits=True):
    """Of the repository, after these git commands. `{…}` are the run's id and branch, and the commit before it."""
    run, project = signed_run(), Project(folder(), git_init=None)
    shutil.copytree(run.root, project.root, symlinks=True, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".sdd"))
    words = {"run": run.history.state.run_id, "branch": run.history.state.start.branch, "first": run.first}
    for command in commands:
        if isinstance(command, tuple):
            project.write({command[0]: command[1]})
        else:
            project.git(*(word.format(**words) for word in command.split(" ")))
    if not own_commits:
        kept = project.git("for-each-ref", "--format=%(refname)", "refs/heads/bernstein", "refs/bernstein/attempts")
        for ref in kept.split():
            project.git("update-ref", "-d", ref)
        project.git("reflog", "expire", "--expire=now", "--all")
        project.git("gc", "-q", "--prune=now")
    return Repository.open(project.root)


SQUASH, CLAIM = "reset --soft {first}", "commit -qam Bernstein-Run:{run}"
FINAL = f"top{LINES[1:]}end\n"


@pytest.fixture
def repos():
    rebase = ("reset -q --hard {first}", ("f", LINES.replace("15", "mid")), "commit -qam mid")
    one_of_two = ("reset -q --hard {first}", "commit -q --allow-empty -m x", "cherry-pick {branch}~")
    return {
        "whole": copy(),
        "edited": copy(("f", "other"), ("gone", "back"), ("n", "n\r\n")),
        "reverted": copy("rm -q n", "commit -qm later", ("n", "n\n")),
        "aside": copy("reset -q --hard {first}"),
        "claimed": copy(SQUASH, CLAIM, own_commits=False),
        "silent": copy(
            SQUASH, "commit -qm one f", "commit -qm two", ("README", "x"), "commit -qam x", own_commits=False
        ),
        "partly": copy(SQUASH, ("f", "other"), "commit -qam squash"),
        "mixed": copy(*one_of_two, "cherry-pick -n {branch}", "commit -qm silent", own_commits=False),
        "rootless": copy("checkout -q --orphan new", "commit -qm all", "branch -D main", own_commits=False),
        "lost": copy(SQUASH, ("f", "other"), "commit -qam squash", own_commits=False),
        "altered": copy(SQUASH, ("f", "other"), CLAIM),
        "smuggled": copy(SQUASH, ("README", "other"), CLAIM),
        "rebased": copy(*rebase, "cherry-pick {first}..{branch}"),
        "half": copy(*rebase, "cherry-pick {branch}~", own_commits=False),
        "second": copy(*rebase, "cherry-pick {branch}", own_commits=False),
        "merged": copy("reset -q --hard {first}", "merge -q --no-ff -m Bernstein-Run:{run} {branch}"),
        "empty": copy("checkout -q --orphan new", "branch -D main", own_commits=False),
    }


def lineage(run, repo, records=None):
    return verify_lineage(replace(run.loaded, runs={"run": records or run.loaded.records}), repo, None)


@pytest.mark.parametrize(
    ("name", "rewritten", "absent", "since"),
    [
        ("whole", [], 0, ()),
        ("edited", [], 0, ("f", "gone")),
        ("reverted", [], 0, ("n",)),
        ("aside", [], 0, ("f", "gone", "link", "n")),
        ("claimed", ["content"], 2, ()),
        ("silent", ["content", "content"], 2, ()),
        ("rebased", ["merge", "merge"], 0, ("f",)),
        ("merged", [], 0, ()),
        ("partly", [], 0, ("f",)),
        ("rootless", ["content"], 2, ()),
        ("mixed", ["content", "content"], 2, ()),
    ],
)
def test_lineage_tells_how_a_repository_holds_the_run(run, repos, name, rewritten, absent, since):
    found = lineage(run, repos[name])
    assert (list(found.rewritten.values()), found.changed_since) == (rewritten, since)
    assert (found.absent_commits, found.absent_snapshots, found.snapshots) == (absent, absent, 2 - absent)
    assert found.compared_with == "HEAD and the checkout"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("lost", "no commit of the current branch holds f"),
        ("altered", "the change to f is not what its lineage record says. That commit's trailers"),
        ("smuggled", "changes README, which has no lineage record"),
        ("half", "task end…no commit of the current branch holds f"),
        ("second", "the change to f…If a rebase merged it"),
        ("empty", "which is empty"),
    ],
)
def test_lineage_refuses_a_repository_that_holds_something_else(run, repos, name, reason):
    with refused(reason):
        lineage(run, repos[name])


def test_work_that_was_not_promoted_is_compared_with_the_runs_branch(run, repos):
    found = lineage(run, repos["aside"], until(run.loaded.records, find(run.loaded.records, "promote")))
    assert (f"refs/heads/{found.compared_with}", found.changed_since) == (run.history.state.start.branch, ())
    found = lineage(run, repos["whole"], until(run.loaded.records, find(run.loaded.records, "promote")))
    assert found.compared_with == "HEAD and the checkout"


def test_a_squash_of_two_runs_is_held_to_both_in_the_order_in_which_they_landed(run):
    repo = copy(SQUASH, CLAIM + "\nBernstein-Run:other")
    first, last = run.history.landed
    other = replace(run.history, state=run.history.state._replace(run_id="other"), commits=[last])
    [squash] = list_commits(repo, "-1", "HEAD")
    assert match_commit(repo, squash, [other, replace(run.history, commits=[first])]) == "content"
    with refused("no evidence of run other"):
        verify_lineage(run.loaded, repo, GitBundles(repo, None).evidence)


def test_a_prompt_and_what_it_drew_on_must_be_there_as_recorded(run, repos):
    records = run.loaded.records
    prepared = find(records, "attempt.prepared")
    chunk = Source(kind="chunk", path="f", sha256=sha256(b"0\n"), file_sha256=sha256(LINES.encode()), lines=(1, 1))
    sources = [chunk, chunk.model_copy(update={"kind": "shipped_skill", "path": "elsewhere"})]
    lineage(run, repos["aside"], until(records, changed(prepared, sources=sources)))
    task = records[prepared.event.permit - records[0].seq].event.action.task
    with refused(f"task {task}: the chunk f of its prompt is not in commit"):
        lineage(
            run, repos["aside"], until(records, changed(prepared, sources=[chunk.model_copy(update={"lines": (2, 2)})]))
        )
    shutil.copytree(run.loaded.blobs.directory, (elsewhere := folder()) / "blobs")
    (elsewhere / "blobs" / prepared.event.prompt).unlink()
    with refused(f"{prepared.event.prompt} is missing"):
        verify_lineage(replace(run.loaded, blobs=type(run.loaded.blobs)(elsewhere)), repos["whole"], None)


def test_a_commit_has_exactly_its_records_its_parent_its_tree_and_the_signed_change(run, repos):
    history, (first, last) = run.history, run.history.landed
    other = history.attempt(last).collected.model_copy(update={"commit": first.commit})
    for told, delivery, reason in (
        (
            history,
            replace(last, action=last.action.model_copy(update={"tree": first.action.tree})),
            "the parent and the tree",
        ),
        (
            history,
            replace(last, action=last.action.model_copy(update={"old_tip": run.first})),
            "does not have the parent and the tree",
        ),
        (history, replace(last, files=last.files[1:]), "changes f, which has no lineage record"),
        (history, replace(last, files=(*last.files, first.files[-1])), "the record of n does not match"),
        (with_attempt(history, "end", collected=other), last, "not what merging the signed commit"),
    ):
        with refused(reason):
            check_attempt_commit(repos["whole"], told, delivery)


def test_a_commit_can_claim_only_work_that_landed(run):
    def claimed(history, *tasks):
        message = f"Bernstein-Run: {history.state.run_id}\n" + "".join(f"Bernstein-Task: {name}\n" for name in tasks)
        return [one.action.task for one in claimed_work(Commit("id", (), message), history)]

    assert (claimed(run.history), claimed(run.history, "end")) == (["top", "end"], ["end"])
    for case in ((run.history, "end", "other"), (replace(run.history, commits=[]),)):
        with refused("did not land"):
            claimed(*case)


def test_only_the_runs_own_commits_match_exactly(run, repos):
    [landed], [squash] = (
        list_commits(repos[name], "-1", "HEAD~" if name == "whole" else "HEAD") for name in ("whole", "claimed")
    )
    assert match_commit(repos["whole"], landed, [run.history]) == "exact"
    assert match_commit(repos["claimed"], squash, [run.history]) == "content"
    assert match_commit(repos["claimed"], squash, [replace(run.history, promoted={squash.id})]) == "exact"


def test_the_gate_judges_each_commit_by_the_bundle_that_travels_with_it(run, repos):
    bundles, name = GitBundles(repos["whole"], {run.key_dir.name: run.trust}.get), run.history.state.run_id

    def judged(copy, commit="HEAD", require=True):
        [found] = list_commits(repos[copy], "-1", commit)
        return judge_commit(found, replace(bundles, repo=repos[copy]), Requirements(require, ("unconfined",)))

    found = judged("whole")
    assert (found.verdict, found.matched, found.runs) == ("verified", "exact", (name,))
    assert (found.unchecked, found.unconfined) == (False, True)
    assert [judged("whole", run.first, require).verdict for require in (True, False)] == ["failed", "none"]
    assert (judged("merged").verdict, judged("altered").verdict) == ("none", "failed")
    with refused("no evidence of run other"):
        bundles.of("other")
    with refused("the evidence of another run"):
        GitBundles(
            copy("update-ref refs/bernstein/evidence/other refs/bernstein/evidence/{run}"), bundles.trust_for
        ).of("other")


def test_each_trailers_checkpoint_is_unauthenticated_because_anyone_could_have_written_it(run, repos):
    found = trailer_checkpoints(repos["whole"], run.loaded.verified_head.checkpoint.origin, run.trust)
    assert [(witness.unauthenticated, witness.later_keys) for witness in found] == [(True, ())] * 3


def test_a_bundle_tells_of_a_later_key_and_a_run_under_a_revoked_one_is_undecided():
    text = (EXAMPLES / "good/with-text.jsonl").read_text()
    header, before = read_header(text.encode(), ""), TrustedKeys.read([EXAMPLES / "trust-before-rotation.json"])
    origin = header.checkpoint.partition("\n")[0]
    message = f"Bernstein-Run:{header.run_id}\nBernstein-Log:{origin}\nBernstein-Checkpoint:YQ=="
    keep = f"update-ref refs/bernstein/evidence/{header.run_id} HEAD"
    repo = copy(("bundle.jsonl", text), "add bundle.jsonl", f"commit -qm {message}", keep)
    [witness] = trailer_checkpoints(repo, origin, before)
    assert witness.later_keys == tuple(TRUST.checkpoint_keys)
    revoked = replace(TRUST, revoked_keys={str(before.checkpoint_keys[0]): 0})
    [commit] = list_commits(repo, "-1", "HEAD")
    assert judge_commit(commit, GitBundles(repo, lambda _: revoked), Requirements(True)).verdict == "undecided"
