"""A second forge, with no HTTP and nothing of GitHub's, drives publishing, autofix and the lineage check."""

import asyncio
import json
from pathlib import Path

import pytest

from bernstein.features.forges.lineage_check import LineageCheck
from bernstein.features.forges.protocol import CheckRequest
from bernstein.net.client import ServiceError
from bernstein.verify.requirements import Requirements
from tests.support.project import step


class Notebook:
    """The file in which `notebook_forge.py` keeps its pull requests, comments and CI results."""

    def __init__(self, project):
        self.project, self.bare = project, project.base / "widgets.notebook"
        project.git("init", "-q", "--bare", "--initial-branch=main", str(self.bare))
        project.git("remote", "add", "origin", str(self.bare))
        project.git("push", "-q", "origin", "main")
        project.patch((Path(__file__).parent / "notebook_forge.py").read_text())
        self.path = self.bare / "forge.json"
        self.path.write_text(json.dumps({"pulls": [], "comments": [], "logs": {}}))

    def __getitem__(self, key):
        return json.loads(self.path.read_text())[key]

    def tip(self, branch):
        return self.project.git("--git-dir", str(self.bare), "rev-parse", branch)

    def fail_ci(self, branch, log):
        self.path.write_text(json.dumps(json.loads(self.path.read_text()) | {"logs": {self.tip(branch): log}}))


@pytest.mark.slow
def test_another_forge_publishes_a_run_fixes_its_ci_and_gives_up(project):
    forge = Notebook(project)
    project.configure(autofix={"max_attempts": 1})
    run = project.run(step("a", "echo a > a.txt"), flags=("--merge", "pr")).summary
    [pull] = forge["pulls"]
    assert (pull["title"], pull["base_branch"], pull["branch"]) == ("Task a", "main", run["branch"])
    updated = project.json("pr", "--title", "Better")
    assert (updated["created"], updated["url"], forge["pulls"][0]["title"]) == (False, "notebook:1", "Better")

    forge.fail_ci(run["branch"], "$ echo fixed > fixed.txt\nFAILED test_a\n")
    project("autofix", "start", "--once", "--repo", "team/tools/widgets", code=0)
    assert project.files(forge.tip(run["branch"])) == {"a.txt", "fixed.txt"}
    assert "a fix for CI" in forge["pulls"][0]["body"]

    forge.fail_ci(run["branch"], "FAILED test_b\n")
    project("autofix", "start", "--once", code=1)
    [comment] = forge["comments"]
    assert "`max_attempts` is 1" in comment
    assert {contact["action"]["service"] for contact in project.decisions("contact")} == {"git", "notebook"}
    project("audit", "verify", code=0)


def test_another_check_host_is_given_a_failure_when_the_commits_cannot_be_fetched():
    class Host:
        name, repository = "notebook", "team/tools/widgets"

        async def with_git_access(self, work):
            raise ServiceError("the notebook is shut")

        async def post_check(self, request, result):
            self.result = result
            return "red"

    host = Host()
    check = LineageCheck(host, None, None, None, Requirements())
    assert asyncio.run(check.post(CheckRequest("lineage gate", "a" * 40, "b" * 40, "1"))) == "red"
    assert (host.result.verdict, "the notebook is shut" in host.result.summary) == ("failed", True)
