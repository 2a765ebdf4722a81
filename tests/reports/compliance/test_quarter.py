"""A simulated quarter: three people and CI in two repositories, reported on from fresh clones.

The quarter takes seconds. Its dates are real ones, so that no clock is replaced.
"""

import csv
import io
import json

import pytest

from tests.support.organisation import CHECK, Firm, clone, next_second, with_check
from tests.support.people import People
from tests.support.project import Project, gate, step

pytestmark = pytest.mark.slow
LINES = "".join(f"line {number}\n" for number in range(30))
EVIDENCE = "refs/bernstein/evidence/*:refs/bernstein/evidence/*"


class Forge:
    """A repository whose main branch moves only as a forge's buttons move it."""

    def __init__(self, base, name):
        self.repo = Project(base / "forge", name, git_init=None)
        self.repo.env["GIT_COMMITTER_DATE"] = "2020-01-01T00:00:00Z"
        seed = Project(base / "seed", name)
        self.repo.git("init", "-q", "--initial-branch=main")
        self.repo.commit({"agent.sh": seed.read("agent.sh"), "shared": LINES, ".gitignore": "*.yaml\n"})
        del self.repo.env["GIT_COMMITTER_DATE"]
        self.expected = {}

    def checkout(self, machine):
        project = with_check(clone(self.repo.root, machine.base, self.repo.root.name))
        project.env = machine.env
        return project

    def open_pull(self, project, *steps, flags=(), approver=None):
        project.git("fetch", "-q")
        project.git("switch", "-qC", "pull", "origin/main")
        project.run(*steps, flags=(*flags, *(("--approval", "review") if approver else ())), code=3 if approver else 0)
        if approver:
            project("approve", steps[0]["id"], *approver, code=0)
            project("resume", "--headless", code=0)
        self.push(project)

    def push(self, project):
        project.git("push", "-qf", "origin", "pull", EVIDENCE)

    def expect(self, origin, *exceptions):
        commit = self.repo.git("rev-parse", "HEAD")
        self.expected[commit] = (origin, list(exceptions))
        return commit

    def squash(self, message=None):
        self.repo.git("merge", "-q", "--squash", "pull")
        self.repo.git("commit", "-q", *(("-m", message) if message else ("--no-edit",)))

    def by_a_person(self, files):
        self.repo.commit(files)
        return self.expect("other")


def edit_shared(name, line):
    return step(name, f"sed -i 's/^line {line}$/{name}/' shared")


@pytest.fixture(scope="module")
def quarter(tmp_path_factory):
    base = tmp_path_factory.mktemp("quarter")
    rule = 'when { context.touches.contains("db/") } unless { context.approvals >= 1 }'
    rules = (
        f'@id("db")\n@reason("db/ needs a signature")\nforbid (principal, action == Action::"land", resource) {rule};'
    )
    firm = Firm(base, ("root1", "root2"), 2, checks={"tests": CHECK}, agents="mine", rules=rules)
    shop, bank = Forge(base, "shop"), Forge(base, "bank")
    names = ("ann", "bob", "cy", "ci", "cy-new")
    machines = {name: Project(base / name, "home", git_init=None) for name in names}
    for name, team in (("ann", "payments"), ("bob", "payments"), ("cy", "web")):
        firm.enrol(machines[name], name, team=team)
    firm.policy["people"]["ann"]["emails"] = "operator@example.invalid"
    (base / "ci.json").write_text(machines["ci"]("keys", "generate", base / "ci.secret", code=0).out)
    firm.enrol(machines["ci"], "actions", "runner", "ci", ("--public-key", base / "ci.json"), team="platform")
    firm.publish()
    for name in ("ann", "bob", "ci"):
        machines[name]("org", "install", firm.file, code=0)
    ann, bob, cy, ci = (shop.checkout(machines[name]) for name in names[:4])
    ann_bank, cy_bank = bank.checkout(machines["ann"]), bank.checkout(machines["cy"])
    with (base / "ci.secret").open() as secret, ci.popen("keys", "import", stdin=secret) as process:
        assert process.wait() == 0
    # Cy never installs the policy, and signs under a list of his own.
    own_list = People(machines["cy"])
    own_list.add(firm.keys.line("cy-laptop", "cy"), firm.keys.line("cy-desktop", "bob"))
    marks = {}

    shop.open_pull(ann, step("signed", "mkdir db; echo 1 > db/one"), approver=firm.key("bob"))
    shop.repo.git("merge", "-q", "--ff-only", "pull")
    marks["approved"] = shop.expect("agent")

    shop.open_pull(bob, step("first", "echo 1 > both"), step("second", "echo 2 >> both", depends_on=["first"]))
    shop.squash("Only a title (#2)")
    marks["title only"] = shop.expect("agent")

    shop.open_pull(ci, edit_shared("by-ci", 2))
    shop.by_a_person({"shared": LINES.replace("line 28", "by a person")})
    shop.repo.git("cherry-pick", "pull")
    shop.repo.git("commit", "-q", "--amend", "-m", "Rebased and reworded")
    marks["rebased"] = shop.expect("agent")

    shop.open_pull(ann, step("fixed", "echo 1 > fixed"))
    ann.commit({"fixed": "1\nand a fix\n"})
    shop.push(ann)
    shop.squash()
    marks["fixed"] = shop.expect("mixed")

    shop.open_pull(ann, step("closed", "echo 1 > closed"))

    ann_bank("init", code=0)
    ann_bank("keys", "rotate", code=0)
    bank.open_pull(with_check(ann_bank), edit_shared("rotated", 5))
    bank.by_a_person({"shared": LINES.replace("line 20", "by a person")})
    bank.repo.git("merge", "-q", "--no-ff", "--no-edit", "pull")
    marks["merged"] = bank.expect("agent")

    bank.open_pull(cy_bank, step("before-the-loss", "echo 1 > early"), flags=own_list.flags)
    bank.squash()
    bank.expect("agent")

    # Three violations on the machine that has no policy.
    shop.open_pull(
        cy, step("self", "mkdir -p db; echo 2 > db/two"), flags=own_list.flags, approver=firm.key("cy", "desktop")
    )
    shop.squash()
    shop.expect("agent", "rule")
    shop.open_pull(cy, step("loose", "echo 1 > loose"), flags=(*own_list.flags, "--sandbox", "worktree"))
    shop.squash("Hide the trailers")
    shop.expect("agent", "unconfined")
    cy_bank.configure(quality_gates=gate("true"))
    bank.open_pull(cy_bank, step("weak", "echo 1 > weak"), flags=own_list.flags)
    bank.repo.git("merge", "-q", "--ff-only", "pull")
    bank.expect("agent", "rule")

    # Bob leaves and Cy loses his laptop. Both sets of keys are used once more.
    firm.policy["people"]["bob"]["until"] = firm.policy["people"]["cy"]["devices"]["laptop"]["revoked_from"] = (
        next_second()
    )
    firm.enrol(machines["cy-new"], "cy", "desktop")
    firm.publish()
    shop.open_pull(bob, step("leaver", "echo 1 > leaver"))
    shop.squash()
    shop.expect("agent", "invalid-key")
    bank.open_pull(with_check(cy_bank), step("thief", "echo 1 > thief"), flags=own_list.flags)
    bank.squash()
    bank.expect("agent", "invalid-key")

    machines["cy-new"]("org", "install", firm.file, code=0)
    bank.open_pull(bank.checkout(machines["cy-new"]), step("new-laptop", "echo 1 > new"))
    bank.squash()
    bank.expect("agent")
    for forge in (shop, bank):
        forge.repo.git("branch", "-qD", "pull")
    return firm, shop, bank, marks


def report_on(quarter, base, *flags, code=0, prepare=None):
    firm, *forges, _ = quarter
    clones = [clone(forge.repo.root, base / "auditor", forge.repo.root.name) for forge in forges]
    if prepare:
        prepare(clones[0])
    repositories = [f"--repository={each.root}" for each in clones]
    command = ("compliance", "report", "--since", "90d", "--branch", "main", "--org", firm.file, *repositories)
    return clones[0].json(*command, *flags, code=code)


def test_the_report_accounts_for_every_commit_and_finds_exactly_the_five_violations(quarter, tmp_path):
    _, shop, bank, marks = quarter
    report = report_on(quarter, tmp_path, "--export", out := tmp_path / "period", "--sample=4", "--sample-seed=7")
    rows = {row["commit"]: row for row in report["population"]}
    assert {commit: (row["origin"], row["exceptions"]) for commit, row in rows.items()} == shop.expected | bank.expected
    assert [each["person"] for each in report["findings"]] == ["cy", "cy", "bob", "cy", "cy"]
    assert "cy approved it, and had started the run" in report["findings"][0]["details"]["rule"]

    approved = rows[marks["approved"]]
    assert (approved["approvers"], approved["checks"], approved["matched"]) == (["bob"], ["tests"], "exact")
    assert approved["policy"][0].startswith("Acme, version 1; standard")
    matched = [rows[marks[name]]["matched"] for name in ("title only", "rebased", "fixed", "merged")]
    assert matched == ["content", "merge", "edited", "merge"]
    teams = {
        row["name"]: (row["runs"], row["agent_lines"], row["edited_lines"], row["other_lines"])
        for row in report["by_team"]
    }
    assert teams == {"payments": (6, 5, 2, 2), "platform": (1, 1, 0, 0), "web": (6, 6, 0, 0)}
    assert "supported" not in {control["status"] for control in report["controls"]}
    assert [report["evidence"][name]["holds_for"] for name in ("recorded", "tested", "independent")] == [13, 8, 1]

    assert report_on(quarter, tmp_path / "again", "--sample=4", "--sample-seed=7")["sample"] == report["sample"]
    table = list(csv.DictReader(io.StringIO((out / "population.csv").read_text("utf-8-sig"))))
    assert {row["commit"] for row in table if row["sampled"] == "True"} == set(report["sample"]["commits"])
    assert ([row["commit"] for row in table], len(report["sample"]["commits"])) == (list(rows), 4)
    page_one = (out / "report.html").read_text().partition("</section>")[0]
    assert all(text in page_one for text in ("shop", "bank", "main", report["since"][:10], "5 commits have a finding"))
    assert len(json.loads((out / "period.json").read_text())["population"]) == len(rows)


def test_altered_evidence_fails_the_report_and_the_other_rows_still_appear(quarter, tmp_path):
    _, shop, bank, marks = quarter

    def alter(repo):
        [ref] = repo.git(
            "grep", "-l", '"path":"both"', *repo.git("for-each-ref", "--format=%(refname)", "refs/bernstein").split()
        ).split()
        repo.write({"bundle.jsonl": repo.git("show", ref).replace('"agent":"mine"', '"agent":"nine"', 1) + "\n"})
        repo.git("switch", "-q", "--orphan", "altered")
        repo.git("add", "bundle.jsonl")
        repo.git("commit", "-qm", "Evidence")
        repo.git("update-ref", ref.partition(":")[0], "HEAD")

    report = report_on(quarter, tmp_path, "-o", tmp_path / "report.html", code=1, prepare=alter)
    expected = shop.expected | bank.expected | {marks["title only"]: ("agent", ["altered-evidence"])}
    assert {row["commit"]: (row["origin"], row["exceptions"]) for row in report["population"]} == expected
    assert {control["status"] for control in report["controls"]} == {"not covered"}


def test_evidence_that_was_not_fetched_leaves_the_report_undecided(quarter, tmp_path):
    def forget(repo):
        for ref in repo.git("for-each-ref", "--format=%(refname)", "refs/bernstein").split():
            repo.git("update-ref", "-d", ref)

    report = report_on(quarter, tmp_path, code=3, prepare=forget)
    assert "git fetch origin" in report["verification"][0]["detail"]
